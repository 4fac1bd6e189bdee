"""Thousands of centres, and what is done with them."""

from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases.fits import COSINE, faiss, populations, vector_library
from benchmarks.cases.kmeans import INERTIA, SKLEARN_KMEANS
from benchmarks.contenders import SKLEARN, estimator, ours, read_whole, shown, slow, unit_length
from benchmarks.generated import HalfPoints, PointFile
from benchmarks.generators import Populations
from benchmarks.inputs import Embeddings
from benchmarks.superkmeans_peer import superkmeans

BATCHES, PREDICTED_ROWS = 30, 200_000
TOKENS, SENTENCES = "embeddings/tokens.npy", "embeddings/glosses.npz"
US = ours("KMeans", metric="cosine")
DISTANCE = replace(COSINE, versus="distcluster", at_most=None)
AGAINST_FIT = replace(INERTIA, versus="fit", at_most=0.03)


def peers(load: Callable[[Any], Any] = lambda X: X) -> list[Contender]:
    modes = (superkmeans(hierarchical, cosine=True) for hierarchical in (True, False))
    return [*modes, slow(vector_library("faiss", faiss, True, load))]


def predictor(name: str) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        from distcluster import KMeans

        model = KMeans(problem.k, metric="cosine", random_state=0).fit(problem.X)
        X = unit_length(problem.X[-PREDICTED_ROWS:].astype(np.float32))
        if name == "distcluster":
            return lambda: (X, model.cluster_centers_, model.predict(X))
        from faiss import IndexFlatIP

        (index := IndexFlatIP(X.shape[1])).add(model.cluster_centers_.astype(np.float32))
        return lambda: (X, model.cluster_centers_, index.search(X, 1)[1][:, 0])

    return Contender(name, prepare, "ours" if name == "distcluster" else "peer", (name,))


def wrong_labels(problem: Problem, result: Any) -> float:
    """Count the rows that brute force in float64 finds a nearer centre for."""
    (X, centers, labels), wrong = result, 0
    for at in range(0, len(X), 2048):
        products = X[at : at + 2048].astype(np.float64) @ centers.T
        found = np.take_along_axis(products, labels[at : at + 2048, None], axis=1)[:, 0]
        wrong += np.count_nonzero(found < products.max(axis=1) - 1e-12)
    return wrong


def streamed(name: str, path: str) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        cls, batches = resolve_name(path), np.array_split(problem.X, BATCHES)
        batches = batches if len(batches[0]) >= problem.k else np.array_split(problem.X, 4)

        def call() -> Any:
            model = cls(problem.k, random_state=problem.seed)
            for batch in batches:
                model.partial_fit(batch)
            return SimpleNamespace(cluster_centers_=model.cluster_centers_)

        return call

    return Contender(name, prepare, "ours" if name == "distcluster" else "peer")


def by_topic(problem: Problem) -> Problem:
    return replace(problem, X=problem.X[np.argsort(problem.y, kind="stable")])


def labelled_inertia(problem: Problem, model: Any) -> float:
    return ((problem.X - model.cluster_centers_[model.labels_]) ** 2).sum(axis=1).mean()


def cap(problem: Problem) -> dict[str, int]:
    return {"max_cluster_size": int(1.5 * len(problem.X) / problem.k)}


FIT = shown(replace(ours("KMeans"), name="fit"))
STREAMS = [
    streamed("distcluster", "distcluster:KMeans"),
    streamed("minibatch", "sklearn.cluster:MiniBatchKMeans"),
    FIT,
]
CASES = [
    Case("embeddings/sentences", Embeddings(SENTENCES, 2048), [US, *peers()], [DISTANCE]),
    Case("embeddings/400k", Embeddings(TOKENS, 4096, 400_000), [US, *peers()], [DISTANCE]),
    Case("embeddings/1.4M", Embeddings(TOKENS, 16_384), [US, *peers()], [DISTANCE]),
    *(Case(f"centres/{k}", Embeddings(TOKENS, k), [US], [DISTANCE]) for k in (256, 1024, 4096)),
    Case(
        "centres/predict",
        Embeddings(TOKENS, 16_384, 400_000),
        [predictor("distcluster"), predictor("faiss")],
        [Metric("wrong labels", wrong_labels, at_most=0)],
    ),
    Case(
        "centres/100000",
        HalfPoints(Populations(768, 100_000), 5_000_000, lambda rows: 3072 * rows),
        [slow(ours("KMeans", metric="cosine", memory_limit="3GB"))],
        [DISTANCE],
    ),
    *(
        Case(
            f"deduplication/{name}x256,k={k}",
            PointFile(Populations(256, k), 100 * k, format="vectors"),
            [slow(x) for x in (US, *peers(read_whole))],
            [DISTANCE],
        )
        for name, k in (("200k", 2000), ("2M", 20_000))
    ),
    *(
        Case(f"stream/{n}x{d},k={k},{order}", populations(n, d, k, **way), STREAMS, [AGAINST_FIT])
        for n, d, k in ((600_000, 32, 32), (300_000, 128, 256), (300_000, 384, 1024))
        for order, way in (("shuffled", {}), ("sorted", {"alter": by_topic}))
    ),
    *(
        Case(
            f"capped/{d},k={k}",
            populations(200_000, d, k),
            [ours("KMeans", given=cap), FIT],
            [replace(AGAINST_FIT, score=labelled_inertia, at_most=0.15)],
        )
        for d, k in ((16, 32), (128, 1000))
    ),
    *(
        Case(
            f"few-rows/{d},{rows}",
            populations(1000 * rows, d, 20, alter=lambda x: replace(x, k=1000)),
            [ours("KMeans"), estimator(SKLEARN, SKLEARN_KMEANS)],
            [INERTIA],
        )
        for d in (2, 32)
        for rows in (2, 4, 10)
    ),
]
