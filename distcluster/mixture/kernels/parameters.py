"""The parameters of a mixture of Gaussians.

The covariance types have three forms here: matrices (k, d, d), or (1, d, d) if tied; variances
(k, d), all alike in a row if spherical; and such variances plus `loadings @ loadingsᵀ`.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg.lapack import dtrtri

from distcluster.arrays import Array
from distcluster.mixture.kernels.factors import Woodbury


@dataclass(frozen=True)
class Parameters:
    weights: Array  # (k,) which sum to 1, whatever the noise takes
    means: Array  # (k, d)
    covariances: Array
    loadings: Array | None = None  # (k, d, r)
    noise: float = 0.0
    """The weight of one more component, which has everywhere the density of a uniform `box`."""
    box: Array | None = None  # (2, d) its corners

    @property
    def matrices(self) -> bool:
        return self.covariances.ndim == 3

    @property
    def tied(self) -> bool:
        return len(self.covariances) < len(self.means)

    @cached_property
    def variances(self) -> Array:
        shared = 0 if self.loadings is None else np.vecdot(self.loadings, self.loadings)
        return _diagonals(self.covariances) + shared

    @cached_property
    def factors(self) -> Array:
        """Upper triangular `U`, or its diagonal, such that `U Uᵀ` inverts each of `covariances`."""
        if not self.matrices:
            return 1 / np.sqrt(self.covariances)
        lower = np.linalg.cholesky(self.covariances)
        return np.stack([dtrtri(matrix.T)[0] for matrix in lower])

    @cached_property
    def woodbury(self) -> Woodbury | None:
        return None if self.loadings is None else Woodbury.of(self.covariances, self.loadings)

    def state(self) -> dict[str, Any]:
        given = ((x.name, getattr(self, x.name), x.default) for x in fields(self))
        return {k: v for k, v, default in given if np.ndim(v) or v != default}

    def __reduce__(self) -> tuple[Any, ...]:
        """The forms that were made for the loops are larger than the parameters, and stay."""
        return type(self), tuple(getattr(self, x.name) for x in fields(self))

    def take(self, chosen: Array, others: Self | None = None) -> Self:
        """These components, where any `others` are numbered after this mixture's own."""
        parts = [self, others or self]
        names = ["weights", "means"] + ["covariances"] * (not self.tied)
        names += ["loadings"] * (self.loadings is not None)
        taken = {x: np.concatenate([getattr(part, x) for part in parts])[chosen] for x in names}
        return replace(self, **taken)  # type: ignore[arg-type]

    def draw(self, labels: Array, rng: np.random.Generator) -> Array:
        """A row from each of these components, where -1 is the noise."""
        X = rng.standard_normal((len(labels), self.means.shape[1]))
        for j in np.unique(labels):
            rows = X[labels == j]
            if j < 0:
                assert self.box is not None
                X[labels == j] = rng.uniform(self.box[0], self.box[1], rows.shape)
                continue
            own = self.covariances[0 if self.tied else j]
            rows = rows @ np.linalg.cholesky(own).T if self.matrices else rows * own**0.5
            if self.loadings is not None:
                rows += (
                    rng.standard_normal((len(rows), self.loadings.shape[2])) @ self.loadings[j].T
                )
            X[labels == j] = self.means[j] + rows
        return X

    @property
    def _log_weights(self) -> Array:
        return np.log(self.weights) + np.log1p(-self.noise)

    @cached_property
    def _peaks(self) -> Array:
        """The log joint density of each component and its own mean."""
        peaks = self._log_weights + np.log(_diagonals(self.factors) / np.sqrt(2 * np.pi)).sum(
            axis=1
        )
        if self.woodbury:
            peaks += np.log(_diagonals(self.woodbury.roots)).sum(axis=1)
        return peaks


def _diagonals(values: Array) -> Array:
    return np.diagonal(values, axis1=1, axis2=2) if values.ndim == 3 else values
