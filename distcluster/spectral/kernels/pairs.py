"""Loops over pairs of float32 rows: nearest neighbours, and tiles of the Gaussian affinity.

Distances are sums of squared differences. Near neighbours lie so close, beside the extent of the
data, that the expanded square |x|² - 2 x·y + |y|² would keep none of their digits.
"""

import numpy as np

from distcluster import simd
from distcluster.arrays import Array
from distcluster.simd import LANES, ROWS_AT_ONCE, broadcast, fma
from distcluster.simd.jit import compiled, inlined
from distcluster.simd.panels import pack

Lists = tuple[Array, Array, int]
"""Sorted squared distances and their points (b, ·), in whole vectors, and how many are wanted."""
Compressed = tuple[Array, Array, Array, Array]
"""A sparse matrix's data, indices and indptr, and the squared length of each of its rows."""


@compiled
def _squares(rows: Array, chosen: Array, panels: Array, count: int, squares: Array) -> None:
    """Fill `squares` (6, ·) for up to six chosen rows against the first `count` panels."""
    d, last, width = rows.shape[1], len(chosen) - 1, squares.shape[1]
    r0, r1, r2 = chosen[0] * d, chosen[min(1, last)] * d, chosen[min(2, last)] * d
    r3, r4, r5 = chosen[min(3, last)] * d, chosen[min(4, last)] * d, chosen[min(5, last)] * d
    for p in range(count):
        s0 = s1 = s2 = s3 = s4 = s5 = simd.full_like(rows, 0.0)
        for j in range(d):
            points = simd.load(panels, (p * d + j) * LANES)
            g0, g1 = broadcast(rows, r0 + j) - points, broadcast(rows, r1 + j) - points
            s0, s1 = fma(g0, g0, s0), fma(g1, g1, s1)
            g2, g3 = broadcast(rows, r2 + j) - points, broadcast(rows, r3 + j) - points
            s2, s3 = fma(g2, g2, s2), fma(g3, g3, s3)
            g4, g5 = broadcast(rows, r4 + j) - points, broadcast(rows, r5 + j) - points
            s4, s5 = fma(g4, g4, s4), fma(g5, g5, s5)
        simd.store(squares, p * LANES, s0)
        simd.store(squares, p * LANES + width, s1)
        simd.store(squares, p * LANES + 2 * width, s2)
        simd.store(squares, p * LANES + 3 * width, s3)
        simd.store(squares, p * LANES + 4 * width, s4)
        simd.store(squares, p * LANES + 5 * width, s5)


@inlined
def insert(square: Array, number: Array, best: Array, found: Array, start: int) -> None:
    """Put a point in its place in one row's sorted lists, without a branch."""
    before, numbers_before = simd.full_like(best, -np.inf), number
    for at in range(start, start + best.shape[1], LANES):
        squares, numbers = simd.load(best, at), simd.load(found, at)
        below = simd.shift_in(before, squares)
        numbers_below = simd.shift_in(numbers_before, numbers)
        moved = simd.where_at_most(below, square, number, numbers_below)
        simd.store(found, at, simd.where_at_most(squares, square, numbers, moved))
        simd.store(best, at, simd.minimum(squares, simd.maximum(below, square)))
        before, numbers_before = squares, numbers


@compiled
def offer(squares: Array, count: int, first: int, chosen: Array, lists: Lists) -> None:
    """Merge points `first` onwards, at `squares[:, :count]`, into the chosen rows' lists."""
    best, found, wanted = lists
    for r in range(len(chosen)):
        start, row = chosen[r] * best.shape[1], r * squares.shape[1]
        for at in range(0, count, LANES):
            bits = ~simd.at_most(broadcast(best, start + wanted - 1), simd.load(squares, row + at))
            bits &= (1 << min(LANES, count - at)) - 1
            while bits:
                j = at + simd.lowest_bit(bits)
                bits &= bits - 1
                insert(broadcast(squares, row + j), simd.integers(first + j), best, found, start)


@compiled
def scan(
    rows: Array,
    chosen: Array,
    points: Array,
    first: int,
    scratch: tuple[Array, Array],
    lists: Lists,
) -> None:
    """Offer points, which are numbered from `first`, to the chosen rows."""
    panels, squares = scratch
    for start in range(0, len(points), squares.shape[1]):
        some = points[start : start + squares.shape[1]]
        pack(some, some.shape[1], panels)
        for at in range(0, len(chosen), ROWS_AT_ONCE):
            six = chosen[at : at + ROWS_AT_ONCE]
            _squares(rows, six, panels, -(-len(some) // LANES), squares)
            offer(squares, len(some), first + start, six, lists)


@compiled
def scan_sparse(
    rows: Compressed,
    chosen: Array,
    columns: Compressed,
    first: int,
    scratch: tuple[Array, Array],
    lists: Lists,
) -> None:
    """As `scan`, for CSR rows and CSC points, by the expanded square in float64."""
    values, places, starts, norms = rows
    entries, owners, edges, point_norms = columns
    sums, squares = scratch
    for r in range(len(chosen)):
        i = chosen[r]
        for j in range(len(sums)):
            sums[j] = norms[i] + point_norms[j]
        for at in range(starts[i], starts[i + 1]):
            factor, column = -2.0 * values[at], places[at]
            for entry in range(np.uint64(edges[column]), np.uint64(edges[column + 1])):
                sums[np.uint64(owners[entry])] += factor * entries[entry]
        for j in range(len(sums)):
            squares[0, j] = max(sums[j], 0.0)
        offer(squares, len(sums), first, chosen[r : r + 1], lists)


@compiled
def gaussian_tile(
    rows: Array,
    row_rates: Array,
    numbers: Array,
    points: Array,
    point_rates: Array,
    panels: Array,
    squares: Array,
    tile: Array,
) -> None:
    """Write exp(-|x - y|² rate(x) rate(y)) into the corner of `tile`, to a whole vector.

    `numbers` is `arange(len(rows))`, and `point_rates` is padded to a whole vector.
    """
    for start in range(0, len(points), squares.shape[1]):
        some = points[start : start + squares.shape[1]]
        pack(some, some.shape[1], panels)
        for at in range(0, len(rows), ROWS_AT_ONCE):
            six = numbers[at : at + ROWS_AT_ONCE]
            _squares(rows, six, panels, -(-len(some) // LANES), squares)
            for r in range(len(six)):
                rate = simd.full_like(rows, -row_rates[at + r])
                for j in range(0, len(some), LANES):
                    # The rates meet first, so that the matrix is symmetric to the bit.
                    rates = rate * simd.load(point_rates, start + j)
                    value = simd.exp(simd.load(squares, r * squares.shape[1] + j) * rates)
                    simd.store(tile, (at + r) * tile.shape[1] + start + j, value)


@compiled
def hash_rows(bits: Array, columns: Array, indptr: Array, hashes: Array) -> None:
    """Hash CSR rows by the bits of their float32 values. Dense rows give no `columns`."""
    for i in range(len(hashes)):
        total = np.uint64(0)
        for entry in range(indptr[i], indptr[i + 1]):
            column = columns[entry] if len(columns) else entry - indptr[i]
            value = np.uint64(bits[np.uint64(entry)])
            z = (value | np.uint64(column) << np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ z >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
            total += z ^ z >> np.uint64(29) if value & np.uint64(0x7FFFFFFF) else np.uint64(0)
        hashes[i] = total
