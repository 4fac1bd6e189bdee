"""Coordinates in which float32 is enough, whatever the data's offset and units."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import ALIGNMENT, Array, Block, aligned


class Frame(NamedTuple):
    """The map `x -> (x - origin) * scale`."""

    origin: Array  # (d,)
    scale: float

    @classmethod
    def around(cls, points: Array) -> Frame:
        """Centre on the median of points (m, d), which a few far-off ones do not move."""
        few = points[:: max(1, len(points) // 64)]
        origin = np.partition(few, len(few) // 2, axis=0)[len(few) // 2].astype(np.float64)
        reach = max((points.max(axis=0) - origin).max(), (origin - points.min(axis=0)).max())
        # The farthest point lands near 2^20, so that squares have room on both sides.
        return cls(origin, float(np.ldexp(1.0, min(20 - int(np.frexp(reach)[1]), 500))))

    def apply(self, points: Array) -> Array:
        return (points - self.origin) * self.scale

    def to_float32(self, points: Array) -> Array:
        """Apply the map in float64, a cache's worth at a time. Squares of the result are finite."""
        result, step = np.empty(points.shape, np.float32), max(1, 2**15 // points.shape[1])
        for start in range(0, len(points), step):
            part = slice(start, start + step)
            np.clip(
                self.apply(points[part]), -(2.0**50), 2.0**50, out=result[part], casting="unsafe"
            )
        return result


def padded(values: Array, lanes: int = 8, dtype: Any = np.float64) -> Array:
    """Copy an array with zeros after its last axis, up to a whole number of vectors."""
    size = values.shape[-1]
    result = aligned((*values.shape[:-1], -(-size // lanes) * lanes), dtype)
    result[..., :size] = values
    return result


def whole_vectors(values: Array) -> Array:
    """The array itself if its rows are a whole number of vectors, and otherwise a padded copy."""
    lanes = ALIGNMENT // values.itemsize
    return padded(values, lanes, values.dtype) if values.shape[-1] % lanes else values


def dense(block: Block) -> Array:
    return block.toarray() if sp.issparse(block) else block


def squared_lengths(block: Block) -> Array:
    if sp.issparse(block):
        return block.astype(np.float64).power(2).sum(axis=1)
    return np.einsum("ij,ij->i", block, block, dtype=np.float64)


def squared_distances(rows: Block, points: Block) -> Array:
    """Map rows (b, d) and points (m, d) to squared distances (b, m) in float64."""
    near, far = rows.astype(np.float64), points.astype(np.float64)
    if both_dense := not (sp.issparse(rows) or sp.issparse(points)):
        origin = Frame.around(far).origin  # The expanded square loses digits far from zero.
        near -= origin
        far -= origin
    squares, lengths = dense(near @ (-2 * far.T)), squared_lengths(near)[:, None]
    squares += lengths
    squares += squared_lengths(far)
    if both_dense:  # It still does in a far-off cluster, where the differences are taken directly.
        doubtful = np.flatnonzero(squares < 1e-7 * lengths)
        for some in np.array_split(doubtful, 1 + len(doubtful) * rows.shape[1] // 2**20):
            i, j = np.divmod(some, squares.shape[1])
            squares[i, j] = squared_lengths(np.subtract(rows[i], points[j], dtype=np.float64))
    return np.maximum(squares, 0.0, out=squares)
