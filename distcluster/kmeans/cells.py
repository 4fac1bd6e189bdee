"""Sorts rows into coarse cells, and seeds centres in each by Ward's rule."""

import itertools
import operator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.base.em import Data, iterate
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.engine.shuffle import argsort, take
from distcluster.kmeans.coreset import affordable, sample
from distcluster.kmeans.kernels.centers import Centers, by_proximity
from distcluster.kmeans.kernels.dendrogram import LIGHTEST, dendrogram
from distcluster.kmeans.layout import for_many_passes, search_work
from distcluster.kmeans.lloyd import Lloyd
from distcluster.kmeans.seeding import draw
from distcluster.simd.casts import widen
from distcluster.simd.frame import dense
from distcluster.storage.rows import (
    BLOCK_VALUES,
    BLOCKS_TO_SHARE,
    MIN_BLOCK_ROWS,
    Grid,
    MemoryRows,
    Rows,
    Span,
    constant,
)

SPREADING_STEPS = 5  # Cells only have to be about round, and about equal.
ROWS_PER_SEED = 8  # For Ward's rule. Its time grows with their square.
CELL_ROWS = 384  # Of those rows, so that a cell's distances stay in the second-level cache.
MOST_CELL_ROWS = 2048  # A larger cell, such as one of equal rows, is cut in parts.
FEWEST_CENTERS = 256  # In a block of them, which is then worth a task.
SORTED_VALUES = 2**24  # A block of several cells, so that few clusters straddle two.


class Cells(NamedTuple):
    rows: Rows
    """Cell after cell."""
    weights: Rows
    edges: Array  # (cells + 1,)
    stride: int
    """Ward's rule looks at one row in so many."""


def center_grid(k: int, d: int) -> Grid:
    return Grid(k, min(k, max(1, BLOCK_VALUES // d), max(FEWEST_CENTERS, -(-k // BLOCKS_TO_SHARE))))


def spread_centers(runtime: Runtime, drawn: Data, count: int) -> Array:
    """Centres that follow a sample's density, as a uniform start gives."""

    def solve(runtime: Runtime) -> Array:
        data = for_many_passes(runtime, drawn, count)
        points = dense(draw(runtime, data, count, [0]).rows)
        distinct = list({row.tobytes(): row for row in points}.values())
        (run,) = iterate(runtime, data, [Lloyd(Centers(np.array(distinct)))], SPREADING_STEPS)
        return run.model.centers.points

    return runtime.loop("cells", solve, search_work(drawn.rows, count))


def cell_centers(runtime: Runtime, rows: Rows, count: int, seed: int = 0) -> Array:
    """About so many, in an order that keeps neighbouring cells in the same blocks."""
    size = affordable(rows, 24 * count, 4 * count)
    drawn = sample(runtime, Data(rows), rows.shape[0], size, seed).rows
    centers = spread_centers(runtime, Data(drawn), count)
    return centers[by_proximity(centers)]


def in_cells(runtime: Runtime, data: Data, k: int, seed: int) -> Cells:
    """Copy the rows in an order in which those of one cluster are mostly in one block."""
    (rows, weights), n = data, data.rows.shape[0]
    stride = max(1, n // (ROWS_PER_SEED * k))
    if n <= 2 * CELL_ROWS and stride == 1:
        return Cells(rows, weights or constant(1, rows.grid), np.array([0, n]), 1)
    centers = Centers(cell_centers(runtime, rows, max(1, n // stride // CELL_ROWS), seed))
    homes = runtime.allocate(rows.grid, (), np.int32)
    counts = runtime.run("cells", partial(_homes, centers), rows, into=[homes], merge=np.add)
    order, step = argsort(runtime, homes, counts), rows.grid.step
    if not rows.sparse:
        step = min(SORTED_VALUES // rows.width, max(MIN_BLOCK_ROWS, n // BLOCKS_TO_SHARE), 2**17)
    grid = Grid(n, min(n, stride * (step // stride + 1)))
    weights = take(runtime, weights, order, grid=grid) if weights else constant(1, grid)
    rows = runtime.cached(take(runtime, rows, order, grid=grid))
    return Cells(rows, weights, np.cumsum([0, *counts]), stride)


def _homes(centers: Centers, block: Block) -> tuple[Array, Array]:
    labels = (centers.nearest(block) if block.dtype.itemsize > 2 else centers.ranked(block, 1))[
        0
    ].ravel()
    return labels, np.bincount(labels, minlength=len(centers.points))


def ward_seeds(runtime: Runtime, cells: Cells, k: int) -> tuple[Rows, Array, Array]:
    """Agglomerate each cell's rows, and undo the costliest merges of all until `k` are left.

    Returns the centres, cell after cell, the place of a row in each one's cell, and the weights of
    the rows that it was made of.
    """
    rows, weights = (_thinned(runtime, x, cells.stride) for x in (cells.rows, cells.weights))
    n, edges = rows.shape[0], np.unique(-(-cells.edges // cells.stride)).tolist()
    starts = [x for ends in itertools.pairwise(edges) for x in range(*ends, MOST_CELL_ROWS)]
    parts = list(itertools.pairwise([*starts, n]))
    merges, room = partial(_dendrogram, rows, weights), 24 * MOST_CELL_ROWS**2
    found = runtime.each("seed", merges, parts, room, here=len(parts) == 1 and rows.in_memory)
    joined, heights = map(np.concatenate, zip(*found, strict=True))
    founders = np.sort(np.argsort(-heights, kind="stable")[:k])
    joined[founders] = founders
    while not np.array_equal(joined, joined := joined[joined]):
        pass
    labels = np.minimum(np.searchsorted(founders, joined), len(founders) - 1).astype(np.int32)
    kernel = partial(
        _means, runtime.keeper(len(rows.grid)), rows, weights, labels, np.array([*starts, n])
    )
    pieces, masses = map(
        list, zip(*runtime.run("seed", kernel, rows.grid, merge=operator.add), strict=True)
    )
    if lacking := k - len(founders):  # There are fewer rows than that, so one is repeated.
        pieces.append(MemoryRows(pieces[-1].whole()[-1:].repeat(lacking, axis=0)))
    points = runtime.joined(pieces, center_grid(k, rows.width))
    return points, founders * cells.stride, np.concatenate([*masses, np.zeros(lacking)])


def _thinned(runtime: Runtime, rows: Rows, stride: int) -> Rows:
    if stride == 1:
        return rows
    grid = Grid(-(-rows.shape[0] // stride), -(-rows.grid.step // stride))
    some = runtime.allocate(grid, rows.shape[1:], rows.dtype, sparse=rows.sparse)
    runtime.run("sample", partial(_every, rows, stride), grid, into=[some])
    return runtime.cached(some, share=1)


def _every(rows: Rows, stride: int, span: Span) -> Block:
    return rows.block(rows.grid.span(span.number))[::stride]


def _dendrogram(rows: Rows, weights: Rows, part: tuple[int, int]) -> tuple[Array, Array]:
    joined, heights = dendrogram(widen(rows.read(*part)), weights.read(*part))
    return part[0] + joined, heights


def _means(
    keep: Keeper, rows: Rows, weights: Rows, labels: Array, edges: Array, span: Span
) -> list[tuple[Rows, Array]]:
    """Of the clusters in the cells that begin in this block."""
    start, stop = edges[np.searchsorted(edges, span[1:])].tolist()
    if start == stop:
        return []
    block, own = widen(rows.read(start, stop)), labels[start:stop] - labels[start]
    shares = weights.read(start, stop) + LIGHTEST * (weights.read(start, stop).max() or 1.0)
    masses = np.bincount(own, shares)
    members = sp.csr_array((shares / masses[own], (own, np.arange(len(own)))))
    return [(keep(dense(members @ block).astype(block.dtype)), masses)]
