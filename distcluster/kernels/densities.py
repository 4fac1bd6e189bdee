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
def diagonal_squares(panels: Array, terms: Array, squares: Array) -> None:
    """Fill `squares` (t / L, k, L) with |(x - mean) * factor|².

    `terms` (ceil(k / 4), d, 8) has the factors of four components, and then -mean * factor.
    """
    _, d, lanes = panels.shape
    k = squares.shape[1]
    for p in range(len(panels)):
        for quad in range(len(terms)):
            s0 = s1 = s2 = s3 = simd.full_like(panels, 0.0)
            for j in range(d):
                x, at = simd.load(panels, (p * d + j) * lanes), (quad * d + j) * 2 * OUTPUTS
                y0 = simd.fma(x, simd.broadcast(terms, at), simd.broadcast(terms, at + 4))
                y1 = simd.fma(x, simd.broadcast(terms, at + 1), simd.broadcast(terms, at + 5))
                s0, s1 = simd.fma(y0, y0, s0), simd.fma(y1, y1, s1)
                y2 = simd.fma(x, simd.broadcast(terms, at + 2), simd.broadcast(terms, at + 6))
                y3 = simd.fma(x, simd.broadcast(terms, at + 3), simd.broadcast(terms, at + 7))
                s2, s3 = simd.fma(y2, y2, s2), simd.fma(y3, y3, s3)
            c = quad * OUTPUTS
            for sums in (s0, s1, s2, s3):
                if c < k:
                    simd.store(squares, (p * k + c) * lanes, sums)
                c += 1


@compiled
def full_squares(panels: Array, means: Array, factors: Array, gaps: Array, squares: Array) -> None:
    """The same for means (k, D) and upper triangular factors (k, ceil(d / 4), d, 4)."""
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
def add_full_moments(
    rows: Array,
    d: int,
    shares: Array,
    weights: Array,
    means: Array,
    negligible: Array,
    scratch: tuple[Array, Array, Array],
    totals: Array,
    first: Array,
    second: Array,
) -> None:
    """Add each component's weight (k,), and its moments (k, D) and (k, D, D) about its mean.

    Rows whose responsibility in `shares` (t / L, k, L) is under `negligible` (k,) are skipped.
    """
    chosen, roots, gaps = scratch
    panels, k, lanes = shares.shape
    width = rows.shape[1]
    for c in range(k):
        count, total, floor = 0, 0.0, simd.broadcast(negligible, c)
        for p in range(panels):
            bits = simd.at_most(floor, simd.load(shares, (p * k + c) * lanes))
            while bits:
                lane = simd.lowest_bit(bits)
                bits &= bits - 1
                i = np.uint64(p * lanes + lane)
                amount = shares[p, c, np.uint64(lane)] * weights[i]
                chosen[count], roots[count] = i, np.sqrt(amount)
                count, total = count + 1, total + amount
            if count < BATCH and p < panels - 1:
                continue
            for at in range(0, width, lanes):
                mean, sums = simd.load(means, c * width + at), simd.full_like(rows, 0.0)
                for m in range(count):
                    root = simd.broadcast(roots, m)
                    gap = (simd.load(rows, chosen[m] * width + at) - mean) * root
                    sums = simd.fma(gap, root, sums)
                    simd.store(gaps, m * width + at, gap)
                simd.accumulate(first, c * width + at, sums)
            _add_outer_products(gaps, count, d, second[c])
            count = 0
        totals[c] += total


@compiled
def add_diagonal_moments(
    panels: Array,
    shares: Array,
    weights: Array,
    means: Array,
    negligible: Array,
    chosen: Array,
    sums: Array,
    totals: Array,
) -> None:
    """Add each component's weight to `totals` (k,), and its moments to `sums` (k, D, 2, L).

    `shares` are weighted in place, and a panel in which all are `negligible` is skipped. So many
    panels are taken at a time as `chosen` has room for. Lanes are left for the caller to add up.
    """
    count, d, lanes = panels.shape
    k, width = means.shape
    for start in range(0, count, len(chosen)):
        for c in range(k):
            total, floor, found = simd.full_like(panels, 0.0), simd.broadcast(negligible, c), 0
            for p in range(start, min(start + len(chosen), count)):
                share = simd.load(shares, (p * k + c) * lanes)
                if simd.at_most(floor, share):
                    share = share * simd.load(weights, p * lanes)
                    simd.store(shares, (p * k + c) * lanes, share)
                    total = total + share
                    chosen[found] = p
                    found += 1
            some = chosen[:found]
            totals[c] += simd.total(total)
            # If `d` is odd, the last sums fall in the padding.
            for j in range(0, d if found else 0, 2):
                other, at = min(j + 1, d - 1), (c * width + j) * 2 * lanes
                mean, next_mean = (
                    simd.broadcast(means, c * width + j),
                    simd.broadcast(means, c * width + other),
                )
                a1 = a2 = b1 = b2 = simd.full_like(panels, 0.0)
                for p in some:
                    share = simd.load(shares, (p * k + c) * lanes)
                    a = simd.load(panels, (p * d + j) * lanes) - mean
                    b = simd.load(panels, (p * d + other) * lanes) - next_mean
                    a_part, b_part = a * share, b * share
                    a1, a2 = a1 + a_part, simd.fma(a_part, a, a2)
                    b1, b2 = b1 + b_part, simd.fma(b_part, b, b2)
                simd.accumulate(sums, at, a1)
                simd.accumulate(sums, at + lanes, a2)
                simd.accumulate(sums, at + 2 * lanes, b1)
                simd.accumulate(sums, at + 3 * lanes, b2)


@compiled
def plain_shares(shares: Array, negligible: Array, factors: Array, plain: Array) -> None:
    """Scale each row's `shares` by its factor, drop the negligible, and write them as (t, k)."""
    count, k, lanes = shares.shape
    zero = simd.full_like(shares, 0.0)
    for p in range(count):
        for c in range(k):
            share = simd.load(shares, (p * k + c) * lanes)
            share = simd.where_at_most(share, simd.broadcast(negligible, c), zero, share)
            simd.store(shares, (p * k + c) * lanes, share * simd.load(factors, p * lanes))
        for lane in range(0, lanes, 8):
            for c in range(0, k - 7, 8):
                source, target = (p * k + c) * lanes + lane, (p * lanes + lane) * k + c
                simd.transpose_8x8(shares, source, lanes, plain, target, k)
        for lane in range(lanes):
            for c in range(k - k % 8, k):
                plain[p * lanes + lane, c] = shares[p, c, lane]
