"""How `benchmarks.reading` writes each format, and how the format's own library reads it."""

import gzip
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import scipy.sparse as sp
from pyarrow import csv, json

from distcluster import read

WIDTH, PIECE_ROWS = 16, 100_000
NODES, GENES, BANDS, SIDE = 1_000_000, 2000, 10, 10_000


class Format(NamedTuple):
    file: str
    write: Callable[[Path, float], None]
    """Writes about so many bytes."""
    peer: Callable[[Path], Any]
    source: Callable[[Path], Any] = Path


def piece() -> pa.Table:
    values = np.random.default_rng(0).normal(size=(WIDTH, PIECE_ROWS)).round(6)
    return pa.table({f"x{i}": column for i, column in enumerate(values)})


def table(size: float) -> pa.Table:
    return pa.concat_tables([one := piece()] * max(1, round(size / one.nbytes)))


def repeated(path: Path, size: float, body: bytes, head: bytes = b"") -> None:
    with path.open("wb") as file:
        file.write(head)
        while file.tell() < size:
            file.write(body)


def write_csv(path: Path, size: float) -> None:
    head, _, body = piece().to_pandas().to_csv(index=False).encode().partition(b"\n")
    repeated(path, size, body, head + b"\n")


def write_json(path: Path, size: float) -> None:
    repeated(path, size, piece().to_pandas().to_json(orient="records", lines=True).encode())


def write_parquet(path: Path, size: float) -> None:
    path.mkdir()
    pq.write_table(one := piece(), first := path / "part.0.parquet")
    for i in range(1, round(size / one.nbytes)):
        shutil.copy(first, path / f"part.{i}.parquet")


def write_arrow(path: Path, size: float) -> None:
    options = pa.ipc.IpcWriteOptions(compression="lz4")  # As Feather's default is.
    with pa.ipc.new_file(path, piece().schema, options=options) as writer:
        writer.write_table(table(size))


def write_delta(path: Path, size: float) -> None:
    import deltalake

    deltalake.write_deltalake(path, table(size))


def write_edges(path: Path, size: float) -> None:
    """16 bytes an edge, between nodes whose ids are spread up to 10^15."""
    rng, schema = np.random.default_rng(0), pa.schema({"source": "int64", "target": "int64"})
    ids = rng.integers(10**15, size=NODES)
    with pq.ParquetWriter(path, schema) as writer:
        for _ in range(max(1, round(size / 16e6))):
            writer.write_table(pa.table(list(rng.choice(ids, (2, 1_000_000))), schema=schema))


def write_zarr(path: Path, size: float) -> None:
    """Zarr's default compression, in chunks that span several of our blocks."""
    import zarr

    one = np.random.default_rng(0).normal(size=(1_000_000, WIDTH)).astype(np.float32)
    n = len(one) * max(1, round(size / one.nbytes))
    array = zarr.create_array(path, shape=(n, WIDTH), chunks=one.shape, dtype=one.dtype)
    for start in range(0, n, len(one)):
        array[start : start + len(one)] = one


def counts(entries: float) -> Any:
    one = sp.random_array((1000, GENES), density=0.1, rng=0, format="csr", dtype=np.float32)
    return sp.vstack([(10 * one).ceil()] * max(1, round(entries / one.nnz)), format="csr")


def write_h5ad(path: Path, size: float) -> None:
    import anndata

    matrix = counts(size / 8)
    anndata.AnnData(matrix.tocsc() if "csc" in path.name else matrix).write_h5ad(path)


def write_10x(path: Path, size: float) -> None:
    import scipy.io

    path.mkdir()
    with gzip.open(path / "matrix.mtx.gz", "wb", 1) as file:
        scipy.io.mmwrite(file, matrix := counts(size / 12).T.astype(np.int32))
    for name, count in zip(("genes", "barcodes"), matrix.shape, strict=True):
        (path / f"{name}.tsv").write_text("".join(f"n{i}\tn{i}\n" for i in range(count)))


def write_geotiff(path: Path, size: float) -> None:
    """Eight kinds of land in ten noisy bands, with a margin of no data."""
    import rasterio

    rng, lines = np.random.default_rng(0), round(size / (2 * BANDS * SIDE))
    kinds = rng.integers(500, 4000, (BANDS, 8))[:, None, np.arange(SIDE) // 300 % 8]
    strip = (kinds + rng.integers(200, size=(BANDS, 256, SIDE))).astype(np.uint16)
    strip[..., :200] = 0
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    form = {"count": BANDS, "dtype": "uint16", "nodata": 0, "tiled": True, "compress": "deflate"}
    with rasterio.open(path, "w", width=SIDE, height=lines, zlevel=1, **form, **place) as scene:
        for top in range(0, lines, 256):
            scene.write(strip[:, : lines - top], window=((top, min(top + 256, lines)), (0, SIDE)))


def count_batches(batches: Any) -> int:
    return sum(map(len, batches))


def by_pyarrow(path: Path) -> int:
    return count_batches(
        ds.dataset(path, format="ipc" if path.suffix == ".arrow" else "parquet").to_batches()
    )


def by_zarr(path: Path) -> int:
    import zarr

    array = zarr.open_array(path, mode="r")
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return sum(pool.map(lambda i: len(array.blocks[i]), range(array.nchunks)))


def by_deltalake(path: Path) -> int:
    import deltalake

    return count_batches(pa.RecordBatchReader.from_stream(deltalake.DeltaTable(path).scan()))


def by_anndata(path: Path) -> Any:
    import anndata

    return anndata.read_h5ad(path).X.tocsr()


def by_scipy(path: Path) -> Any:
    import scipy.io

    return scipy.io.mmread(path / "matrix.mtx.gz", spmatrix=False).T.tocsr()


def by_rasterio(path: Path) -> Any:
    import rasterio

    with rasterio.open(path) as scene:
        return scene.read()


def lazy_frame(path: Path) -> Any:
    import polars

    return polars.scan_parquet(path)


def relation(path: Path) -> Any:
    import duckdb

    return duckdb.read_parquet(f"{path}/*.parquet")


FORMATS = {
    "csv": Format("x.csv", write_csv, csv.read_csv),
    "jsonl": Format("x.jsonl", write_json, json.read_json),
    "parquet": Format("x", write_parquet, by_pyarrow),
    "arrow": Format("x.arrow", write_arrow, by_pyarrow),
    "delta": Format("x", write_delta, by_deltalake),
    "dataset": Format("x", write_parquet, by_pyarrow, ds.dataset),
    "polars": Format(
        "x", write_parquet, lambda x: count_batches(lazy_frame(x).collect_batches()), lazy_frame
    ),
    "duckdb": Format(
        "x", write_parquet, lambda x: count_batches(relation(x).to_arrow_reader()), relation
    ),
    "edges": Format("x.parquet", write_edges, by_pyarrow, lambda path: read(path, graph=True)),
    "zarr": Format("x.zarr", write_zarr, by_zarr),
    "h5ad": Format("csr.h5ad", write_h5ad, by_anndata),
    "h5ad-csc": Format("csc.h5ad", write_h5ad, by_anndata),
    "10x": Format("x", write_10x, by_scipy),
    "geotiff": Format("x.tif", write_geotiff, by_rasterio),
}
