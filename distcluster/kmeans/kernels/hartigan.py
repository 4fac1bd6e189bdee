"""Whole runs of k-means on a sample of sparse rows, by Hartigan's moves (1975).

In many columns a row is much of its own centre, so Lloyd's algorithm seldom moves it. Here each
row is compared with its cluster less itself, and a move changes two sums in the row's own columns.
As in `packed`, float32 is enough, since exact passes follow.
"""

from typing import NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, Sparse, aligned
from distcluster.simd import LANES
from distcluster.simd.exact import least_above
from distcluster.simd.frame import padded
from distcluster.simd.jit import compiled, frozen, inlined


class Clusters(NamedTuple):
    """`K` is `k` in whole vectors."""

    sums: Array  # (d, K) float32, of weighted rows
    totals: Array  # (3, K) their weights, the squared lengths of their sums, and their rows
    terms: Array  # (3, K) float32: |centre|², -2 / weight and 1 / weight
    scores: Array  # (2, K) float32: one row's products with the sums, and its costs


class Entries(NamedTuple):
    """CSR rows times `scale`, which brings them within 1, with weights whose mean is 1."""

    data: Array
    indices: Array
    indptr: Array
    lengths: Array  # Squared
    weights: Array
    scale: float
    unit: float  # Of the weights

    @classmethod
    def of(cls, rows: Sparse, weights: Array | None) -> Entries:
        scale = float(np.ldexp(1.0, min(-int(np.frexp(np.abs(rows.data).max(initial=0))[1]), 500)))
        data = np.multiply(rows.data, scale, dtype=np.float64)
        owners = np.repeat(np.arange(n := rows.shape[0]), np.diff(rows.indptr))
        lengths = np.bincount(owners, data * data, n).astype(np.float64)
        weights = np.ones(n) if weights is None else weights
        places = frozen(rows.indices, np.uint32), frozen(rows.indptr, np.uint32)
        unit = float(weights.mean())
        return cls(data.astype(np.float32), *places, lengths, weights / unit, scale, unit)

    def settle(self, points: Array, passes: int, least_gain: float) -> tuple[Array, ...]:
        """Start from these centres. Return the centres, weights and costs, labels and squares."""
        k, n = len(points), len(self.weights)
        size, centers = -(-k // LANES) * LANES, (points * self.scale).astype(np.float32)
        terms, scores = (aligned((count, size), np.float32) for count in (3, 2))
        terms[0], terms[1] = np.inf, -2
        terms[0, :k] = np.vecdot(centers, centers)
        start = Clusters(padded(centers.T, LANES, np.float32), np.zeros((3, size)), terms, scores)
        found = start._replace(sums=aligned(start.sums.shape, np.float32))
        labels, squares = np.empty(n, np.int32), np.empty(n)
        _settle(self, start, found, k, passes, least_gain, labels, squares)
        weights = found.totals[0, :k] * (found.totals[2, :k] > 0)
        divisors = self.scale * np.where(weights > 0, weights, 1.0)
        means = np.ascontiguousarray(found.sums[:, :k].T) / divisors[:, None]
        squares /= self.scale**2
        costs = np.bincount(labels, self.weights * squares, k) * self.unit
        return means, weights * self.unit, costs, labels, squares


@inlined
def _cheapest(rows: Entries, i: int, clusters: Clusters, own: int) -> tuple[int, float]:
    """The other cluster to which a row adds least inertia, and that cost for a unit of weight."""
    sums, terms = clusters.sums, clusters.terms
    products, costs = clusters.scores[0], clusters.scores[1]
    size, one = sums.shape[1], simd.full_like(sums, 1.0)
    length, weight = simd.full_like(sums, rows.lengths[i]), simd.full_like(sums, rows.weights[i])
    for at in range(0, size, LANES):
        even = odd = simd.full_like(sums, 0.0)
        for entry in range(rows.indptr[i], rows.indptr[i + 1]):
            place, value = np.int64(rows.indices[entry]) * size + at, rows.data[entry]
            simd.prefetch(sums, place + 2 * LANES)
            even, odd = odd, simd.fma(simd.full_like(sums, value), simd.load(sums, place), even)
        simd.store(products, at, even + odd)
        square = simd.fma(even + odd, simd.load(terms[1], at), simd.load(terms[0], at) + length)
        simd.store(costs, at, square / simd.fma(weight, simd.load(terms[2], at), one))
    if own >= 0:
        costs[own] = np.inf
    least = least_above(costs, 0, size, -np.inf)
    for at in range(0, size, LANES):
        bits = simd.at_most(simd.load(costs, at), simd.full_like(costs, least))
        if bits:
            return at + simd.lowest_bit(bits), least
    return 0, np.inf


@inlined
def _move(rows: Entries, i: int, sign: float, clusters: Clusters, c: int) -> None:
    """Add a row to a cluster, or take it out."""
    sums, totals = clusters.sums, clusters.totals
    weight, growth = sign * rows.weights[i], 0.0
    for entry in range(rows.indptr[i], rows.indptr[i + 1]):
        before = np.float64(sums[rows.indices[entry], c])
        after = np.float32(before + weight * rows.data[entry])
        sums[rows.indices[entry], c] = after
        growth += (after - before) * (after + before)
    totals[0, c] += weight
    totals[1, c] += growth
    totals[2, c] += sign * (rows.weights[i] > 0)


@inlined
def _renew(clusters: Clusters, c: int) -> None:
    """An empty cluster costs nothing to join."""
    totals, terms = clusters.totals, clusters.terms
    inverse = 1 / totals[0, c] if totals[2, c] else 0.0
    terms[0, c], terms[1, c] = totals[1, c] * inverse * inverse, -2 * inverse
    terms[2, c] = min(inverse, 1e20) if totals[2, c] else 1e20


@compiled
def _settle(
    rows: Entries,
    start: Clusters,
    found: Clusters,
    k: int,
    passes: int,
    least_gain: float,
    labels: Array,
    squares: Array,
) -> None:
    """`start` has the given centres as its sums, and shares its other arrays with `found`."""
    totals, terms = found.totals, found.terms
    for i in range(len(labels)):
        labels[i] = _cheapest(rows, i, start, -1)[0]
        _move(rows, i, 1.0, found, labels[i])
    for c in range(k):
        _renew(found, c)
    for _ in range(passes):
        inertia = gain = 0.0
        for i in range(len(labels)):
            own, weight = labels[i], rows.weights[i]
            other, cost = _cheapest(rows, i, found, own)
            square = rows.lengths[i] + terms[0, own] + terms[1, own] * found.scores[0, own]
            squares[i], rest = max(square, 0.0), totals[0, own] - weight
            inertia += weight * squares[i]
            if not weight or rest < 1e-3 * weight or totals[2, own] < 2:
                continue
            saving = square * totals[0, own] / rest - cost
            if saving > 1e-5 * rows.lengths[i]:  # Less may be rounding.
                _move(rows, i, -1.0, found, own)
                _move(rows, i, 1.0, found, other)
                _renew(found, own)
                _renew(found, other)
                labels[i], gain = other, gain + weight * saving
        if gain <= least_gain * inertia:
            break
