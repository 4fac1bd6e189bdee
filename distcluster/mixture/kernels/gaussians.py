"""What a block of rows says about a mixture: which loops take it, and in which precision."""

import operator
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.mixture.kernels import candidates, diagonal, full, holes, masked, spherical, tied
from distcluster.mixture.kernels.expectation import Standard
from distcluster.mixture.kernels.factors import Incomplete
from distcluster.mixture.kernels.paired import Paired, softmax
from distcluster.mixture.kernels.parameters import Parameters
from distcluster.simd.columns import all_finite
from distcluster.simd.frame import dense, padded

SHARES_AT_ONCE = 2**18  # A whole block's responsibilities may not fit in memory.
NEGLIGIBLE = {np.float32: 4e-6, np.float64: 1e-14}  # The most of its weight that a component loses.
MOST_GAIN, MOST_MEAN_SQUARED_GAIN = 3e6, 1e9  # For sums in float32.
MOST_GAIN_FROM_AFAR = 1e10  # Float32 still tells that a row is far from such a component.
MOST_GAIN_IF_SUBTRACTED = 2e3  # A difference of such squares in float32 is still good to 1e-3.
LABELS_IN_PANELS = 64  # With more components, a panel of 16 labelled rows has hardly any of one's.
INCOMPLETE_VALUES = 2**19  # Rows with holes are taken by NumPy, which makes several copies of them.


class Moments(NamedTuple):
    """All that the M-step needs. Sums are about the current means, so no offset swamps them."""

    weights: Array  # (k,)
    first: Array  # (k, d)
    second: Array  # Shaped as the covariances.
    log_likelihood: float
    noise: float = 0.0
    latent: Any = 0.0  # As `factors` describes them, if there are loadings.

    def merge(self, other: Moments) -> Moments:
        return Moments._make(map(operator.add, self, other, strict=True))


class Gaussians(Parameters):
    def posterior(self, summarize: Callable[[Array], Array] | None, block: Block) -> Array:
        """Map rows (b, d) to log densities, or to a function of responsibilities (·, k).

        Those have a last column more if there is noise.
        """
        step, parts = max(256, SHARES_AT_ONCE // len(self.means)), []
        for start in range(0, block.shape[0], step):
            shares, logs, noise = self._evaluate(block[start : start + step], np.float64)
            if summarize and noise is not None:
                shares = np.column_stack([shares, np.exp(noise - logs)])
            parts.append(summarize(shares) if summarize else logs)
        return np.concatenate(parts)

    def likeliest(self, block: Block) -> Array:
        """Each row's component, or -1 for the noise."""
        labels = self.posterior(lambda shares: shares.argmax(axis=1), block)
        return np.where(labels < len(self.means), labels, -1)

    def shares_and_logs(self, block: Block) -> tuple[Array, Array]:
        """Both responsibilities (b, k) and log densities (b,), in the precision of an E-step."""
        return self._evaluate(block, self._precision(block, not all_finite(block)))[:2]

    def filled(self, block: Block) -> Array:
        """The rows, with their conditional means in their holes."""
        result = np.array(dense(block))
        rows, step = np.flatnonzero(~np.isfinite(result).all(axis=1)), self._incomplete_step
        for some in (rows[at : at + step] for at in range(0, len(rows), step)):
            shares, logs, noise = self._evaluate(X := result[some], np.float64)
            if self.loadings is not None:
                means = self._incomplete(X).expected(shares)
            elif self.matrices:
                means = self._form(np.float64, holes).expected(X, shares)
                means -= (1 - shares.sum(axis=1, keepdims=True)) * self._origin
            else:
                means = shares @ self.means
            if noise is not None and self.box is not None:
                means += np.exp(noise - logs)[:, None] * self.box.mean(axis=0)
            result[some] = np.where(np.isfinite(X), X, means)
        return result

    def moments(
        self,
        block: Block,
        weights: Array | None,
        labels: Array | None = None,
        spheres: bool = False,
        incomplete: bool = False,
    ) -> Moments:
        """The E-step on rows (b, d) with weights (b,). Any `labels` stand for responsibilities.

        Of `spheres`, only the second moments' mean over the columns is wanted. Only `incomplete`
        rows may have holes.
        """
        if incomplete and not all_finite(block):
            return reduce(Moments.merge, self._incomplete_moments(block, weights))
        if self.loadings is not None or (labels is not None and len(self.means) > LABELS_IN_PANELS):
            return self._paired_moments(block, weights, labels)
        if labels is not None:
            return self._moments(self._form(np.float64), block, weights, labels)
        if block.dtype == np.float32 and self._collapsed is not None:
            return self._moments_in_both_precisions(block, weights)
        form = self._form(self._precision(block), spherical if spheres else None)
        return self._moments(form, block, weights)

    def truncated_moments(
        self, block: Block, weights: Array | None, proposed: Array
    ) -> tuple[Array, Moments]:
        """The E-step among each row's `proposed` components. First come those that it keeps."""
        kept = np.empty((len(proposed), candidates.KEPT), np.int32)
        return kept, self._paired_moments(block, weights, proposed, kept)

    def _evaluate(self, block: Block, dtype: Any) -> tuple[Array, Array, Array | None]:
        """Responsibilities (b, k), log densities, and any log joint densities of the noise."""
        if all_finite(block):
            noise = self._noise(block.shape[0])
            if self.loadings is None:
                return *self._form(dtype).shares_and_logs(block, noise), noise
            paired, k = self._paired(dtype), len(self.means)
            joints = [paired.joints(x, self._everyone(x)) for _, x in paired.parts(block, k)]
            return *softmax(np.concatenate(joints), noise), noise
        _, volumes, widths = holes.patterns(X := dense(block), self._by_hole)
        noise, step = self._noise(len(X), widths), self._incomplete_step
        if self.loadings is not None:
            parts = (self._incomplete(X[i : i + step]) for i in range(0, len(X), step))
            densities = np.concatenate([part.log_densities() for part in parts])
            return *softmax(densities + self._log_weights, noise), noise
        form = self._form(dtype, holes if self.matrices else masked)
        shares, logs = form.shares_and_logs(X, None if noise is None else noise - volumes)
        return shares, logs + volumes, noise

    def _moments(
        self,
        form: Standard,
        block: Block,
        weights: Array | None,
        labels: Array | None = None,
        volumes: Array | float = 0.0,
        widths: Array | float = 0.0,
    ) -> Moments:
        noise = self._noise(block.shape[0], widths) if labels is None else None
        relative = None if noise is None else noise - volumes
        totals, first, second, logs = form.moments(block, weights, labels, relative)
        second *= np.outer(self._units, self._units) if self.matrices else self._units**2
        second = second.sum(axis=0, keepdims=True) if self.tied else second
        return Moments(
            totals, first * self._units, second, *_totals(logs + volumes, noise, weights)
        )

    def _incomplete_moments(self, block: Block, weights: Array | None) -> Iterator[Moments]:
        dtype = self._precision(block, True)
        step = block.shape[0] if isinstance(block, np.ndarray) else self._incomplete_step
        for at in range(0, block.shape[0], step):
            X = dense(block[at : at + step])
            own = np.ones(len(X)) if weights is None else weights[at : at + step]
            keys, volumes, widths = holes.patterns(X, self._by_hole)
            if not self.matrices and self.loadings is None:
                yield self._moments(self._form(dtype, masked), X, own, None, volumes, widths)
                continue
            whole, rest = np.split(np.argsort(keys), [np.count_nonzero(keys == 0)])
            if len(whole):
                yield self.moments(X[whole], own[whole])
            if self.loadings is not None:
                for i in range(0, len(rest), self._incomplete_step):
                    some = rest[i : i + self._incomplete_step]
                    yield self._factor_moments(X[some], own[some], widths[some])
            elif len(rest):
                rows = X.take(rest, axis=0), own[rest], None, volumes[rest], widths[rest]
                yield self._moments(self._form(dtype, holes), *rows)

    def _factor_moments(self, X: Array, weights: Array, widths: Array) -> Moments:
        rows, noise = self._incomplete(X), self._noise(len(X), widths)
        shares, logs = softmax(rows.log_densities() + self._log_weights, noise)
        amounts = shares * (shares >= self.weights * NEGLIGIBLE[np.float64]) * weights[:, None]
        first, second, latent = rows.moments(amounts)
        return Moments(amounts.sum(axis=0), first, second, *_totals(logs, noise, weights), latent)

    def _paired_moments(
        self, block: Block, weights: Array | None, given: Array | None, kept: Array | None = None
    ) -> Moments:
        """Among all components, or those `given`: labels (b,), or candidates (b, c) to keep."""
        b, labelled = block.shape[0], given is not None and given.ndim == 1
        paired = self._paired(dtype := np.float64 if labelled else self._precision(block))
        sums, logs, noise = paired.sums(), np.zeros(b), None if labelled else self._noise(b)
        for part, rows in paired.parts(block, len(self.means) if given is None else given[0].size):
            chosen = self._everyone(rows) if given is None else given[part].reshape(len(rows), -1)
            shares = np.ones(chosen.shape)
            if not labelled:
                joints = paired.joints(rows, chosen)
                if kept is not None:
                    chosen, joints = candidates.best(chosen, joints)
                    kept[part] = chosen
                shares, logs[part] = softmax(joints, None if noise is None else noise[part])
                shares *= shares >= self.weights[chosen] * NEGLIGIBLE[dtype]
            sums.add(rows, chosen, shares if weights is None else shares * weights[part, None])
        totals, first, second, latent = paired.moments(sums)
        return Moments(totals, first, second, *_totals(logs, noise, weights), latent)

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

    def _noise(self, count: int, widths: Array | float = 0.0) -> Array | None:
        """Its log joint density with rows whose holes span such log `widths` of the box."""
        if not self.noise:
            return None
        return np.full(count, np.log(self.noise) - self._by_hole[2].sum()) + widths

    @cached_property
    def _by_hole(self) -> Array:
        """What a hole in each column adds to a key of the row's pattern, and to its log densities.

        Those are under a Gaussian in standard coordinates, and under the noise.
        """
        keys = np.random.default_rng(0).uniform(1, 2, len(self._units))
        widths = np.ones(len(keys)) if self.box is None else self.box[1] - self.box[0]
        return np.stack([keys, np.log(np.sqrt(2 * np.pi) * self._units), np.log(widths)])

    def _incomplete(self, X: Array) -> Incomplete:
        assert self.loadings is not None
        return Incomplete(X, self.means, self.covariances, self.loadings)

    @property
    def _incomplete_step(self) -> int:
        rank = 0 if self.loadings is None else self.loadings.shape[2]
        return max(1, INCOMPLETE_VALUES // max(*self.means.shape, rank**2))

    def _everyone(self, rows: Array) -> Array:
        return np.tile(np.arange(len(self.means), dtype=np.int32), (len(rows), 1))

    def _precision(self, block: Block, incomplete: bool = False) -> Any:
        if block.dtype != np.float32 or not self._float32_is_enough:
            return np.float64
        subtracted = self._gains.max() if incomplete and self.matrices else 0
        if self.loadings is not None:
            subtracted = (self.variances / self.covariances).max()
        return np.float32 if subtracted < MOST_GAIN_IF_SUBTRACTED else np.float64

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
    def _forms(self) -> dict[Any, Any]:
        return {}

    def _paired(self, dtype: Any) -> Paired:
        if dtype not in self._forms:
            own = self.means, self.factors, self.woodbury, self._peaks
            self._forms[dtype] = Paired(self._origin, self._units, *own, dtype)
        return self._forms[dtype]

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
        constant, negligible = float(self._peaks.max()), self.weights * NEGLIGIBLE[dtype]
        frame, offsets = (padded(self._origin), padded(1 / units)), self._peaks - constant
        return Standard(*frame, form, offsets.astype(dtype), constant, negligible.astype(dtype))


def _totals(logs: Array, noise: Array | None, weights: Array | None) -> tuple[float, float]:
    """The log-likelihood of some rows, and how much of their weight is noise."""
    total = np.sum if weights is None else weights.dot
    return float(total(logs)), 0.0 if noise is None else float(total(np.exp(noise - logs)))
