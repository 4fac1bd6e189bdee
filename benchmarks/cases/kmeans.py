"""k-means in memory: the same iterations from the same start, and then everyone's defaults."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.contenders import SKLEARN, dask_ml, estimator, ours, shown, slow
from benchmarks.generated import Points
from benchmarks.generators import Blobs
from benchmarks.inputs import Public, first_rows

ITERATIONS = 20
INPUTS = {
    "4Mx8": Points(Blobs(d=8, k=16), 4_000_000),
    "1Mx32": Points(Blobs(d=32, k=64), 1_000_000),
    "500kx128": Points(Blobs(d=128, k=256), 500_000),
    "covertype": Public("real/covertype", k=64),
    "mnist": Public("real/mnist", k=256),
}
INERTIA = Metric("inertia/row", scores.inertia, at_most=0.005, versus=SKLEARN, relative=True)
SKLEARN_KMEANS = "sklearn.cluster:KMeans"


def random_rows(problem: Problem) -> np.ndarray:
    """Return the k rows from which every contender starts with this seed."""
    X = first_rows(problem, 1_000_000)
    return X[np.random.default_rng(problem.seed).choice(len(X), problem.k, replace=False)]


def lloyd(iterations: int = ITERATIONS) -> dict[str, Any]:
    """Return the options for a fixed number of exact iterations."""
    return {
        "given": lambda problem: {"init": random_rows(problem)},
        "n_init": 1,
        "max_iter": iterations,
        "tol": 0,
    }


def faiss_kmeans(exact: bool) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        import faiss

        n, d = problem.X.shape
        start = random_rows(problem) if exact else None
        # Unless told otherwise, faiss trains on a sample.
        options = {"niter": ITERATIONS, "max_points_per_centroid": n} if exact else {}

        def fit() -> Any:
            model = faiss.Kmeans(d, problem.k, seed=problem.seed, **options)
            model.train(problem.X, init_centroids=start)
            return SimpleNamespace(cluster_centers_=model.centroids)

        return fit

    return Contender("faiss", prepare, needs=("faiss",))


EXACT = [
    ours("KMeans", **lloyd()),
    estimator(SKLEARN, SKLEARN_KMEANS, copy_x=False, **lloyd()),
    slow(estimator(f"{SKLEARN}-elkan", SKLEARN_KMEANS, algorithm="elkan", copy_x=False, **lloyd())),
    estimator(f"{SKLEARN}-intelex", "sklearnex.cluster:KMeans", copy_x=False, **lloyd()),
    faiss_kmeans(exact=True),
    shown(dask_ml("KMeans", **lloyd())),
]
DEFAULTS = [ours("KMeans"), estimator(SKLEARN, SKLEARN_KMEANS)]
# These stop short of labelling or of fitting all rows, so they are not doing the same job.
APPROXIMATE = [
    shown(faiss_kmeans(exact=False)),
    shown(estimator("minibatch", "sklearn.cluster:MiniBatchKMeans")),
]

CASES = [
    *(
        Case(f"lloyd/{name}", data, EXACT, [INERTIA, Metric("steps", scores.attribute("n_iter_"))])
        for name, data in INPUTS.items()
    ),
    *(Case(f"kmeans/{n}", data, DEFAULTS + APPROXIMATE, [INERTIA]) for n, data in INPUTS.items()),
]
