"""Keeps rows that cannot be read again, or not cheaply."""

from collections.abc import Sequence

import numpy as np

from distcluster.engine.runtime import Runtime
from distcluster.io.blocks import CsrRows
from distcluster.storage.rows import (
    Grid,
    MemoryRows,
    Rows,
    StackedRows,
    WritableRows,
    grid_for,
    regridded,
)


def small_bytes(runtime: Runtime) -> int:
    """The size up to which an input is kept in memory."""
    return min(2**26, runtime.budget.half // 4)


def stacked(
    pieces: Sequence[Rows], runtime: Runtime, name: str | None = None, grid: Grid | None = None
) -> Rows:
    """Join what tasks have kept. It is written again only as the field `name` of a stage."""
    rows = StackedRows(pieces, grid)
    if (name and runtime.work_dir) or all(isinstance(piece, MemoryRows) for piece in pieces):
        return runtime.joined(pieces, rows.grid, name)
    return rows


def keep(rows: Rows, runtime: Runtime, grid: Grid | None = None) -> Rows:
    """Copy rows once: into memory if they are small, otherwise into the store."""
    grid, tail = grid or rows.grid, rows.shape[1:]
    target: WritableRows
    if not rows.sparse and rows.nbytes <= small_bytes(runtime):
        target = MemoryRows(np.empty(rows.shape, rows.dtype), grid)
    else:
        target = runtime.stored(grid, tail, rows.dtype, sparse=rows.sparse)
    runtime.copy(rows, target)
    return target


def settle(rows: Rows, runtime: Runtime, grid: Grid | None = None) -> Rows:
    """Give dense rows the blocks that follow from their shape, or else those of `grid`."""
    if rows.sparse:
        return rows
    grid = grid or grid_for(rows.shape)
    if isinstance(rows, MemoryRows | StackedRows):
        return regridded(rows, grid)
    return rows if rows.grid == grid else keep(rows, runtime, grid)


def sparse_rows(rows: CsrRows, runtime: Runtime) -> Rows:
    """Copy a sparse matrix once, so that no pass has to check or sort it."""
    if rows.nnz * (rows.dtype.itemsize + 8) + 8 * rows.shape[0] <= small_bytes(runtime):
        return MemoryRows(rows.whole())
    return keep(rows, runtime)
