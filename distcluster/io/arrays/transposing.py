"""Sparse rows from entries that come in any other order, by one shuffle."""

from collections.abc import Callable
from functools import partial
from typing import Any

import scipy.sparse as sp

from distcluster.arrays import Block
from distcluster.engine.job import Input
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import Records, shuffle
from distcluster.storage.rows import Rows, Span, grid_for


def from_entries(
    runtime: Runtime,
    shape: tuple[int, int],
    count: int,
    dtype: Any,
    entries: Callable[..., Records],
    *inputs: Input,
) -> Rows:
    """`entries` maps a block of the inputs to rows, columns and values, of `count` in all."""
    grid = grid_for(shape, count)
    received = shuffle(runtime, "transpose", entries, *inputs, targets=grid)
    rows = runtime.allocate(grid, shape[1:], dtype, sparse=True)
    runtime.run("transpose", partial(_block, shape[1], dtype), grid, received, into=[rows])
    return rows


def _block(width: int, dtype: Any, span: Span, records: Records) -> Block:
    rows, columns, values = records
    shape = span.stop - span.start, width
    return sp.csr_array((values, (rows - span.start, columns)), shape, dtype)


def transposed(columns: Rows, count: int, runtime: Runtime) -> Rows:
    """The rows of a matrix of `count` entries that is stored by column."""
    shape = columns.shape[1], columns.shape[0]
    inputs = columns.grid, columns
    return from_entries(runtime, shape, count, columns.dtype, _entries, *inputs)


def _entries(span: Span, block: Block) -> Records:
    entries = block.tocoo()
    return [entries.col, entries.row + span.start, entries.data]
