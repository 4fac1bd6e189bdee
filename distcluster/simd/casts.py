"""Rows in another type, and perhaps at unit length, in one reading."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster import simd
from distcluster.arrays import Array, Block
from distcluster.simd.exact import WIDE
from distcluster.simd.frame import squared_lengths
from distcluster.simd.jit import HAS_FLOAT16, compiled, frozen

READ_AS_THEY_ARE = tuple(map(np.dtype, ("int8", "float16", "float32", "float64")))


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The narrower of float32 and float64 that holds every value."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def widen(block: Block) -> Block:
    if block.dtype == np.float16:  # NumPy takes ten times as long.
        return converted(block, np.float32)
    return block.astype(working_type(block.dtype), copy=False)


def unit_rows(block: Block) -> Block:
    """Scale each row to length one. A row of zeros stays as it is."""
    if not sp.issparse(block):
        return converted(block, working_type(block.dtype), unit=True)
    lengths = np.sqrt(squared_lengths(block))
    lengths[lengths == 0] = 1.0
    data = (block.data / np.repeat(lengths, np.diff(block.indptr))).astype(block.dtype)
    return sp.csr_array((data, block.indices, block.indptr), shape=block.shape)


def converted(block: Array, dtype: Any, unit: bool = False) -> Array:
    """Dense rows (b, d) as floats of this type."""
    if dtype == np.float16 and not HAS_FLOAT16:
        return converted(block, np.float32, unit).astype(dtype)
    room = np.empty(block.size + WIDE, dtype)
    rows = frozen(block if block.dtype in READ_AS_THEY_ARE else widen(block))
    _convert(rows, unit, room.view(np.uint16) if dtype == np.float16 else room, np.empty(0))
    return room[: block.size].reshape(block.shape)


@compiled
def _convert(X: Array, unit: bool, out: Array, float64: Array) -> None:
    """A row's last vector runs on into the next row, which is written after it."""
    d, zeros = X.shape[1], simd.full_like(float64, 0.0)
    whole = (d - 1) & -WIDE
    for row in range(0, X.size, d):
        last = simd.load_wide_part(X, row + whole, d - whole)
        even, odd = last * last, zeros
        for at in range(row, row + whole * unit, WIDE):
            values = simd.load_wide(X, at)
            even, odd = odd, simd.fma(values, values, even)
        length = np.sqrt(simd.total(even + odd)) if unit else 1.0
        factor = simd.full_like(float64, 1 / length if length else 1.0)
        for at in range(row, row + whole, WIDE):
            simd.store(out, at, simd.load_wide(X, at) * factor)
        simd.store(out, row + whole, last * factor)
