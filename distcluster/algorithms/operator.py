"""All that a solver knows of a matrix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.storage.rows import Grid, Rows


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

    def precondition(self, runtime: Runtime, residuals: Rows, values: Array) -> Rows:
        """Map the residuals of Ritz pairs with these values to about `(I - A)⁻¹ residuals`."""
        return residuals
