"""Dot products in int16, twice as fast as in float32, to rule out most candidates in a search.

Each row is scaled to the same length and rounded. Arrays hold pairs of int16 as int32, and a panel
(d / 2, 16) holds 16 rows, one in each lane.
"""

from typing import Any

import numpy as np

from distcluster import simd
from distcluster.arrays import Array
from distcluster.simd import LANES, add_pair_products
from distcluster.simd.exact import TINY, to_frame
from distcluster.simd.jit import inlined

LENGTH = 32_000.0  # No entry overflows int16, nor any product int32.


def product_error(d: int) -> float:
    """Rounding moves a row by at most √d / 2 steps, and so x·y by this times |x| |y|."""
    return float(1.02 * d**0.5 / LENGTH)


@inlined
def round_row(
    X: Array, i: int, origin: Array, scale: float, room: Array, shorts: Array, m: int
) -> tuple[float, float]:
    """Round `(X[i] - origin) * scale` into `shorts[m]`. Return its |x|², and what one step is.

    `room` (1, D) is float32, with zeros from `d` up to a whole vector.
    """
    to_frame(X, i, origin, scale, room, 0)
    squares = simd.full_like(room, 0.0)
    for at in range(0, room.size, LANES):
        squares = simd.fma(simd.load(room, at), simd.load(room, at), squares)
    norm = simd.total(squares)
    unit = np.sqrt(norm + TINY) / LENGTH
    steps = simd.full_like(room, 1 / unit)
    for at in range(0, room.size, LANES):
        simd.store_shorts(shorts, (m * room.size + at) // 2, simd.load(room, at) * steps)
    return norm, unit


@inlined
def six_products(shorts: Array, chosen: Array, panels: Array, p: int) -> tuple[Any, ...]:
    """The products of the first six chosen rows with panel `p`. If fewer, the last is repeated."""
    pairs, width, last = panels.shape[1], shorts.shape[1], len(chosen) - 1
    r0, r1, r2 = chosen[0] * width, chosen[min(1, last)] * width, chosen[min(2, last)] * width
    r3, r4 = chosen[min(3, last)] * width, chosen[min(4, last)] * width
    r5 = chosen[min(5, last)] * width
    s0 = s1 = s2 = s3 = s4 = s5 = simd.integers(0)
    for j in range(pairs):
        column = (p * pairs + j) * LANES
        s0 = add_pair_products(s0, shorts, r0 + j, panels, column)
        s1 = add_pair_products(s1, shorts, r1 + j, panels, column)
        s2 = add_pair_products(s2, shorts, r2 + j, panels, column)
        s3 = add_pair_products(s3, shorts, r3 + j, panels, column)
        s4 = add_pair_products(s4, shorts, r4 + j, panels, column)
        s5 = add_pair_products(s5, shorts, r5 + j, panels, column)
    return s0, s1, s2, s3, s4, s5
