"""Chooses the number of clusters by the silhouette of a sample."""

import numpy as np

from distcluster.arrays import Array
from distcluster.base.choice import Choice, Chosen
from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.fitting import sample_for
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.search import ladder
from distcluster.kmeans.seeding import Drawn, draw
from distcluster.simd.frame import squared_distances
from distcluster.storage.stage import Stage

SILHOUETTE_ROWS = 512  # Their mean has a standard error of about 0.01.
CLEAR_SILHOUETTE = 0.5  # Kaufman and Rousseeuw's mark of a reasonable structure.
CLEAR_LEAD = 0.03  # Three standard errors.
NEARBY = 1.2  # Within this factor, one cluster more or fewer changes the score too little to tell.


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
        rivals = scores[np.abs(np.log(candidates / candidates[best])) > np.log(NEARBY)]
        clear = bool(scores[best] >= max(CLEAR_SILHOUETTE, rivals.max(initial=0) + CLEAR_LEAD))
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
