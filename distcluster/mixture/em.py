"""EM for Gaussian mixtures, as a model for the EM loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.base.em import Data, Update, iterate
from distcluster.base.survey import Survey
from distcluster.engine.memory import Memo
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.kernels.centers import Centers
from distcluster.mixture.covariances import COVARIANCES, Diagonal
from distcluster.mixture.kernels.gaussians import Gaussians, Moments
from distcluster.simd.frame import dense
from distcluster.storage.rows import Rows
from distcluster.storage.stage import Stage

FLOOR = 1e-6  # scikit-learn's reg_covar, but in each column's own units.
UNEVEN = 4.0  # A column with so many times another's spread counts 16 times as much in a distance.
LEAST_WEIGHT = 1e-15  # A component that owns nothing stays where it is, with next to no weight.


@dataclass(frozen=True)
class Family:
    """The covariances that are allowed.

    By default a covariance is at least `diag(floor)`. That is a constraint fixed beforehand, so
    the M-step still maximises the bound. A `ridge`, scikit-learn's `reg_covar`, is added instead.
    """

    kind: str
    floor: Array  # (d,)
    ridge: float = 0.0

    @classmethod
    def of(cls, kind: str, seen: Survey, ridge: float | None) -> Family:
        scales = _squared_scales(seen)
        return cls(kind, FLOOR * scales) if ridge is None else cls(kind, 1e-20 * scales, ridge)

    @property
    def form(self) -> Diagonal:
        return COVARIANCES[self.kind]

    def shape(self, k: int) -> tuple[int, ...]:
        return self.form.shape(k, len(self.floor))

    def parameters(self, k: int) -> int:
        return free_parameters(self.kind, k, len(self.floor))

    def work(self, rows: Rows, k: int) -> int:
        """About the multiply-adds of an E-step."""
        return 2 * rows.shape[0] * (math.prod(self.shape(k)) + 16 * (k + rows.width))

    def vague(self, means: Array, variances: Array) -> Gaussians:
        """Equal components at `means`, each with the given variances (d,)."""
        shape = self.shape(len(means))
        one = np.diag(variances) if len(shape) == 3 else variances
        covariances = self.nearest(np.broadcast_to(one, shape).copy())
        return Gaussians(np.full(len(means), 1 / len(means)), means, covariances)

    def update(self, old: Gaussians, moments: Moments) -> Gaussians:
        """The M-step."""
        total = moments.weights.sum()
        alive = moments.weights > LEAST_WEIGHT * total
        weights = np.maximum(moments.weights, LEAST_WEIGHT * total)
        shifts = moments.first * alive[:, None] / weights[:, None]
        covariances = self.form.centered(moments.second, shifts, weights)
        covariances += self.ridge * (np.eye(len(self.floor)) if old.matrices else 1)
        if not old.tied:
            covariances[~alive] = old.covariances[~alive]
        return Gaussians(weights / weights.sum(), old.means + shifts, self.nearest(covariances))

    def nearest(self, covariances: Array) -> Array:
        """The allowed covariances under which rows with these are likeliest."""
        return self.form.above(covariances, self.floor)


def free_parameters(kind: str, k: int, d: int) -> int:
    return COVARIANCES[kind].parameters(k, d) + k * d + k - 1


def _squared_scales(seen: Survey) -> Array:
    """Each column's variance, unless far-off rows have made that a poor guide to its clusters.

    The typical gap between distinct values, times their number, is about the width of the
    clusters laid side by side, however far apart they are.
    """
    scales = seen.columns.variance
    for j, gaps in enumerate(
        np.diff(np.sort(dense(seen.sample).astype(np.float64), axis=0), axis=0).T
    ):
        if len(gaps := gaps[gaps > 0]):
            scales[j] = min(
                scales[j],
                (10 * np.partition(gaps, len(gaps) // 2)[len(gaps) // 2] * len(gaps)) ** 2,
            )
    varying = scales[scales > 0]
    return np.where(scales > 0, scales, varying.min() if len(varying) else 1.0)


@dataclass(frozen=True)
class EM:
    """A mixture, which has converged when its mean log-likelihood changes by less than `tol`."""

    gaussians: Gaussians
    family: Family
    tol: float
    previous: float | None = None
    partition: Callable[[Block], Array] | None = None
    """If given, the next E-step assigns each row wholly to the label that this gives it."""

    @property
    def task_bytes(self) -> int:
        model = self.gaussians  # A tied one also sums products for each pair of components.
        return 12 * model.covariances.nbytes + 32 * model.tied * len(model.means) ** 2

    def expect(self, memo: Memo, block: Block, weights: Array | None) -> Moments:
        labels = self.partition(block) if self.partition else None
        return self.gaussians.moments(block, weights, labels, self.family.form.isotropic)

    def maximize(self, summary: Moments, runtime: Runtime, data: Data) -> Update:
        gaussians = self.family.update(self.gaussians, summary)
        if self.partition:
            return Update(replace(self, gaussians=gaussians, partition=None), 0.0, True)
        objective = float(summary.log_likelihood / summary.weights.sum())
        converged = self.previous is not None and abs(objective - self.previous) < self.tol
        return Update(replace(self, gaussians=gaussians, previous=objective), objective, converged)

    def state(self) -> dict[str, Any]:
        return {"gaussians": self.gaussians.state(), "previous": self.previous}

    def restored(self, state: dict[str, Any]) -> EM:
        return replace(self, gaussians=Gaussians(**state["gaussians"]), previous=state["previous"])


@dataclass(frozen=True)
class Mixture:
    weights: Array
    means: Array
    covariances: Array
    history: list[float]
    converged: bool


def views(family: Family, seen: Survey) -> list[Array | None]:
    """The units in which to look for a start: the columns' own, and perhaps their spreads.

    If those differ so much that k-means would see only the widest, the columns may be in different
    units, or not, so both are tried.
    """
    spreads = np.sqrt(seen.columns.variance)
    varying = spreads[spreads > 0]
    if family.form.isotropic or not len(varying) or varying.max() < UNEVEN * varying.min():
        return [None]
    return [None, np.where(spreads > 0, spreads, 1.0)]


def in_units(data: Data, units: Array | None) -> Data:
    if units is None:
        return data
    return Data(
        data.rows.map(partial(_divide, units), dtype=np.float64, sparse=False), data.weights
    )


def from_centers(
    runtime: Runtime,
    data: Data,
    family: Family,
    seen: Survey,
    starts: Sequence[Array],
    units: Array | None = None,
) -> list[Gaussians]:
    """For each set of centres, fit a Gaussian to the rows nearest to each. All share one pass.

    With `units`, the centres and the distances are in those.
    """
    models = [
        EM(
            family.vague(points if units is None else points * units, seen.columns.variance),
            family,
            0.0,
            partition=partial(_nearest, Centers(points), units),
        )
        for points in starts
    ]
    return [run.model.gaussians for run in iterate(runtime, data, models, 1)]


def _divide(units: Array, block: Block) -> Array:
    return dense(block) / units


def _nearest(centers: Centers, units: Array | None, block: Block) -> Array:
    return centers.nearest(block if units is None else _divide(units, block))[0]


def mixture(runtime: Runtime, data: Data, starts: Sequence[EM], max_iter: int) -> Mixture:
    """Run EM on all rows from each start, and keep the likeliest."""

    def build(stage: Stage) -> Mixture:
        runs = iterate(runtime, data, starts, max_iter, stage)
        # Runs that differ by less than they were solved to are equals, of which the first is kept.
        enough = max(run.history[-1] for run in runs) - max(starts[0].tol, 1e-6) if max_iter else 0
        best = next(run for run in runs if not max_iter or run.history[-1] >= enough)
        parameters = best.model.gaussians.state()
        return Mixture(**parameters, history=list(best.history), converged=best.converged)

    settings = [(start.state(), vars(start.family), start.tol) for start in starts]
    return runtime.stage("mixture", (settings, max_iter), Mixture, build)
