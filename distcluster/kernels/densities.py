"""The inner loops of EM, in float32 or float64. `L` is the number of lanes in a vector.

Rows come in two layouts: plain, (t, D) with `d` padded to whole vectors, and as panels
(t / L, d, L), in which one vector holds the same column of `L` rows.
"""

from __future__ import annotations

import numpy as np

from distcluster.arrays import Array
from distcluster.kernels import simd
from distcluster.kernels.jit import compiled, inlined

BATCH = 80  # Rows summed in the working precision before the sum moves to float64.
OUTPUTS = 4  # Sums that a loop keeps in registers.


@compiled
def standardize(X: Array, origin: Array, scales: Array, rows: Array) -> None:
    """Write `(X - origin) * scales`, taken in float64, into plain `rows`."""
    d = X.shape[1]
    for i in range(len(X)):
        for at in range(0, d, 8):
            gap = simd.load_wide_part(X, i * d + at, d - at) - simd.load(origin, at)
            simd.store(rows, i * rows.shape[1] + at, gap * simd.load(scales, at))


@compiled
def diagonal_squares(panels: Array, means: Array, factors: Array, squares: Array) -> None:
    """Fill `squares` (t / L, k, L) with |(x - mean) * factor|², for means and factors (k, D)."""
    _, d, lanes = panels.shape
    k, width = means.shape
    for p in range(len(panels)):
        for c in range(k):
            even = odd = simd.full_like(panels, 0.0)
            for j in range(0, d, 2):  # If `d` is odd, the last factor is padding, and so zero.
                at, following = c * width + j, min(j + 1, d - 1)
                a = simd.load(panels, (p * d + j) * lanes) - simd.broadcast(means, at)
                b = simd.load(panels, (p * d + following) * lanes) - simd.broadcast(means, at + 1)
                a, b = a * simd.broadcast(factors, at), b * simd.broadcast(factors, at + 1)
                even, odd = simd.fma(a, a, even), simd.fma(b, b, odd)
            simd.store(squares, (p * k + c) * lanes, even + odd)


@compiled
def full_squares(panels: Array, means: Array, factors: Array, gaps: Array, squares: Array) -> None:
    """As `diagonal_squares`, with upper triangular factors as (k, ceil(d / 4), d, 4)."""
    _, d, lanes = panels.shape
    k, quads = factors.shape[:2]
    zero = simd.full_like(panels, 0.0)
    for start in range(0, len(panels), 4):  # A factor is fetched once for several panels.
        for c in range(k):
            for p in range(start, min(start + 4, len(panels))):
                for j in range(d):
                    gap = simd.load(panels, (p * d + j) * lanes)
                    simd.store(gaps, j * lanes, gap - simd.broadcast(means, c * means.shape[1] + j))
                total = zero
                for quad in range(quads):
                    y0 = y1 = y2 = y3 = zero
                    for j in range(min(d, OUTPUTS * (quad + 1))):
                        gap, at = simd.load(gaps, j * lanes), ((c * quads + quad) * d + j) * OUTPUTS
                        y0 = simd.fma(gap, simd.broadcast(factors, at), y0)
                        y1 = simd.fma(gap, simd.broadcast(factors, at + 1), y1)
                        y2 = simd.fma(gap, simd.broadcast(factors, at + 2), y2)
                        y3 = simd.fma(gap, simd.broadcast(factors, at + 3), y3)
                    total = simd.fma(y0, y0, simd.fma(y1, y1, total)) + simd.fma(y2, y2, y3 * y3)
                simd.store(squares, (p * k + c) * lanes, total)


@compiled
def softmax(squares: Array, offsets: Array, largest: float, peaks: Array, sums: Array) -> None:
    """Turn `squares` into responsibilities, where log p(x, c) is `offsets[c] - squares / 2`.

    A row's log density is `peaks + log(sums)`. Squares that overflowed count as `largest`.
    """
    _, k, lanes = squares.shape
    half, limit = simd.full_like(squares, -0.5), simd.full_like(squares, largest)
    for p in range(len(squares)):
        base, peak = p * k * lanes, simd.full_like(squares, -np.inf)
        for c in range(k):
            square = simd.minimum(simd.load(squares, base + c * lanes), limit)
            joint = simd.fma(square, half, simd.broadcast(offsets, c))
            simd.store(squares, base + c * lanes, joint)
            peak = simd.maximum(peak, joint)
        total = simd.full_like(squares, 0.0)
        for c in range(k):
            share = simd.exp(simd.load(squares, base + c * lanes) - peak)
            simd.store(squares, base + c * lanes, share)
            total = total + share
        inverse = simd.full_like(squares, 1.0) / total
        for c in range(k):
            simd.store(squares, base + c * lanes, simd.load(squares, base + c * lanes) * inverse)
        simd.store(peaks, p * lanes, peak)
        simd.store(sums, p * lanes, total)


@inlined
def _add_outer_products(gaps: Array, count: int, d: int, second: Array) -> None:
    """Add to the upper triangle of `second` (D, D), and to a little below it."""
    width, lanes = gaps.shape[1], simd.BYTES // gaps.itemsize
    for at in range(0, width, lanes):
        for i in range(0, min(d, at + lanes), OUTPUTS):
            s0 = s1 = s2 = s3 = simd.full_like(gaps, 0.0)
            for m in range(0, count * width, width):
                part = simd.load(gaps, m + at)
                s0 = simd.fma(simd.broadcast(gaps, m + i), part, s0)
                s1 = simd.fma(simd.broadcast(gaps, m + i + 1), part, s1)
                s2 = simd.fma(simd.broadcast(gaps, m + i + 2), part, s2)
                s3 = simd.fma(simd.broadcast(gaps, m + i + 3), part, s3)
            simd.accumulate(second, i * width + at, s0)
            simd.accumulate(second, (i + 1) * width + at, s1)
            simd.accumulate(second, (i + 2) * width + at, s2)
            simd.accumulate(second, (i + 3) * width + at, s3)


@compiled
def add_moments(
    rows: Array,
    d: int,
    shares: Array,
    weights: Array,
    means: Array,
    negligible: Array,
    scratch: tuple[Array, Array, Array, Array],
    totals: Array,
    first: Array,
    second: Array,
) -> None:
    """Add each component's weight (k,), and its moments about its mean, to float64 sums.

    `first` is (k, D), and `second` is (k, D, D), or (k, 1, D) for variances alone. Rows whose
    responsibility in `shares` (t / L, k, L) is under `negligible` (k,) are skipped.
    """
    chosen, amounts, roots, gaps = scratch
    panels, k, lanes = shares.shape
    width, full = rows.shape[1], second.shape[1] > 1
    for c in range(k):
        count, floor = 0, simd.broadcast(negligible, c)
        for p in range(panels):
            bits = simd.at_most(floor, simd.load(shares, (p * k + c) * lanes))
            while bits:
                lane = simd.lowest_bit(bits)
                bits &= bits - 1
                i = np.uint64(p * lanes + lane)
                chosen[count], amounts[count] = i, shares[p, c, np.uint64(lane)] * weights[i]
                count += 1
            if count < BATCH and p < panels - 1:
                continue
            for m in range(0, count if full else 0, lanes):
                simd.store(roots, m, simd.sqrt(simd.load(amounts, m)))
            for at in range(0, width, lanes):
                mean = simd.load(means, c * width + at)
                total = sums = squares = simd.full_like(rows, 0.0)
                for m in range(count):
                    gap = simd.load(rows, chosen[m] * width + at) - mean
                    amount = simd.broadcast(amounts, m)
                    part = gap * amount
                    total, sums = total + amount, sums + part
                    if full:
                        simd.store(gaps, m * width + at, gap * simd.broadcast(roots, m))
                    else:
                        squares = simd.fma(gap, part, squares)
                simd.accumulate(first, c * width + at, sums)
                if not full:
                    simd.accumulate(second, c * width + at, squares)
            totals[c] += simd.smallest(total)  # Its lanes are all alike.
            if full:
                _add_outer_products(gaps, count, d, second[c])
            count = 0
