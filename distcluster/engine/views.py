"""Shows rows to users as Dask arrays."""

import itertools
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Block
from distcluster.engine.blas import one_blas_thread
from distcluster.storage.rows import Rows, stack


def dask_blocks(
    name: str, load: Callable[..., Block], chunks: Sequence[Sequence[int]], meta: Block
) -> Any:
    """Make a Dask array whose chunks are `load(slice, slice, ...)`.

    The graph refers to `load`, and so keeps alive any temporary store that it reads.
    """
    import dask.array as da

    name = f"{name}-{uuid.uuid4().hex}"
    edges = [itertools.pairwise(itertools.accumulate(sizes, initial=0)) for sizes in chunks]
    graph: dict[Any, Any] = {f"source-{name}": (partial(_identity, load),)}
    for place in itertools.product(*map(enumerate, edges)):
        numbers, bounds = zip(*place, strict=True)
        graph[name, *numbers] = (partial(_chunk, bounds), f"source-{name}")
    return da.Array(graph, name, tuple(map(tuple, chunks)), meta=meta)


def as_dask(name: str, rows: Rows, row_chunks: Sequence[int] | None = None) -> Any:
    """View rows as a Dask array in the given row chunks, or in their own blocks."""
    row_chunks = row_chunks or [span.stop - span.start for span in rows.grid]
    empty = np.empty((0,) * len(rows.shape), rows.dtype)
    chunks = [row_chunks, *([size] for size in rows.shape[1:])]
    return dask_blocks(
        name, partial(_read, rows), chunks, sp.csr_array(empty) if rows.sparse else empty
    )


def _identity(load: Callable[..., Block]) -> Callable[..., Block]:
    return load


def _chunk(bounds: Sequence[tuple[int, int]], load: Callable[..., Block]) -> Block:
    with one_blas_thread():
        return load(*itertools.starmap(slice, bounds))


def _read(rows: Rows, part: slice, *_: slice) -> Block:
    if part.start == part.stop:
        empty = np.empty((0, *rows.shape[1:]), rows.dtype)
        return sp.csr_array(empty) if rows.sparse else empty
    # Block by block, since a user's chunk may be far larger than a kernel's scratch should be.
    return stack([rows.read(*ends) for ends in rows.grid.cut(part.start, part.stop)])
