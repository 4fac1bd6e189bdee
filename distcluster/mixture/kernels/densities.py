"""The loops that every kind of covariance shares. `L` is the number of lanes in a vector.

Rows come in two layouts: plain, (t, D) with `d` padded to whole vectors, and as panels
(t / L, d, L), in which one vector holds the same column of `L` rows.
"""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array
from distcluster.simd.frame import padded
from distcluster.simd.jit import compiled, inlined

BATCH = 80  # Rows summed in the working precision before the sum moves to float64.
OUTPUTS = 4  # Sums that a loop keeps in registers.


class Tile(NamedTuple):
    """Some standardised rows, in float32 or float64. Those that fill the last panel weigh 0."""

    rows: Array  # (t, D)
    panels: Array  # (t / L, d, L)
    shares: Array  # (t / L, k, L) squared distances at first, and then responsibilities
    weights: Array  # (t,)


def in_quads(matrices: Array, dtype: Any) -> Array:
    """Lay (..., m, c) out as (..., ceil(c / 4), m, 4), for `four_products`."""
    quads = padded(matrices, OUTPUTS, dtype).reshape(*matrices.shape[:-1], -1, OUTPUTS)
    return np.ascontiguousarray(quads.swapaxes(-3, -2))


@inlined
def four_products(panel: Array, count: int, quads: Array, quad: int) -> tuple[Any, ...]:
    """Multiply the first `count` columns of a panel by one of the `quads`, counted in all."""
    lanes, first = simd.BYTES // panel.itemsize, quad * quads.shape[-2] * OUTPUTS
    y0 = y1 = y2 = y3 = simd.full_like(panel, 0.0)
    for j in range(count):
        x, at = simd.load(panel, j * lanes), first + j * OUTPUTS
        y0 = simd.fma(x, simd.broadcast(quads, at), y0)
        y1 = simd.fma(x, simd.broadcast(quads, at + 1), y1)
        y2 = simd.fma(x, simd.broadcast(quads, at + 2), y2)
        y3 = simd.fma(x, simd.broadcast(quads, at + 3), y3)
    return y0, y1, y2, y3


@compiled
def standardize(X: Array, origin: Array, scales: Array, rows: Array) -> None:
    """Write `(X - origin) * scales`, taken in float64, into plain `rows`."""
    d = X.shape[1]
    for i in range(len(X)):
        for at in range(0, d, 8):
            gap = simd.load_wide_part(X, i * d + at, d - at) - simd.load(origin, at)
            simd.store(rows, i * rows.shape[1] + at, gap * simd.load(scales, at))


@inlined
def unpack(panel: Array, rows: Array, first: int) -> None:
    """Write the first `c` columns of a panel, a multiple of 8, to plain `rows` (·, c)."""
    lanes, width = simd.BYTES // panel.itemsize, rows.shape[1]
    for lane in range(0, lanes, 8):
        for j in range(0, width, 8):
            target = (first + lane) * width + j
            simd.transpose_8x8(panel, j * lanes + lane, lanes, rows, target, width)


@inlined
def softmax(
    squares: Array, offsets: Array, noise: Array, largest: float, peaks: Array, sums: Array
) -> None:
    """Turn `squares` into responsibilities, where log p(x, c) is `offsets[c] - squares / 2`.

    A row's log density is `peaks + log(sums)`. Squares that overflowed count as `largest`.
    `noise`, unless it is empty, is each row's log p(x, c) for one more component.
    """
    k, lanes = len(offsets), simd.BYTES // squares.itemsize
    half, limit = simd.full_like(squares, -0.5), simd.full_like(squares, largest)
    for p in range(len(squares)):
        base = p * squares.shape[1] * lanes
        peak = other = simd.load(noise, p * lanes) if len(noise) else simd.full_like(noise, -np.inf)
        for c in range(k):
            square = simd.minimum(simd.load(squares, base + c * lanes), limit)
            joint = simd.fma(square, half, simd.broadcast(offsets, c))
            simd.store(squares, base + c * lanes, joint)
            peak = simd.maximum(peak, joint)
        total = simd.exp(other - peak)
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
def add_four_products(left: Array, i: int, rows: Array, at: int, count: int, sums: Array) -> None:
    """Add to `sums` a part of `leftᵀ rows`: four of its rows from `i`, and a vector from `at`."""
    width, stride = rows.shape[1], left.shape[1]
    s0 = s1 = s2 = s3 = simd.full_like(rows, 0.0)
    for m in range(count):
        part, first = simd.load(rows, m * width + at), m * stride + i
        s0 = simd.fma(simd.broadcast(left, first), part, s0)
        s1 = simd.fma(simd.broadcast(left, first + 1), part, s1)
        s2 = simd.fma(simd.broadcast(left, first + 2), part, s2)
        s3 = simd.fma(simd.broadcast(left, first + 3), part, s3)
    simd.accumulate(sums, i * width + at, s0)
    simd.accumulate(sums, (i + 1) * width + at, s1)
    simd.accumulate(sums, (i + 2) * width + at, s2)
    simd.accumulate(sums, (i + 3) * width + at, s3)


@inlined
def add_outer_products(rows: Array, count: int, d: int, second: Array) -> None:
    """Add `count` plain rows' products to the upper triangle of `second` (D, D), and a bit more."""
    lanes = simd.BYTES // rows.itemsize
    for at in range(0, rows.shape[1], lanes):
        for i in range(0, min(d, at + lanes), OUTPUTS):
            add_four_products(rows, i, rows, at, count, second)


def mirrored(upper: Array, d: int) -> Array:
    """The symmetric matrices (..., d, d) that `add_outer_products` has filled half of."""
    upper = upper[..., :d, :d]
    return np.where(np.tri(d, dtype=bool), upper.swapaxes(-1, -2), upper)
