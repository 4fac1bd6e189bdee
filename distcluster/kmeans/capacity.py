"""k-means in which no cluster has over so many rows.

Centres first move to where the rows are crowded. Rows are then placed by an auction (Bertsekas,
1988): a cluster that too many want raises its price, and at the end admits those that would lose
most elsewhere.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import Records, shuffle, take
from distcluster.kmeans.cells import center_grid
from distcluster.kmeans.fitting import Clusters, sample_size
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.layout import for_many_passes, search_work
from distcluster.kmeans.relocation import beside
from distcluster.kmeans.search import ITERATIONS_WHEN_SPLIT, merge, settle, split
from distcluster.kmeans.seeding import uniform
from distcluster.simd.casts import unit_rows
from distcluster.simd.frame import dense
from distcluster.storage.rows import Generated, Grid, Rows, Span, constant
from distcluster.storage.stage import Stage

CHOICES = 8  # A row that is turned away seldom has to go beyond its nearest few centres.
BIDS = 24  # A bound only: they end once the excess is small, or stops falling.
SMALL_EXCESS = 0.002  # Of the rows. So few can go anywhere, and hardly change the inertia.
LEAST_GAIN = 1e-3  # Less is within the difference between one auction and the next.
KEPT_PRICE = 0.9  # From one step to the next. An auction only raises them.
ROUNDS = 12  # Each halves the largest clusters.


@dataclass(frozen=True)
class Capacity:
    most: int
    spherical: bool
    max_iter: int


class _Bids(NamedTuple):
    """Where each row that is still waiting would go at some prices."""

    rows: Array
    labels: Array
    squares: Array
    regrets: Array
    """How much more its second choice would cost."""


def within_capacity(
    runtime: Runtime, data: Data, free: Clusters, cap: Capacity, seed: int
) -> Clusters:
    """Start from the `free` clusters, which stand if none of them is too large."""
    n, k = data.rows.shape[0], len(free.centers)
    if (
        runtime.run("sizes", partial(np.bincount, minlength=k), free.labels, merge=np.add).max()
        <= cap.most
    ):
        return free

    def build(_: Stage) -> Clusters:
        sample, size = data, sample_size(data.rows, k)
        if n > 1.5 * size:
            some = Generated(partial(_spread, n / size, seed), Grid.of(size, 1))
            sample = Data(*(x and take(runtime, x, some) for x in data))  # type: ignore[arg-type]
        scaled = replace(cap, most=math.ceil(cap.most * sample.rows.shape[0] / n))
        solve = partial(_balanced, sample, free.centers, scaled, seed)
        return _lloyd(
            runtime, data, runtime.loop("balance", solve, search_work(sample.rows, k)), cap
        )

    return runtime.stage("capacity", (free.centers, vars(cap), seed), Clusters, build)


def _spread(stride: float, seed: int, places: Array) -> Array:
    """One row at random from each run of so many."""
    shifts = uniform([seed, 7], Span(0, int(places[0]), int(places[-1]) + 1)) if len(places) else 0
    return ((places + shifts) * stride).astype(np.int64)


def _balanced(sample: Data, points: Array, cap: Capacity, seed: int, runtime: Runtime) -> Array:
    """Split the clusters that are too large and merge others, for as long as that pays."""
    sample, k, once = (
        for_many_passes(runtime, sample, len(points)),
        len(points),
        replace(cap, max_iter=1),
    )
    rows, best = Data(sample.rows), _lloyd(runtime, sample, points, once)
    for turn in range(ROUNDS):
        found = settle(runtime, rows, cap.spherical, points, 2)
        if not len(parents := np.flatnonzero(found.weights > cap.most)):
            break
        points = split(runtime, rows, found, parents, [seed, 8, turn])
        wide = settle(runtime, rows, cap.spherical, points, ITERATIONS_WHEN_SPLIT)
        points = merge(runtime, wide.points, wide.weights, k, cap.most)[0]
        if (trial := _lloyd(runtime, sample, points, once)).inertia > best.inertia * (
            1 - LEAST_GAIN
        ):
            break
        best = trial
    return _lloyd(runtime, sample, best.centers, cap).centers


def _lloyd(runtime: Runtime, data: Data, points: Array, cap: Capacity) -> Clusters:
    """An auction is not exact, so the steps end at the first that does not gain."""
    weights, best = data.weights or constant(1, data.rows.grid), None
    prices = np.zeros(len(points))
    for _ in range(cap.max_iter):
        points = unit_rows(points) if cap.spherical else points
        labels, squares, prices = _placed(
            runtime, data.rows, weights, points, cap.most, KEPT_PRICE * prices
        )
        sums = runtime.run(
            "means", partial(_sums, len(points)), data.rows, weights, labels, squares, merge=np.add
        )
        inertia, masses = float(sums[:, 0].sum()), sums[:, 1]
        if best and inertia >= best.inertia * (1 - LEAST_GAIN):
            return replace(best, converged=True)
        history = [*best.history, inertia] if best else [inertia]
        best = Clusters(points, labels, masses, inertia, history, [], False)
        points = np.divide(
            sums[:, 2:], masses[:, None], out=points.copy(), where=masses[:, None] > 0
        )
    assert best
    return best


def _sums(k: int, block: Block, weights: Array, labels: Array, squares: Array) -> Array:
    members = sp.csr_array((weights, (labels, np.arange(len(labels)))), (k, len(labels)))
    return np.column_stack([members @ squares, members.sum(axis=1), dense(members @ block)])


def _placed(
    runtime: Runtime, rows: Rows, weights: Rows, points: Array, most: int, asked: Array
) -> tuple[Rows, Rows, Array]:
    """Each row's label and squared distance, and the first round's prices, from those `asked`.

    Every round fills at least one cluster, or is the last.
    """
    grid, room, waiting, hands = rows.grid, np.full(len(points), most), rows.shape[0], 1
    placed: tuple[Rows, Rows] = constant(-1, grid, np.int32), constant(0, grid)
    while waiting:
        vacant = np.flatnonzero(room)
        hands = min(hands, len(vacant))
        dealt = [(vacant[i::hands], Centers(points[vacant[i::hands]])) for i in range(hands)]
        choices = [runtime.allocate(grid, (CHOICES,), dtype) for dtype in (np.int32, np.float64)]
        runtime.run("choices", partial(_choices, dealt), rows, placed[0], into=choices)
        first = waiting == grid.n
        prices, bars = _auction(runtime, [grid, *choices, weights], room, asked)
        asked = prices if first else asked
        outputs = runtime.allocate(grid, (), np.int32), runtime.allocate(grid, (), np.float64)
        kernel = partial(_admit, prices, bars)
        admitted = runtime.run(
            "admit", kernel, grid, *choices, weights, *placed, into=outputs, merge=np.add
        )
        placed, room, waiting = outputs, room - admitted, waiting - admitted.sum()
        # Equal rows all want the same cluster. Dealt different ones, they fill several at a time.
        hands *= 2 if 4 * admitted.sum() < waiting else 1
    return *placed, asked


def _choices(
    dealt: list[tuple[Array, Centers]], block: Block, labels: Array
) -> tuple[Array, Array]:
    found, squares = np.full((len(labels), CHOICES), -1), np.full((len(labels), CHOICES), np.inf)
    waiting = np.flatnonzero(labels < 0)
    for hand, (numbers, centers) in enumerate(dealt[: len(waiting)]):
        rows, count = waiting[hand :: len(dealt)], min(CHOICES, len(numbers))
        places, squares[rows, :count] = centers.ranked(block[rows], count)
        found[rows, :count] = numbers[places]
    return found, squares


def _auction(
    runtime: Runtime, inputs: list[Rows | Grid], room: Array, prices: Array
) -> tuple[Array, Array]:
    """Return prices, and the regret and the number (2, k) of the last row that each admits."""
    targets, excess = center_grid(len(room), 1), np.inf
    for bid in itertools.count(1):
        sent = shuffle(runtime, "bids", partial(_send, prices), *inputs, targets=targets)
        *bars, over = runtime.run("prices", partial(_bars, room), targets, sent, merge=beside)
        before, excess = excess, over.sum()
        if excess <= SMALL_EXCESS * room.sum() or excess == before or bid == BIDS:
            break
        prices = prices + np.nan_to_num(bars[0], posinf=0, neginf=0)
    return prices, np.array(bars)


def _bids(prices: Array, found: Array, squares: Array, weights: Array) -> _Bids:
    rows = np.flatnonzero(found[:, 0] >= 0)
    found, squares = found[rows], squares[rows]
    costs = np.where(
        found < 0, np.inf, weights[rows, None] * np.where(found < 0, 0, squares) + prices[found]
    )
    best, (first, second) = (np.arange(len(rows)), costs.argmin(axis=1)), np.sort(costs)[:, :2].T
    return _Bids(rows, found[best], squares[best], second - first)


def _send(prices: Array, span: Span, found: Array, squares: Array, weights: Array) -> Records:
    bids = _bids(prices, found, squares, weights)
    return [bids.labels, bids.regrets, span.start + bids.rows]


def _bars(room: Array, span: Span, bids: Records) -> Array:
    (labels, regrets, rows), room = bids, room[span.start : span.stop]
    counts = np.bincount(labels - span.start, minlength=len(room))
    contested = np.flatnonzero((over := counts > room)[labels - span.start])
    order = contested[np.lexsort([rows[contested], -regrets[contested], labels[contested]])]
    last = order[np.cumsum(counts[over]) - counts[over] + room[over] - 1]
    bars = np.array([[-np.inf], [0], [0]]).repeat(len(room), axis=1)
    bars[:, over] = regrets[last], rows[last], (counts - room)[over]
    return bars


def _admit(
    prices: Array,
    bars: Array,
    span: Span,
    found: Array,
    squares: Array,
    weights: Array,
    *placed: Array,
) -> tuple[Array, Array, Array]:
    bids, (labels, distances) = _bids(prices, found, squares, weights), map(np.copy, placed)
    least, last = bars[:, bids.labels]
    taken = (bids.regrets > least) | ((bids.regrets == least) & (span.start + bids.rows <= last))
    labels[bids.rows[taken]], distances[bids.rows[taken]] = bids.labels[taken], bids.squares[taken]
    return labels, distances, np.bincount(bids.labels[taken], minlength=len(prices))
