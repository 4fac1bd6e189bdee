"""Looks for good centres on a sample, where leaving a local optimum is cheap.

Each round splits the costliest clusters, lets the centres settle, and merges the pairs that cost
least to merge, after Fritzke's "Breathing K-Means" (2020) but with Ward's criterion.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.base.em import Data, iterate
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.cells import in_cells, ward_seeds
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.kernels.dendrogram import dendrogram
from distcluster.kmeans.kernels.hartigan import Entries
from distcluster.kmeans.kernels.packed import Packed
from distcluster.kmeans.layout import first_centers, for_many_passes, for_search, search_work
from distcluster.kmeans.lloyd import Lloyd, label
from distcluster.kmeans.many import Rules, is_many, many_means
from distcluster.kmeans.seeding import Drawn, pool, uniform
from distcluster.kmeans.ward import TILE, partners
from distcluster.simd.casts import unit_rows
from distcluster.simd.frame import dense
from distcluster.storage.rows import MemoryRows, Rows, Span

ROUNDS = 6  # Each costs about a whole Lloyd run on the sample, and gains less than the last.
LEAST_GAIN = 3e-4  # Of the inertia. Less than this would only fit the sample's noise.
LEAST_ROUND_GAIN = 1e-3  # A round that gains less has split too many clusters.
ITERATIONS = 30  # A bound only: the gain ends most runs sooner.
# These only have to show which clusters there are.
ITERATIONS_WHEN_SPLIT, ITERATIONS_WHEN_MERGED = 4, 6
ROWS_TO_SPLIT = 8  # With fewer for each centre, a round would only fit the sample's noise.
FAR_ROWS = 2  # Tried as centres in each round. A merge takes them back unless they have company.
FEW_ROWS = 16  # For each centre. Up to here, Ward's rule sees them all, and beats k-means++.


class Solution(NamedTuple):
    inertia: float
    points: Array  # (k, d)
    weights: Array  # (k,)
    costs: Array  # (k,)
    labels: Rows
    squares: Array | None = None
    """Each row's squared distance from its centre, if the sample is packed."""


def search(
    runtime: Runtime, sample: Data, k: int, spherical: bool, seed: int, restart: int
) -> Solution:
    stream, (n, d) = [seed, 2, restart], sample.rows.shape
    many = is_many(k, d, sample.rows.sparse)
    sample, packed = for_search(runtime, sample, k, spherical, not many)
    settled = partial(settle, runtime, sample, spherical)
    settled = partial(_settle_packed, packed) if packed else settled
    if many:
        found = many_means(
            runtime, sample, k, Rules(spherical, LEAST_ROUND_GAIN, ITERATIONS), seed + restart
        )
        return settled(runtime.gather(found.centers), 1)
    if n < FEW_ROWS * k and not restart:
        points = runtime.gather(ward_seeds(runtime, in_cells(runtime, sample, k, seed), k)[0])
    else:
        points = first_centers(runtime, sample, packed, k, stream)
    best, extra = settled(points, ITERATIONS), -(-k // 2)
    for turn in range(ROUNDS if k > 1 and n >= ROWS_TO_SPLIT * k else 0):
        if not best.inertia or not extra:
            break
        costs = best.costs * np.random.default_rng([*stream, 0, turn]).uniform(0.5, 1.0, k)
        parents = np.argsort(-costs, kind="stable")[: min(extra, np.count_nonzero(costs))]
        points = split(runtime, sample, best, parents, [*stream, 0, turn])
        points = np.vstack([points, _far_rows(runtime, sample, best)])
        wide = settled(points, ITERATIONS_WHEN_SPLIT)
        trial = settled(merge(runtime, wide.points, wide.weights, k)[0], ITERATIONS)
        if trial.inertia > best.inertia * (1 - LEAST_ROUND_GAIN):
            extra //= 4
        # Rounding must not decide between equals, or the data's units would.
        best = trial if trial.inertia < best.inertia * (1 - 1e-6) else best
    return best._replace(points=unit_rows(best.points)) if spherical else best


def ladder(
    runtime: Runtime, sample: Data, most: int, least: int, spherical: bool, seed: int
) -> list[Array]:
    """Centres for `least` to `most` clusters: one search, and then one merge for each fewer."""

    def merged(runtime: Runtime) -> list[Array]:
        _, points, weights, *_ = search(runtime, sample, most, spherical, seed, 0)
        starts = [points]
        for k in range(most - 1, least - 1, -1):
            points, weights = merge(runtime, points, weights, k)
            starts.append(points)
        return starts[::-1]

    def settled(runtime: Runtime, points: Array) -> Array:
        rows = for_many_passes(runtime, sample, most)
        return settle(runtime, rows, spherical, points, ITERATIONS_WHEN_MERGED).points

    work = search_work(sample.rows, most)
    return runtime.loops("candidates", settled, runtime.loop("search", merged, work), work)


def settle(runtime: Runtime, sample: Data, spherical: bool, points: Array, passes: int) -> Solution:
    start = Lloyd(Centers(points), spherical, least_gain=LEAST_GAIN).at(points)
    (run,) = iterate(runtime, sample, [start], passes - 1)
    labels, weights, costs = label(runtime, sample, run)
    return Solution(costs.sum(), run.model.centers.points, weights, costs, labels)


def _settle_packed(sample: Packed | Entries, points: Array, passes: int) -> Solution:
    points, weights, costs, labels, squares = sample.settle(points, passes, LEAST_GAIN)
    return Solution(costs.sum(), points, weights, costs, MemoryRows(labels), squares)


def _far_rows(runtime: Runtime, sample: Data, solution: Solution) -> Array:
    """A small, far-off group gains little from a split, but much from a centre of its own."""
    if (squares := solution.squares) is not None:
        return dense(Drawn(squares, sample.rows.whole(), squares, 0.0).largest(FAR_ROWS).rows)
    kernel, both = partial(_farthest, Centers(solution.points)), partial(pool, FAR_ROWS)
    return dense(runtime.run("split", kernel, sample.rows, merge=both).rows)


def _farthest(centers: Centers, block: Block) -> Drawn:
    squares = centers.nearest(block)[1]
    return Drawn(squares, block, squares, 0.0).largest(FAR_ROWS)


def split(
    runtime: Runtime, sample: Data, solution: Solution, parents: Array, stream: list[int]
) -> Array:
    """Add a centre beside each of these, towards one of its rows."""
    kernel, grid = partial(_members, parents, len(solution.points), stream), sample.rows.grid
    _, rows = runtime.run("split", kernel, grid, sample.rows, solution.labels, merge=_likelier)
    points = solution.points
    return np.vstack([points, points[parents] + 0.05 * (rows - points[parents])])


def _members(
    clusters: Array, k: int, stream: list[int], span: Span, block: Block, labels: Array
) -> tuple[Array, Array]:
    """Each of these clusters' rows with the largest random key, which is -1 if it has none."""
    keys = np.append(uniform([*stream, 1], span), -1)
    np.maximum.at(largest := np.zeros(k), labels, keys[:-1])
    chosen, member = np.flatnonzero(keys[:-1] == largest[labels]), np.full(k, -1)
    member[labels[chosen]] = chosen
    return keys[member[clusters]], dense(block[member[clusters]])


def _likelier(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    return np.maximum(left[0], right[0]), np.where((right[0] > left[0])[:, None], right[1], left[1])


def merge(
    runtime: Runtime, points: Array, weights: Array, k: int, most: float = np.inf
) -> tuple[Array, Array]:
    """Merge the pairs that add least to the inertia, a few at a time, until `k` are left.

    Pairs that would weigh over `most` are merged only when there are no others.
    """
    weights = np.maximum(weights, 1e-12 * weights.max())
    if len(points) <= TILE and most == np.inf:
        return _cut(points, weights, k)
    points = points.copy()
    while (excess := len(points) - k) > 0:
        others, costs = partners(runtime, points, weights, np.arange(len(points)), most)
        if not (allowed := np.isfinite(costs).sum()):
            return merge(runtime, points, weights, k)
        pairs = cheapest_pairs(others, costs, min(excess, allowed))
        a, b = np.sort([pairs, others[pairs]], axis=0)
        weights[a] += weights[b]
        points[a] += (weights[b] / weights[a])[:, None] * (points[b] - points[a])
        points, weights = np.delete(points, b, axis=0), np.delete(weights, b)
    return points, weights


def _cut(points: Array, weights: Array, k: int) -> tuple[Array, Array]:
    """Make all of Ward's merges but the `k` costliest."""
    joined, heights = dendrogram(points, weights)
    order, points, weights = np.argsort(heights, kind="stable"), points.copy(), weights.copy()
    for b in np.sort(order[:-k])[::-1]:  # Each joins an earlier one, after all that joined it.
        a = joined[b]
        weights[a] += weights[b]
        points[a] += weights[b] / weights[a] * (points[b] - points[a])
    return points[kept := np.sort(order[-k:])], weights[kept]


def cheapest_pairs(partners: Array, costs: Array, most: int) -> Array:
    """Of the `most` that are cheapest to merge with their partners, those that do not clash."""
    free, chosen = np.ones(len(partners), bool), []
    for one in np.argsort(costs, kind="stable")[:most]:
        if free[one] and free[partners[one]]:
            free[one] = free[partners[one]] = False
            chosen.append(one)
    return np.array(chosen)
