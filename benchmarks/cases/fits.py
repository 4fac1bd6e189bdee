"""The sweep over default fits: from one base case for each estimator, one thing varies."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases.kmeans import INERTIA, SKLEARN_KMEANS
from benchmarks.cases.mixture import LIKELIHOOD, both
from benchmarks.cases.spectral import DEFAULT, NEIGHBORS, spectral
from benchmarks.contenders import (
    SKLEARN,
    estimator,
    opt_in,
    ours,
    sklearn_spectral,
    slow,
    unit_length,
)
from benchmarks.generated import Points, SparsePoints
from benchmarks.generators import Documents, Populations
from benchmarks.inputs import in_float64, weighted
from benchmarks.superkmeans_peer import superkmeans

COSINE = replace(INERTIA, name="1 - cos", score=scores.cosine_distance)
NMI = Metric("NMI", scores.nmi, at_least=-0.01, versus=f"{SKLEARN}-lobpcg")


def populations(rows: int, d: int, k: int, **options: Any) -> Points:
    return Points(Populations(d, k), rows, **options)


def vector_library(
    name: str, fit: Callable[..., Any], cosine: bool, load: Callable[[Any], Any]
) -> Contender:
    """A library that trains on float32 vectors. It is then asked for the labels, as we are."""

    def prepare(problem: Problem) -> Callable[[], Any]:
        def call() -> Any:
            X = np.ascontiguousarray(load(problem.X), np.float32)
            centers, labels = fit(unit_length(X) if cosine else X, problem, cosine)
            return SimpleNamespace(cluster_centers_=centers, labels_=labels)

        return call

    return Contender(name, prepare, needs=(name,))


def faiss(X: np.ndarray, problem: Problem, cosine: bool) -> tuple[Any, Any]:
    from faiss import Kmeans

    model = Kmeans(X.shape[1], problem.k, seed=problem.seed, spherical=cosine)
    model.train(X, weights=None if problem.weights is None else np.float32(problem.weights))
    return model.centroids, model.assign(X)[1]


def kmeans(
    *libraries: Callable[..., Any], cosine: bool = False, load: Callable[[Any], Any] = lambda X: X
) -> list[Contender]:
    prepared = (lambda X: unit_length(load(X))) if cosine else load
    return [
        ours("KMeans", metric="cosine" if cosine else "euclidean"),
        estimator(SKLEARN, SKLEARN_KMEANS, load=prepared),
        estimator(f"{SKLEARN}-intelex", "sklearnex.cluster:KMeans", load=prepared),
        *(vector_library(fit.__name__, fit, cosine, load) for fit in libraries),
    ]


def neighbor_solvers(**options: Any) -> list[Contender]:
    """arpack factorises the graph, which fills in unless the rows are narrow."""
    lobpcg, amg, arpack = (
        sklearn_spectral(solver, **NEIGHBORS, **options) for solver in ("lobpcg", "amg", "arpack")
    )
    return [slow(lobpcg), slow(amg), opt_in(arpack)]


def mixtures_without_weights() -> list[Contender]:
    """scikit-learn's mixture takes no weights, so it is timed on the same rows without them."""
    us, peer = both()
    return [us, replace(peer, prepare=lambda x: peer.prepare(replace(x, weights=None)))]


KMEANS = {
    "base": (populations(200_000, 32, 32), kmeans(faiss)),
    "n=20k": (populations(20_000, 32, 32), kmeans(faiss)),
    "n=2M": (populations(2_000_000, 32, 32), kmeans(faiss)),
    "d=2": (populations(200_000, 2, 32), kmeans(faiss)),
    "d=768": (populations(200_000, 768, 32), [*kmeans(faiss), superkmeans()]),
    "d=384": (populations(100_000, 384, 32), kmeans(faiss)),
    "k=2": (populations(200_000, 32, 2), kmeans(faiss)),
    "k=512": (populations(200_000, 32, 512), [*kmeans(faiss), superkmeans()]),
    "k=4096": (populations(200_000, 32, 4096), [*kmeans(faiss), superkmeans()]),
    "d=384,k=1024": (populations(100_000, 384, 1024), [*kmeans(faiss), superkmeans()]),
    "float64": (populations(200_000, 32, 32, alter=in_float64), kmeans(faiss)),
    "weights": (populations(200_000, 32, 32, alter=weighted), kmeans(faiss)),
    "sparse": (SparsePoints(Documents(50_000, 32), 200_000), kmeans()),
    "sparse,k=8": (SparsePoints(Documents(100_000, 8), 50_000), kmeans()),
    "sparse,k=200": (SparsePoints(Documents(20_000, 200), 50_000), kmeans()),
}
MIXTURES = {
    "base": (populations(100_000, 16, 8), both()),
    "n=10k": (populations(10_000, 16, 8), both()),
    "n=1M": (populations(1_000_000, 16, 8), both()),
    "d=2": (populations(100_000, 2, 8), both()),
    "d=64": (populations(100_000, 64, 8), both()),
    "d=256": (populations(100_000, 256, 8), both()),
    "k=2": (populations(100_000, 16, 2), both()),
    "k=128": (populations(100_000, 16, 128), both()),
    "float64": (populations(100_000, 16, 8, alter=in_float64), both()),
    "weights": (populations(100_000, 16, 8, alter=weighted), mixtures_without_weights()),
    "diag,d=256,k=64": (populations(100_000, 256, 64), both(covariance_type="diag")),
}
SOLVERS = [DEFAULT, *neighbor_solvers()]
SPECTRAL = {
    "base": (populations(30_000, 16, 8), SOLVERS),
    "n=3k": (populations(3000, 16, 8), SOLVERS),
    "n=300k": (populations(300_000, 16, 8), SOLVERS),
    "d=2": (populations(30_000, 2, 8), [*SOLVERS[:-1], replace(SOLVERS[-1], opt_in=False)]),
    "d=512": (populations(30_000, 512, 8), SOLVERS),
    "k=2": (populations(30_000, 16, 2), SOLVERS),
    "k=100": (populations(30_000, 16, 100), SOLVERS),
    "float64": (populations(30_000, 16, 8, alter=in_float64), SOLVERS),
    "cosine": (
        populations(30_000, 16, 8),
        [spectral(metric="cosine"), *neighbor_solvers(load=unit_length)],
    ),
    "sparse": (SparsePoints(Documents(50_000, 8), 30_000), SOLVERS),
    "rbf": (
        populations(10_000, 16, 8),
        [
            spectral(gamma=0.1),
            *(slow(sklearn_spectral(x, gamma=0.1)) for x in ("lobpcg", "arpack")),
        ],
    ),
}
EMBEDDING = "sklearn.manifold:SpectralEmbedding"

CASES = [
    *(Case(f"fit-kmeans/{name}", *case, [INERTIA]) for name, case in KMEANS.items()),
    Case("fit-kmeans/cosine", KMEANS["base"][0], kmeans(faiss, cosine=True), [COSINE]),
    *(Case(f"fit-mixture/{name}", *case, [LIKELIHOOD]) for name, case in MIXTURES.items()),
    *(Case(f"fit-spectral/{name}", *case, [NMI]) for name, case in SPECTRAL.items()),
    Case(
        "fit-spectral/embedding",
        populations(30_000, 16, 2),
        [
            ours("SpectralEmbedding"),
            *(
                slow(estimator(f"{SKLEARN}-{x}", EMBEDDING, eigen_solver=x, n_neighbors=20))
                for x in ("lobpcg", "amg")
            ),
        ],
    ),
]
