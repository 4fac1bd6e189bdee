"""What is in each cluster, and the scores that follow from their means and spreads."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distcluster.arrays import Array
from distcluster.base.inputs import weights_of
from distcluster.engine.runtime import Runtime
from distcluster.metrics.kernels.clusters import MEAN, SCATTER, WEIGHT, Statistics, distances_to
from distcluster.metrics.labels import Labels, incomplete, labelled, require_clusters
from distcluster.simd.frame import padded, squared_distances
from distcluster.storage.rows import Rows

BYTES_PER_STATISTIC = 160  # Five numbers, in the copies that a merge makes.
RATIOS_AT_ONCE = 2**21


def describe(X: Any, labels: Any, *, sample_weight: Any = None) -> Any:
    """Return a DataFrame with a row for each cluster, from one pass over `X`, in its own units.

    Its columns are "size", and (statistic, feature) for "mean", "std", "min", "max" and "count",
    as pandas's `groupby` gives them. Missing values and the label -1 are left out. With weights,
    "count" is their sum. `X` is anything that `distcluster.read` takes.

    Examples
    --------
    >>> table = pd.DataFrame({"age": [20, 30, 61, 99]})
    >>> describe(table, [0, 0, 1, -1])["mean"]["age"].tolist()
    [25.0, 61.0]
    """
    with labelled(X, labels) as (runtime, dataset, found):
        weights = weights_of(runtime, dataset, sample_weight)
        values = _statistics(runtime, dataset.rows, found, *filter(None, [weights]))
    count, mean, scatter, least, most = values.swapaxes(0, 1)
    index = pd.Index(found.names, name="cluster")
    std = np.sqrt(scatter / np.where(count > 1, count - 1, np.nan))
    known = {"mean": mean, "std": std, "min": least, "max": most}
    parts = {name: np.where(count > 0, x, np.nan) for name, x in known.items()} | {"count": count}
    frames = {name: pd.DataFrame(x, index, dataset.feature_names) for name, x in parts.items()}
    sizes = pd.DataFrame({"": found.sizes}, index)
    return pd.concat({"size": sizes, **frames}, axis=1, names=["statistic", "feature"])


def calinski_harabasz_score(X: Any, labels: Any) -> float:
    """Return the variance between clusters over that within them; higher is better.

    It takes one pass over `X`, and leaves out the label -1.
    """
    with labelled(X, labels) as (runtime, dataset, found):
        values = _complete(runtime, dataset.rows, found)
    means, within, n, k = values[:, MEAN], values[:, SCATTER].sum(), found.sizes.sum(), len(values)
    between = found.sizes @ ((means - found.sizes @ means / n) ** 2).sum(axis=1)
    return float(between * (n - k) / (within * (k - 1))) if within else 1.0


def davies_bouldin_score(X: Any, labels: Any) -> float:
    """Return how like each cluster is to the one most like it, in the mean; lower is better.

    It takes two passes over `X`, and leaves out the label -1.
    """
    with labelled(X, labels) as (runtime, dataset, found):
        means = _complete(runtime, dataset.rows, found)[:, MEAN]
        kernel = partial(distances_to, padded(means))
        spreads = runtime.run("distances", kernel, dataset.rows, found.rows, merge=np.add)
        step = max(1, RATIOS_AT_ONCE // len(means))
        worst = partial(_worst_ratios, means, spreads / found.sizes, step)
        return float(
            np.concatenate(runtime.each("compare", worst, range(0, len(means), step))).mean()
        )


def _worst_ratios(means: Array, spreads: Array, step: int, start: int) -> Array:
    gaps = np.sqrt(squared_distances(means[start : start + step], means))
    ratios = (spreads[start : start + step, None] + spreads) / np.where(gaps > 0, gaps, np.inf)
    return ratios.max(axis=1)  # type: ignore[no-any-return]


def _complete(runtime: Runtime, rows: Rows, labels: Labels) -> Array:
    require_clusters(labels)
    if ((values := _statistics(runtime, rows, labels))[:, WEIGHT] < labels.sizes[:, None]).any():
        raise incomplete()
    return values


def _statistics(runtime: Runtime, rows: Rows, labels: Labels, *weights: Rows) -> Array:
    k, d = len(labels.sizes), rows.width
    needed = BYTES_PER_STATISTIC * k * d
    runtime.budget.stretched().require(
        needed, f"{k:,} clusters of {d:,} columns", "Use fewer columns"
    )
    inputs = rows, labels.rows, *weights
    found = runtime.run(
        "describe", Statistics.of, *inputs, merge=Statistics.merge, task_bytes=needed
    )
    values = np.zeros((k, *found.values.shape[1:]))
    values[found.clusters] = found.values
    return values
