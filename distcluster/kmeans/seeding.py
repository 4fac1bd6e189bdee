"""Draws rows to start from: by their weights, or by k-means++ (Arthur and Vassilvitskii, 2007)."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.kernels.centers import Centers
from distcluster.simd.frame import dense
from distcluster.storage.rows import Span, constant, stack

TINY = 1e-250  # Once every row lies on a centre, they are drawn by their weights alone.


def uniform(stream: Sequence[int], span: Span) -> Array:
    """A random number in [0, 1) for each row, which is the same however rows are cut in blocks."""
    return np.random.Generator(np.random.PCG64(stream).advance(span.start)).random(
        span.stop - span.start
    )


class Drawn(NamedTuple):
    """The rows whose keys are largest, which is a draw without replacement (Efraimidis, 2006)."""

    keys: Array
    rows: Block
    weights: Array
    total: float
    """Of the scores of all rows."""

    @classmethod
    def of(
        cls,
        count: int,
        stream: Sequence[int],
        span: Span,
        block: Block,
        weights: Array,
        scores: Array,
    ) -> Drawn:
        noise = -np.log(uniform(stream, span) + TINY)
        return cls(scores / noise, block, weights, float(scores.sum())).largest(count)

    def largest(self, count: int) -> Drawn:
        spare = max(len(self.keys) - count, 0)
        chosen = np.sort(np.argpartition(self.keys, min(spare, len(self.keys) - 1))[spare:])
        return Drawn(self.keys[chosen], self.rows[chosen], self.weights[chosen], self.total)


def draw(runtime: Runtime, data: Data, count: int, stream: Sequence[int]) -> Drawn:
    """Up to `count` distinct rows, each with a chance that follows its weight."""
    kernel, weights = (
        partial(_by_weight, count, stream),
        data.weights or constant(1, data.rows.grid),
    )
    return runtime.run(
        "draw", kernel, data.rows.grid, data.rows, weights, merge=partial(pool, count)
    )


def random_rows(runtime: Runtime, data: Data, k: int, stream: Sequence[int]) -> Array:
    """`k` rows by their weights, which are distinct if there are enough."""
    rows = dense(draw(runtime, data, k, stream).rows).astype(np.float64)
    return rows[np.arange(k) % len(rows)]


def plus_plus(runtime: Runtime, data: Data, k: int, stream: Sequence[int]) -> tuple[Array, float]:
    """Seed `k` centres, drawing more at once as their number grows. Also returns their inertia."""
    grid, points, count = data.rows.grid, [random_rows(runtime, data, 1, stream)], 1
    weights, distances = data.weights or constant(1, grid), constant(np.inf, grid)
    while True:
        batch, nearer = min(k - count, max(1, count // 2)), runtime.allocate(grid, (), np.float64)
        kernel = partial(_by_distance, Centers(points[-1]), batch, [*stream, count])
        inputs = grid, data.rows, weights, distances
        drawn = runtime.run("seed", kernel, *inputs, into=[nearer], merge=partial(pool, batch))
        if not batch:
            return np.concatenate(points), drawn.total
        points.append(dense(drawn.rows).astype(np.float64))
        distances, count = nearer, count + len(points[-1])


def _by_weight(
    count: int, stream: Sequence[int], span: Span, block: Block, weights: Array
) -> Drawn:
    return Drawn.of(count, stream, span, block, weights, weights)


def _by_distance(
    newest: Centers,
    count: int,
    stream: Sequence[int],
    span: Span,
    block: Block,
    weights: Array,
    distances: Array,
) -> tuple[Array, Drawn]:
    distances = np.minimum(distances, newest.nearest(block)[1])
    return distances, Drawn.of(count, stream, span, block, weights, weights * (distances + TINY))


def pool(count: int, left: Drawn, right: Drawn) -> Drawn:
    keys, rows, weights = (stack(pair) for pair in zip(left[:3], right[:3], strict=True))
    return Drawn(keys, rows, weights, left.total + right.total).largest(count)
