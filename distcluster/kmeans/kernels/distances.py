"""The distance from each row to every centre."""

import numpy as np
import scipy.sparse as sp

from distcluster import simd
from distcluster.arrays import Array, Block, aligned
from distcluster.simd.exact import WIDE, prefetch_row
from distcluster.simd.frame import padded, squared_distances
from distcluster.simd.jit import compiled, frozen

TILE_VALUES = 2**17  # 1 MB of float64, which stays in the second-level cache.
DIRECT_COLUMNS = 64  # Up to here, differences take less time than the steps around a product.
STRIP, ROWS_AHEAD = 4 * WIDE, 16  # Four sums hide the latency of a multiply-add.


def distances(points: Array, cosine: bool, block: Block) -> Array:
    """Map rows (b, d) to distances (b, k) in their own type. For unit rows, `cosine` is 1 - cos."""
    result = np.empty((block.shape[0], k := len(points)), block.dtype)
    if not sp.issparse(block) and block.shape[1] <= DIRECT_COLUMNS:
        columns = padded(points.T, STRIP)
        room = aligned(columns.shape[1:], np.float64)
        _directly(frozen(block), columns, cosine, room, result)
        return result
    # The steps in float64 stay in the cache, unless preparing the centres would outweigh that.
    step = max(TILE_VALUES // (k + block.shape[1]), 8 * min(points.shape))
    step = block.shape[0] if sp.issparse(block) else step
    for at in range(0, len(result), step):
        squares = squared_distances(block[at : at + step], points)
        result[at : at + step] = squares / 2 if cosine else np.sqrt(squares, out=squares)
    return result


@compiled
def _directly(X: Array, columns: Array, cosine: bool, room: Array, result: Array) -> None:
    half = simd.full_like(room, 0.5)
    for i in range(len(X)):
        prefetch_row(X, i + ROWS_AHEAD)
        for first in range(0, len(room), STRIP):
            s0 = s1 = s2 = s3 = simd.full_like(room, 0.0)
            for j in range(X.shape[1]):
                x, at = simd.full_like(room, X[i, j]), j * len(room) + first
                g0, g1 = x - simd.load(columns, at), x - simd.load(columns, at + WIDE)
                s0, s1 = simd.fma(g0, g0, s0), simd.fma(g1, g1, s1)
                at += 2 * WIDE
                g2, g3 = x - simd.load(columns, at), x - simd.load(columns, at + WIDE)
                s2, s3 = simd.fma(g2, g2, s2), simd.fma(g3, g3, s3)
            at = first
            for squares in (s0, s1, s2, s3):
                simd.store(room, at, squares * half if cosine else simd.sqrt(squares))
                at += WIDE
        for c in range(result.shape[1]):
            result[i, c] = room[c]
