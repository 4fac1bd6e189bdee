"""Times each reader beside its format's own library, at two sizes ten times apart.

    python -m benchmarks.reading --gigabytes 2 parquet geotiff

Each reading runs in a fresh process, after its imports, with the input in the page cache. The
library only decodes. distcluster also makes rows, keeps those that it cannot read in place, and
passes over them once.
"""

import argparse
import importlib
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.formats import FORMATS
from distcluster.engine.runtime import Runtime
from distcluster.io.source import open_dataset

LIBRARIES = {
    "h5ad": "anndata",
    "h5ad-csc": "anndata",
    "geotiff": "rasterio",
    "delta": "deltalake",
    "polars": "polars",
}


def with_distcluster(case: str, path: Path) -> None:
    with Runtime() as runtime:
        rows = open_dataset(FORMATS[case].source(path), runtime).rows
        runtime.run("count", lambda block: block.shape[0], rows, merge=int.__add__)


def with_library(case: str, path: Path) -> None:
    FORMATS[case].peer(path)


def measure(reader, case: str, path: Path) -> tuple[float, float]:
    for module in ("duckdb", "pandas", "zarr", "scipy.io", LIBRARIES.get(case, "dask.array")):
        importlib.import_module(module)
    started = time.perf_counter()
    reader(case, path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - started, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(FORMATS), help=", ".join(FORMATS))
    parser.add_argument("--gigabytes", type=float, default=2.0, help="size of the larger input")
    parser.add_argument("--folder", help="where the inputs are written, and removed afterwards")
    args = parser.parse_args()
    print(
        "| Input | GB | Seconds | Peak GB | Library's seconds | Its peak | Our share of its speed |"
    )
    for case in args.cases:
        for size in (args.gigabytes / 10, args.gigabytes):
            with tempfile.TemporaryDirectory(dir=args.folder) as folder:
                in_new_process(
                    FORMATS[case].write, path := Path(folder, FORMATS[case].file), size * 1e9
                )
                ours, theirs = (
                    in_new_process(measure, x, case, path) for x in (with_distcluster, with_library)
                )
            figures = " | ".join(f"{x:.2f}" for x in (*ours, *theirs, theirs[0] / ours[0]))
            print(f"| {case} | {size:g} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
