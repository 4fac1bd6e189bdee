"""Finds clusters in a spectral embedding."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from distcluster.arrays import Array
from distcluster.base.em import Data
from distcluster.base.survey import survey
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.coreset import coreset
from distcluster.kmeans.fitting import kmeans, sample_size, seeds
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.layout import search_work
from distcluster.kmeans.lloyd import Lloyd
from distcluster.mixture.em import EM, from_centers
from distcluster.mixture.family import Family
from distcluster.mixture.fitting import mixture
from distcluster.spectral.embedder import Embedded
from distcluster.storage.stage import Stage

MAX_ITER = 100  # A bound only: the gain ends most runs sooner.
AGREEING, FEWEST_RESTARTS = 5, 3  # An optimum that so many reach is unlikely to be beaten.
LEAST_SAMPLE = 8192  # Restarts only choose the optimum, which all rows then refine.
RESTART_WORK = 10**8  # With many clusters, each search already averages over many choices.
LEAST_GAIN = 1e-5  # Tighter than for k-means, since passes over an embedding are cheap.
GMM_RIDGE = 0.01  # Of the mean variance within clusters. An embedding's are nearly flat.


@dataclass(frozen=True)
class Assignment:
    model: dict[str, Array]
    """Centres, or the fields of `Gaussians`."""


def assign(
    runtime: Runtime, embedded: Embedded, k: int, gmm: bool, restarts: int, seed: int
) -> Assignment:
    given, promoted = embedded.sample, embedded.promoted

    def solve(runtime: Runtime) -> Assignment:
        data = Data(runtime.cached(given.rows), given.weights)
        # A row of zeros has no place in the embedding, and must not draw a centre to itself.
        placed = data.rows.map(_if_placed, *filter(None, [data.weights]), tail=(), dtype=np.float64)
        weighted = Data(data.rows, runtime.cached(runtime.materialize(placed)))
        if not (seen := survey(runtime, *weighted)).columns.weight:
            return Assignment({"centers": np.zeros((1, data.rows.width))})
        core = weighted
        if promoted:
            kept = data.rows.map(partial(_if_core, promoted), placed, tail=(), dtype=np.float64)
            core = Data(data.rows, kept)
        total, size = seen.columns.weight, sample_size(data.rows, k, LEAST_SAMPLE)
        sample = coreset(runtime, core, total, size, k, seed)
        work = k * data.rows.width * sample.rows.shape[0]
        tries = min(restarts, max(FEWEST_RESTARTS, RESTART_WORK // work))
        points = seeds(runtime, sample, total, k - promoted, tries, False, seed, AGREEING)[0]
        if promoted:
            points = block_diag(points[:, :-promoted], np.eye(promoted))
        found = kmeans(runtime, weighted, [Lloyd(Centers(points), least_gain=LEAST_GAIN)], MAX_ITER)
        if not gmm:
            return Assignment({"centers": found.centers})
        ridge = GMM_RIDGE * found.inertia / seen.columns.weight / data.rows.width
        family = Family.of("full", seen, ridge + 1e-6 * seen.columns.variance.mean())
        (start,) = from_centers(runtime, weighted, family, seen, [found.centers])
        fitted = mixture(runtime, weighted, [EM(start, family, 1e-3)], MAX_ITER)
        return Assignment(fitted.model)

    def build(_: Stage) -> Assignment:
        return runtime.loop("clusters", solve, search_work(given.rows, k))

    return runtime.stage("clusters", (k, gmm, restarts, seed), Assignment, build)


def _if_placed(block: Array, weights: Array | float = 1.0) -> Array:
    return np.where(block.any(axis=1), weights, 0.0)


def _if_core(promoted: int, block: Array, weights: Array) -> Array:
    return ~block[:, -promoted:].any(axis=1) * weights
