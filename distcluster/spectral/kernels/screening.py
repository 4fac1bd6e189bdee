"""Nearest neighbours of long rows: int16 products screen the points, and the rest are measured."""

from typing import NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.simd import LANES, ROWS_AT_ONCE, broadcast, full_like
from distcluster.simd.exact import HUGE, TINY
from distcluster.simd.int16 import product_error, round_row, six_products
from distcluster.simd.jit import compiled, inlined
from distcluster.simd.panels import pack
from distcluster.spectral.kernels.pairs import Lists, insert

PANEL_VALUES = 2**17  # The points that are packed at once stay in the second-level cache.


class Scratch(NamedTuple):
    """Room for `m` points and six rows, with `d` padded to `D`."""

    origin: Array  # (D,) float64
    room: Array  # (1, D)
    points: Array  # (m, D / 2)
    panels: Array  # (m / 16, D / 2, 16)
    rows: Array  # (6, D / 2)
    numbers: Array  # arange(6)
    sizes: Array  # (2, m + 6) |x|² and the step, for the points and then the rows
    products: Array  # (6, m)
    shrink: float  # |x - y|² is at least this times |x|² + |y|², less twice the rounded product.

    @classmethod
    def of(cls, d: int) -> Scratch:
        width = -(-d // LANES) * LANES
        m = LANES * min(32, max(1, PANEL_VALUES // (width * LANES)))
        shapes = (m, width // 2), (m // LANES, width // 2, LANES), (ROWS_AT_ONCE, width // 2)
        points, panels, rows = (aligned(shape, np.int32, None) for shape in shapes)
        sizes = np.zeros((2, m + ROWS_AT_ONCE), np.float32)
        products = aligned((ROWS_AT_ONCE, m), np.float32)
        frame, numbers = (np.zeros(width), aligned((1, width), np.float32)), np.arange(ROWS_AT_ONCE)
        return cls(*frame, points, panels, rows, numbers, sizes, products, 1 - product_error(d))


@inlined
def square_between(rows: Array, i: int, points: Array, j: int) -> float:
    d, sums, others = rows.shape[1], full_like(rows, 0.0), full_like(rows, 0.0)
    for at in range(0, d - LANES + 1, LANES):  # Two sums take turns, so neither waits.
        gap = simd.load(rows, i * d + at) - simd.load(points, j * d + at)
        sums, others = others, simd.fma(gap, gap, sums)
    gap = simd.load(rows, (i + 1) * d - LANES) - simd.load(points, (j + 1) * d - LANES)
    rest = simd.where_bits(-1 << (LANES - d % LANES), gap, full_like(rows, 0.0))
    return simd.total(simd.fma(rest, rest, sums) + others)


@inlined
def _measure(
    rows: Array, i: int, r: int, some: Array, first: int, scratch: Scratch, lists: Lists
) -> None:
    best, found, wanted = lists
    sizes, products, start = scratch.sizes, scratch.products, i * best.shape[1]
    m, shrink = products.shape[1], full_like(rows, scratch.shrink)
    norm, unit = broadcast(sizes, m + r), full_like(rows, -2 * sizes[1, m + r])
    for at in range(0, len(some), LANES):
        norms = norm + simd.load(sizes, at)
        twice = simd.load(products, r * m + at) * unit * simd.load(sizes, sizes.shape[1] + at)
        least = simd.fma(norms, shrink, twice) - full_like(rows, TINY)
        ruled_out = simd.at_most(broadcast(best, start + wanted - 1), least)
        bits = ~(ruled_out & simd.at_most(norms, full_like(rows, HUGE)))
        bits &= (1 << min(LANES, len(some) - at)) - 1
        while bits:
            j = at + simd.lowest_bit(bits)
            bits &= bits - 1
            square = full_like(rows, square_between(rows, i, some, j))
            insert(square, simd.integers(first + j), best, found, start)


@compiled
def scan(
    rows: Array, chosen: Array, points: Array, first: int, scratch: Scratch, lists: Lists
) -> None:
    """As `pairs.scan`, for rows of at least 16 columns."""
    origin, room, sizes, m = scratch.origin, scratch.room, scratch.sizes, len(scratch.points)
    for j in range(points.shape[1]):  # The points lie close together, so any is a good origin.
        origin[j] = points[0, j]
    for start in range(0, len(points), m):
        some = points[start : start + m]
        for j in range(len(some)):
            sizes[0, j], sizes[1, j] = round_row(some, j, origin, 1.0, room, scratch.points, j)
        pack(scratch.points[: len(some)], scratch.points.shape[1], scratch.panels)
        for at in range(0, len(chosen), ROWS_AT_ONCE):
            six = chosen[at : at + ROWS_AT_ONCE]
            for r in range(len(six)):
                sizes[0, m + r], sizes[1, m + r] = round_row(
                    rows, six[r], origin, 1.0, room, scratch.rows, r
                )
            for p in range(-(-len(some) // LANES)):
                place = p * LANES
                for sums in six_products(scratch.rows, scratch.numbers, scratch.panels, p):
                    simd.store(scratch.products, place, simd.to_float(sums))
                    place += m
            for r in range(len(six)):
                _measure(rows, six[r], r, some, first + start, scratch, lists)
