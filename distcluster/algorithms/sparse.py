"""Sparse matrices in row blocks: building them from entries, and multiplying by them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse
from distcluster.engine.job import Input
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import Mail
from distcluster.kernels.frame import aligned, padded
from distcluster.kernels.graph import add_product
from distcluster.kernels.jit import frozen
from distcluster.kernels.simd import BYTES
from distcluster.storage.rows import Grid, MemoryRows, Rows, Span, WritableRows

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


def index_type(n: int) -> Any:
    return np.int32 if n < 2**31 else np.int64


def assemble(
    runtime: Runtime,
    matrix: WritableRows,
    entries: Callable[..., Entries],
    *inputs: Input,
    grid: Grid,
    mirror: Callable[[Sparse, Sparse], Sparse] | None = None,
) -> Rows:
    """Fill a matrix from the `entries` of each block of the inputs. Repeated entries add up.

    With `mirror`, the diagonal is dropped and the matrix is `mirror(M, Mᵀ)`.
    """
    mail, task_bytes = Mail(runtime, grid, matrix.grid), 2**21 * ENTRY_BYTES
    send = partial(_send, entries, index_type(max(matrix.shape)), matrix.dtype, mirror is not None)
    runtime.run("edges", send, *inputs, into=[mail], grid=grid, task_bytes=task_bytes)
    receive = partial(_receive, matrix.shape[1], mirror)
    runtime.run("sort edges", receive, matrix.grid, mail, into=[matrix], task_bytes=task_bytes)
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
    width: int, mirror: Callable[[Sparse, Sparse], Sparse] | None, span: Span, mail: list[Array]
) -> Sparse:
    rows, columns, values = mail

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
    dtype: Any = None,
) -> Rows:
    """Return `matrix @ tall`, or `finish` of each block of it and of the others."""
    result = runtime.allocate(matrix.grid, (tall.width,), dtype or tall.dtype)
    kernel = partial(_multiply, tall, finish)
    runtime.run("product", kernel, matrix, *others, into=[result], task_bytes=50e6)
    return result


def _multiply(
    tall: Rows, finish: Callable[..., Array] | None, block: Sparse, *others: Array
) -> Array:
    product = block_product(block, tall)
    return finish(product, *others) if finish else product


def block_product(block: Sparse, tall: Rows) -> Array:
    """Return `block @ tall`. The indices must be sorted."""
    lanes = BYTES // tall.dtype.itemsize
    product = aligned((block.shape[0], -(-tall.width // lanes) * lanes), tall.dtype)
    windows = [Span(0, 0, tall.shape[0])]
    if not isinstance(tall, MemoryRows):
        windows = [
            tall.grid.span(x) for x in np.flatnonzero(np.bincount(block.indices // tall.grid.step))
        ]
    parts = (
        frozen(block.data),
        frozen(block.indices),
        block.indptr[:-1].copy(),
        frozen(block.indptr[1:]),
    )
    for window in windows:
        part = tall.block(window)
        part = padded(part, lanes, part.dtype) if tall.width % lanes else part
        add_product(*parts, frozen(part), window.start, product)
    return product[:, : tall.width]
