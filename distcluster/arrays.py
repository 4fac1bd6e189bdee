"""Names for the arrays that pass between the layers.

Throughout the package `n` counts all rows, `b` rows in a block, `d` features and `k` clusters.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = Any
"""A `scipy.sparse.csr_array`."""
Block: TypeAlias = Any
"""Some rows of a matrix: an `Array` or a `Sparse`."""
