"""The scores of a clustering, beside scikit-learn's and networkx's."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases.fits import populations
from benchmarks.contenders import SKLEARN
from benchmarks.generated import SparseGraph, ZarrPoints
from benchmarks.generators import PlantedPartition, Populations

VALUE = Metric("value", lambda problem, score: float(score))
ERROR = Metric("standard error", lambda problem, score: score.standard_error)


def scorer(library: str, name: str, arguments: Callable[[Problem], Any]) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        module = import_module("sklearn.metrics" if library == SKLEARN else "distcluster.metrics")
        return partial(getattr(module, name), *arguments(problem))

    return Contender(library, prepare, "peer" if library == SKLEARN else "ours")


def rows(problem: Problem) -> tuple[Any, Any]:
    return problem.X, problem.y


def two_labellings(problem: Problem) -> tuple[Any, Any]:
    return problem.y, np.where(problem.X[:, 0] > 0, problem.y, np.roll(problem.y, 1))


def networkx_modularity(problem: Problem) -> Callable[[], Any]:
    import networkx as nx

    groups = [set(np.flatnonzero(problem.y == c).tolist()) for c in range(problem.k)]
    return partial(nx.community.modularity, nx.from_scipy_sparse_array(problem.X), groups)


CASES = [
    *(
        Case(
            f"scores/{name.removesuffix('_score')},{n}x{d}",
            populations(n, d, 32),
            [scorer(library, name, arguments) for library in ("distcluster", SKLEARN)],
            [VALUE],
        )
        for name, arguments, n, d in (
            ("silhouette_score", rows, 30_000, 16),
            ("silhouette_score", rows, 20_000, 384),
            ("davies_bouldin_score", rows, 8_000_000, 32),
            ("calinski_harabasz_score", rows, 8_000_000, 32),
            ("adjusted_rand_score", two_labellings, 20_000_000, 2),
            ("normalized_mutual_info_score", two_labellings, 20_000_000, 2),
        )
    ),
    Case(
        "scores/modularity",
        SparseGraph(PlantedPartition(k=8, edges_per_node=10), 200_000),
        [
            scorer("distcluster", "modularity", rows),
            Contender("networkx", networkx_modularity, needs=("networkx",)),
        ],
        [VALUE],
    ),
    Case(
        "scores/silhouette,100M",
        ZarrPoints(Populations(8, 32), 100_000_000),
        [scorer("distcluster", "silhouette_score", rows)],
        [VALUE, ERROR],
    ),
]
