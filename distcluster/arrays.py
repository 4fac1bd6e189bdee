"""The arrays that pass between the layers.

Throughout the package `n` counts all rows, `b` rows in a block, `d` features and `k` clusters.
"""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Sparse = Any
"""A `scipy.sparse.csr_array`."""
type Block = Any
"""Some rows of a matrix: an `Array` or a `Sparse`."""

ALIGNMENT = 64


def is_a(value: Any, module: str, *names: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, x) for x in names))


def index_type(n: int) -> Any:
    """The narrower of SciPy's two index types that can number `n` things."""
    return np.int32 if n < 2**31 else np.int64


def aligned(shape: tuple[int, ...], dtype: Any, fill: float | None = 0.0) -> Array:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % ALIGNMENT
    values: Array = raw[start : start + size].view(dtype).reshape(shape)
    if fill is not None:
        values.fill(fill)
    return values
