"""Shows rows to users as Dask arrays."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Block
from distcluster.engine.blas import one_blas_thread
from distcluster.engine.loans import Loan
from distcluster.storage.rows import Rows


def dask_blocks(
    name: str, load: Callable[..., Block], chunks: Sequence[Sequence[int]], meta: Block
) -> Any:
    """Make a Dask array whose chunks are `load(slice, slice, ...)`.

    The graph refers to `load`, and so keeps alive any temporary store that it reads.
    """
    import dask.array as da

    sizes: Any = tuple(map(tuple, chunks))
    source = _Source(Loan(load), tuple(map(sum, sizes)), meta.dtype)
    # With a `getitem` of our own, Dask does not merge a user's slices into those of the chunks.
    named = {} if da.array_expr_enabled() else {"name": f"{name}-{source.token}"}
    return da.from_array(source, sizes, getitem=_chunk, meta=meta, **named)


def as_dask(name: str, rows: Rows, row_chunks: Sequence[int] | None = None) -> Any:
    """View rows as a Dask array in the given row chunks, or in their own blocks."""
    row_chunks = row_chunks or rows.grid.sizes
    empty = np.empty((0,) * len(rows.shape), rows.dtype)
    chunks = [row_chunks, *([size] for size in rows.shape[1:])]
    return dask_blocks(
        name, partial(_read, rows), chunks, sp.csr_array(empty) if rows.sparse else empty
    )


class _Source:
    """As much of an array as `from_array` needs."""

    def __init__(self, load: Loan, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.load, self.shape, self.ndim, self.dtype = load, shape, len(shape), dtype
        self.token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token


def _chunk(source: _Source, slices: tuple[slice, ...]) -> Block:
    with one_blas_thread():
        return source.load.value(*slices)


def _read(rows: Rows, part: slice, *_: slice) -> Block:
    if part.start == part.stop:
        empty = np.empty((0, *rows.shape[1:]), rows.dtype)
        return sp.csr_array(empty) if rows.sparse else empty
    return rows.read_by_blocks(part.start, part.stop)
