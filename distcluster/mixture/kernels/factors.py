"""Factor analysers: a row is `mean + loadings @ z + e`, with `z` standard and `e` independent.

The latent moments (k, d + 1 + r, r) are the weighted sums of the expected `(gap, 1, z) zᵀ`.
"""

from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array


class Woodbury(NamedTuple):
    """The precisions as `diag(1 / uniquenesses) - basis basisᵀ`."""

    basis: Array  # (k, d, r)
    roots: Array  # (k, r, r) the expected z is `roots @ basisᵀ gap`, with covariance `roots rootsᵀ`

    @classmethod
    def of(cls, uniquenesses: Array, loadings: Array) -> Woodbury:
        scaled = loadings / uniquenesses[..., None]
        inner = np.eye(loadings.shape[2]) + loadings.mT @ scaled
        roots = np.linalg.inv(np.linalg.cholesky(inner)).mT
        return cls(scaled @ roots, roots)

    def latent_moments(self, totals: Array, first: Array, image: Array) -> Array:
        """From complete rows' weights, first moments, and scatter times the basis."""
        to_latent, cross = (self.basis @ self.roots.mT).mT, image @ self.roots.mT
        square = to_latent @ cross + totals[:, None, None] * self.roots @ self.roots.mT
        return np.concatenate([cross, first[:, None] @ to_latent.mT, square], axis=1)


class Incomplete:
    """Rows (b, d) with holes, under each of some factor analysers."""

    def __init__(self, X: Array, means: Array, uniquenesses: Array, loadings: Array) -> None:
        self.X, self.seen = X, np.isfinite(X)
        self.components = list(zip(means, uniquenesses, loadings, strict=True))
        packed = np.packbits(self.seen, axis=1)
        _, firsts, self.pattern = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        self.patterns = self.seen[firsts].astype(float)

    def log_densities(self) -> Array:
        """Of the observed values (b, k)."""
        logs = []
        for c, (_, uniquenesses, loadings) in enumerate(self.components):
            gaps, z, covariances, pattern = self._latent(c, slice(None))
            volumes = self.patterns @ np.log(2 * np.pi * uniquenesses)
            volumes -= np.linalg.slogdet(covariances)[1]
            residuals = self.seen * (gaps - z @ loadings.T)
            logs.append(volumes[pattern] + residuals**2 @ (1 / uniquenesses) + (z**2).sum(axis=1))
        return np.column_stack(logs) / -2

    def expected(self, shares: Array) -> Array:
        """What the holes are expected to hold (b, d), by responsibilities (b, k)."""
        result = np.zeros(self.X.shape)
        for c, (mean, _, loadings) in enumerate(self.components):
            rows = np.flatnonzero(shares[:, c])
            result[rows] += shares[rows, c, None] * (mean + self._latent(c, rows)[1] @ loadings.T)
        return result

    def moments(self, amounts: Array) -> tuple[Array, Array, Array]:
        """First, diagonal second and latent moments, by weighted responsibilities (b, k)."""
        parts = [self._moments(c, column) for c, column in enumerate(amounts.T)]
        first, second, latent = map(np.stack, zip(*parts, strict=True))
        return first, second, latent

    def _moments(self, c: int, amounts: Array) -> tuple[Array, Array, Array]:
        (_, uniquenesses, loadings), rows = self.components[c], np.flatnonzero(amounts)
        (gaps, z, covariances, pattern), amounts = self._latent(c, rows), amounts[rows]
        holes, rank = ~self.seen[rows], loadings.shape[1]
        gaps += holes * (z @ loadings.T)
        spreads = amounts[:, None, None] * covariances[pattern]
        unseen = (holes.T @ spreads.reshape(-1, rank**2)).reshape(-1, rank, rank)
        cross = np.matvec(unseen, loadings)
        second = amounts @ gaps**2 + np.vecdot(cross, loadings) + amounts @ holes * uniquenesses
        latent = np.column_stack([gaps, np.ones(len(z)), z]).T @ (amounts[:, None] * z)
        latent[: len(cross)] += cross
        latent[-rank:] += spreads.sum(axis=0)
        return amounts @ gaps, second, latent

    def _latent(self, c: int, rows: Array | slice) -> tuple[Array, Array, Array, Array]:
        """Gaps that are 0 in the holes, the expected z, its covariances, and which a row has."""
        mean, uniquenesses, loadings = self.components[c]
        scaled, rank = loadings / uniquenesses[:, None], loadings.shape[1]
        used, pattern = np.unique(self.pattern[rows], return_inverse=True)
        inner = self.patterns[used] @ (scaled[..., None] * loadings[:, None]).reshape(-1, rank**2)
        covariances = np.linalg.inv(np.eye(rank) + inner.reshape(-1, rank, rank))
        gaps = np.where(self.seen[rows], self.X[rows] - mean, 0.0)
        return gaps, np.matvec(covariances[pattern], gaps @ scaled), covariances, pattern
