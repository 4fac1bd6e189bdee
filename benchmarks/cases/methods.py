"""The sweep over what is done with a fitted model, and over choosing k."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases.choosing import MOST, fit
from benchmarks.cases.fits import populations
from benchmarks.cases.kmeans import SKLEARN_KMEANS
from benchmarks.contenders import SKLEARN, ours, slow
from benchmarks.generated import SparsePoints
from benchmarks.generators import Documents
from benchmarks.inputs import in_float64

FITTED_ROWS = 20_000
SKLEARN_MIXTURE = "sklearn.mixture:GaussianMixture"
PEERS = {
    "KMeans": {SKLEARN: SKLEARN_KMEANS, f"{SKLEARN}-intelex": "sklearnex.cluster:KMeans"},
    "GaussianMixture": {SKLEARN: SKLEARN_MIXTURE},
}


def fitted(path: str, problem: Problem, **options: Any) -> Any:
    model = resolve_name(path)(problem.k, random_state=problem.seed, **options)
    return model.fit(problem.X[:FITTED_ROWS])


def calling(name: str, path: str, method: str, **options: Any) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        call = getattr(fitted(path, problem, **options), method)
        return lambda: call(problem.X)

    role = "ours" if name == "distcluster" else "peer"
    return Contender(name, prepare, role, needs=(path.partition(":")[0].partition(".")[0],))


def all_calling(cls: str, method: str) -> list[Contender]:
    paths = {"distcluster": f"distcluster:{cls}", **PEERS[cls]}
    return [calling(name, path, method, max_iter=5) for name, path in paths.items()]


def vote_of_neighbors(problem: Problem) -> Callable[[], Any]:
    """scikit-learn's spectral clustering has no `predict`, and this is what its users do."""
    from sklearn.neighbors import KNeighborsClassifier

    model = KNeighborsClassifier(n_jobs=-1).fit(problem.X[:FITTED_ROWS], problem.y[:FITTED_ROWS])
    return lambda: model.predict(problem.X)


def nearest_five(name: str) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        model = fitted("distcluster:KMeans", problem, max_iter=5)
        if name == "distcluster":
            return lambda: model.nearest_clusters(problem.X, 5)
        centers = model.cluster_centers_.astype(problem.X.dtype)
        return lambda: resolve_name("faiss:knn")(problem.X, centers, 5)

    return Contender(name, prepare, "ours" if name == "distcluster" else "peer", needs=(name,))


def sampling(name: str, path: str) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        return partial(fitted(path, problem, max_iter=5).sample, len(problem.X))

    return Contender(name, prepare, "ours" if name == "distcluster" else "peer")


def saving(cls: str) -> list[Contender]:
    """Save and load a model with its labels, beside pickling the same one."""

    def prepare(problem: Problem, pickled: bool = False) -> Callable[[], Any]:
        from distcluster import load

        model, path = ours(cls).prepare(problem)(), problem.work_dir / "model"
        if pickled:
            return lambda: path.write_bytes(pickle.dumps(model)) and pickle.loads(path.read_bytes())
        return lambda: model.save(path) or load(path)

    return [
        Contender("distcluster", prepare, "ours"),
        Contender("pickle", lambda problem: prepare(problem, pickled=True), "shown"),
    ]


def best_silhouette(problem: Problem) -> Callable[[], int]:
    from sklearn.metrics import silhouette_score

    def score(k: int) -> float:
        labels = resolve_name(SKLEARN_KMEANS)(k, random_state=problem.seed).fit_predict(problem.X)
        return silhouette_score(problem.X, labels, sample_size=1000, random_state=problem.seed)

    return lambda: max(range(2, MOST + 1), key=score)


def least_bic(problem: Problem) -> Callable[[], int]:
    def score(k: int) -> float:
        model = resolve_name(SKLEARN_MIXTURE)(k, random_state=problem.seed)
        return model.fit(problem.X).bic(problem.X)

    return lambda: min(range(1, MOST + 1), key=score)


def chosen(problem: Problem, result: Any) -> int:
    return result if isinstance(result, int) else result.selection_["chosen"]


ROWS = populations(2_000_000, 32, 32)
PREDICTED = {
    "": ROWS,
    ",d=2": populations(2_000_000, 2, 32),
    ",d=768": populations(200_000, 768, 32),
    ",k=1024": populations(2_000_000, 32, 1024),
    ",float64": replace(ROWS, alter=in_float64),
    ",sparse": SparsePoints(Documents(50_000, 32), 200_000),
}
SPECTRAL = "distcluster:SpectralClustering"

CASES = [
    *(
        Case(f"methods/kmeans.predict{name}", rows, all_calling("KMeans", "predict"), calls=5)
        for name, rows in PREDICTED.items()
    ),
    *(
        Case(f"methods/kmeans.{x}", ROWS, all_calling("KMeans", x), calls=5)
        for x in ("transform", "score")
    ),
    *(
        Case(
            f"methods/mixture.{x}", populations(1_000_000, 16, 8), all_calling("GaussianMixture", x)
        )
        for x in ("predict", "predict_proba", "score_samples", "bic")
    ),
    Case(
        "methods/kmeans.nearest_clusters",
        populations(200_000, 128, 1024),
        [*map(nearest_five, ("distcluster", "faiss"))],
    ),
    Case(
        "methods/mixture.sample",
        populations(1_000_000, 16, 8),
        [
            sampling("distcluster", "distcluster:GaussianMixture"),
            sampling(SKLEARN, SKLEARN_MIXTURE),
        ],
    ),
    *(
        Case(
            f"methods/spectral.{method}",
            populations(200_000, 16, 8),
            [calling("distcluster", SPECTRAL, method), Contender(SKLEARN, vote_of_neighbors)],
        )
        for method in ("predict", "transform")
    ),
    *(
        Case(f"methods/{name}.save+load", populations(rows, 16, 8), saving(cls))
        for name, cls, rows in (
            ("kmeans", "KMeans", 1_000_000),
            ("mixture", "GaussianMixture", 100_000),
            ("spectral", "SpectralClustering", 30_000),
        )
    ),
    *(
        Case(
            f"methods/{name}.choose",
            populations(30_000, 16, 8),
            [Contender("distcluster", fit(cls, "auto"), "ours"), slow(Contender(SKLEARN, peer))],
            [Metric("k", chosen)],
        )
        for name, cls, peer in (
            ("kmeans", "KMeans", best_silhouette),
            ("mixture", "GaussianMixture", least_bic),
        )
    ),
]
