"""Chooses the number of components, the covariance type, or both, by BIC on a sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.base.choice import Choice
from distcluster.base.em import Data, iterate
from distcluster.base.survey import Survey
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.coreset import coreset
from distcluster.kmeans.fitting import sample_size, seeds
from distcluster.kmeans.layout import for_many_passes
from distcluster.kmeans.search import ladder
from distcluster.mixture.em import EM, from_centers, model_bytes
from distcluster.mixture.family import Family
from distcluster.mixture.views import cleaned, plain_view, units_to_try
from distcluster.storage.stage import Stage

CLEAR_BIC = 10.0  # Kass and Raftery's mark of very strong evidence.
EM_STEPS = 20  # From k-means, BIC has by then all but settled.
OUTLIER_SHARE = 0.05  # Components with no more of the rows than this only hold outliers.


@dataclass(frozen=True)
class Scored:
    scores: Array  # (families, counts)
    model: dict[str, Any]
    """The fields of the `Gaussians` with the least."""


def by_bic(
    runtime: Runtime,
    data: Data,
    seen: Survey,
    families: Sequence[Family],
    counts: range,
    seed: int,
) -> Scored:
    """Score each family with each number of components: one, or all from 1 on.

    Every candidate gets one E-step from its k-means solution. In each family, the best so far and
    its neighbours are then run on, until the best is one whose neighbours have been.
    """
    most, total, widest = counts[-1], seen.columns.weight, families[-1]

    def build(_: Stage) -> Scored:
        size, view = sample_size(data.rows, most), plain_view(widest, seen)
        sample, starts = coreset(runtime, data, total, size, most, seed, view), []
        for units in units_to_try(widest, seen):
            runtime.depend_on(units)
            rows = cleaned(runtime, sample, widest, seen, units)
            if len(counts) > 1:
                centers = ladder(runtime, rows, most, 1, False, seed)
            else:
                centers = list(seeds(runtime, rows, total, most, 1, False, seed))
            starts += [(points, units, rows.weights) for points in centers]
        found = [
            _scored(runtime, sample, seen, x, counts, starts, len(families) > 1) for x in families
        ]
        scores = np.array([scores for scores, _ in found])
        return Scored(scores, found[scores.min(axis=1).argmin()][1].gaussians.state())

    settings = list(counts), [vars(family) for family in families], seed
    return runtime.stage("choosing k", settings, Scored, build)


def _scored(
    runtime: Runtime,
    sample: Data,
    seen: Survey,
    family: Family,
    counts: range,
    starts: Sequence[Any],
    strict: bool,
) -> tuple[Array, EM]:
    """A singular covariance has any likelihood that the floor allows. If `strict`, it has none."""
    (n, d), most, width = sample.rows.shape, counts[-1], len(counts)

    def advanced(steps: int, runtime: Runtime, model: EM) -> tuple[EM, float]:
        (run,) = iterate(runtime, for_many_passes(runtime, sample, most), [model], steps)
        weights = run.model.gaussians.weights
        singular = weights[family.form.spare_rows(n * weights, d) < 0.5].sum() > OUTLIER_SHARE
        return run.model, -math.inf if strict and singular else run.history[-1]

    def begun(runtime: Runtime, start: Any) -> tuple[EM, float]:
        points, units, weights = start
        rows = Data(sample.rows, weights)
        (gaussians,) = from_centers(runtime, rows, family, seen, [points], units)
        return advanced(1, runtime, EM(gaussians, family, 1e-3))

    cost = family.work(sample.rows, most), model_bytes(family, most)
    found = runtime.loops("candidates", begun, starts, *cost)
    penalties, waiting = np.array([family.parameters(k) for k in counts]), set(range(len(found)))
    while True:
        by_start = np.reshape([likelihood for _, likelihood in found], (-1, width))
        scores = penalties * math.log(n) - 2 * n * by_start.max(axis=0)
        best = int(scores.argmin())
        if not (chosen := [i for i in sorted(waiting) if abs(i % width - best) <= 1]):
            return scores, found[best + width * int(by_start[:, best].argmax())][0]
        models, waiting = [found[i][0] for i in chosen], waiting - set(chosen)
        further = runtime.loops("candidates", partial(advanced, EM_STEPS), models, *cost)
        for i, result in zip(chosen, further, strict=True):
            found[i] = result


def choice_of(scores: Array) -> Choice:
    """Among 1 and more components."""
    best = int(scores.argmin())
    margin = np.delete(scores, best).min(initial=np.inf) - scores[best]
    clear, known = bool(margin >= CLEAR_BIC and best + 1 < len(scores)), np.isfinite(scores)
    return Choice(
        "BIC", np.arange(1, len(scores) + 1)[known], scores[known], False, best + 1, clear
    )
