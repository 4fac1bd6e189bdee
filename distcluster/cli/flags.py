"""Every flag, declared once. One that is not given leaves the library's own default in force."""

import contextlib
import csv
import json
from argparse import ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from distcluster.io.formats import FORMATS

OUTPUTS = ("distance", "probability", "log_density", "embedding")
_FILTERS = """'[["lang", "!=", "de"]]'"""


class Flag(NamedTuple):
    name: str
    """The parameter that it sets."""
    aliases: tuple[str, ...]
    settings: dict[str, Any]

    @property
    def spellings(self) -> tuple[str, ...]:
        """The shortest first."""
        return *self.aliases, "--" + self.name.replace("_", "-")


def flag(name: str, text: str, value: str | None = None, *aliases: str, **settings: Any) -> Flag:
    shown = {"metavar": value} if value else {}
    return Flag(name, aliases, {"help": text, **shown, **settings})


def switch(name: str, text: str, *aliases: str) -> Flag:
    return flag(name, text, None, *aliases, action="store_true")


def auto_or(kind: type) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        return text if text == "auto" else kind(text)

    convert.__name__ = f"'auto' or {kind.__name__}"  # argparse's message names it.
    return convert


def names(text: str) -> list[str]:
    """Split at commas. As in CSV, double quotes keep a name with a comma whole."""
    return next(csv.reader([text], skipinitialspace=True))


def dimensions(text: str) -> list[str | int]:
    return [int(x) if x.removeprefix("-").isdecimal() else x for x in names(text)]


def outputs(text: str) -> list[str]:
    if unknown := [name for name in names(text) if name not in OUTPUTS]:
        raise ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(OUTPUTS)}")
    return names(text)


def name_or_array(text: str) -> str | Path:
    return Path(text) if text.endswith(".npy") else text


def json_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except TypeError, ValueError:  # argparse's own message would repeat any secret.
        raise ArgumentTypeError("""must be a JSON object, such as '{"anon": true}'""") from None


def filters(text: str) -> list[Any]:
    with contextlib.suppress(ValueError):
        if isinstance(terms := json.loads(text), list):
            return terms
    raise ArgumentTypeError(f"must be a JSON list, such as {_FILTERS}")


def _count(name: str, required: bool = True) -> Flag:
    text = "the number of clusters, or 'auto' to choose it"
    return flag(name, text, "K", "-k", type=auto_or(int), required=required)


def _restarts(default: object, kind: Any = int) -> Flag:
    return flag("n_init", f"restarts (default: {default})", "N", type=kind)


def _iterations(default: int) -> Flag:
    return flag("max_iter", f"the most iterations (default: {default})", "N", type=int)


def _tolerance(what: str, default: str) -> Flag:
    return flag("tol", f"stop when {what} gains less (default: {default})", "X", type=float)


_LIST: dict[str, Any] = {"type": names, "action": "extend"}
_MAX_CLUSTERS = flag("max_clusters", "the largest number that '-k auto' tries", "N", type=int)
_METRIC = flag("metric", "(default: euclidean)", choices=["euclidean", "cosine"])

KMEANS = [
    _count("n_clusters", required=False),
    _MAX_CLUSTERS,
    _METRIC,
    flag(
        "init",
        "'k-means||' (default), 'random', a .npy of centres, or a run to keep the numbers of",
        "HOW",
        type=name_or_array,
    ),
    flag("max_cluster_size", "the most rows that a cluster may have", "N", type=int),
    _restarts("auto", auto_or(int)),
    _iterations(300),
    _tolerance("the inertia", "1e-4"),
]
GMM = [
    _count("n_components"),
    _MAX_CLUSTERS,
    flag("covariance_type", "full (default), tied, diag, spherical, lowrank or auto", "TYPE"),
    flag(
        "rank", "of a lowrank covariance (default: 16, or a quarter of the columns)", "N", type=int
    ),
    switch("noise", "add a uniform background, whose rows get the label -1"),
    flag("reg_covar", "added to each variance (default: auto, a floor)", "X", type=auto_or(float)),
    flag("init_params", "'kmeans' (default) or 'random', for rows drawn at random", "HOW"),
    *(
        flag(f"{name}_init", f"the starting {name}", "FILE.npy", type=Path)
        for name in ("weights", "means", "precisions")
    ),
    _restarts(1),
    _iterations(100),
    _tolerance("the mean log-likelihood", "1e-3"),
]
SPECTRAL = [
    _count("n_clusters"),
    _MAX_CLUSTERS,
    flag(
        "affinity",
        "nearest_neighbors, landmarks, rbf (exact) or precomputed (default: chosen by size)",
        "NAME",
    ),
    _METRIC,
    flag("gamma", "use the kernel exp(-gamma d^2), not local scales", "X", type=float),
    flag("n_neighbors", "edges from each row (default: 20)", "N", type=int),
    flag("n_landmarks", "(default: 2,048, or 20 for each cluster)", "N", type=int),
    flag(
        "store_affinity",
        "keep a dense affinity on disk (default), or recompute it at each pass",
        action=BooleanOptionalAction,
    ),
    flag("n_components", "eigenvectors that count fully (default: K)", "N", type=int),
    flag("eigen_solver", "'power' is the plain power method", choices=["auto", "power"]),
    flag("eigen_tol", "the error to stop at (default: auto, 0.01)", "X", type=auto_or(float)),
    _iterations(300),
    flag("n_power_iter", "for 'power', make 2P + 1 products (default: its bound)", "P", type=int),
    flag("epsilon", "the error in that bound (default: 0.1)", "X", type=float),
    flag("delta", "the chance of failure in that bound (default: 0.1)", "X", type=float),
    flag(
        "embedding",
        "'plain' clusters the top K eigenvectors as they are",
        choices=["auto", "plain"],
    ),
    flag("assign_labels", "how to cluster the embedding", choices=["kmeans", "gmm"]),
    _restarts(10),
]
MISSING = flag(
    "missing",
    "'skip' labels incomplete rows -1, 'impute' fills in means, and gmm can 'marginalize'",
    choices=["error", "skip", "impute", "marginalize"],
)
PREPARATION = [
    switch("standardize", "scale each column to unit variance"),
    flag("pca", "keep this many principal components", "N", type=int),
    MISSING,
    flag("random_state", "(default: drawn at random, and recorded)", "N", "--seed", type=int),
]
READ = [
    flag("columns", "the features (default: numeric columns that are no ids)", "A,B", **_LIST),
    flag("exclude", "columns to leave out", "A,B", **_LIST),
    flag("id_column", "a column to carry along with the labels", "NAME"),
    flag("truth", "a column of known classes, to score against", "NAME"),
    flag("keep_columns", "columns to copy beside the labels", "A,B", **_LIST),
    flag("categories", "columns to turn into one feature for each value", "A,B", **_LIST),
    flag("weight_column", "a column of sample weights", "NAME"),
    flag("filters", f"take only these rows, as in {_FILTERS}", "JSON", type=filters),
    switch("graph", "the input is a list of edges or an adjacency matrix"),
    flag("key", "the array to take from a Zarr, HDF5, NetCDF or .npz file", "PATH"),
    flag("feature_dims", "a cube's dimensions that hold the features", "A,B", type=dimensions),
    switch("fill_absent", "chunks that are not stored hold the fill value, and are not missing"),
    flag("format", f"one of {', '.join(FORMATS)}", "NAME"),
    flag("delimiter", "one character, 'tab' or 'space' (default: detected)", "MARK"),
    flag("decimal", "'.' (default) or ','", "MARK"),
    flag("thousands", "the mark between groups of three digits", "MARK"),
    flag("encoding", "(default: utf-8)", "NAME"),
    flag("header", "whether the first row names the columns", action=BooleanOptionalAction),
    flag("footer", "whether to leave out the last line", action=BooleanOptionalAction),
    flag("skip_rows", "lines to pass over at the top", "N", type=int),
    flag("storage_options", "fsspec's settings for the input's URL", "JSON", type=json_object),
]
RESOURCES = [
    flag("memory_limit", "for each process, such as 2GB", "SIZE"),
    flag("work_dir", "keep intermediate work here, for later runs to reuse", "PATH"),
]
CLUSTER = [
    flag("workers", "start this many local processes (default: use threads)", "N", type=int),
    flag("scheduler", "a running Dask scheduler", "ADDRESS"),
    flag("scheduler_file", "the file that a Dask scheduler wrote its address to", "FILE"),
]
PRINTING = [
    switch("overwrite", "replace earlier results of this program"),
    switch("json", "print the summary as JSON"),
    switch("quiet", "print only warnings and errors", "-q"),
    switch("traceback", "show where an error arose"),
]
DRY_RUN = switch("dry_run", "print the plan, and stop")
OUTPUT_NAMES = flag(
    "outputs", f"more for each row: {', '.join(OUTPUTS)}", "A,B", type=outputs, action="extend"
)
CENTERS = [
    flag("nearest", "add each row's M nearest clusters, and its distances", "M", type=int),
    flag("representatives", "add the rank of each cluster's M most central rows", "M", type=int),
    flag("merge_to", "add each row's group when the clusters are merged into K", "K", type=int),
]
RUN = flag("output", "where the labels and the model go", "RUN.zarr", "-o", required=True)
REPORT = flag("report", "also write a report", "FILE.html")
PAGE = flag("output", "where the report goes", "FILE.html", "-o", required=True)


def labels(required: bool) -> Flag:
    text = "export the labels to a .csv, .parquet or .npy file, a .tif or .nc map, or a folder DIR/"
    return flag("labels", text, "PATH", required=required)
