"""Ward's rule on centres: merge the pair whose joint mean adds least to the inertia."""

from functools import partial

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.simd.frame import squared_distances
from distcluster.storage.rows import Grid

TILE = 1024  # Centres on each side of one product, which takes 8 MB.


def partners(
    runtime: Runtime, points: Array, weights: Array, some: Array, most: float = np.inf
) -> tuple[Array, Array]:
    """For `some` of the centres, the one that each is cheapest to merge with, and the cost.

    It is infinite if every pair would weigh over `most`.
    """
    kernel = partial(_partners, points, weights, most)
    if len(some) * len(points) <= TILE**2:
        return kernel(some)
    parts = np.array_split(some, max(2, -(-len(some) // TILE)))
    found = runtime.each("merge centres", kernel, parts, 64 * TILE**2, here=True)
    return np.concatenate([x for x, _ in found]), np.concatenate([x for _, x in found])


def _partners(points: Array, weights: Array, most: float, some: Array) -> tuple[Array, Array]:
    others, least, own = np.zeros(len(some), int), np.full(len(some), np.inf), weights[some, None]
    for _, start, stop in Grid(len(points), TILE):
        costs = squared_distances(points[some], points[start:stop])
        costs /= 1 / own + 1 / weights[start:stop]
        costs[(some[:, None] == np.arange(start, stop)) | (weights[start:stop] > most - own)] = (
            np.inf
        )
        lowest = costs.min(axis=1)
        others, least = (
            np.where(lowest < least, start + costs.argmin(axis=1), others),
            np.minimum(lowest, least),
        )
    return others, least


def linkage(runtime: Runtime, points: Array, weights: Array) -> Array:
    """SciPy's linkage matrix, in memory that grows only as the centres do.

    A merge never brings a cluster nearer to a third. So all pairs that choose each other merge at
    once, and only clusters that had chosen one of them look again (Sumengen et al., 2021).
    """
    k, points, weights = len(points), points.copy(), np.maximum(weights, 1e-12 * weights.max())
    nodes: Array = np.arange(k)
    costs: Array = np.zeros(k)
    others, stale = np.zeros(k, int), np.ones(k, bool)
    table, made = np.zeros((2 * k - 1, 4)), k
    table[:k, 3] = 1
    while len(own := np.arange(len(nodes))) > 1:
        others[stale], costs[stale] = partners(runtime, points, weights, own[stale])
        a = own[(others[others] == own) & (own < others)]
        b = others[a := a if len(a) else costs.argmin(keepdims=True)]  # Rounding may make a circle.
        left, right, new = nodes[a], nodes[b], made + np.arange(len(a))
        heights = np.max([np.sqrt(2 * costs[a]), table[left, 2], table[right, 2]], axis=0)
        table[new] = np.column_stack([left, right, heights, table[left, 3] + table[right, 3]])
        weights[a] += weights[b]
        points[a] += (weights[b] / weights[a])[:, None] * (points[b] - points[a])
        nodes[a], made, stale, kept = new, made + len(a), np.isin(others, [a, b]), ~np.isin(own, b)
        others = (np.cumsum(kept) - 1)[others]
        points, weights, nodes, others, costs, stale = (
            x[kept] for x in (points, weights, nodes, others, costs, stale)
        )
    order = np.argsort(table[:, 2], kind="stable")
    table[:, :2] = np.sort(np.argsort(order)[table[:, :2].astype(int)], axis=1)
    return table[order[k:]]
