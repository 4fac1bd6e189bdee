"""The sweep over parameters and forms of input, each beside the way that a peer's user has."""

from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases.fits import NMI, neighbor_solvers, populations
from benchmarks.cases.kmeans import INERTIA, SKLEARN_KMEANS
from benchmarks.cases.mixture import LIKELIHOOD, both
from benchmarks.contenders import SKLEARN, estimator, ours

AGREEMENT = Metric("NMI", scores.nmi, at_least=-0.01, versus=SKLEARN)
"""For fits whose centres are in other units than the input's."""


def kmeans(own: dict[str, Any] | None = None, load: Any = lambda X: X, **shared: Any) -> list[Any]:
    """What we do with our `own` parameters, a peer's user does in `load`."""
    return [
        ours("KMeans", **shared, **own or {}),
        estimator(SKLEARN, SKLEARN_KMEANS, load=load, **shared),
        estimator(f"{SKLEARN}-intelex", "sklearnex.cluster:KMeans", load=load, **shared),
    ]


def transformed(path: str, *parameters: Any) -> Callable[[Any], Any]:
    return lambda X: resolve_name(path)(*parameters).fit_transform(X)


def as_frame(problem: Problem) -> Any:
    return resolve_name("pandas:DataFrame")(problem.X).add_prefix("x")


def as_bytes(problem: Problem) -> Problem:
    return replace(problem, X=np.clip(20 * problem.X + 128, 0, 255).astype(np.uint8))


def with_gaps(problem: Problem) -> Any:
    (X := problem.X.copy())[::50, 3] = np.nan
    return X


def in_batches(name: str, path: str, size: int) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        def call() -> Any:
            model = resolve_name(path)(problem.k, random_state=problem.seed)
            for start in range(0, len(problem.X), size):
                model.partial_fit(problem.X[start : start + size])
            return model.cluster_centers_ is not None and model

        return call

    return Contender(name, prepare, "ours" if name == "distcluster" else "peer")


ROWS, MIXED = populations(300_000, 24, 20), populations(80_000, 24, 12)
SCALED = transformed("sklearn.preprocessing:StandardScaler")
PROJECTED = transformed("sklearn.decomposition:PCA", 16)
KMEANS = {
    "n_init=5": (ROWS, kmeans(n_init=5), INERTIA),
    "init=random": (ROWS, kmeans(init="random", n_init=3), INERTIA),
    "standardize": (ROWS, kmeans({"standardize": True}, SCALED), AGREEMENT),
    "pca=16": (populations(100_000, 256, 20), kmeans({"pca": 16}, PROJECTED), AGREEMENT),
    "missing=skip": (
        ROWS,
        kmeans({"missing": "skip"}, lambda X: X[~np.isnan(X).any(axis=1)], feed=with_gaps),
        INERTIA,
    ),
    "work_dir": (ROWS, kmeans({"given": lambda x: {"work_dir": x.work_dir}}), INERTIA),
    "memory_limit": (ROWS, kmeans({"memory_limit": "600MB"}), INERTIA),
    "DataFrame": (ROWS, kmeans(feed=as_frame), INERTIA),
    "uint8": (replace(ROWS, alter=as_bytes), kmeans(), INERTIA),
    "Fortran": (ROWS, kmeans(feed=lambda problem: np.asfortranarray(problem.X)), INERTIA),
    "partial_fit": (
        ROWS,
        [
            in_batches("distcluster", "distcluster:KMeans", 10_000),
            in_batches("minibatch", "sklearn.cluster:MiniBatchKMeans", 10_000),
        ],
        replace(INERTIA, versus="distcluster"),
    ),
}
MIXTURES = {
    "tied": {"covariance_type": "tied"},
    "spherical": {"covariance_type": "spherical"},
    "n_init=3": {"n_init": 3},
    "init=random": {"init_params": "random_from_data"},
}

CASES = [
    *(Case(f"options/kmeans,{x}", rows, fits, [bar]) for x, (rows, fits, bar) in KMEANS.items()),
    *(Case(f"options/mixture,{x}", MIXED, both(**y), [LIKELIHOOD]) for x, y in MIXTURES.items()),
    *(
        Case(
            f"options/spectral,{name}",
            populations(20_000, 24, 6),
            [ours("SpectralClustering", **options), *neighbor_solvers()],
            [NMI],
        )
        for name, options in {
            "neighbors": {"affinity": "nearest_neighbors", "n_neighbors": 10},
            "landmarks": {"affinity": "landmarks"},
        }.items()
    ),
]
