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
from distcluster.kmeans.coreset import for_many_passes, search_work
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.lloyd import Lloyd, label
from distcluster.kmeans.seeding import plus_plus, uniform
from distcluster.kmeans.shortlists import Shortlisted, shortlists
from distcluster.simd.frame import dense, squared_distances, squared_lengths
from distcluster.storage.rows import MemoryRows, Rows, Span

ROUNDS = 6  # Each costs about a whole Lloyd run on the sample, and gains less than the last.
LEAST_GAIN = 3e-4  # Of the inertia. Less than this would only fit the sample's noise.
LEAST_ROUND_GAIN = 1e-3  # A round that gains less has split too many clusters.
ITERATIONS = 30  # A bound only: the gain ends most runs sooner.
# These only have to show which clusters there are.
ITERATIONS_WHEN_SPLIT, ITERATIONS_WHEN_MERGED = 4, 6
MANY_CENTERS = 400  # With fewer, finding shortlists costs as much as they save.
PARTNERS = 16  # A centre's cheapest merge is nearly always with one of its nearest.
ROWS_TO_SPLIT = 8  # With fewer for each centre, a round would only fit the sample's noise.


class Solution(NamedTuple):
    inertia: float
    points: Array  # (k, d)
    weights: Array  # (k,)
    costs: Array  # (k,)
    labels: Rows


def search(
    runtime: Runtime, sample: Data, k: int, spherical: bool, seed: int, restart: int
) -> Solution:
    stream, sample = [seed, 2, restart], for_many_passes(runtime, sample, k)
    settle = partial(_settle, runtime, sample, spherical)

    def listed(points: Array) -> Rows | None:
        many = k >= MANY_CENTERS and not sample.rows.sparse
        return runtime.cached(shortlists(runtime, sample.rows, points), share=1) if many else None

    points = plus_plus(runtime, sample, k, stream)[0]
    best, extra = settle(points, ITERATIONS, listed(points)), -(-k // 2)
    for turn in range(ROUNDS if k > 1 and sample.rows.shape[0] >= ROWS_TO_SPLIT * k else 0):
        if not best.inertia or not extra:
            break
        points = _split(runtime, sample, best, extra, [*stream, 0, turn])
        wide = settle(points, ITERATIONS_WHEN_SPLIT, lists := listed(points))
        merge = partial(_merge, wide.points, wide.weights, k)
        points, _, heirs = runtime.loop("merge centres", merge)
        trial = settle(points, ITERATIONS, lists and runtime.cached(lists.map(heirs.take), share=1))
        if trial.inertia > best.inertia * (1 - LEAST_ROUND_GAIN):
            extra //= 4
        # Rounding must not decide between equals, or the data's units would.
        best = trial if trial.inertia < best.inertia * (1 - 1e-6) else best
    return best


def ladder(
    runtime: Runtime, sample: Data, most: int, least: int, spherical: bool, seed: int
) -> list[Array]:
    """Centres for `least` to `most` clusters: one search, and then one merge for each fewer."""

    def merged(runtime: Runtime) -> list[Array]:
        _, points, weights, *_ = search(runtime, sample, most, spherical, seed, 0)
        starts = [points]
        for k in range(most - 1, least - 1, -1):
            points, weights, _ = _merge(points, weights, k, runtime)
            starts.append(points)
        return starts[::-1]

    def settled(runtime: Runtime, points: Array) -> Array:
        rows = for_many_passes(runtime, sample, most)
        return _settle(runtime, rows, spherical, points, ITERATIONS_WHEN_MERGED).points

    work = search_work(sample.rows, most)
    return runtime.loops("candidates", settled, runtime.loop("search", merged, work), work)


def _settle(
    runtime: Runtime,
    sample: Data,
    spherical: bool,
    points: Array,
    passes: int,
    lists: Rows | None = None,
) -> Solution:
    kind = partial(Shortlisted, lists=lists) if lists else Lloyd
    start = kind(Centers(points), spherical, least_gain=LEAST_GAIN).at(points)
    (run,) = iterate(runtime, sample, [start], passes - 1)
    labels, (weights, costs, _, _) = label(runtime, sample, run)
    return Solution(costs.sum(), run.model.centers.points, weights, costs, labels)


def _split(
    runtime: Runtime, sample: Data, solution: Solution, count: int, stream: list[int]
) -> Array:
    """Add a centre beside each of about the costliest, towards one of its rows."""
    costs = solution.costs * np.random.default_rng(stream).uniform(0.5, 1.0, len(solution.costs))
    parents = np.argsort(-costs, kind="stable")[: min(count, np.count_nonzero(costs))]
    kernel, grid = partial(_members, parents, len(costs), stream), sample.rows.grid
    _, rows = runtime.run("split", kernel, grid, sample.rows, solution.labels, merge=_likelier)
    points = solution.points
    # Each follows its parent, so that a row can have both on its shortlist.
    return np.insert(points, parents + 1, points[parents] + 0.05 * (rows - points[parents]), axis=0)


def _members(
    clusters: Array, k: int, stream: list[int], span: Span, block: Block, labels: Array
) -> tuple[Array, Array]:
    """Each of these clusters' rows with the largest random key, which is -1 if it has none."""
    keys = np.append(uniform([*stream, 1], span), -1)
    order, member = np.argsort(keys[:-1]), np.full(k, -1)
    member[labels[order]] = order
    return keys[member[clusters]], dense(block[member[clusters]])


def _likelier(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    return np.maximum(left[0], right[0]), np.where((right[0] > left[0])[:, None], right[1], left[1])


def _merge(points: Array, weights: Array, k: int, runtime: Runtime) -> tuple[Array, Array, Array]:
    """Merge the pairs that add least to the inertia, a few at a time, until `k` are left.

    Returns the centres, their weights, and the one that each of those given has become part of.
    """
    points, weights = points.copy(), np.maximum(weights, 1e-12 * weights.max())
    heirs: Array = np.arange(len(points), dtype=np.int32)
    lists = None
    if k >= MANY_CENTERS:
        rows = for_many_passes(runtime, Data(MemoryRows(points)), k).rows
        lists = shortlists(runtime, rows, points, PARTNERS).whole()
    while (excess := len(points) - k) > 0:
        partners, costs = _partners(points, weights, lists)
        pairs = cheapest_pairs(partners, costs, excess)
        a, b = np.sort([pairs, partners[pairs]], axis=0)
        weights[a] += weights[b]
        points[a] += (weights[b] / weights[a])[:, None] * (points[b] - points[a])
        kept = np.ones(len(points), bool)
        target: Array = np.arange(len(points))
        kept[b], target[b] = False, a
        target = (np.cumsum(kept, dtype=np.int32) - 1)[target]
        points, weights, heirs = points[kept], weights[kept], target[heirs]
        lists = None if lists is None else target[lists[kept]]
    return points, weights, heirs


def cheapest_pairs(partners: Array, costs: Array, most: int) -> Array:
    """Of the `most` that are cheapest to merge with their partners, those that do not clash."""
    free, chosen = np.ones(len(partners), bool), []
    for one in np.argsort(costs, kind="stable")[:most]:
        if free[one] and free[partners[one]]:
            free[one] = free[partners[one]] = False
            chosen.append(one)
    return np.array(chosen)


def _partners(points: Array, weights: Array, lists: Array | None) -> tuple[Array, Array]:
    """The centre that each is cheapest to merge with, of all or of its list, and the cost."""
    own = np.arange(len(points))
    if lists is None:
        others, squares = np.broadcast_to(own, (len(own),) * 2), squared_distances(points, points)
    else:
        others = np.column_stack([lists, np.roll(own, 1)])  # A list may hold only its owner.
        squares = np.column_stack([squared_lengths(points - points[x]) for x in others.T])
    ward = np.where(
        others == own[:, None], np.inf, squares / (1 / weights[:, None] + 1 / weights[others])
    )
    return others[own, ward.argmin(axis=1)], ward.min(axis=1)
