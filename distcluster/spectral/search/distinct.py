"""Sorts rows into cells, and keeps one of each set of equal rows."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.engine.shuffle import Records, shuffle, take_rows
from distcluster.storage.rows import Grid, Rows, Span


class Nodes(NamedTuple):
    """How the rows (n,) map to the distinct points (m,)."""

    of_row: Rows  # (n,)
    first_row: Rows  # (m,)
    copies: Rows  # (m,)


class _Piece(NamedTuple):
    """What one run of cells holds."""

    points: Rows
    first_row: Rows
    copies: Rows
    links: Rows
    """(·, 2) each row that was sent, and its point's place in this piece."""
    sizes: Array
    """The points in each of the cells."""


def by_cell(
    runtime: Runtime, rows: Rows, homes: Rows, hashes: Rows, cells: int
) -> tuple[Rows, Nodes, Array]:
    """Return the distinct rows, cell after cell, how they map to the rows, and each cell's size."""
    grid, runs = rows.grid, Grid(cells, -(-cells // len(rows.grid)))
    sent = shuffle(runtime, "sort into cells", _send, grid, rows, homes, hashes, targets=runs)
    kernel = partial(_merge_copies, runtime.keeper(4 * len(runs)))
    pieces = runtime.run("merge copies", kernel, runs, sent, merge=operator.add, task_bytes=64e6)
    points, first_row, copies, links, sizes = zip(*pieces, strict=True)
    starts = np.cumsum([0, *map(np.sum, sizes)])
    nodes = Grid(m := int(starts[-1]), min(m, grid.step))

    answers = shuffle(
        runtime, "number rows", partial(_answer, links, starts), Grid(len(runs), 1), targets=grid
    )
    of_row = runtime.allocate(grid, (), np.int64)
    runtime.run("number rows", _numbered, hashes, answers, into=[of_row])
    found = Nodes(of_row, runtime.joined(first_row, nodes), runtime.joined(copies, nodes))
    return runtime.joined(points, nodes, "index/points"), found, np.concatenate(sizes)


def _send(span: Span, block: Block, homes: Array, hashes: Array) -> Records:
    """A block sends one of its equal rows, so that no number of copies can swamp a cell."""
    distinct, first, copies = np.unique(hashes, return_index=True, return_counts=True)
    return [homes[first], span.start + first, distinct, copies, take_rows(block, first)]


def _merge_copies(keep: Keeper, run: Span, records: Records) -> list[_Piece]:
    homes, numbers, hashes, copies, block = records
    _, first, point = np.unique(hashes, return_index=True, return_inverse=True)
    order = np.lexsort([numbers[first], homes[first]])
    first, point = first[order], np.argsort(order)[point]
    counts = np.bincount(point, copies, len(first)).astype(np.int64)
    kept = take_rows(block, first), numbers[first], counts, np.column_stack([numbers, point])
    sizes = np.bincount(homes[first] - run.start, minlength=run.stop - run.start)
    return [_Piece._make([*map(keep, kept), sizes])]


def _answer(links: Sequence[Rows], starts: Array, run: Span) -> Records:
    numbers, points = links[run.number].whole().T
    return [numbers, starts[run.number] + points]


def _numbered(hashes: Array, answers: Records) -> Array:
    _, first, twin = np.unique(hashes, return_index=True, return_inverse=True)
    points = np.empty(len(first), np.int64)
    points[np.argsort(first)] = answers[1][np.argsort(answers[0])]
    return points[twin]
