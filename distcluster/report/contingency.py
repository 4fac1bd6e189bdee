"""Cluster sizes, and agreement with known classes, from one pass over the labels."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse
from distcluster.base.estimator import Estimator
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.storage.rows import Rows


@dataclass(frozen=True)
class Contingency:
    sizes: Array  # (k,)
    table: Sparse  # (k, classes): rows that have both a label and a class

    @classmethod
    def of(cls, k: int, classes: int, labels: Array, truth: Array | None = None) -> Contingency:
        table = sp.csr_array((k, classes), dtype=np.int64)
        if truth is not None:
            both = (labels >= 0) & (truth >= 0)
            ones = np.ones(np.count_nonzero(both), np.int64)
            table = sp.csr_array((ones, (labels[both], truth[both])), shape=table.shape)
        return cls(np.bincount(labels + 1, minlength=k + 1)[1:], table)

    def merge(self, other: Contingency) -> Contingency:
        return Contingency(self.sizes + other.sizes, self.table + other.table)

    def scores(self) -> dict[str, float] | None:
        """The adjusted Rand index, normalised mutual information and purity, as scikit-learn's."""
        if not (n := int(self.table.sum())):
            return None
        counts = self.table.data, self.table.sum(axis=1), self.table.sum(axis=0)
        both, ours, theirs = map(_pairs, counts)
        chance = ours * theirs / max(_pairs(np.array([n])), 1)
        room = (ours + theirs) / 2 - chance
        joint, *margins = map(_entropy, counts)
        return {
            "ari": (both - chance) / room if room else 1.0,
            "nmi": max(0.0, 2 - 2 * joint / sum(margins)) if sum(margins) else 1.0,
            "purity": float(self.table.max(axis=1).sum() / n),
            "rows": n,
        }


def _pairs(counts: Array) -> float:
    return float(counts @ (counts - 1.0)) / 2


def _entropy(counts: Array) -> float:
    shares = counts[counts > 0] / counts.sum()
    return -float(shares @ np.log(shares))


def tally(runtime: Runtime, dataset: Dataset, model: Estimator, labels: Rows) -> Contingency:
    k = int(model.n_clusters_ if hasattr(model, "n_clusters") else model.n_components_)
    kernel = partial(Contingency.of, k, max(1, len(dataset.classes or ())))
    inputs = [rows for rows in (labels, dataset.truth) if rows]
    counted: Contingency = runtime.run("count", kernel, *inputs, merge=Contingency.merge)
    return counted
