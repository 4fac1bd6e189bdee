"""A mixture of Gaussians, and what a block of rows says about it.

The four covariance types have two forms here: matrices (k, d, d), or (1, d, d) if tied, and
variances (k, d), all alike in a row if spherical.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from distcluster.arrays import Array, Block
from distcluster.mixture.kernels import diagonal, full, spherical, tied
from distcluster.mixture.kernels.expectation import Standard
from distcluster.simd.frame import padded

SHARES_AT_ONCE = 2**18  # A whole block's responsibilities may not fit in memory.
NEGLIGIBLE = {np.float32: 4e-6, np.float64: 1e-14}  # The most of its weight that a component loses.
MOST_GAIN, MOST_MEAN_SQUARED_GAIN = 3e6, 1e9  # For sums in float32.
MOST_GAIN_FROM_AFAR = 1e10  # Float32 still tells that a row is far from such a component.


class Moments(NamedTuple):
    """All that the M-step needs. Sums are about the current means, so no offset swamps them."""

    weights: Array  # (k,)
    first: Array  # (k, d)
    second: Array  # Shaped as the covariances.
    log_likelihood: float

    def merge(self, other: Moments) -> Moments:
        return Moments._make(map(operator.add, self, other, strict=True))


@dataclass(frozen=True)
class Gaussians:
    weights: Array  # (k,)
    means: Array  # (k, d)
    covariances: Array

    @property
    def matrices(self) -> bool:
        return self.covariances.ndim == 3

    @property
    def tied(self) -> bool:
        return len(self.covariances) < len(self.means)

    @property
    def variances(self) -> Array:
        return _diagonals(self.covariances)

    @cached_property
    def factors(self) -> Array:
        """Upper triangular `U`, or its diagonal, such that `U Uᵀ` is each precision."""
        if not self.matrices:
            return 1 / np.sqrt(self.covariances)
        lower = np.linalg.cholesky(self.covariances)
        return np.stack([dtrtri(matrix.T)[0] for matrix in lower])

    def state(self) -> dict[str, Array]:
        return {"weights": self.weights, "means": self.means, "covariances": self.covariances}

    def posterior(self, summarize: Callable[[Array], Array] | None, block: Block) -> Array:
        """Map rows (b, d) to a function of their responsibilities (·, k), or to log densities."""
        form, step, parts = self._form(np.float64), max(256, SHARES_AT_ONCE // len(self.means)), []
        for start in range(0, block.shape[0], step):
            shares, logs = form.shares_and_logs(block[start : start + step])
            parts.append(summarize(shares) if summarize else logs)
        return np.concatenate(parts)

    def shares_and_logs(self, block: Block) -> tuple[Array, Array]:
        """Both responsibilities (b, k) and log densities (b,), in the precision of an E-step."""
        return self._form(self._precision(block)).shares_and_logs(block)

    def moments(
        self,
        block: Block,
        weights: Array | None,
        labels: Array | None = None,
        spheres: bool = False,
    ) -> Moments:
        """The E-step on rows (b, d) with weights (b,). Any `labels` stand for responsibilities.

        Of `spheres`, only the second moments' mean over the columns is wanted.
        """
        if labels is not None:
            return self._moments(self._form(np.float64), block, weights, labels)
        if block.dtype == np.float32 and self._collapsed is not None:
            return self._moments_in_both_precisions(block, weights)
        form = self._form(self._precision(block), spherical if spheres else None)
        return self._moments(form, block, weights)

    def _moments(
        self, form: Standard, block: Block, weights: Array | None, labels: Array | None = None
    ) -> Moments:
        totals, first, second, log_likelihood = form.moments(block, weights, labels)
        second *= np.outer(self._units, self._units) if self.matrices else self._units**2
        return Moments(totals, first * self._units, second, log_likelihood)

    def _moments_in_both_precisions(self, block: Block, weights: Array | None) -> Moments:
        """Spend float64 only on the rows that a collapsed component might own."""
        assert self._collapsed is not None
        (chosen, theirs), double = self._collapsed, self._form(np.float64)
        weights = np.ones(block.shape[0]) if weights is None else weights
        # A small determinant wins back at most log(gain) of the squared distance for each column.
        reach = (np.log(MOST_GAIN_FROM_AFAR) + 2) * block.shape[1] + 200
        near = theirs.shares_and_logs(block)[1] > theirs.constant + theirs.offsets.min() - reach / 2
        found = self._moments(self._form(np.float32), block, weights * ~near)
        if found.weights[chosen].any():  # A row that is still farther from all the others.
            return self._moments(double, block, weights)
        return (
            found.merge(self._moments(double, block[near], weights[near])) if near.any() else found
        )

    def _precision(self, block: Block) -> Any:
        return np.float32 if block.dtype == np.float32 and self._float32_is_enough else np.float64

    @cached_property
    def _origin(self) -> Array:
        return self.weights @ self.means

    @cached_property
    def _units(self) -> Array:
        units = np.sqrt(self.weights @ (self.variances + (self.means - self._origin) ** 2))
        spheres = not self.matrices and (self.variances == self.variances[:, :1]).all()
        return np.full_like(units, units.max()) if spheres else units

    @cached_property
    def _gains(self) -> Array:
        """How much whitening magnifies the rounding of each covariance."""
        reach = (self.means - self._origin) ** 2 + self.variances
        whitened = reach[:, None] @ self.factors**2 if self.matrices else reach * self.factors**2
        return whitened.reshape(len(reach), -1).max(axis=1)

    @cached_property
    def _float32_is_enough(self) -> bool:
        # A component's relative error costs its weight times the square in likelihood.
        gains = self._gains
        return bool(gains.max() < MOST_GAIN and self.weights @ gains**2 < MOST_MEAN_SQUARED_GAIN)

    @cached_property
    def _collapsed(self) -> tuple[Array, Standard] | None:
        """If only a few light components need float64: which, and the mixture of those."""
        gains, k = self._gains, len(self.means)
        if self._float32_is_enough or self.tied or not self.matrices:
            return None
        chosen = (gains >= MOST_GAIN) | (k * self.weights * gains**2 >= MOST_MEAN_SQUARED_GAIN)
        weight = self.weights[chosen].sum()
        if not (gains.max() < MOST_GAIN_FROM_AFAR and chosen.mean() <= 1 / 4 and weight < 0.1):
            return None
        theirs = Gaussians(
            self.weights[chosen] / weight, self.means[chosen], self.covariances[chosen]
        )
        return chosen, theirs._form(np.float64)

    @cached_property
    def _forms(self) -> dict[Any, Standard]:
        return {}

    def _form(self, dtype: Any, kind: ModuleType | None = None) -> Standard:
        kind = kind or (tied if self.tied else full if self.matrices else diagonal)
        if (key := (dtype, kind.Form)) not in self._forms:
            self._forms[key] = self._standardized(dtype, kind)
        return self._forms[key]

    def _standardized(self, dtype: Any, kind: ModuleType) -> Standard:
        units = self._units
        factors = self.factors * (units[:, None] if self.matrices else units)
        form = kind.Form.of((self.means - self._origin) / units, factors, dtype)
        # Only the offsets' differences go through the working precision.
        offsets = np.log(self.weights) + np.log(_diagonals(self.factors)).sum(axis=1)
        constant = float(offsets.max() - len(units) / 2 * np.log(2 * np.pi))
        offsets, negligible = offsets - offsets.max(), self.weights * NEGLIGIBLE[dtype]
        frame = padded(self._origin), padded(1 / units)
        return Standard(*frame, form, offsets.astype(dtype), constant, negligible.astype(dtype))


def _diagonals(values: Array) -> Array:
    return np.diagonal(values, axis1=1, axis2=2) if values.ndim == 3 else values
