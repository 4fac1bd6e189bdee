"""Spectral clustering without k, beside Leiden and the methods that go by density."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks import scores
from benchmarks.case import Case, Contender, Input, Metric, Problem, Settings
from benchmarks.cases.embeddings import SENTENCES, TOKENS
from benchmarks.cases.spectral import edge_list, spectral
from benchmarks.contenders import opt_in, sklearn_spectral, slow
from benchmarks.generated import EdgeFile, SparseGraph
from benchmarks.generators import LFR, Densities, PlantedPartition, Spirals
from benchmarks.inputs import Embeddings, Public, adjacency

NEIGHBORS, CHECKED_ROWS = 15, 1000
AMI = Metric("AMI", scores.ami)
CLUSTERS = Metric("clusters", lambda _, model: len(np.unique(np.asarray(model.labels_))))


def auto(feed: Callable[[Problem], Any] = lambda problem: problem.X, **options: Any) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        from distcluster import SpectralClustering

        model = SpectralClustering("auto", random_state=problem.seed, **options)
        return lambda: model.fit(feed(problem))

    return Contender("distcluster", prepare, role="ours")


def as_igraph(matrix: Any) -> Any:
    import igraph
    import scipy.sparse as sp

    return igraph.Graph(matrix.shape[0], np.column_stack(sp.triu(matrix, 1).nonzero()))


def leiden(graph: Any, seed: int) -> Any:
    random.seed(seed)
    return SimpleNamespace(labels_=np.array(graph.community_leiden("modularity").membership))


def on_graph(problem: Problem) -> Callable[[], Any]:
    graph = as_igraph(problem.X)  # Ours builds its graph on the clock.
    return lambda: leiden(graph, problem.seed)


def pynndescent(X: np.ndarray, seed: int) -> np.ndarray:
    from pynndescent import NNDescent

    return NNDescent(X, n_neighbors=NEIGHBORS + 1, random_state=seed, n_jobs=-1).neighbor_graph[0]


def faiss(X: np.ndarray, seed: int) -> np.ndarray:
    from faiss import IndexHNSWFlat

    (index := IndexHNSWFlat(X.shape[1], 16)).add(X)
    return index.search(X, NEIGHBORS + 1)[1]


def on_rows(name: str, label: Callable[[np.ndarray, int], Any], *needs: str) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        X = np.asarray(problem.X, np.float32)
        return lambda: label(X, problem.seed)

    return Contender(name, prepare, needs=needs)


def with_leiden(search: Callable[[np.ndarray, int], np.ndarray]) -> Contender:
    def label(X: np.ndarray, seed: int) -> Any:
        rows, places = np.nonzero((found := search(X, seed)) >= 0)
        return leiden(as_igraph(adjacency(rows, found[rows, places], len(X))), seed)

    return on_rows(f"{search.__name__}-leiden", label, search.__name__, "igraph")


def evoc(X: np.ndarray, seed: int) -> Any:
    from evoc import EVoC

    return SimpleNamespace(labels_=EVoC().fit_predict(X))  # A seed would take its threads away.


def hdbscan(X: np.ndarray, seed: int) -> Any:
    from sklearn.cluster import HDBSCAN

    return HDBSCAN(min_cluster_size=NEIGHBORS, n_jobs=-1).fit(X)


def search(problem: Problem) -> Callable[[], Any]:
    from distcluster.engine.runtime import Runtime
    from distcluster.spectral.search.descent import all_neighbors
    from distcluster.spectral.search.index import build_index
    from distcluster.spectral.search.trial import calibrated
    from distcluster.storage.rows import MemoryRows

    def call() -> Any:
        with Runtime() as runtime:
            runtime.allow_more_memory()
            index = build_index(runtime, MemoryRows(X), 20)[0]
            index, trial = calibrated(runtime, index, 20, len(X))
            return index.points.whole(), all_neighbors(runtime, index, 20, trial)[0].whole()

    X = np.asarray(problem.X, np.float32)
    return call


def recall(problem: Problem, result: Any) -> float:
    from faiss import knn

    points, found = result
    some = np.random.default_rng(0).choice(len(points), CHECKED_ROWS, replace=False)
    true = knn(points[some], points, 21)[1][:, 1:]
    return (true[:, :, None] == found[some][:, None]).any(axis=2).mean()


@dataclass(frozen=True)
class Family(Input):
    recipes: tuple[tuple[Any, int], ...]

    def problems(self, settings: Settings) -> list[Problem]:
        drawn = (x.draw(np.random.default_rng(1), rows) for x, rows in self.recipes)
        return [Problem(X, y.max() + 1, y) for X, y in drawn]


SPIRALS = tuple(
    (Spirals(k, turns, noise), rows * k)
    for k in (2, 3, 4)
    for turns, rows in ((1.5, 300), (3, 1500))
    for noise in (0.02, 0.08)
)
DENSITIES = tuple(
    (Densities(d, k, ratio), 2000) for d in (2, 8) for k in (2, 5) for ratio in (3, 10, 40)
)
LEIDEN = Contender("leiden", on_graph, needs=("igraph",))
GRAPH = auto(affinity="precomputed")
PEERS = [with_leiden(faiss), slow(with_leiden(pynndescent)), on_rows("evoc", evoc, "evoc")]
DENSITY = slow(on_rows("hdbscan", hdbscan))
CASES = [
    *(
        Case(f"auto/{name}", Public(f"real/{name}"), [auto(), *PEERS, DENSITY], [AMI, CLUSTERS])
        for name in ("pendigits", "satimage", "segment", "letter")
    ),
    Case("auto/mnist", Public("real/mnist"), [auto(), *PEERS, opt_in(DENSITY)], [AMI, CLUSTERS]),
    Case("auto/sentences", Embeddings(SENTENCES, 45), [auto(), *PEERS], [AMI, CLUSTERS]),
    Case("auto/tokens", Embeddings(TOKENS, 45, 400_000), [auto(), *PEERS], [CLUSTERS]),
    Case("auto/graphs", Public("graphs/*"), [GRAPH, LEIDEN], [AMI]),
    *(
        Case(
            f"lfr/{name},mixing={mixing}",
            SparseGraph(LFR(mixing), nodes),
            [GRAPH, slow(LEIDEN)],
            [Metric("NMI", scores.nmi), CLUSTERS],
        )
        for name, nodes in (("200k", 200_000), ("2M", 2_000_000))
        for mixing in (0.3, 0.5)
    ),
    Case(
        "auto/100M-edges",
        EdgeFile(PlantedPartition(10_000, 20, 0.4), 5_000_000, lambda nodes: 4000 * nodes),
        [slow(auto(edge_list))],
        [Metric("NMI", scores.nmi), CLUSTERS],
    ),
    *(
        Case(
            f"search/{rows}",
            Embeddings(TOKENS, 45, rows),
            [Contender("distcluster", search, role="ours", needs=("faiss",))],
            [Metric("recall", recall, at_least=0.95)],
        )
        for rows in (87_500, 1_400_000)
    ),
    *(
        Case(
            f"shapes/{name}",
            Family(recipes),
            [spectral(), sklearn_spectral("arpack", affinity="nearest_neighbors")],
            [Metric("mean ARI", scores.ari, at_least=0.95)],
        )
        for name, recipes in (("spirals", SPIRALS), ("densities", DENSITIES))
    ),
]
