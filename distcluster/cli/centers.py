"""The columns that `predict` can add from a k-means model's centres."""

from functools import partial

import numpy as np
from scipy.cluster.hierarchy import fcluster

from distcluster.arrays import Array
from distcluster.base.estimator import Estimator
from distcluster.cli.flags import CENTERS
from distcluster.cli.parser import Request
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.kmeans.estimator import KMeans
from distcluster.storage.rows import Rows, places


def check_centers(request: Request, model: Estimator) -> None:
    for name, flag in ((x.name, x.spellings[0]) for x in CENTERS):
        if (value := getattr(request, name)) is None:
            continue
        if not isinstance(model, KMeans):
            raise ValueError(f"{flag} needs k-means, but the run is a {type(model).__name__}.")
        if value < 1:
            raise ValueError(f"{flag} must be 1 or more, not {value}.")
        if value > model.n_clusters_ and name != "representatives":
            raise ValueError(f"{flag} is {value:,}, but there are {model.n_clusters_:,} clusters.")


def center_columns(
    request: Request, runtime: Runtime, dataset: Dataset, model: KMeans, labels: Rows
) -> dict[str, Rows]:
    columns = {}
    if m := request.nearest:
        both = runtime.materialize(model._output_rows(runtime, dataset, model._nearest(m)))
        columns["nearest"] = both.map(
            lambda x: np.fmax(x[:, :m], -1).astype(np.int32), tail=(m,), dtype=np.int32
        )
        columns["nearest_distance"] = both.map(lambda x: x[:, m:], tail=(m,))
    if request.representatives:
        table = model._representatives(runtime, dataset, request.representatives)
        columns["rank"] = labels.map(partial(_ranks, table), places(labels.grid))
    if request.merge_to:
        # Cut by the order of the merges, since equal heights would give fewer groups.
        tree = model.linkage()
        tree[:, 2] = np.arange(len(tree))
        groups = fcluster(tree, request.merge_to, "maxclust") - 1 if len(tree) else [0]
        columns["group"] = labels.map(np.append(groups, -1).astype(np.int32).take)
    return columns


def _ranks(table: Array, labels: Array, rows: Array) -> Array:
    ranks = np.full(len(rows), -1, np.int32)
    clusters, places = np.nonzero((rows[0] <= table) & (table <= rows[-1]))
    ranks[table[clusters, places] - rows[0]] = places
    return ranks
