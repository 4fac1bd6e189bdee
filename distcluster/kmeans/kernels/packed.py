"""Whole runs of k-means on a sample, each in one call.

An iteration on a few thousand rows takes less time than the calls around a pass. The rows are laid
out once, `L` to a panel with one in each lane, and distances are in their own precision: a search
only proposes centres, and exact passes over all rows follow it.
"""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.simd.exact import to_frame
from distcluster.simd.frame import Frame, padded
from distcluster.simd.jit import compiled, frozen, inlined
from distcluster.simd.panels import pack

AT_ONCE = 4  # Centres, whose sums hide the latency of a multiply-add.


class Packed(NamedTuple):
    """Rows in the coordinates `(x - origin) * scale`. Those that fill the last panel weigh 0."""

    rows: Array  # (n, D)
    panels: Array  # (P, d, L)
    weights: Array  # (P L,) float64
    origin: Array
    scale: float
    spherical: bool

    @classmethod
    def of(cls, rows: Array, weights: Array | None, spherical: bool) -> Packed:
        (n, d), lanes = rows.shape, simd.BYTES // rows.itemsize
        frame = Frame(np.zeros(d), 1.0) if spherical else Frame.around(rows)
        framed = aligned((n, -(-d // 8) * 8), rows.dtype, None)
        _to_frame(frozen(rows), padded(frame.origin), frame.scale, framed)
        pack(framed, d, panels := aligned((-(-n // lanes), d, lanes), rows.dtype, None))
        return cls(
            framed,
            panels,
            padded(np.ones(n) if weights is None else weights, lanes),
            *frame,
            spherical,
        )

    def seeds(self, k: int, rng: np.random.Generator) -> Array:
        """Greedy k-means++, which keeps the best of four draws for each centre."""
        size, dtype = len(self.weights), self.rows.dtype
        chosen, squares = np.empty(k, np.int64), aligned((AT_ONCE + 1, size), dtype, np.inf)
        terms, running = np.empty((1, self.panels.shape[1], AT_ONCE), dtype), np.empty(size)
        _seed(self, rng.random((k, AT_ONCE)), terms, running, squares, chosen)
        return self._outside(self.rows[chosen])

    def settle(self, points: Array, passes: int, least_gain: float) -> tuple[Array, ...]:
        """Run Lloyd's algorithm. Return centres, their weights and costs, labels and squares."""
        (k, d), n, dtype = points.shape, len(self.rows), self.rows.dtype
        centers = padded((points - self.origin) * self.scale)
        terms = np.full((-(-k // AT_ONCE), d, AT_ONCE), np.inf, dtype)
        found, labels = aligned((2, len(self.weights)), dtype, None), np.full(n, -1, np.int32)
        sums, totals = np.zeros(centers.shape), np.zeros((3, k))
        _settle(self, passes, least_gain, centers, terms, found, labels, sums, totals)
        unit = self.scale**-2
        squares = np.multiply(found[1, :n], unit, dtype=np.float64)
        return self._outside(centers), totals[0], totals[2] * unit, labels, squares

    def _outside(self, points: Array) -> Array:
        return points[:, : len(self.origin)].astype(np.float64) / self.scale + self.origin


@compiled
def _to_frame(X: Array, origin: Array, scale: float, rows: Array) -> None:
    for i in range(len(X)):
        to_frame(X, i, origin, scale, rows, i)


@inlined
def _four_squares(panel: Array, terms: Array) -> tuple[Any, ...]:
    lanes = simd.BYTES // panel.itemsize
    s0 = s1 = s2 = s3 = simd.full_like(panel, 0.0)
    for j in range(len(panel)):
        x, at = simd.load(panel, j * lanes), j * AT_ONCE
        g0, g1 = x - simd.broadcast(terms, at), x - simd.broadcast(terms, at + 1)
        s0, s1 = simd.fma(g0, g0, s0), simd.fma(g1, g1, s1)
        g2, g3 = x - simd.broadcast(terms, at + 2), x - simd.broadcast(terms, at + 3)
        s2, s3 = simd.fma(g2, g2, s2), simd.fma(g3, g3, s3)
    return s0, s1, s2, s3


@compiled
def _seed(
    sample: Packed,
    draws: Array,
    terms: Array,
    running: Array,
    squares: Array,
    chosen: Array,
) -> None:
    """`squares` has those of four trials, and then those to the nearest centre so far."""
    n, lanes, nearest = len(sample.rows), sample.panels.shape[2], squares[AT_ONCE]
    for c in range(len(chosen)):
        total = 0.0
        for i in range(n):  # Once every row lies on a centre, they are drawn by weight alone.
            total += sample.weights[i] * (nearest[i] + 1e-200 if c else 1.0)
            running[i] = total
        for t in range(AT_ONCE):
            low, high = 0, n - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (
                    (low, middle) if running[middle] > draws[c, t] * total else (middle + 1, high)
                )
            draws[c, t] = low
            for j in range(terms.shape[1]):
                terms[0, j, t] = sample.rows[low, j]
        for p in range(len(sample.panels)):
            at = p * lanes
            for square in _four_squares(sample.panels[p], terms[0]):
                simd.store(squares, at, simd.minimum(square, simd.load(nearest, p * lanes)))
                at += squares.shape[1]
        best, least = 0, np.inf
        for t in range(AT_ONCE if c else 1):
            cost = simd.full_like(running, 0.0)
            for at in range(0, len(running), 8):
                cost = simd.fma(simd.load_wide(squares[t], at), simd.load(sample.weights, at), cost)
            # Rounding must not decide between equals, or the data's units would.
            if simd.total(cost) < least * (1 - 1e-5):
                best, least = t, simd.total(cost)
        chosen[c] = draws[c, best]
        for at in range(0, len(running), lanes):
            simd.store(nearest, at, simd.load(squares[best], at))


@inlined
def _assign(panels: Array, terms: Array, found: Array) -> None:
    """Write each row's label, as a float, and its squared distance."""
    one, lanes = simd.full_like(panels, 1.0), panels.shape[2]
    for p in range(len(panels)):
        label = number = simd.full_like(panels, 0.0)
        least = simd.full_like(panels, np.inf)
        for quad in range(len(terms)):
            for square in _four_squares(panels[p], terms[quad]):
                label = simd.where_at_most(least, square, label, number)
                least, number = simd.minimum(square, least), number + one
        simd.store(found[0], p * lanes, label)
        simd.store(found[1], p * lanes, least)


@inlined
def _move(sample: Packed, i: int, sign: float, c: int, sums: Array, totals: Array) -> None:
    """Add a row to a cluster, or take it out. `totals` are of weights and of rows with any."""
    weight = simd.full_like(sums, sign * sample.weights[i])
    for at in range(0, sums.shape[1], 8):
        simd.accumulate(sums[c], at, weight * simd.load_wide(sample.rows[i], at))
    totals[0, c] += sign * sample.weights[i]
    totals[1, c] += sign * (sample.weights[i] > 0)


@inlined
def _factor(sample: Packed, sums: Array, weight: float) -> float:
    """What turns a cluster's sums into its centre."""
    if not sample.spherical:
        return 1 / weight
    length = 0.0
    for value in sums:
        length += value * value
    return 1 / np.sqrt(length) if length else 0.0


@compiled
def _settle(
    sample: Packed,
    passes: int,
    least_gain: float,
    centers: Array,
    terms: Array,
    found: Array,
    labels: Array,
    sums: Array,
    totals: Array,
) -> None:
    """The sums follow the rows that change their labels, which soon are few."""
    k, d, squares = len(centers), terms.shape[1], found[1]
    for turn in range(passes):
        for c in range(k):
            for j in range(d):
                terms[c // AT_ONCE, j, c % AT_ONCE] = centers[c, j]
        _assign(sample.panels, terms, found)
        inertia = gain = 0.0
        for i in range(len(labels)):
            label = int(found[0, i])
            inertia += sample.weights[i] * squares[i]
            if label != labels[i]:
                if turn:
                    _move(sample, i, -1.0, labels[i], sums, totals)
                _move(sample, i, 1.0, label, sums, totals)
                labels[i] = label
        for c in range(k):
            if totals[1, c] and totals[0, c] > 0:
                factor = _factor(sample, sums[c], totals[0, c])
                for j in range(d):
                    gain += totals[0, c] * (factor * sums[c, j] - centers[c, j]) ** 2
            else:
                totals[0, c], gain = 0.0, np.inf
        if turn == passes - 1 or not inertia or gain < least_gain * inertia:
            break
        for c in range(k):
            if totals[0, c]:
                source, factor = sums[c], _factor(sample, sums[c], totals[0, c])
                for j in range(d):
                    centers[c, j] = factor * source[j]
                continue
            far = 0  # An empty cluster takes the costliest row.
            for i in range(len(labels)):
                if squares[i] * sample.weights[i] > squares[far] * sample.weights[far]:
                    far = i
            squares[far] = 0
            for j in range(d):
                centers[c, j] = sample.rows[far, j]
    for i in range(len(labels)):
        totals[2, labels[i]] += sample.weights[i] * squares[i]
