"""A square float32 tile times thin blocks, as itself and transposed, in one reading.

BLAS repacks the tile for each product, which takes as long as multiplying it by 32 columns.
"""

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.simd import LANES, ROWS_AT_ONCE
from distcluster.simd.jit import compiled, frozen, inlined

STRIP = 4 * ROWS_AT_ONCE  # Rows of a tile that stay in the second-level cache, with the next ones.
TERMS = 256  # Of one running sum, which bounds its rounding.


class Products:
    """Sums of `A @ right` and `A.T @ left`, for an `A` (size, size) that comes in tiles (t, t).

    `t` is a multiple of 16. `left` and `right` (·, m) are padded with zeros up to `size` rows.
    """

    def __init__(self, left: Array, right: Array, size: int, t: int) -> None:
        m = left.shape[1]
        self._left, self._right, self._top = aligned((3, size, -(-m // LANES) * LANES), np.float32)
        self._left[: len(left), :m], self._right[: len(right), :m] = left, right
        self._bottom = aligned((size // t, m, t), np.float32)

    def add(self, tile: Array, row: int, column: int, transposed_too: bool) -> None:
        """Take in the tile that starts at this row and column of `A`."""
        bottom = self._bottom[column // len(tile), : None if transposed_too else 0]
        _add_both(frozen(tile), self._right[column:], self._top[row:], self._left[row:], bottom)

    def sums(self) -> tuple[Array, Array]:
        return self._top[:, : self._bottom.shape[1]], np.hstack(list(self._bottom)).T


@compiled
def _add_both(tile: Array, right: Array, top: Array, left: Array, bottom: Array) -> None:
    """Add `tile @ right` to `top`, and as many rows of `left.T @ tile` as it has to `bottom`."""
    t, width = len(tile), right.shape[1]
    for start in range(0, t, STRIP):
        rows = min(STRIP, t - start)
        for j in range(0, t, TERMS):
            part = tile[start, j:], t, 1
            for at in range(0, width, LANES):
                _add_product(part, right[j : min(j + TERMS, t)], top[start : start + rows], at)
        for at in range(0, t, LANES):
            for ahead in range(STRIP):  # The next strip, a little at a time.
                simd.prefetch(tile, (start + STRIP) * t + at * STRIP + ahead * LANES)
            _add_product((left[start], 1, width), tile[start : start + rows], bottom, at)


@inlined
def _add_product(strided: tuple[Array, int, int], b: Array, c: Array, at: int) -> None:
    """Add one vector of columns of `a @ b` to `c`. `a` comes with its steps down and across."""
    a, down, across = strided
    last = (len(c) - 1) * down  # Spare sums repeat this row.
    for i in range(0, len(c), ROWS_AT_ONCE):
        r0, r1, r2 = i * down, min((i + 1) * down, last), min((i + 2) * down, last)
        r3, r4, r5 = min(r2 + down, last), min(r2 + 2 * down, last), min(r2 + 3 * down, last)
        s0 = s1 = s2 = s3 = s4 = s5 = simd.full_like(b, 0.0)
        for m in range(len(b)):
            x, j = simd.load(b, m * b.shape[1] + at), m * across
            s0 = simd.fma(simd.broadcast(a, r0 + j), x, s0)
            s1 = simd.fma(simd.broadcast(a, r1 + j), x, s1)
            s2 = simd.fma(simd.broadcast(a, r2 + j), x, s2)
            s3 = simd.fma(simd.broadcast(a, r3 + j), x, s3)
            s4 = simd.fma(simd.broadcast(a, r4 + j), x, s4)
            s5 = simd.fma(simd.broadcast(a, r5 + j), x, s5)
        row = i
        for sums in (s0, s1, s2, s3, s4, s5):
            if row < len(c):
                simd.accumulate(c, row * c.shape[1] + at, sums)
            row += 1
