"""Lays rows out so that one vector holds the same column of 16 of them."""

import numpy as np

from distcluster import simd
from distcluster.arrays import Array
from distcluster.simd.jit import compiled


@compiled
def pack(points: Array, d: int, panels: Array) -> None:
    """Lay the first `d` columns of points out as panels (·, d, L), a point in each lane.

    The spare lanes of the last panel repeat its last point.
    """
    (m, width), lanes = points.shape, panels.shape[2]
    for start in range(0, -(-m // lanes) * lanes, 8):
        p, lane = divmod(start, lanes)
        whole = d - d % 8 if start + 8 <= m else 0
        for j in range(0, whole, 8):
            simd.transpose_8x8(points, start * width + j, width, panels[p], j * lanes + lane, lanes)
        for i in range(8):
            point, target = points[min(start + i, m - 1)], panels[p, :, lane + i]
            for j in range(np.uint64(whole), np.uint64(d)):
                target[j] = point[j]
