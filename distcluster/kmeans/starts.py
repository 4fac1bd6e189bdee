"""Turns the `init` and `n_init` of a `KMeans` into the runs of Lloyd's algorithm that it makes."""

from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.base.choice import Choice
from distcluster.base.inputs import Prepared
from distcluster.base.parameters import finite_array
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.choosing import by_silhouette
from distcluster.kmeans.fitting import in_proportion, random_starts, sample_for, seeds
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.lloyd import Lloyd
from distcluster.simd.frame import dense

SEARCHES = "k-means||", "k-means++"
BLIND_RESTARTS = 10  # As scikit-learn makes when there is no search.


def searches(options: Any) -> bool:
    return isinstance(options.init, str) and options.init in SEARCHES


def restarts(options: Any) -> int:
    if options.n_init != "auto":
        return int(options.n_init)
    return 1 if searches(options) else BLIND_RESTARTS


def starts_for(
    runtime: Runtime, prepared: Prepared, options: Any, k: int, earlier: Array | None
) -> tuple[list[Lloyd], Choice | None]:
    """The runs for the estimator `options`, and how it chose their `k` if that is only the most."""
    data, columns, seed = prepared.data, prepared.seen.columns, options.seed_
    spherical, choice = options.metric == "cosine", None
    if options.n_clusters == "auto":
        if not searches(options):
            raise ValueError("n_clusters='auto' finds its own centres, so init cannot be given.")
        chosen = by_silhouette(runtime, data, columns.weight, k, spherical, seed)
        points, choice = chosen.model["centers"], Choice(**chosen.choice)
    elif earlier is not None:
        points = earlier
    elif searches(options):
        task = columns.weight, k, restarts(options), spherical, seed
        points = seeds(runtime, data, *task, least=in_proportion(data.rows))[0]
    else:
        starts = _unsearched(runtime, prepared, options, k)
        model = Lloyd(Centers(starts[0]), spherical, options.tol * float(columns.variance.mean()))
        return [model.at(start) for start in starts], None
    return [Lloyd(Centers(points), spherical, least_gain=options.tol)], choice


def _unsearched(runtime: Runtime, prepared: Prepared, options: Any, k: int) -> list[Array]:
    """Centres that are random rows, or that the user's array or function gives."""
    init, seed, origin = options.init, options.seed_, prepared.preparation.origin
    data, total, given = prepared.data, prepared.seen.columns.weight, [init]
    if isinstance(init, str):
        return random_starts(runtime, data, total, k, restarts(options), seed)
    if callable(init):
        X = sample_for(runtime, data, total, k, seed).rows.whole()
        X = dense(X) - origin if np.any(origin) else X
        state = np.random.RandomState(seed % 2**32)
        given = [init(X, k, random_state=state) for _ in range(restarts(options))]
    return [finite_array("init", x, (k, data.rows.width)) + origin for x in given]
