"""All that a solver knows of a matrix."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.storage.rows import Grid, Rows


class Expansion(NamedTuple):
    directions: Rows
    products: int = 0
    """How many products with `A` they took."""
    error_norms: Array | float = np.inf
    """For each residual, a smaller norm that bounds its vector's error as well, if one is known."""


class Operator(ABC):
    """A symmetric n × n matrix `A`, with eigenvalues in [-1, 1], that can multiply a tall block."""

    grid: Grid
    """The blocks of the tall matrices that it takes and returns."""
    dtype: Any
    noise: float
    """The smallest residual that its products can be trusted to show."""
    basis_blocks: int
    """How many blocks of columns are worth keeping to save a product."""

    @abstractmethod
    def multiply(self, runtime: Runtime, tall: Rows) -> Rows:
        """Map (n, m) to `A @ tall`."""

    def expand(self, runtime: Runtime, residuals: Rows, values: Array, wanted: int) -> Expansion:
        """Turn the residuals of Ritz pairs with these values into directions to search in."""
        return Expansion(residuals)


class Negated(Operator):
    """`-A`, whose top eigenvalues are `A`'s lowest."""

    def __init__(self, operator: Operator) -> None:
        self.operator, self.grid, self.dtype = operator, operator.grid, operator.dtype
        self.noise, self.basis_blocks = operator.noise, operator.basis_blocks

    def multiply(self, runtime: Runtime, tall: Rows) -> Rows:
        return self.operator.multiply(runtime, tall).map(np.negative)
