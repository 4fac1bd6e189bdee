"""The mixtures that a fit may choose from, and the M-step among them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from distcluster.arrays import Array
from distcluster.base.survey import Survey
from distcluster.mixture.covariances import Diagonal, form_of, loadings_from
from distcluster.mixture.kernels.gaussians import Gaussians, Moments
from distcluster.simd.frame import dense
from distcluster.storage.rows import Rows

FLOOR = 1e-6  # scikit-learn's reg_covar, but in each column's own units.
LEAST_WEIGHT = 1e-15  # A component that owns nothing stays where it is, with next to no weight.
FIRST_NOISE = 0.1  # EM soon moves it, since the noise's share changes by a factor at each step.
FIRST_LOADING = 3.0  # In deviations. Loadings that dwarf the rest make the first step a full one.
# A pair costs as much as so many columns more, and a truncated E-step pays once a row has more
# work than so many pairs. For wide rows that is from about 150 components on.
PAIR_COLUMNS, PAIRS_WORTH = 200, 144


@dataclass(frozen=True)
class Family:
    """By default a covariance is at least `diag(floor)`.

    That is a constraint fixed beforehand, so the M-step still maximises the bound. A `ridge`,
    scikit-learn's `reg_covar`, is added instead.
    """

    kind: str
    floor: Array  # (d,)
    ridge: float = 0.0
    rank: int | None = None
    box: Array | None = None
    """Of the noise, if there is any."""
    holes: bool = False
    """Whether the rows may have missing values."""

    @classmethod
    def of(cls, kind: str, seen: Survey, ridge: float | None) -> Family:
        scales = _squared_scales(seen)
        return cls(kind, FLOOR * scales) if ridge is None else cls(kind, 1e-20 * scales, ridge)

    @property
    def form(self) -> Diagonal:
        return form_of(self.kind, self.rank, len(self.floor))

    def shape(self, k: int) -> tuple[int, ...]:
        return self.form.shape(k, len(self.floor))

    def values(self, k: int) -> int:
        """The size of the covariances."""
        return math.prod(self.shape(k)) * (1 + self.form.rank)

    def parameters(self, k: int) -> int:
        return free_parameters(self.form, k, len(self.floor), self.box is not None)

    def work(self, rows: Rows, k: int) -> int:
        """About the multiply-adds of an E-step."""
        return 2 * rows.shape[0] * (self.values(k) + 16 * (k + rows.width))

    def truncates(self, k: int) -> bool:
        each = self.values(k) // k if self.form.matrices(k) != 1 else len(self.floor) + k // 2
        return not self.holes and k * (each + 16) > PAIRS_WORTH * (each + PAIR_COLUMNS)

    def vague(self, means: Array, variances: Array) -> Gaussians:
        """Equal components at `means`, each with the given variances (d,)."""
        (k, d), shape, loadings = means.shape, self.shape(len(means)), None
        one = np.diag(variances) if len(shape) == 3 else variances
        covariances = self.nearest(np.broadcast_to(one, shape).copy())
        if rank := self.form.rank:
            axes = np.random.default_rng(0).standard_normal((d, rank))
            loadings = np.tile(FIRST_LOADING * np.sqrt(variances)[:, None] * axes, (k, 1, 1))
        return self.member(Gaussians(np.full(k, 1 / k), means, covariances, loadings))

    def member(self, model: Gaussians) -> Gaussians:
        """The mixture with noise if this family has it, and otherwise without."""
        noise = 0.0 if self.box is None else model.noise or FIRST_NOISE
        return replace(model, noise=noise, box=self.box)

    def update(self, old: Gaussians, moments: Moments) -> Gaussians:
        """The M-step."""
        total = moments.weights.sum() + moments.noise
        alive = moments.weights > LEAST_WEIGHT * total
        weights = np.maximum(moments.weights, LEAST_WEIGHT * total)
        shifts = moments.first * alive[:, None] / weights[:, None]
        covariances, loadings = self.form.centered(moments.second, shifts, weights), None
        if old.loadings is not None:
            loadings = old.loadings.copy()
            loadings[alive] = loadings_from(moments.latent[alive], shifts[alive], weights[alive])
            covariances -= np.vecdot(loadings, loadings)
        covariances += self.ridge * (np.eye(len(self.floor)) if old.matrices else 1)
        if not old.tied:
            covariances[~alive] = old.covariances[~alive]
        noise = old.noise and float(np.clip(moments.noise / total, LEAST_WEIGHT, 1 - LEAST_WEIGHT))
        fitted = weights / weights.sum(), old.means + shifts, self.nearest(covariances), loadings
        return Gaussians(*fitted, noise, old.box)

    def implied(self, past: Gaussians, total: float, model: Gaussians) -> Moments:
        """The moments about `model` of the rows, of so much weight, that `past` was fitted to."""
        weights, gaps = total * (1 - past.noise) * past.weights, past.means - model.means
        first, latent = weights[:, None] * gaps, 0.0
        if not past.matrices:
            second = weights[:, None] * (past.variances - self.ridge) + first * gaps
        else:
            own = past.covariances - self.ridge * np.eye(len(self.floor))
            if past.tied:
                second = weights.sum() * own + first.T @ gaps
            else:
                second = weights[:, None, None] * own + first[..., None] * gaps[:, None]
        if model.woodbury and past.loadings is not None:
            axes, basis = np.dstack([past.loadings, gaps]), model.woodbury.basis
            image = axes @ (axes.mT @ basis) + (past.covariances - self.ridge)[..., None] * basis
            latent = model.woodbury.latent_moments(weights, first, weights[:, None, None] * image)  # type: ignore[assignment]
        return Moments(weights, first, second, 0.0, total * past.noise, latent)

    def nearest(self, covariances: Array) -> Array:
        """The allowed covariances under which rows with these are likeliest."""
        return self.form.above(covariances, self.floor)


def free_parameters(form: Diagonal, k: int, d: int, noise: bool) -> int:
    return form.parameters(k, d) + k * d + k - 1 + noise


def observed_sample(seen: Survey) -> Array:
    """With NaN in all its holes."""
    sample = dense(seen.sample).astype(np.float64)
    return np.where(np.isfinite(sample), sample, np.nan)


def _squared_scales(seen: Survey) -> Array:
    """Each column's variance, unless far-off rows have made that a poor guide to its clusters.

    The typical gap between distinct values, times their number, is about the width of the
    clusters laid side by side, however far apart they are.
    """
    scales = seen.columns.variance
    for j, gaps in enumerate(np.diff(np.sort(observed_sample(seen), axis=0), axis=0).T):
        if len(gaps := gaps[gaps > 0]):
            scales[j] = min(
                scales[j],
                (10 * np.partition(gaps, len(gaps) // 2)[len(gaps) // 2] * len(gaps)) ** 2,
            )
    varying = scales[scales > 0]
    return np.where(scales > 0, scales, varying.min() if len(varying) else 1.0)
