"""EM for Gaussian mixtures, as a model for the EM loop."""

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
from distcluster.kmeans.fitting import in_long_blocks
from distcluster.kmeans.kernels.centers import Centers
from distcluster.mixture.family import Family
from distcluster.mixture.kernels.gaussians import Gaussians, Moments
from distcluster.simd.frame import dense

POWER_STEPS = 3  # From random loadings, after which the components can be told apart by theirs.


@dataclass(frozen=True)
class EM:
    """A mixture, which has converged when its mean log-likelihood changes by less than `tol`."""

    gaussians: Gaussians
    family: Family
    tol: float
    previous: float | None = None
    partition: Callable[[Block], tuple[Block, Array]] | None = None
    """If given, the E-step takes whole rows and their labels from this."""
    past: tuple[Gaussians, float] | None = None
    """A mixture that stands for earlier rows, and their weight."""

    @property
    def task_bytes(self) -> int:
        k = len(self.gaussians.means)  # A tied one also sums products for each pair of components.
        return model_bytes(self.family, k) + 32 * self.gaussians.tied * k**2

    def expect(self, memo: Memo, block: Block, weights: Array | None) -> Moments:
        family = self.family
        if self.partition:
            block, labels = self.partition(block)
            return self.gaussians.moments(block, weights, labels)
        return self.gaussians.moments(block, weights, None, family.form.isotropic, family.holes)

    def maximize(self, summary: Moments, runtime: Runtime, data: Data) -> Update:
        objective = float(summary.log_likelihood / (summary.weights.sum() + summary.noise))
        if self.past:
            summary = summary.merge(self.family.implied(*self.past, self.gaussians))
        gaussians = self.family.update(self.gaussians, summary)
        if self.partition:
            gaussians = replace(gaussians, noise=self.gaussians.noise)
            return Update(replace(self, gaussians=gaussians), 0.0, False)
        converged = self.previous is not None and abs(objective - self.previous) < self.tol
        return Update(replace(self, gaussians=gaussians, previous=objective), objective, converged)

    def state(self) -> dict[str, Any]:
        return {"gaussians": self.gaussians.state(), "previous": self.previous}

    def restored(self, state: dict[str, Any]) -> EM:
        return replace(self, gaussians=Gaussians(**state["gaussians"]), previous=state["previous"])


def model_bytes(family: Family, k: int) -> int:
    """The copies of the parameters in a task. With holes, a tied matrix is one for each."""
    family = replace(family, kind="full") if family.holes and family.kind == "tied" else family
    return 96 * (family.values(k) + k * len(family.floor))


def from_centers(
    runtime: Runtime,
    data: Data,
    family: Family,
    seen: Survey,
    starts: Sequence[Array],
    units: Array | None = None,
) -> list[Gaussians]:
    """For each set of centres, fit a Gaussian to the rows nearest to each. All share their passes.

    With `units`, the centres and the distances are in those.
    """
    models = [
        EM(
            family.vague(points if units is None else points * units, seen.columns.variance),
            family,
            0.0,
            partition=partial(_by_observed if family.holes else _nearest, Centers(points), units),
        )
        for points in starts
    ]
    k = len(starts[0])
    data = in_long_blocks(data, k) if family.truncates(k) else data
    runs = iterate(runtime, data, models, POWER_STEPS if family.form.rank else 1)
    return [run.model.gaussians for run in runs]


def _nearest(centers: Centers, units: Array | None, block: Block) -> tuple[Block, Array]:
    return block, centers.nearest(block if units is None else dense(block) / units)[0]


def _by_observed(centers: Centers, units: Array | None, block: Block) -> tuple[Block, Array]:
    """Measure by the values that a row has, and take the others from its centre."""
    block, origin, scale = dense(block), centers.points.mean(axis=0), 1 if units is None else units
    seen, points = np.isfinite(block), centers.points - origin
    squares = seen @ points.T**2 - np.where(seen, block / scale - origin, 0) @ (2 * points.T)
    labels = squares.argmin(axis=1)
    return np.where(seen, block, centers.points[labels] * scale), labels
