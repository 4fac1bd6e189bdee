"""Cluster sizes, and agreement with known classes, from one pass over the labels."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse
from distcluster.base.estimator import Estimator
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.metrics.agreement import contingency, mutual_information, rand_index
from distcluster.storage.rows import Rows


@dataclass(frozen=True)
class Contingency:
    sizes: Array  # (k,)
    table: Sparse  # (k, classes): rows that have both a label and a class

    @classmethod
    def of(cls, k: int, classes: int, labels: Array, truth: Array | None = None) -> Contingency:
        table = sp.csr_array((k, classes), dtype=np.int64)
        table = table if truth is None else contingency((k, classes), labels, truth)
        return cls(np.bincount(labels + 1, minlength=k + 1)[1:], table)

    def merge(self, other: Contingency) -> Contingency:
        return Contingency(self.sizes + other.sizes, self.table + other.table)

    def scores(self) -> dict[str, float] | None:
        """The adjusted Rand index, normalised mutual information and purity, as scikit-learn's."""
        if not (n := int(self.table.sum())):
            return None
        return {
            "ari": rand_index(self.table),
            "nmi": mutual_information(self.table),
            "purity": float(self.table.max(axis=1).sum() / n),
            "rows": n,
        }


def tally(runtime: Runtime, dataset: Dataset, model: Estimator, labels: Rows) -> Contingency:
    k = int(model.n_clusters_ if hasattr(model, "n_clusters") else model.n_components_)
    kernel = partial(Contingency.of, k, max(1, len(dataset.classes or ())))
    inputs = [rows for rows in (labels, dataset.truth) if rows]
    counted: Contingency = runtime.run("count", kernel, *inputs, merge=Contingency.merge)
    return counted
