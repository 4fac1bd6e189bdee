"""Times the readers beside pyarrow and zarr, and measures their peak memory.

    python -m benchmarks.reading --gigabytes 5

Each reading runs in a fresh process, after its imports, with the input in the page cache.
pyarrow only parses, and keeps nothing; distcluster also makes rows, and keeps those of text.
"""

import argparse
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import zarr
from pyarrow import csv

from distcluster import KMeans
from distcluster.engine.runtime import Runtime
from distcluster.io.source import open_dataset, read

WIDTH = 16
PARQUET_FILES = 1000
NODES = 1_000_000


def table(seed: int, n: int) -> pa.Table:
    values = np.random.default_rng(seed).normal(size=(WIDTH, n)).round(6)
    return pa.table({f"x{i}": column for i, column in enumerate(values)})


def write_csv(path: Path, size: float) -> None:
    rows = pa.BufferOutputStream()
    csv.write_csv(piece := table(0, 100_000), rows, csv.WriteOptions(include_header=False))
    body = rows.getvalue()
    with path.open("wb") as file:
        file.write(",".join(piece.column_names).encode() + b"\n")
        while file.tell() < size:
            file.write(body)


def write_parquet(path: Path, size: float) -> None:
    path.mkdir()
    piece = table(0, max(1, int(size / PARQUET_FILES / WIDTH / 8)))
    pq.write_table(piece, first := path / "part.0.parquet")
    for i in range(1, PARQUET_FILES):
        shutil.copy(first, path / f"part.{i}.parquet")


def write_edges(path: Path, size: float) -> None:
    """16 bytes an edge, between nodes whose ids are spread up to 10^15."""
    rng, schema = np.random.default_rng(0), pa.schema({"source": "int64", "target": "int64"})
    ids = rng.integers(10**15, size=NODES)
    with pq.ParquetWriter(path, schema) as writer:
        for _ in range(max(1, round(size / 16e6))):
            writer.write_table(pa.table(list(rng.choice(ids, (2, 1_000_000))), schema=schema))


def write_zarr(path: Path, size: float) -> None:
    """Zarr's default compression, in chunks that span several of our blocks."""
    step = 1_000_000
    piece = np.random.default_rng(0).normal(size=(step, WIDTH)).astype(np.float32)
    n = step * max(1, round(size / piece.nbytes))
    array = zarr.create_array(path, shape=(n, WIDTH), chunks=piece.shape, dtype=piece.dtype)
    for start in range(0, n, step):
        array[start : start + step] = piece


WRITERS = {"csv": write_csv, "parquet": write_parquet, "edges": write_edges, "zarr": write_zarr}


def with_distcluster(case: str, path: Path) -> int:
    with Runtime() as runtime:
        rows = open_dataset(read(path, graph=case == "edges"), runtime).rows
        if case in ("zarr", "parquet"):  # It is read in place, so only a pass reads it.
            return runtime.run("count", len, rows, merge=int.__add__)
        return rows.shape[0]


def clustered(case: str, path: Path) -> int:
    return len(KMeans(16, random_state=0).fit(path).labels_)


def with_peer(case: str, path: Path) -> int:
    if case == "zarr":
        array = zarr.open_array(path, mode="r")
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return sum(pool.map(lambda i: len(array.blocks[i]), range(array.nchunks)))
    if case == "csv":
        return sum(map(len, csv.open_csv(path)))
    return sum(map(len, ds.dataset(path).to_batches()))


def with_whole_file(case: str, path: Path) -> int:
    """pyarrow at its fastest, which holds the whole table."""
    return len(csv.read_csv(path))


def measure(reader, case: str, path: Path) -> tuple[int, float, float]:
    import duckdb  # noqa: F401
    import pandas  # noqa: F401

    started = time.perf_counter()
    count = reader(case, path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return count, time.perf_counter() - started, peak * (1 if sys.platform == "darwin" else 1024)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=list(WRITERS), default=list(WRITERS))
    parser.add_argument("--gigabytes", type=float, default=0.5, help="size of each input")
    parser.add_argument("--folder", help="where the inputs are written, and removed afterwards")
    args = parser.parse_args()
    print(f"{'input':8} {'reader':18} {'rows':>13} {'seconds':>8} {'peak GB':>8}")
    for case in args.cases:
        readers = {"zarr" if case == "zarr" else "pyarrow, streaming": with_peer}
        readers |= {"pyarrow, whole": with_whole_file} if case == "csv" else {}
        readers |= {"distcluster": with_distcluster}
        readers |= {"read and clustered": clustered} if case != "edges" else {}
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            path = Path(folder, f"input.{'parquet' if case == 'edges' else case}")
            in_new_process(WRITERS[case], path, args.gigabytes * 1e9)
            for name, reader in readers.items():
                count, seconds, peak = in_new_process(measure, reader, case, path)
                print(
                    f"{case:8} {name:18} {count:13,} {seconds:8.2f} {peak / 1e9:8.2f}", flush=True
                )


if __name__ == "__main__":
    main()
