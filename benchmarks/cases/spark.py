"""Spark MLlib in local mode, which needs Java. Its input is cached before the clock starts."""

import os
import sys
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks import machine, scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases.fits import populations
from benchmarks.cases.spectral import PRECOMPUTED, spectral
from benchmarks.contenders import ours
from benchmarks.generated import SparseGraph
from benchmarks.generators import PlantedPartition


@cache
def session() -> Any:
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.memory": "8g",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": machine.cores(),
    }
    return SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def cached(problem: Problem, columns: dict[str, Any], vectors: bool) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyspark.ml.feature import VectorAssembler

    pq.write_table(pa.table(columns), path := problem.work_dir / "input.parquet")
    frame = session().read.parquet(str(path)).repartition(machine.cores())
    if vectors:
        assembler = VectorAssembler(inputCols=list(columns), outputCol="features")
        frame = assembler.transform(frame).select("features")
    frame.cache().count()
    return frame


def features(problem: Problem) -> Any:
    return cached(problem, {f"x{j}": column for j, column in enumerate(problem.X.T)}, True)


def kmeans(problem: Problem) -> Callable[[], Any]:
    from pyspark.ml.clustering import KMeans

    frame, model = features(problem), KMeans(k=problem.k, seed=problem.seed)
    return lambda: SimpleNamespace(cluster_centers_=model.fit(frame).clusterCenters())


def mixture(problem: Problem) -> Callable[[], Any]:
    from pyspark.ml.clustering import GaussianMixture

    # Its tolerance is on the total log-likelihood, and ours on the mean.
    frame = features(problem)
    model = GaussianMixture(k=problem.k, seed=problem.seed, tol=1e-3 * len(problem.X))

    def fit() -> Any:
        parts = (fitted := model.fit(frame)).gaussiansDF.collect()
        return SimpleNamespace(
            covariance_type="full",
            weights_=fitted.weights,
            means_=[part["mean"].toArray() for part in parts],
            covariances_=[part["cov"].toArray() for part in parts],
        )

    return fit


def power_iteration(problem: Problem) -> Callable[[], Any]:
    import scipy.sparse as sp
    from pyspark.ml.clustering import PowerIterationClustering

    edges = sp.triu(problem.X).tocoo()
    frame = cached(problem, {"src": np.int64(edges.row), "dst": np.int64(edges.col)}, False)
    model = PowerIterationClustering(k=problem.k)

    def fit() -> Any:
        found, labels = model.assignClusters(frame).toArrow(), np.full(len(problem.y), -1)
        labels[found["id"].to_numpy()] = found["cluster"].to_numpy()
        return SimpleNamespace(labels_=labels)

    return fit


def spark(prepare: Callable[[Problem], Callable[[], Any]]) -> Contender:
    return Contender("spark", prepare, needs=("pyspark",), slow=True, one_process=False)


CASES = [
    Case(
        "spark/kmeans",
        populations(2_000_000, 32, 32),
        [ours("KMeans"), spark(kmeans)],
        [Metric("inertia/row", scores.inertia)],
    ),
    Case(
        "spark/mixture",
        populations(1_000_000, 16, 8),
        [ours("GaussianMixture"), spark(mixture)],
        [Metric("log-likelihood/row", scores.likelihood)],
    ),
    Case(
        "spark/graph",
        SparseGraph(PlantedPartition(k=4, edges_per_node=10), 200_000),
        [spectral(**PRECOMPUTED), spark(power_iteration)],
        [Metric("ARI", scores.ari)],
    ),
]
