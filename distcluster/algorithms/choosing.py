"""Chooses the number of clusters. All candidates share one solve, or one sample."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distcluster.algorithms.coreset import draw_distinct, weights_of
from distcluster.algorithms.em import Data, iterate
from distcluster.algorithms.embedding import CLEAR_GAP, gap_after
from distcluster.algorithms.kmeans import sample_for
from distcluster.algorithms.mixture import EM, Family, from_centers, in_units, views
from distcluster.algorithms.search import ladder
from distcluster.algorithms.survey import Survey
from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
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
        sample, rng = sample_for(runtime, data, total, most, seed), np.random.default_rng(seed)
        X, weights = sample.rows.whole(), weights_of(sample)
        others = rng.permutation(draw_distinct(weights, max(2 * SILHOUETTE_ROWS, 20 * most), rng))
        # Rows that were drawn by weight count alike; if all were taken, each keeps its weight.
        weights = weights[others] if len(others) == len(weights) else np.ones(len(others))
        distances = np.sqrt(squared_distances(X[others[:SILHOUETTE_ROWS]], X[others]))
        solutions = ladder(runtime, sample, most, 2, spherical, seed)
        scores = np.array([silhouette(distances, x.labels[others], weights) for x in solutions])
        best, candidates = scores.argmax(), np.arange(2, most + 1)
        clear = bool(scores[best] >= CLEAR_SILHOUETTE)
        choice = Choice("silhouette", candidates, scores, True, int(candidates[best]), clear)
        return Chosen(vars(choice), {"centers": solutions[best].points})

    return runtime.stage("choosing k", (most, spherical, seed), Chosen, build)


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
        local = runtime.on_client()
        n, starts = sample.rows.shape[0], []
        for units in views(family, seen):
            solutions = ladder(runtime, in_units(sample, units), most, 1, False, seed)
            starts += from_centers(
                local, sample, family, seen, [x.points for x in solutions], units
            )
        models = [EM(start, family, 1e-3) for start in starts]
        penalties = np.array([family.parameters(k + 1) for k in range(most)])
        likelihoods, waiting = np.empty(len(models)), set(range(len(models)))
        chosen, steps = sorted(waiting), 1
        while chosen:
            runs = iterate(local, sample, [models[i] for i in chosen], steps)
            for i, run in zip(chosen, runs, strict=True):
                models[i], likelihoods[i] = run.model, run.history[-1]
            waiting -= set(chosen if steps > 1 else ())
            by_start = likelihoods.reshape(-1, most)
            scores = penalties * math.log(n) - 2 * n * by_start.max(axis=0)
            best = int(scores.argmin())
            chosen, steps = [i for i in sorted(waiting) if abs(i % most - best) <= 1], EM_STEPS
        model = models[best + most * int(by_start[:, best].argmax())]
        margin = np.delete(scores, best).min(initial=np.inf) - scores[best]
        clear = bool(margin >= CLEAR_BIC and best + 1 < most)
        choice = Choice("BIC", np.arange(1, most + 1), scores, False, best + 1, clear)
        return Chosen(vars(choice), model.gaussians.state())

    return runtime.stage("choosing k", (most, vars(family), seed), Chosen, build)
