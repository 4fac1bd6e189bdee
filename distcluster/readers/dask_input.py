"""Dask collections, which are computed once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distcluster.arrays import Array, Block
from distcluster.engine.blas import one_blas_thread
from distcluster.engine.runtime import Runtime
from distcluster.readers.blocks import CsrRows, TiledRows, check_shape, plain, plain_dtype
from distcluster.readers.in_place import RawRows
from distcluster.readers.spool import keep, small_bytes
from distcluster.storage.rows import MemoryRows, Rows
from distcluster.storage.store import Store

COPIES_OF_A_CHUNK = 3


def viewed_array(X: Any) -> Any:
    """The array that `X` is a plain `from_array` or `from_zarr` view of, or None."""
    layers, original = getattr(X.__dask_graph__(), "layers", {}), f"original-{X.name}"
    if set(layers) != {X.name, original}:
        return None
    array = layers[original][original]
    same = getattr(array, "shape", None) == X.shape and getattr(array, "dtype", None) == X.dtype
    return array if same else None


def compute(tasks: list[Any], runtime: Runtime, task_bytes: float = 0) -> tuple[Any, ...]:
    """Compute in one graph, so that what the tasks have in common is computed once."""
    from dask.base import compute as dask_compute

    if runtime.cluster:
        return tuple(dask_compute(*tasks, scheduler=runtime.cluster.client))
    fit = int(runtime.budget.half // (COPIES_OF_A_CHUNK * max(task_bytes, 1)))
    threads = max(1, min(runtime.threads.count, fit))
    return tuple(dask_compute(*tasks, scheduler="threads", num_workers=threads))


def _dtype_of(X: Any) -> np.dtype[Any]:
    dtype = plain_dtype(np.float64 if X.dtype == object else X.dtype, "The array")
    masked = isinstance(X._meta, np.ma.MaskedArray)
    return np.result_type(dtype, np.float32) if masked else dtype


def computed_rows(X: Any, runtime: Runtime) -> tuple[Rows, tuple[int, ...]]:
    """Compute a Dask array, and return its rows and its row chunks.

    Each task writes its own chunk as it is, so no chunking calls for a shuffle or for its sizes.
    """
    from dask.delayed import delayed

    check_shape(X.shape, "The array")
    dtype, store, chunks = _dtype_of(X), runtime.folder(), X.to_delayed()
    write = delayed(partial(_write_tile, store, dtype), name="write-chunk", pure=False)
    tasks = [write(f"{i}.{j}", chunk) for (i, j), chunk in np.ndenumerate(chunks)]
    chunk_bytes = np.nan_to_num(np.prod(X.chunksize)) * dtype.itemsize
    tiles = compute(tasks, runtime, 0 if hasattr(X._meta, "tocsr") else chunk_bytes)
    across = chunks.shape[1]
    bands = [tiles[i : i + across] for i in range(0, len(tiles), across)]
    heights = tuple(band[0].shape[0] for band in bands)
    bands = [tuple(x for x in band if x.shape[1]) for band in bands if band[0].shape[0]]
    widths = {sum(tile.shape[1] for tile in band) for band in bands}
    check_shape((sum(heights), min(widths, default=0)), "The array")
    if len(widths) > 1 or any(len({tile.shape[0] for tile in band}) > 1 for band in bands):
        raise ValueError("The Dask array's blocks have shapes that do not fit together.")
    if len({tile.sparse for band in bands for tile in band}) > 1:
        raise ValueError("The Dask array has both sparse and dense blocks.")
    rows: Rows = TiledRows(bands)
    if rows.sparse and len(rows.grid) == 1:
        rows = MemoryRows(rows.whole())
    elif rows.sparse or rows.nbytes <= small_bytes(runtime) or len(tiles) > 4 * len(rows.grid):
        rows = keep(rows, runtime)
    return rows, heights


def _write_tile(store: Store, dtype: np.dtype[Any], name: str, chunk: Any) -> Rows:
    def raw(suffix: str, values: Array) -> Rows:
        values = np.ascontiguousarray(values)
        store.write(name + suffix, [values.reshape(-1).view(np.uint8).data])
        return RawRows((store, name + suffix), values.shape, values.dtype)

    block = plain(chunk, dtype)
    if isinstance(block, np.ndarray):
        return raw("", block)
    parts = raw(".data", block.data), raw(".indices", block.indices), raw(".indptr", block.indptr)
    return CsrRows(*parts, block.shape[1])


def map_rows(
    X: Any, function: Callable[[Block], Array], tail: tuple[int, ...], dtype: DTypeLike
) -> Any:
    """Lazily apply a function of each row alone to a Dask array. Nothing is computed or stored.

    The function gets blocks like those of `Dataset.rows`, never an empty one.
    """
    check_shape(X.shape, "The array")
    apply = partial(_apply, function, _dtype_of(X), tail, np.dtype(dtype))
    X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    axes = {"drop_axis": 1} if not tail else {"new_axis": list(range(2, len(tail) + 1)) or None}
    meta = np.empty((0,) * (1 + len(tail)), dtype)
    chunks = (X.chunks[0], *((size,) for size in tail))
    return X.map_blocks(apply, chunks=chunks, meta=meta, dtype=dtype, token="map-rows", **axes)


def _apply(
    function: Callable[[Block], Array],
    given: np.dtype[Any],
    tail: tuple[int, ...],
    dtype: np.dtype[Any],
    chunk: Any,
) -> Array:
    rows = MemoryRows(plain(chunk, given))
    result = np.empty((rows.shape[0], *tail), dtype)
    with one_blas_thread():
        for span in rows.grid:
            result[span.start : span.stop] = function(rows.block(span))
    return result
