"""Chooses the number of clusters. All candidates share one solve, or one sample."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distcluster.algorithms.coreset import for_many_passes
from distcluster.algorithms.em import Data, iterate
from distcluster.algorithms.embedding import CLEAR_GAP, gap_after
from distcluster.algorithms.kmeans import sample_for
from distcluster.algorithms.mixture import EM, Family, from_centers, in_units, views
from distcluster.algorithms.search import ladder
from distcluster.algorithms.seeding import Drawn, draw
from distcluster.algorithms.survey import Survey
from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.kernels.centers import Centers
from distcluster.kernels.frame import squared_distances
from distcluster.storage.stage import Stage

SILHOUETTE_ROWS = 512
CLEAR_SILHOUETTE = 0.5  # Kaufman and Rousseeuw's mark of a reasonable structure.
CLEAR_BIC = 10.0  # Kass and Raftery's mark of very strong evidence.
EM_STEPS = 20


@dataclass(frozen=True)
class Choice:
    criterion: str
    candidates: Array
    scores: Array
    higher_is_better: bool
    chosen: int
    clear: bool
    """Whether the chosen number stands out."""

    @property
    def notes(self) -> list[str]:
        if self.clear:
            return []
        return [
            f"No number of clusters from {self.candidates[0]} to {self.candidates[-1]} stands out "
            f"by {self.criterion}; {self.chosen} was the best. See selection_ or the report, and "
            "try another max_clusters or give the number yourself."
        ]


@dataclass(frozen=True)
class Chosen:
    choice: dict[str, Any]
    model: dict[str, Array]
    """Centres, or the fields of `Gaussians`."""


def by_gap(values: Array, most: int) -> Choice:
    """The k after which the Laplacian's eigenvalues jump by the largest factor."""
    values = values[: most + 1]
    candidates = np.arange(min(2, len(values)), max(len(values), 3))[: len(values)]
    scores = np.array([gap_after(values, k) for k in candidates])
    best = scores.argmax()
    return Choice(
        "relative gap",
        candidates,
        scores,
        True,
        int(candidates[best]),
        bool(scores[best] >= CLEAR_GAP),
    )


def by_silhouette(
    runtime: Runtime, data: Data, total: float, most: int, spherical: bool, seed: int
) -> Chosen:
    """The k-means solution whose sampled rows lie best inside their clusters (Rousseeuw, 1987)."""

    def build(_: Stage) -> Chosen:
        sample = sample_for(runtime, data, total, most, seed)
        solutions = ladder(runtime, sample, most, 2, spherical, seed)

        def scored(runtime: Runtime) -> Array:
            drawn = draw(runtime, sample, max(2 * SILHOUETTE_ROWS, 20 * most), [seed, 5])
            return _silhouettes(drawn, len(drawn.keys) == sample.rows.shape[0], solutions, seed)

        scores = runtime.loop("silhouettes", scored)
        best, candidates = scores.argmax(), np.arange(2, most + 1)
        clear = bool(scores[best] >= CLEAR_SILHOUETTE)
        choice = Choice("silhouette", candidates, scores, True, int(candidates[best]), clear)
        return Chosen(vars(choice), {"centers": solutions[best]})

    return runtime.stage("choosing k", (most, spherical, seed), Chosen, build)


def _silhouettes(drawn: Drawn, whole: bool, solutions: list[Array], seed: int) -> Array:
    order = np.random.default_rng(seed).permutation(len(drawn.keys))
    # Rows that were drawn by weight count alike; if all were taken, each keeps its weight.
    X, weights = drawn.rows[order], drawn.weights[order] if whole else np.ones(len(order))
    distances = np.sqrt(squared_distances(X[:SILHOUETTE_ROWS], X))
    return np.array([silhouette(distances, Centers(x).nearest(X)[0], weights) for x in solutions])


def silhouette(distances: Array, labels: Array, weights: Array) -> float:
    """The mean silhouette of the first rows, from their distances (q, m) to all `m` rows."""
    members = (labels[:, None] == np.unique(labels)) * weights[:, None]
    sums, sizes, q = distances @ members, members.sum(axis=0), len(distances)
    own = members[:q] > 0
    company = own @ sizes - weights[:q]
    inside = sums[own] / np.maximum(company, 1e-300)
    outside = np.where(own, np.inf, sums / sizes).min(axis=1)
    scored = (company > 0) & np.isfinite(outside) & (np.maximum(inside, outside) > 0)
    inside, outside = inside[scored], outside[scored]
    values = (outside - inside) / np.maximum(inside, outside)
    return float(weights[:q][scored] @ values / weights[:q].sum())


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
