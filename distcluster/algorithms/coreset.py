"""A small weighted sample that stands for all rows, in at most two passes.

This is k-means|| (Bahmani et al., 2012) with a uniform first round. The second round draws rows
by their squared distance from centres seeded on the first, so a rare, far-off cluster is sure to
be in it. Each row is weighted by the inverse of its chance, so sums over it are unbiased.
"""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from distcluster.algorithms.em import Data
from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.kernels.centers import Centers
from distcluster.kernels.frame import dense
from distcluster.storage.rows import BLOCK_VALUES, Grid, MemoryRows, Rows, Span, ThinnedRows, stack

MAX_VALUES = 2**25
FIRST_ROUND_BLOCKS = 64
Drawn = list[tuple[Block, Array]]


def affordable(rows: Rows, wanted: int, least: int) -> int:
    """Cut a sample's size to what a client can hold, going by the data's shape alone."""
    width = BLOCK_VALUES // rows.grid.step if rows.sparse else rows.width
    return max(least, min(wanted, MAX_VALUES // max(width, 1)))


def sample(runtime: Runtime, data: Data, total: float, size: int, seed: int) -> Data:
    """Draw about `size` rows by their weights, which sum to `total`."""
    return _draw(runtime, data, partial(_by_weight, size / total), (seed, 0))


def coreset(runtime: Runtime, data: Data, total: float, size: int, k: int, seed: int) -> Data:
    """Draw about `size` rows for finding `k` centres, or take all if there are few more."""
    n = data.rows.shape[0]
    if n <= 1.5 * size:
        return _draw(runtime, data, _everything, (seed, 0))
    first = _first_round(runtime, data, total, max(size // 4, 2 * k), seed)
    # Distances to at most one panel or two tell far rows from ordinary ones at little cost.
    points, distances = grow(runtime.on_client(), first, min(k, 32), np.random.default_rng(seed))
    cost = max(float(weights_of(first) @ distances), np.finfo(float).tiny * size)
    chance = partial(_by_distance, Centers(points), 0.75 * size / total, size / 4 / cost, size / n)
    return _draw(runtime, data, chance, (seed, 1))


def grow(runtime: Runtime, data: Data, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Seed `k` centres by k-means++ on rows in memory, drawing more at once as their number grows.

    Also returns each row's squared distance to the nearest of them.
    """
    X, weights = data.rows.whole(), weights_of(data)
    points: list[Array] = []
    distances, count = np.full(len(weights), np.inf), 0
    while count < k:
        scores = weights * distances if count and weights @ distances else weights
        batch = min(k - count, max(1, count // 2))
        points.append(dense(X[draw_distinct(scores, batch, rng)]).astype(np.float64))
        np.minimum(distances, nearest(runtime, data.rows, Centers(points[-1]))[1], out=distances)
        count += len(points[-1])
    return np.concatenate(points), distances


def draw_distinct(scores: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw up to `count` places without replacement, each in proportion to its score."""
    keys, count = scores / rng.standard_exponential(len(scores)), min(count, len(scores))
    return np.sort(np.argpartition(keys, -count)[-count:])


def random_rows(data: Data, k: int, rng: np.random.Generator) -> Array:
    """`k` rows from memory, by their weights, and distinct if there are enough."""
    chosen = np.resize(draw_distinct(weights_of(data), k, rng), k)
    return dense(data.rows.whole()[chosen]).astype(np.float64)


def nearest(runtime: Runtime, rows: Rows, centers: Centers) -> tuple[Array, Array]:
    """Labels and squared distances for rows in memory."""
    n = rows.shape[0]
    labels, distances = (MemoryRows(np.empty(n, kind), rows.grid) for kind in (np.int32, float))
    runtime.run("seed", centers.nearest, rows, into=[labels, distances])
    return labels.values, distances.values


def weights_of(data: Data) -> Array:
    return data.weights.whole() if data.weights else np.ones(data.rows.shape[0])


def in_memory(X: Block, weights: Array, k: int) -> Data:
    """Rows for many short passes, in blocks that are each worth a task."""
    n, rows = X.shape[0], MemoryRows(X)
    worthwhile = 2**24 // ((16 + rows.width) * (16 + k)) + 1
    if rows.sparse:  # Each block's sums are dense, and must not cost more than its entries.
        worthwhile = 8 * rows.width * n // max(X.nnz, 1) + 1
    grid = Grid(n, -(-n // min(8, -(-n // worthwhile))))
    return Data(MemoryRows(X, grid), MemoryRows(weights, grid))


def _first_round(runtime: Runtime, data: Data, total: float, size: int, seed: int) -> Data:
    """It only has to show what ordinary rows are like, so a long input need not be read whole."""
    stride = min(len(data.rows.grid) // FIRST_ROUND_BLOCKS, data.rows.shape[0] // (4 * size))
    if stride < 2 or data.weights:  # All the weight might be in the blocks that are left out.
        return sample(runtime, data, total, size, seed)
    some = ThinnedRows(data.rows, stride)
    drawn = sample(runtime, Data(some), some.shape[0], size, seed)
    return in_memory(drawn.rows.whole(), weights_of(drawn) * total / some.shape[0], 16)


def _draw(
    runtime: Runtime, data: Data, chance: Callable[[Block, Array], Array], stream: tuple[int, int]
) -> Data:
    kernel = partial(_draw_block, chance, stream)
    drawn = runtime.run("sample", kernel, data.rows.grid, *data.inputs, merge=operator.add)
    X, weights = map(stack, zip(*drawn, strict=True))
    return in_memory(X, weights, 16)


def _draw_block(
    chance: Callable[[Block, Array], Array],
    stream: tuple[int, int],
    span: Span,
    block: Block,
    weights: Array | None = None,
) -> Drawn:
    weights = np.ones(block.shape[0]) if weights is None else weights
    chances = chance(block, weights)
    chosen = np.flatnonzero(
        np.random.default_rng([*stream, span.number]).random(len(weights)) < chances
    )
    return [(block[chosen], weights[chosen] / np.minimum(chances[chosen], 1.0))]


def _everything(block: Block, weights: Array) -> Array:
    return np.sign(weights)


def _by_weight(rate: float, block: Block, weights: Array) -> Array:
    return rate * weights


def _by_distance(
    centers: Centers, by_weight: float, by_cost: float, share: float, block: Block, weights: Array
) -> Array:
    far = np.minimum(weights * centers.nearest(block)[1], 1 / by_cost) * by_cost
    # If the first round missed much, the sample must still stay small.
    allowed = 2 * share * len(weights) + 16
    return by_weight * weights + far * (allowed / max(far.sum(), allowed))
