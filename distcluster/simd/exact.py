"""Float64 arithmetic between one row and one centre, which has the last word in every search.

Centres are (k, D), with `d` padded by zeros to whole vectors.
"""

import numpy as np

from distcluster import simd
from distcluster.arrays import Array
from distcluster.simd.jit import inlined

WIDE = 8  # Lanes in float64.
SLACK = 1 - 1e-6  # Covers the rounding of a bound to float32.
TINY, HUGE = 1e-30, 1e30  # Squares beyond these are not to be trusted in float32.


@inlined
def prefetch_row(X: Array, i: int) -> None:
    """Ask for a row that will soon be needed, so that memory works while others are computed on."""
    for at in range(0, X.shape[1], simd.BYTES // X.itemsize):
        simd.prefetch(X, i * X.shape[1] + at)


@inlined
def _last_gap(X: Array, i: int, centers: Array, center: int) -> tuple[int, Array]:
    """Where a row's last vector begins, which may be short, and its gap from a centre there."""
    d = X.shape[1]
    last = (d - 1) & -WIDE
    return last, simd.load_wide_part(X, i * d + last, d - last) - simd.load_wide(
        centers, center + last
    )


@inlined
def squared_distance(X: Array, i: int, centers: Array, j: int) -> float:
    row, center = i * X.shape[1], j * centers.shape[1]
    last, gap = _last_gap(X, i, centers, center)
    sums = gap * gap
    for at in range(0, last, WIDE):
        gap = simd.load_wide(X, row + at) - simd.load_wide(centers, center + at)
        sums = simd.fma(gap, gap, sums)
    return simd.total(sums)


@inlined
def add_gap(X: Array, i: int, weight: float, centers: Array, j: int, sums: Array, to: int) -> float:
    """Add a weighted row, less its centre, to `sums[to]`, and return its `squared_distance`."""
    row, center, target = i * X.shape[1], j * centers.shape[1], to * sums.shape[1]
    last, gap = _last_gap(X, i, centers, center)
    squares, weights = gap * gap, simd.full_like(sums, weight)
    simd.store(sums, target + last, simd.fma(gap, weights, simd.load(sums, target + last)))
    for at in range(0, last, WIDE):
        gap = simd.load_wide(X, row + at) - simd.load_wide(centers, center + at)
        squares = simd.fma(gap, gap, squares)
        simd.store(sums, target + at, simd.fma(gap, weights, simd.load(sums, target + at)))
    return simd.total(squares)


@inlined
def to_frame(X: Array, i: int, origin: Array, scale: float, rows: Array, r: int) -> None:
    """Round `(X[i] - origin) * scale` into `rows[r]`."""
    row, target, scales = i * X.shape[1], r * rows.shape[1], simd.full_like(origin, scale)
    last, gap = _last_gap(X, i, origin, 0)
    simd.store(rows, target + last, gap * scales)
    for at in range(0, last, WIDE):
        gap = simd.load_wide(X, row + at) - simd.load(origin, at)
        simd.store(rows, target + at, gap * scales)


@inlined
def nearer(X: Array, i: int, centers: Array, j: int, label: int, least: float) -> tuple[int, float]:
    """Replace a label and its squared distance if centre `j` is nearer, or as near and earlier."""
    distance = squared_distance(X, i, centers, j)
    if distance < least or (distance == least and j < label):
        return np.int64(j), distance  # type: ignore[return-value]
    return label, least


@inlined
def least_above(scores: Array, start: int, stop: int, floor: float) -> float:
    """The least of these float32 scores that is over `floor`. `stop` is rounded up to a vector."""
    lows = infinite = simd.full_like(scores, np.inf)
    for at in range(start, stop, simd.LANES):
        part = simd.load(scores, at)
        part = simd.where_at_most(part, simd.full_like(scores, floor), infinite, part)
        lows = simd.minimum(part, lows)
    return simd.smallest(lows)
