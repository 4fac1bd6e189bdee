"""Time distcluster beside its peers, each run in a fresh process, and print Markdown tables."""

import argparse
import os
import signal
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.case import Case, Settings
from benchmarks.cases import CASES, SWEEP
from benchmarks.report import as_json, as_markdown
from benchmarks.runner import run_cases


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if min(options.repeat, options.scale, options.time_limit) <= 0:
        parser.error("--repeat, --scale and --time-limit must be positive")
    for pattern in options.cases:
        if not any(_matches(case, pattern) for case in CASES):
            parser.error(f"no case matches {pattern!r}; --list shows them all")
    cases = [case for case in CASES if any(_matches(case, p) for p in options.cases)]
    if options.list:
        for case in cases:
            names = (c.name + " (opt-in)" * c.opt_in for c in case.contenders)
            print(f"{case.name:34}{', '.join(names)}")
        return 0

    settings = Settings(
        scratch=options.scratch.resolve(),
        data=options.data and options.data.resolve(),
        scale=options.scale,
        repeat=options.repeat,
        time_limit=options.time_limit,
        only=tuple(options.only.split(",")) if options.only else (),
    )
    # Being terminated must not leave a contender running, or tens of gigabytes behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    outcomes = []
    try:
        for outcome in run_cases(cases, settings):
            outcomes.append(outcome)
            if options.json:
                options.json.write_text(as_json(outcomes, settings))
    finally:  # An interrupted run still reports the cases that it finished.
        print(as_markdown(outcomes, settings))
    return int(any(outcome.broken for outcome in outcomes))


def _matches(case: Case, pattern: str) -> bool:
    globs = SWEEP if pattern == "sweep" else [pattern]
    return pattern == case.group or any(fnmatchcase(case.name, glob) for glob in globs)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "cases", nargs="*", default=["*"], metavar="CASE", help="a name, a group, a glob or 'sweep'"
    )
    add("--list", action="store_true", help="show the cases and their contenders")
    add(
        "--data",
        type=Path,
        metavar="DIR",
        default=os.environ.get("DISTCLUSTER_DATA") or None,
        help="public data, in real/, suite/ and graphs/ (default: $DISTCLUSTER_DATA)",
    )
    add(
        "--scratch",
        type=Path,
        metavar="DIR",
        default=Path(tempfile.gettempdir()) / "distcluster-benchmarks",
        help="a folder on a real disk, for generated inputs and work (default: %(default)s)",
    )
    add("--repeat", type=int, default=Settings.repeat, metavar="N", help="seeds 0 to N - 1")
    add("--only", metavar="CONTENDER,...", help="names or globs; '*' adds the opt-in peers")
    add("--scale", type=float, default=Settings.scale, help="multiplies generated row counts")
    add(
        "--time-limit",
        type=float,
        default=Settings.time_limit,
        metavar="SECONDS",
        help="for each process (default: %(default)g)",
    )
    add("--json", type=Path, metavar="FILE", help="also write every trial's figures")
    return parser


if __name__ == "__main__":
    sys.exit(main())
