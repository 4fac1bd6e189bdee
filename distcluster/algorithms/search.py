"""Looks for good centres on rows in memory, where leaving a local optimum is cheap.

Each round splits the costliest clusters, lets the centres settle, and merges the pairs that cost
least to merge, after Fritzke's "Breathing K-Means" (2020) but with Ward's criterion.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from distcluster.algorithms.coreset import grow, in_memory, weights_of
from distcluster.algorithms.em import Data, iterate
from distcluster.algorithms.lloyd import Lloyd, label
from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.kernels.centers import Centers
from distcluster.kernels.frame import dense, squared_distances

ROUNDS = 6
LEAST_GAIN = 3e-4
LEAST_ROUND_GAIN = 1e-3
ITERATIONS = 30
ITERATIONS_WHEN_SPLIT = 4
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
    best, extra = settle(grow(runtime, sample, k, rng)[0], ITERATIONS), -(-k // 2)
    for _ in range(ROUNDS if k > 1 and sample.rows.shape[0] >= ROWS_TO_SPLIT * k else 0):
        if not best.inertia or not extra:
            break
        wide = settle(_split(sample, best, extra, rng), ITERATIONS_WHEN_SPLIT)
        trial = settle(_merge(wide.points, wide.weights, k), ITERATIONS)
        if trial.inertia > best.inertia * (1 - LEAST_ROUND_GAIN):
            extra //= 4
        # Rounding must not decide between equals, or the data's units would.
        best = trial if trial.inertia < best.inertia * (1 - 1e-6) else best
    return best


def ladder(
    runtime: Runtime, sample: Data, most: int, least: int, spherical: bool, seed: int
) -> list[Solution]:
    """Solutions for `least` to `most` centres: one search, and then one merge for each fewer."""
    sample = in_memory(sample.rows.whole(), weights_of(sample), most)
    solutions = [search(runtime, sample, most, spherical, seed, 0)]
    for k in range(most - 1, least - 1, -1):
        points = _merge(solutions[-1].points, solutions[-1].weights, k)
        solutions.append(
            _settle(runtime.on_client(), sample, spherical, points, ITERATIONS_WHEN_SPLIT)
        )
    return solutions[::-1]


def _settle(
    runtime: Runtime, sample: Data, spherical: bool, points: Array, passes: int
) -> Solution:
    start = Lloyd(Centers(points), spherical, least_gain=LEAST_GAIN).at(points)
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
    return np.concatenate([points, points[parents] + 0.05 * (rows - points[parents])])


def _merge(points: Array, weights: Array, k: int) -> Array:
    """Merge the pairs that add least to the inertia, a few at a time, until `k` are left."""
    points, weights = points.copy(), np.maximum(weights, 1e-12 * weights.max())
    while (excess := len(points) - k) > 0:
        partners, costs = np.empty(len(points), np.intp), np.empty(len(points))
        for start in range(0, len(points), 512):
            part = slice(start, start + 512)
            ward = squared_distances(points[part], points) / (1 / weights[part, None] + 1 / weights)
            np.fill_diagonal(ward[:, start:], np.inf)
            partners[part], costs[part] = ward.argmin(axis=1), ward.min(axis=1)
        free, kept = np.ones((2, len(points)), bool)
        for cheap in np.argsort(costs, kind="stable")[:excess]:
            a, b = sorted((cheap, partners[cheap]))
            if free[a] and free[b]:
                weights[a] += weights[b]
                points[a] += weights[b] / weights[a] * (points[b] - points[a])
                free[a] = free[b] = kept[b] = False
        points, weights = points[kept], weights[kept]
    return points
