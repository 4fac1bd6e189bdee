"""Looks for good centres on rows in memory, where leaving a local optimum is cheap.

Each round splits the costliest clusters, lets the centres settle, and merges the pairs that cost
least to merge, after Fritzke's "Breathing K-Means" (2020) but with Ward's criterion.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from distcluster.algorithms.coreset import grow, in_memory, weights_of
from distcluster.algorithms.em import Data, iterate
from distcluster.algorithms.lloyd import Lloyd, label
from distcluster.algorithms.shortlists import Shortlisted, shortlists
from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.kernels.centers import Centers
from distcluster.kernels.frame import dense, squared_distances, squared_lengths
from distcluster.storage.rows import MemoryRows, Rows

ROUNDS = 6
LEAST_GAIN = 3e-4
LEAST_ROUND_GAIN = 1e-3
ITERATIONS = 30
ITERATIONS_WHEN_SPLIT = 4
MANY_CENTERS = 400  # With fewer, finding shortlists costs as much as they save.
PARTNERS = 16
ROWS_TO_SPLIT = 8  # With fewer for each centre, a round would only fit the sample's noise.


class Solution(NamedTuple):
    inertia: float
    points: Array  # (k, d)
    weights: Array  # (k,)
    costs: Array  # (k,)
    labels: Array


def search(
    runtime: Runtime, sample: Data, k: int, spherical: bool, seed: int, restart: int
) -> Solution:
    runtime, rng = runtime.on_client(), np.random.default_rng([seed, 2, restart])
    sample = in_memory(sample.rows.whole(), weights_of(sample), k)
    settle = partial(_settle, runtime, sample, spherical)

    def listed(points: Array) -> Rows | None:
        many = k >= MANY_CENTERS and not sample.rows.sparse
        return shortlists(runtime, sample.rows, points) if many else None

    points = grow(runtime, sample, k, rng)[0]
    best, extra = settle(points, ITERATIONS, listed(points)), -(-k // 2)
    for _ in range(ROUNDS if k > 1 and sample.rows.shape[0] >= ROWS_TO_SPLIT * k else 0):
        if not best.inertia or not extra:
            break
        points = _split(sample, best, extra, rng)
        wide = settle(points, ITERATIONS_WHEN_SPLIT, lists := listed(points))
        points, heirs = _merge(runtime, sample, wide, k)
        trial = settle(points, ITERATIONS, lists and MemoryRows(heirs[lists.whole()]))
        if trial.inertia > best.inertia * (1 - LEAST_ROUND_GAIN):
            extra //= 4
        # Rounding must not decide between equals, or the data's units would.
        best = trial if trial.inertia < best.inertia * (1 - 1e-6) else best
    return best


def ladder(
    runtime: Runtime, sample: Data, most: int, least: int, spherical: bool, seed: int
) -> list[Solution]:
    """Solutions for `least` to `most` centres: one search, and then one merge for each fewer."""
    runtime, sample = runtime.on_client(), in_memory(sample.rows.whole(), weights_of(sample), most)
    solutions = [search(runtime, sample, most, spherical, seed, 0)]
    for k in range(most - 1, least - 1, -1):
        points = _merge(runtime, sample, solutions[-1], k)[0]
        solutions.append(_settle(runtime, sample, spherical, points, ITERATIONS_WHEN_SPLIT))
    return solutions[::-1]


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
    return Solution(costs.sum(), run.model.centers.points, weights, costs, labels.whole())


def _split(sample: Data, solution: Solution, count: int, rng: np.random.Generator) -> Array:
    """Add a centre beside each of about the costliest, towards one of its rows."""
    costs = solution.costs * rng.uniform(0.5, 1.0, len(solution.costs))
    parents = np.argsort(-costs, kind="stable")[: min(count, np.count_nonzero(costs))]
    member = np.zeros(len(costs), np.intp)
    order = rng.permutation(len(solution.labels))
    member[solution.labels[order]] = order
    points, rows = solution.points, dense(sample.rows.whole()[member[parents]])
    # Each follows its parent, so that a row can have both on its shortlist.
    return np.insert(points, parents + 1, points[parents] + 0.05 * (rows - points[parents]), axis=0)


def _merge(runtime: Runtime, sample: Data, solution: Solution, k: int) -> tuple[Array, Array]:
    """Merge the pairs that add least to the inertia, a few at a time, until `k` are left.

    Also returns the centre that each of the solution's has become part of.
    """
    points = solution.points.copy()
    heirs: Array = np.arange(len(points), dtype=np.int32)
    weights = np.maximum(solution.weights, 1e-12 * solution.weights.max())
    lists = None
    if k >= MANY_CENTERS:
        rows = in_memory(points.astype(sample.rows.dtype), weights, k).rows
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
    return points, heirs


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
