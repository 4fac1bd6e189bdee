"""A mixture of Gaussians, and what a block of rows says about it.

The four covariance types have two forms here: matrices (k, d, d), or (1, d, d) if tied, and
variances (k, d), all alike in a row if spherical.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from distcluster.arrays import Array, Block, aligned
from distcluster.kernels import densities
from distcluster.kernels.densities import BATCH, OUTPUTS
from distcluster.kernels.frame import dense, padded
from distcluster.kernels.jit import frozen
from distcluster.kernels.pairs import pack
from distcluster.kernels.simd import BYTES

NEGLIGIBLE = {np.float32: 4e-6, np.float64: 1e-14}  # The most of its weight that a component loses.
TILE_VALUES = 2**18


class Moments(NamedTuple):
    """All that the M-step needs. Sums are about the current means, so no offset swamps them."""

    weights: Array  # (k,)
    first: Array  # (k, d)
    second: Array  # Shaped as the covariances.
    log_likelihood: float

    def merge(self, other: Moments) -> Moments:
        return Moments._make(map(operator.add, self, other))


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
        form = self._double
        return np.concatenate(
            [
                summarize(form.plain(shares)[: len(logs)]) if summarize else logs
                for shares, logs in form.expectations(block)
            ]
        )

    def shares_and_logs(self, block: Block) -> tuple[Array, Array]:
        """Both responsibilities (b, k) and log densities (b,), in the precision of an E-step."""
        shares, logs = zip(*(form := self._form_for(block)).expectations(block), strict=True)
        return form.plain(np.concatenate(shares))[: block.shape[0]], np.concatenate(logs)

    def moments(self, block: Block, weights: Array | None, labels: Array | None = None) -> Moments:
        """The E-step on rows (b, d) with weights (b,). Any `labels` stand for responsibilities."""
        form = self._form_for(block) if labels is None else self._double
        (k, d), width = self.means.shape, form.means.shape[1]
        totals, first, log_likelihood = np.zeros(k), aligned((k, width), np.float64), 0.0
        second = aligned((len(self.covariances), width if self.matrices else 1, width), np.float64)
        for part, rows in form.tiles(block):
            size, amounts = part.stop - part.start, np.zeros(len(rows), rows.dtype)
            amounts[:size] = 1 if weights is None else weights[part]
            panels = form.panels(rows)
            if labels is None:
                shares, logs = form.expect(panels, size)
                log_likelihood += logs.sum() if weights is None else weights[part] @ logs
            else:
                shares = np.zeros((len(rows) // form.lanes, k, form.lanes))
                panel, lane = np.divmod(np.arange(size), form.lanes)
                shares[panel, labels[part], lane] = 1
            if not self.matrices:
                form.add_diagonal_moments(panels, shares, amounts, totals, first, second)
            elif self.tied:
                form.add_pooled_moments(rows, shares, amounts, totals, first, second)
            else:
                form.add_full_moments(rows, shares, amounts, totals, first, second)
        units = self._units
        if self.matrices:
            upper = np.triu(second[:, :d, :d])
            second = (upper + np.triu(upper, 1).transpose(0, 2, 1)) * np.outer(units, units)
        else:
            second = second[:, 0, :d] * units**2
        return Moments(totals, first[:, :d] * units, second, float(log_likelihood))

    def _form_for(self, block: Block) -> _Working:
        single = block.dtype == np.float32 and self._float32_is_enough
        return self._single if single else self._double

    @cached_property
    def _origin(self) -> Array:
        return self.weights @ self.means

    @cached_property
    def _units(self) -> Array:
        return np.sqrt(self.weights @ (self.variances + (self.means - self._origin) ** 2))

    @cached_property
    def _float32_is_enough(self) -> bool:
        reach = (self.means - self._origin) ** 2 + self.variances
        whitened = reach[:, None] @ self.factors**2 if self.matrices else reach * self.factors**2
        # Whitening magnifies the rounding of a covariance by `gains`, and a component's relative
        # error costs its weight times the square in likelihood.
        gains = whitened.reshape(len(reach), -1).max(axis=1)
        return bool(gains.max() < 3e6 and self.weights @ gains**2 < 1e9)

    @cached_property
    def _single(self) -> _Working:
        return _Working(self, np.float32)

    @cached_property
    def _double(self) -> _Working:
        return _Working(self, np.float64)


class _Working:
    """A mixture in standardised coordinates, laid out for the inner loops in one precision."""

    def __init__(self, model: Gaussians, dtype: Any) -> None:
        (k, d), units = model.means.shape, model._units
        self.dtype, self.d, self.lanes = dtype, d, BYTES // np.dtype(dtype).itemsize
        self.origin, self.scales = padded(model._origin), padded(1 / units)
        means = (model.means - model._origin) / units
        self.means = padded(means, self.lanes, dtype)
        self.negligible = (model.weights * NEGLIGIBLE[dtype]).astype(dtype)
        self.whitening: Array | None = None
        factors = model.factors * (units[:, None] if model.matrices else units)
        if model.tied:  # Whitened once, the rows meet spheres.
            self.whitening = padded(factors[0], self.lanes, dtype)
            self.factors = _diagonal_terms(means @ factors[0], np.ones((k, d)), dtype)
        elif model.matrices:
            quads = padded(factors, OUTPUTS, dtype).reshape(k, d, -1, OUTPUTS)
            self.factors = np.ascontiguousarray(quads.transpose(0, 2, 1, 3))
        else:
            self.factors = _diagonal_terms(means, factors, dtype)
        # Only the offsets' differences go through the working precision.
        offsets = np.log(model.weights) + np.log(_diagonals(model.factors)).sum(axis=1)
        self.offsets = (offsets - offsets.max()).astype(dtype)
        self.constant = offsets.max() - d / 2 * np.log(2 * np.pi)

    def tiles(self, block: Block) -> Iterator[tuple[slice, Array]]:
        """Yield standardised rows (t, D), with zeros up to a whole number of panels."""
        step = max(256, TILE_VALUES // sum(self.means.shape) // 256 * 256)
        for start in range(0, block.shape[0], step):
            X = frozen(dense(block[start : start + step]))
            shape = -(-len(X) // self.lanes) * self.lanes, self.means.shape[1]
            rows = aligned(shape, self.dtype)
            densities.standardize(X, self.origin, self.scales, rows)
            yield slice(start, start + len(X)), rows

    def panels(self, rows: Array) -> Array:
        panels = aligned((len(rows) // self.lanes, self.d, self.lanes), self.dtype, None)
        whitened = rows if self.whitening is None else rows[:, : self.d] @ self.whitening
        pack(frozen(whitened), self.d, panels)
        return panels

    def plain(self, shares: Array, roots: Array | None = None) -> Array:
        """Responsibilities as (t, k), or with `roots` of the weights, their part in the M-step."""
        count, k, lanes = shares.shape
        plain = np.empty((count * lanes, k), self.dtype)
        if roots is None:
            densities.plain_shares(
                shares, 0 * self.negligible, np.ones(len(plain), self.dtype), plain
            )
        else:
            densities.plain_shares(shares, self.negligible, roots, plain)
        return plain

    def expect(self, panels: Array, size: int) -> tuple[Array, Array]:
        """Return responsibilities as panels (t / L, k, L), and log densities (size,)."""
        shares = aligned((len(panels), len(self.means), self.lanes), self.dtype, None)
        if self.factors.ndim == 3:
            densities.diagonal_squares(panels, self.factors, shares)
        else:
            gaps = aligned((self.d, self.lanes), self.dtype, None)
            densities.full_squares(panels, self.means, self.factors, gaps, shares)
        peaks, sums = np.empty((2, len(panels) * self.lanes), self.dtype)
        densities.softmax(shares, self.offsets, float(np.finfo(self.dtype).max) / 4, peaks, sums)
        return shares, peaks[:size].astype(np.float64) + np.log(sums[:size]) + self.constant

    def expectations(self, block: Block) -> Iterator[tuple[Array, Array]]:
        for part, rows in self.tiles(block):
            yield self.expect(self.panels(rows), part.stop - part.start)

    def add_diagonal_moments(
        self, panels: Array, shares: Array, weights: Array, *sums: Array
    ) -> None:
        totals, first, second = sums
        lanes = aligned((*self.means.shape, 2, self.lanes), self.dtype)
        chosen = np.empty(max(16, 2048 // self.d), np.int64)  # These panels stay in the cache.
        arguments = shares, weights, self.means, self.negligible, chosen
        densities.add_diagonal_moments(panels, *arguments, lanes, totals)
        both = (lanes.reshape(-1, self.lanes) @ np.ones(self.lanes, self.dtype)).reshape(
            *first.shape, 2
        )
        first += both[..., 0]
        second[:, 0] += both[..., 1]

    def add_full_moments(self, rows: Array, shares: Array, weights: Array, *sums: Array) -> None:
        room = BATCH + self.lanes
        gaps = aligned((room, rows.shape[1]), self.dtype, None)
        scratch = np.empty(room, np.int64), np.empty(room, self.dtype), gaps
        arguments = shares, weights, self.means, self.negligible, scratch
        densities.add_full_moments(rows, self.d, *arguments, *sums)

    def add_pooled_moments(self, rows: Array, shares: Array, weights: Array, *sums: Array) -> None:
        """As `add_full_moments` for a tied covariance, at a cost that does not multiply k by d².

        With `m` a row's expected mean, its scatter over all components is that about `m`, plus
        the spread of the means that share it. Neither is a difference of large sums.
        """
        totals, first, second = sums
        roots = np.sqrt(weights)
        shares = self.plain(shares, roots)
        residuals = shares @ self.means
        np.subtract(rows if (roots == 1).all() else rows * roots[:, None], residuals, out=residuals)
        overlap = (shares.T @ shares).astype(np.float64)
        totals += overlap.sum(axis=1)
        np.fill_diagonal(overlap, 0)
        means = self.means.astype(np.float64)
        pull = overlap @ means - overlap.sum(axis=1)[:, None] * means
        first += shares.T @ residuals + pull
        second[0] += residuals.T @ residuals - means.T @ pull


def _diagonal_terms(means: Array, factors: Array, dtype: Any) -> Array:
    terms = padded(np.stack([factors.T, -(means * factors).T], axis=1), OUTPUTS, dtype)
    by_quad = terms.reshape(len(terms), 2, -1, OUTPUTS).transpose(2, 0, 1, 3)
    return np.ascontiguousarray(by_quad).reshape(len(by_quad), len(terms), 2 * OUTPUTS)


def _diagonals(values: Array) -> Array:
    return np.diagonal(values, axis1=1, axis2=2) if values.ndim == 3 else values
