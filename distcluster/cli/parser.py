"""The commands, their help, and what a command line asks for."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn

from distcluster import __version__
from distcluster.cli import flags
from distcluster.cli.flags import Flag


class Method(NamedTuple):
    estimator: str
    flags: list[Flag]
    outputs: tuple[str, ...]


METHODS = {
    "spectral": Method("SpectralClustering", flags.SPECTRAL, ("embedding",)),
    "kmeans": Method("KMeans", flags.KMEANS, ("distance",)),
    "gmm": Method("GaussianMixture", flags.GMM, ("probability", "log_density")),
}

_ABOUT = {
    "spectral": "find clusters of any shape, or communities in a graph",
    "kmeans": "find compact clusters, fastest",
    "gmm": "fit a Gaussian mixture, for probabilities and anomaly scores",
    "predict": "label new rows with the model of a finished run",
    "report": "write the HTML report of a finished run",
}
_EXAMPLES = {
    "spectral": [
        "points.csv -k auto -o run.zarr --report report.html",
        "edges.txt --graph -k 12 -o run.zarr --labels communities.csv",
        "big.zarr -k 26 -o run.zarr --affinity rbf --memory-limit 2GB --dry-run",
    ],
    "kmeans": [
        "customers.csv -k 5 -o run.zarr --standardize --id-column id --labels labels.csv",
        "s3://bucket/vectors/ -k 1000 -o s3://bucket/run.zarr --scheduler tls://dask:8786",
        "june/ -o june.zarr --init may.zarr",
        "scene.zarr --feature-dims band -k 8 -o run.zarr --missing skip",
    ],
    "gmm": [
        "events.parquet -k 8 -o run.zarr --labels scores.parquet --outputs log_density",
        "cells.h5ad --key obsm/X_pca -k auto -o run.zarr --covariance-type diag",
    ],
    "predict": [
        "run.zarr new.csv --labels new_labels.csv",
        "run.zarr s3://bucket/events/ --labels s3://bucket/labels/ --keep-columns user,day",
    ],
    "report": ["run.zarr -o report.html"],
}
_AGAIN = (
    "Run the same command again to resume an unfinished run. A finished one is left as it is,\n"
    "and only other data or settings need --overwrite."
)


@dataclass(frozen=True)
class Request:
    """A parsed command line."""

    command: str
    parameters: dict[str, Any]
    """Those of the estimator that were given."""
    read_options: dict[str, Any]
    input: Sequence[str] = ()
    run: str = ""
    output: str = ""
    labels: str | None = None
    report: str | None = None
    outputs: Sequence[str] = ()
    nearest: int | None = None
    representatives: int | None = None
    merge_to: int | None = None
    memory_limit: str | None = None
    work_dir: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    overwrite: bool = False
    json: bool = False
    quiet: bool = False
    traceback: bool = False
    dry_run: bool = False

    @property
    def fits(self) -> bool:
        return self.command in METHODS


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=30),
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,  # A new flag would break scripts that relied on a short form.
            **settings,
        )

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See '{self.prog} --help'.\n")


def parse(argv: Sequence[str] | None) -> Request:
    given = vars(build().parse_args((sys.argv[1:] if argv is None else argv) or ["--help"]))

    named = isinstance(init := given.get("init"), str) and init not in (
        "k-means||",
        "k-means++",
        "random",
    )
    if given["command"] == "kmeans" and not ("n_clusters" in given or named):
        _Parser(prog="distcluster kmeans").error(
            "the following arguments are required: -k/--n-clusters"
        )

    def take(group: list[Flag]) -> dict[str, Any]:
        return {flag.name: given.pop(flag.name) for flag in group if flag.name in given}

    own = METHODS[given["command"]].flags if given["command"] in METHODS else []
    return Request(parameters=take(own + flags.PREPARATION), read_options=take(flags.READ), **given)


def build() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="distcluster",
        description="Cluster data of any size, on this machine or on a Dask cluster.",
        epilog=_examples({name: lines[:1] for name, lines in _EXAMPLES.items()})
        + "\n\nEach command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"distcluster {__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True, prog="distcluster"
    )

    def add(name: str, usage: str, groups: Mapping[str, list[Flag]], closing: str = "") -> None:
        command = commands.add_parser(
            name,
            help=_ABOUT[name],
            usage=f"%(prog)s {usage} [options]",
            description=f"{_ABOUT[name][0].upper()}{_ABOUT[name][1:]}.",
            epilog=f"{_examples({name: _EXAMPLES[name]})}\n\n{closing}",
        )
        if name not in METHODS:
            command.add_argument("run", metavar="RUN.zarr", help="a finished run")
        if "input" in groups:
            text = "files, a folder, a quoted pattern or a URL"
            command.add_argument("input", metavar="INPUT", nargs="+", help=text)
        for title, members in groups.items():
            group = command.add_argument_group(title)
            for flag in members:
                group.add_argument(*flag.spellings, dest=flag.name, **flag.settings)

    shared = {"input": flags.READ, "resources": flags.RESOURCES + flags.CLUSTER}
    for name, method in METHODS.items():
        results = [flags.RUN, flags.labels(False), flags.REPORT, flags.OUTPUT_NAMES, flags.DRY_RUN]
        groups = {
            "results": results + flags.PRINTING,
            "method": method.flags + flags.PREPARATION,
            **shared,
        }
        add(name, "INPUT -k K -o RUN.zarr", groups, _AGAIN)
    results = [flags.labels(True), flags.OUTPUT_NAMES, flags.MISSING, *flags.PRINTING]
    add(
        "predict",
        "RUN.zarr INPUT --labels PATH",
        {"results": results, "for k-means": flags.CENTERS, **shared},
    )
    add("report", "RUN.zarr -o FILE.html", {"results": [flags.PAGE, *flags.PRINTING]})
    return parser


def _examples(examples: Mapping[str, list[str]]) -> str:
    lines = [f"  distcluster {name} {line}" for name in examples for line in examples[name]]
    return "\n".join(["examples:", *lines])
