"""Sparse matrices in row blocks: building them from entries, and multiplying by them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse, aligned, index_type
from distcluster.engine.halo import Halo
from distcluster.engine.job import Input
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import shuffle
from distcluster.simd import BYTES
from distcluster.simd.frame import padded, whole_vectors
from distcluster.simd.jit import frozen
from distcluster.spectral.kernels.graph import add_product
from distcluster.storage.rows import BLOCK_VALUES, Grid, MemoryRows, Rows, Span, WritableRows

Entries = tuple[Array, Array, Array]
"""Rows, columns and values."""
ENTRY_BYTES = 64  # An entry in all the forms that it takes while it is sorted.


def sparse_grid(n: int, entries: int, width: int = 0) -> Grid:
    """Blocks for a matrix with so many entries, and for tall matrices of so many columns."""
    return Grid.of(n, max(entries // max(n, 1), width))


def entries_of(span: Span, block: Sparse) -> Entries:
    rows = np.repeat(
        np.arange(span.start, span.stop, dtype=index_type(span.stop)), np.diff(block.indptr)
    )
    return rows, block.indices, block.data


def row_sums(block: Sparse) -> Array:
    sums, filled = np.zeros(block.shape[0]), np.diff(block.indptr) > 0
    sums[filled] = np.add.reduceat(block.data, block.indptr[:-1][filled], dtype=np.float64)
    return sums


def assemble(
    runtime: Runtime,
    matrix: WritableRows,
    entries: Callable[..., Entries],
    *inputs: Input,
    mirror: Callable[[Sparse, Sparse], Sparse] | None = None,
) -> Rows:
    """Fill a matrix from the `entries` of each block of the inputs. Repeated entries add up.

    With `mirror`, the diagonal is dropped and the matrix is `mirror(M, Mᵀ)`.
    """
    room = BLOCK_VALUES * ENTRY_BYTES
    send = partial(_send, entries, index_type(max(matrix.shape)), matrix.dtype, mirror is not None)
    sent = shuffle(runtime, "edges", send, *inputs, targets=matrix.grid, task_bytes=room)
    receive = partial(_receive, matrix.shape[1], mirror)
    runtime.run("sort edges", receive, matrix.grid, sent, into=[matrix], task_bytes=room)
    return matrix


def _send(
    entries: Callable[..., Entries], index: Any, dtype: Any, mirrored: bool, *blocks: Any
) -> list[Array]:
    rows, columns, values = entries(*blocks)
    rows, columns, values = rows.astype(index), columns.astype(index), values.astype(dtype)
    if not mirrored:
        return [rows, columns, values]
    if not (kept := (rows != columns) & (values > 0)).all():
        rows, columns, values = rows[kept], columns[kept], values[kept]
    # The sign tells an entry from its mirror image.
    return [np.concatenate(x) for x in ((rows, columns), (columns, rows), (values, -values))]


def _receive(
    width: int, mirror: Callable[[Sparse, Sparse], Sparse] | None, span: Span, records: list[Array]
) -> Sparse:
    rows, columns, values = records

    def gather(chosen: Any) -> Sparse:
        places = rows[chosen] - span.start, columns[chosen]
        return sp.csr_array((np.abs(values[chosen]), places), (span.stop - span.start, width))

    if mirror is None:
        return gather(slice(None))
    return mirror(gather(np.flatnonzero(values > 0)), gather(np.flatnonzero(values < 0)))


def multiply(
    runtime: Runtime,
    matrix: Rows,
    tall: Rows,
    *others: Rows,
    finish: Callable[..., Array] | None = None,
) -> Rows:
    """Return `matrix @ tall`, or `finish` of each block of it and of the others.

    A process reads only the halo of its blocks. In case that is all of `tall`, there is a pass for
    each window of it that a process has room for.
    """
    n, step = tall.shape[0], tall.grid.step
    fits = step * max(1, runtime.budget.half // 2 // (tall.nbytes // n * step))
    sums: list[Rows] = []
    for window in Grid(n, n if isinstance(tall, MemoryRows) else fits):
        last, result = window.stop == n, runtime.allocate(matrix.grid, (tall.width,), tall.dtype)
        kernel = partial(_multiply, len(sums), finish if last else None)
        inputs: list[Input] = [matrix, runtime.halo(tall, window), *sums, *others * last]
        runtime.run("product", kernel, *inputs, into=[result], task_bytes=50e6)
        sums = [result]
        del inputs
    return result


def _multiply(
    begun: int, finish: Callable[..., Array] | None, block: Sparse, tall: Halo, *others: Array
) -> Array:
    product = _add_product(block, tall.holding(block.indices), tall.window, *others[:begun])
    return finish(product, *others[begun:]) if finish else product


def _add_product(block: Sparse, tall: Array, window: Span, sums: Array | None = None) -> Array:
    m, lanes = tall.shape[1], BYTES // tall.itemsize
    tall = whole_vectors(tall)
    out = (
        aligned((block.shape[0], tall.shape[1]), tall.dtype)
        if sums is None
        else padded(sums, lanes, tall.dtype)
    )
    data, indices, indptr = map(frozen, (block.data, block.indices, block.indptr))
    add_product(data, indices, indptr, frozen(tall), window.start, out)
    return out[:, :m]


def block_product(block: Sparse, tall: Rows) -> Array:
    """Return `block @ tall`, reading only the blocks of `tall` that it needs."""
    if isinstance(tall, MemoryRows):
        return _add_product(block, tall.whole(), Span(0, 0, tall.shape[0]))
    sums = np.zeros((block.shape[0], tall.width), tall.dtype)
    for number in np.unique(block.indices // tall.grid.step).tolist():
        sums = _add_product(block, tall.block(span := tall.grid.span(number)), span, sums)
    return sums
