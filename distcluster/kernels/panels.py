"""The matrix product at the heart of every search: rows against panels of 16 points."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.kernels.jit import inlined
from distcluster.kernels.simd import BYTES, LANES, broadcast, fma, load, store

ROWS_AT_ONCE = 6  # Six vectors of sums, a panel's column and one value fill AVX2's registers.


def aligned(shape: tuple[int, ...], dtype: Any, fill: float | None = 0.0) -> Array:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + BYTES, np.uint8)
    start = -raw.__array_interface__["data"][0] % BYTES
    values = raw[start : start + size].view(dtype).reshape(shape)
    if fill is not None:
        values.fill(fill)
    return values


def to_panels(points: Array, fill: float = 0.0) -> Array:
    """Lay points (m, d) out as float32 panels (ceil(m / 16), d, 16)."""
    m, d = points.shape
    panels = aligned((-(-m // LANES), d, LANES), np.float32, fill)
    whole, rest = divmod(m, LANES)
    panels[:whole] = points[: whole * LANES].reshape(whole, LANES, d).transpose(0, 2, 1)
    if rest:
        panels[whole, :, :rest] = points[-rest:].T
    return panels


def expanded(points: Array) -> Array:
    """Panels (., d + 1, 16) of -2c and then |c|², from which `score_rows` gives |x - c|² - |x|²."""
    terms = np.empty((len(points), points.shape[1] + 1), np.float32)
    terms[:, :-1], terms[:, -1] = -2 * points, np.einsum("ij,ij->i", points, points)
    panels = to_panels(terms)
    panels[-1, -1, len(points) % LANES or LANES :] = np.inf  # The padding is nobody's nearest.
    return panels


@inlined
def score_rows(
    rows: Array, chosen: Array, count: int, panels: Array, panel: int, scores: Array, column: int
) -> None:
    """Score `rows[i]` against a panel, into `scores[i, column:]`, for `i` in `chosen[:count]`."""
    d, stride, width, last = panels.shape[1] - 1, rows.shape[1], scores.shape[1], count - 1
    base = panel * (d + 1) * LANES
    for at in range(0, count, ROWS_AT_ONCE):
        i0, i1, i2 = chosen[at], chosen[min(at + 1, last)], chosen[min(at + 2, last)]
        i3, i4, i5 = chosen[min(at + 3, last)], chosen[min(at + 4, last)], chosen[min(at + 5, last)]
        s0 = s1 = s2 = s3 = s4 = s5 = load(panels, base + d * LANES)
        for j in range(d):
            points = load(panels, base + j * LANES)
            s0 = fma(broadcast(rows, i0 * stride + j), points, s0)
            s1 = fma(broadcast(rows, i1 * stride + j), points, s1)
            s2 = fma(broadcast(rows, i2 * stride + j), points, s2)
            s3 = fma(broadcast(rows, i3 * stride + j), points, s3)
            s4 = fma(broadcast(rows, i4 * stride + j), points, s4)
            s5 = fma(broadcast(rows, i5 * stride + j), points, s5)
        store(scores, i0 * width + column, s0)
        store(scores, i1 * width + column, s1)
        store(scores, i2 * width + column, s2)
        store(scores, i3 * width + column, s3)
        store(scores, i4 * width + column, s4)
        store(scores, i5 * width + column, s5)


def rounding(d: int) -> float:
    """A score plus |x|² is within `rounding(d) * (|x|² + distance² / 4)` of the squared distance.

    Its terms are at most (|x| + |c|)² <= 8|x|² + 2 distance², and their errors add at random.
    """
    return float(8 * (np.sqrt(d) + 4) * 2.0**-24)
