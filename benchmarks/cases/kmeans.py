"""k-means in memory: the same iterations from the same start, and then everyone's defaults."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.contenders import SKLEARN, dask_ml, estimator, opt_in, ours, shown, slow
from benchmarks.generated import Points, SparsePoints
from benchmarks.generators import Blobs, Documents, Populations
from benchmarks.inputs import Public, first_rows, in_float64, weighted

ITERATIONS = 20
INPUTS = {
    "4Mx8": Points(Blobs(d=8, k=16), 4_000_000),
    "1Mx32": Points(Blobs(d=32, k=64), 1_000_000),
    "500kx128": Points(Blobs(d=128, k=256), 500_000),
    "covertype": Public("real/covertype", k=64),
    "mnist": Public("real/mnist", k=256),
}
INERTIA = Metric("inertia/row", scores.inertia, at_most=0.005, versus=SKLEARN, relative=True)
STEPS = Metric("steps", scores.attribute("n_iter_"))
SKLEARN_KMEANS = "sklearn.cluster:KMeans"


def random_rows(problem: Problem) -> np.ndarray:
    """Return the k rows from which every contender starts with this seed."""
    X = first_rows(problem, 1_000_000)
    rows = X[np.random.default_rng(problem.seed).choice(X.shape[0], problem.k, replace=False)]
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def lloyd(iterations: int = ITERATIONS) -> dict[str, Any]:
    """Return the options for a fixed number of exact iterations."""
    return {
        "given": lambda problem: {"init": random_rows(problem)},
        "n_init": 1,
        "max_iter": iterations,
        "tol": 0,
    }


def faiss_kmeans(exact: bool) -> Contender:
    """Training alone, which labels no rows."""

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
]
FOR_FLOAT32 = [faiss_kmeans(exact=True), opt_in(shown(dask_ml("KMeans", **lloyd())))]
SHAPES = {
    **{name: (data, FOR_FLOAT32) for name, data in INPUTS.items()},
    "20kx32": (Points(Populations(d=32, k=16), 20_000), FOR_FLOAT32),
    "2Mx2": (Points(Populations(d=2, k=8), 2_000_000), FOR_FLOAT32),
    "100kx768": (Points(Populations(d=768, k=32), 100_000), FOR_FLOAT32),
    "float64,weights": (
        Points(Populations(d=48, k=24), 400_000, alter=lambda x: weighted(in_float64(x))),
        [],
    ),
    "sparse": (SparsePoints(Documents(50_000, 32), 200_000), []),
    "sparse,k=8": (SparsePoints(Documents(100_000, 8), 50_000), []),
    "sparse,k=200": (SparsePoints(Documents(20_000, 200), 50_000), []),
}
DEFAULTS = [ours("KMeans"), estimator(SKLEARN, SKLEARN_KMEANS)]
# These stop short of labelling or of fitting all rows, so they are not doing the same job.
APPROXIMATE = [
    shown(faiss_kmeans(exact=False)),
    opt_in(shown(estimator("minibatch", "sklearn.cluster:MiniBatchKMeans"))),
]

CASES = [
    *(
        Case(f"lloyd/{name}", data, EXACT + more, [INERTIA, STEPS])
        for name, (data, more) in SHAPES.items()
    ),
    *(Case(f"kmeans/{n}", data, DEFAULTS + APPROXIMATE, [INERTIA]) for n, data in INPUTS.items()),
]
