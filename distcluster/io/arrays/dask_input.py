"""Dask collections, which are computed once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distcluster.arrays import Array, Block
from distcluster.engine.blas import one_blas_thread
from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.dask_sources import empty_chunk, with_absent_missing
from distcluster.io.arrays.in_place import RawRows
from distcluster.io.blocks import (
    CsrRows,
    TiledRows,
    check_shape,
    gapped_dtype,
    plain,
    plain_dtype,
)
from distcluster.io.keeping import keep, small_bytes
from distcluster.storage.rows import MemoryRows, Rows
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import CSR_PARTS

MOST_TILES_PER_BLOCK = 4  # With more files to open, every pass would pay more than one copy does.


def _dtype_of(X: Any) -> np.dtype[Any]:
    dtype = plain_dtype(np.float64 if X.dtype == object else X.dtype, "The array")
    return gapped_dtype(dtype) if isinstance(empty_chunk(X), np.ma.MaskedArray) else dtype


def _plain_chunk(chunk: Any, declared: np.dtype[Any]) -> Block:
    """A chunk may be of a wider type than its array says, and Dask then keeps it so."""
    own = getattr(chunk, "dtype", declared)
    own = declared if own.kind == "O" else plain_dtype(own, "The array")
    return plain(chunk, np.result_type(declared, own))


def computed_rows(X: Any, runtime: Runtime, private: bool = False) -> tuple[Rows, tuple[int, ...]]:
    """Compute a Dask array, here if it is `private`, and return its rows and its row chunks.

    Each task writes its own chunk as it is, so no chunking calls for a shuffle or for its sizes.
    """
    check_shape(X.shape, "The array")
    dtype, store = _dtype_of(X), runtime.folder()
    written = X.map_blocks(
        partial(_write_tile, store, dtype),
        chunks=tuple((1,) * count for count in X.numblocks),
        meta=np.empty((0, 0), object),
        dtype=object,
    )
    chunk_bytes = np.nan_to_num(np.prod([max(x) for x in X.chunks])) * dtype.itemsize
    is_sparse = hasattr(empty_chunk(X), "tocsr")
    (bands,) = runtime.compute([written], 0 if is_sparse else chunk_bytes, private)
    count = bands.size
    heights = tuple(band[0].shape[0] for band in bands)
    bands = [tuple(x for x in band if x.shape[1]) for band in bands if band[0].shape[0]]
    widths = {sum(tile.shape[1] for tile in band) for band in bands}
    check_shape((sum(heights), min(widths, default=0)), "The array")
    if len(widths) > 1 or any(len({tile.shape[0] for tile in band}) > 1 for band in bands):
        raise ValueError("The Dask array's blocks have shapes that do not fit together.")
    if len({tile.sparse for band in bands for tile in band}) > 1:
        raise ValueError("The Dask array has both sparse and dense blocks.")
    rows: Rows = TiledRows(bands)
    most = MOST_TILES_PER_BLOCK * len(rows.grid)
    if rows.sparse and len(rows.grid) == 1:
        rows = MemoryRows(rows.whole())
    elif rows.sparse or rows.nbytes <= small_bytes(runtime) or count > most:
        rows = keep(rows, runtime)
    return rows, heights


def _write_tile(store: Store, dtype: np.dtype[Any], chunk: Any, block_id: Any = None) -> Array:
    """Write a chunk so that any part can be read alone. Return a 1 x 1 array of its rows."""

    def write(values: Array, *part: str) -> Rows:
        name, values = ".".join(map(str, (*block_id, *part))), np.ascontiguousarray(values)
        store.write(name, [values.reshape(-1).view(np.uint8).data])
        return RawRows((store, name), values.shape, values.dtype)

    if isinstance(block := _plain_chunk(chunk, dtype), np.ndarray):
        return np.array([[write(block)]], object)
    data, indices, indptr = (write(getattr(block, part), part) for part in CSR_PARTS)
    return np.array([[CsrRows(data, indices, indptr, block.shape[1])]], object)


def map_rows(
    X: Any, function: Callable[[Block], Array], tail: tuple[int, ...], dtype: DTypeLike
) -> Any:
    """Lazily apply a function of each row alone to a Dask array. Nothing is computed or stored.

    The function gets blocks like those of `Dataset.rows`, never an empty one.
    """
    check_shape(X.shape, "The array")
    X, notes = with_absent_missing(X, fill_absent=False)
    given = _dtype_of(X)

    def apply(chunk: Any) -> Array:
        rows = MemoryRows(_plain_chunk(chunk, given))
        result = np.empty((rows.shape[0], *tail), dtype)
        with one_blas_thread():
            for span in rows.grid:
                try:
                    result[span.start : span.stop] = function(rows.block(span))
                except ValueError as error:  # The notes say why values are missing.
                    error.args = (" ".join([str(error), *notes]),)
                    raise
        return result

    X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    axes = {"drop_axis": 1} if not tail else {"new_axis": list(range(2, len(tail) + 1)) or None}
    meta = np.empty((0,) * (1 + len(tail)), dtype)
    chunks = (X.chunks[0], *((size,) for size in tail))
    return X.map_blocks(apply, chunks=chunks, meta=meta, dtype=dtype, token="map-rows", **axes)
