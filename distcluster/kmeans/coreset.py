"""A small weighted sample that stands for all rows, in at most two passes.

This is k-means|| (Bahmani et al., 2012) with a uniform first round. The second round draws rows
by their squared distance from centres seeded on the first, so a rare, far-off cluster is sure to
be in it. Each row is weighted by the inverse of its chance, so sums over it are unbiased.
"""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.kmeans.kernels.centers import Centers, ClusterSums
from distcluster.kmeans.layout import first_centers, for_search, search_work
from distcluster.kmeans.seeding import uniform
from distcluster.storage.rows import (
    BLOCK_VALUES,
    MAX_BLOCK_ROWS,
    Grid,
    Rows,
    Span,
    ThinnedRows,
)

MAX_VALUES = 2**25  # A sample that one worker can still hold: 128 MB in float32.
FIRST_ROUND_BLOCKS = 64  # Enough places in a sorted input to see each of its large clusters.
FIRST_ROUND_CENTERS = 32  # Two panels of the search tell far rows from ordinary ones.
RARE_SHARE = 0.005  # Of the weight. A uniform sample has under a hundred rows of such a cluster.


def affordable(rows: Rows, wanted: int, least: int) -> int:
    """Cut a sample's size to what a worker can hold, going by the data's shape alone."""
    width = BLOCK_VALUES // rows.grid.step if rows.sparse else rows.width
    return max(least, min(wanted, MAX_VALUES // max(width, 1)))


def sample(runtime: Runtime, data: Data, total: float, size: int, seed: int) -> Data:
    """Draw about `size` rows by their weights, which sum to `total`."""
    return _draw(runtime, data, partial(_by_weight, size / total), (seed, 0))


def coreset(
    runtime: Runtime,
    data: Data,
    total: float,
    size: int,
    k: int,
    seed: int,
    view: Callable[[Block], Array] | None = None,
) -> Data:
    """Draw about `size` rows for finding `k` centres, or take all if there are few more.

    Distances are between the rows as `view` shows them.
    """
    n, k = data.rows.shape[0], min(k, FIRST_ROUND_CENTERS)
    if n <= 1.5 * size:
        return _draw(runtime, data, _everything, (seed, 0))
    first, scale = _first_round(runtime, data, total, max(size // 4, 2 * k), seed)
    first = viewed(first, view)
    solve = partial(_ordinary, first, k, seed)
    points, usual, excess = runtime.loop("first centres", solve, search_work(first.rows, k))
    rates = 0.75 * size / total, size / 4 / max(scale * excess, np.finfo(float).tiny * size)
    chance = partial(_by_distance, Centers(points), usual, *rates, size / n)
    return _draw(runtime, data, partial(_as_viewed, chance, view) if view else chance, (seed, 1))


def viewed(data: Data, view: Callable[[Block], Array] | None) -> Data:
    return Data(data.rows.map(view, dtype=np.float64, sparse=False), data.weights) if view else data


def _as_viewed(
    chance: Callable[[Block, Array], Array],
    view: Callable[[Block], Array],
    block: Block,
    weights: Array,
) -> Array:
    return chance(view(block), weights)


def _ordinary(first: Data, k: int, seed: int, runtime: Runtime) -> tuple[Array, float, float]:
    """Centres for all but rare rows, the mean squared distance to them, and its excess."""
    first, packed = for_search(runtime, first, k)
    (rows, weights), centers = first, Centers(first_centers(runtime, first, packed, k, [seed, 4]))
    sums = runtime.run("seed", centers.sums, *first.inputs, merge=ClusterSums.merge)
    common = sums.weights >= RARE_SHARE * sums.weights.sum()  # Or their like would not seem far.
    centers = Centers(centers.points[common] + sums.shifts[common] / sums.weights[common, None])
    squares = runtime.materialize(
        rows.map(lambda x: centers.nearest(x)[1], tail=(), dtype=float, sparse=False)
    )
    assert weights
    usual = runtime.run("seed", np.dot, weights, squares, merge=np.add) / sums.weights.sum()
    excess = runtime.run("seed", lambda w, x: w @ _excess(x, usual), weights, squares, merge=np.add)
    return centers.points, usual, excess


def _excess(squares: Array, usual: float) -> Array:
    """In many columns all rows are about equally far, so only the excess tells them apart."""
    return np.maximum(squares - usual, 0.01 * squares)


def _first_round(
    runtime: Runtime, data: Data, total: float, size: int, seed: int
) -> tuple[Data, float]:
    """It only has to show what ordinary rows are like, so a long input need not be read whole.

    Also returns how many times its weight all rows have.
    """
    stride = min(len(data.rows.grid) // FIRST_ROUND_BLOCKS, data.rows.shape[0] // (4 * size))
    if stride < 2 or data.weights:  # All the weight might be in the blocks that are left out.
        return sample(runtime, data, total, size, seed), 1.0
    some = ThinnedRows(data.rows, stride)
    return sample(runtime, Data(some), some.shape[0], size, seed), total / some.shape[0]


def _draw(
    runtime: Runtime, data: Data, chance: Callable[[Block, Array], Array], stream: tuple[int, int]
) -> Data:
    kernel = partial(_draw_block, runtime.keeper(len(data.rows.grid)), chance, stream)
    drawn = runtime.run("sample", kernel, data.rows.grid, *data.inputs, merge=operator.add)
    rows, weights, entries = zip(*drawn, strict=True)
    n = sum(piece.shape[0] for piece in rows)
    grid = Grid.of(n, data.rows.width)
    if data.rows.sparse:  # Full blocks, whose length tells `search_work` how full the rows are.
        grid = Grid(n, int(np.clip(BLOCK_VALUES * n // (2 * sum(entries) + 1), 1, MAX_BLOCK_ROWS)))
    return Data(runtime.joined(rows, grid), runtime.joined(weights, grid))


def _draw_block(
    keep: Keeper,
    chance: Callable[[Block, Array], Array],
    stream: tuple[int, int],
    span: Span,
    block: Block,
    weights: Array | None = None,
) -> list[tuple[Rows, Rows, int]]:
    weights = np.ones(block.shape[0]) if weights is None else weights
    chances = chance(block, weights)
    chosen = np.flatnonzero(uniform(stream, span) < chances)
    rows, weights = block[chosen], weights[chosen] / np.minimum(chances[chosen], 1.0)
    return [(keep(rows), keep(weights), rows.nnz if sp.issparse(rows) else 0)]


def _everything(block: Block, weights: Array) -> Array:
    return np.sign(weights)


def _by_weight(rate: float, block: Block, weights: Array) -> Array:
    return rate * weights


def _by_distance(
    centers: Centers,
    usual: float,
    by_weight: float,
    by_cost: float,
    share: float,
    block: Block,
    weights: Array,
) -> Array:
    far = np.minimum(weights * _excess(centers.nearest(block)[1], usual), 1 / by_cost) * by_cost
    # If the first round missed much, the sample must still stay small.
    allowed = 2 * share * len(weights) + 16
    return by_weight * weights + far * (allowed / max(far.sum(), allowed))
