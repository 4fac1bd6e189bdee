"""Chooses the number of components by BIC on a sample."""

import math
from functools import partial

import numpy as np

from distcluster.arrays import Array
from distcluster.base.choice import Choice, Chosen
from distcluster.base.em import Data, iterate
from distcluster.base.survey import Survey
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.coreset import for_many_passes
from distcluster.kmeans.fitting import sample_for
from distcluster.kmeans.search import ladder
from distcluster.mixture.em import EM, Family, from_centers, in_units, views
from distcluster.storage.stage import Stage

CLEAR_BIC = 10.0  # Kass and Raftery's mark of very strong evidence.
EM_STEPS = 20  # From k-means, BIC has by then all but settled.


def by_bic(
    runtime: Runtime, data: Data, seen: Survey, family: Family, most: int, seed: int
) -> Chosen:
    """The mixture with the least BIC on a sample.

    Every candidate gets one E-step from its k-means solution. The best so far and its neighbours
    are then run on, until the best is one whose neighbours have been.
    """

    def build(_: Stage) -> Chosen:
        sample = sample_for(runtime, data, seen.columns.weight, most, seed)
        n, work = sample.rows.shape[0], family.work(sample.rows, most)

        def advanced(steps: int, runtime: Runtime, model: EM) -> tuple[EM, float]:
            (run,) = iterate(runtime, for_many_passes(runtime, sample, most), [model], steps)
            return run.model, run.history[-1]

        def begun(runtime: Runtime, start: tuple[Array, Array | None]) -> tuple[EM, float]:
            (gaussians,) = from_centers(runtime, sample, family, seen, [start[0]], start[1])
            return advanced(1, runtime, EM(gaussians, family, 1e-3))

        starts = [
            (points, units)
            for units in views(family, seen)
            for points in ladder(runtime, in_units(sample, units), most, 1, False, seed)
        ]
        room = 12 * 8 * math.prod(family.shape(most))
        found = runtime.loops("candidates", begun, starts, work, room)
        penalties = np.array([family.parameters(k + 1) for k in range(most)])
        waiting = set(range(len(found)))
        while True:
            by_start = np.reshape([likelihood for _, likelihood in found], (-1, most))
            scores = penalties * math.log(n) - 2 * n * by_start.max(axis=0)
            best = int(scores.argmin())
            if not (chosen := [i for i in sorted(waiting) if abs(i % most - best) <= 1]):
                break
            models, waiting = [found[i][0] for i in chosen], waiting - set(chosen)
            further = runtime.loops("candidates", partial(advanced, EM_STEPS), models, work, room)
            for i, result in zip(chosen, further, strict=True):
                found[i] = result
        model = found[best + most * int(by_start[:, best].argmax())][0]
        margin = np.delete(scores, best).min(initial=np.inf) - scores[best]
        clear = bool(margin >= CLEAR_BIC and best + 1 < most)
        choice = Choice("BIC", np.arange(1, most + 1), scores, False, best + 1, clear)
        return Chosen(vars(choice), model.gaussians.state())

    return runtime.stage("choosing k", (most, vars(family), seed), Chosen, build)
