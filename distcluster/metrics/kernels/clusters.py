"""The weight, mean, scatter and range of each column in each cluster. Holes do not count."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from distcluster import simd
from distcluster.arrays import Array, Block
from distcluster.simd.casts import widen
from distcluster.simd.frame import squared_lengths
from distcluster.simd.jit import compiled, frozen

WEIGHT, MEAN, SCATTER, LEAST, MOST = range(5)


class Statistics(NamedTuple):
    clusters: Array  # (m,) those that have rows here, in order
    values: Array  # (m, 5, d)

    @classmethod
    def of(cls, block: Block, labels: Array, weights: Array | None = None) -> Statistics:
        (b, d), block = block.shape, widen(block)
        weights = np.ones(b) if weights is None else weights
        labels = np.where(weights > 0, labels, -1) + 1
        totals = np.bincount(labels, weights)
        clusters = np.flatnonzero(totals[1:])
        slots = np.full(len(totals), -1)
        slots[clusters + 1] = np.arange(len(clusters))
        values = np.zeros((len(clusters), 5, -(-d // 8) * 8))
        values[:, LEAST], values[:, MOST] = np.inf, -np.inf
        rows = slots[labels], frozen(weights, np.float64)
        for scatter in (False, True):
            if sp.issparse(block):
                parts = frozen(block.data), frozen(block.indices), frozen(block.indptr)
                _add_entries(*parts, *rows, scatter, values)
            else:
                _add_rows(frozen(block), *rows, scatter, values)
            if not scatter:
                values[:, MEAN] /= np.where(values[:, WEIGHT] > 0, values[:, WEIGHT], 1.0)
        found = cls(clusters, values[..., :d])
        return found.merge(_zeros(block, rows, clusters)) if sp.issparse(block) else found

    def merge(self, other: Statistics) -> Statistics:
        """Pool two disjoint sets of values (Chan, Golub and LeVeque, 1979)."""
        clusters = np.union1d(self.clusters, other.clusters)
        values = np.zeros((len(clusters), *self.values.shape[1:]))
        values[:, LEAST], values[:, MOST] = np.inf, -np.inf
        values[np.searchsorted(clusters, self.clusters)] = self.values
        left, right = values[places := np.searchsorted(clusters, other.clusters)], other.values
        weight, gap = left[:, WEIGHT] + right[:, WEIGHT], right[:, MEAN] - left[:, MEAN]
        share = right[:, WEIGHT] / np.where(weight > 0, weight, 1.0)
        left[:, SCATTER] += right[:, SCATTER] + left[:, WEIGHT] * share * gap**2
        left[:, WEIGHT], left[:, MEAN] = weight, left[:, MEAN] + share * gap
        left[:, LEAST] = np.minimum(left[:, LEAST], right[:, LEAST])
        left[:, MOST] = np.maximum(left[:, MOST], right[:, MOST])
        values[places] = left
        return Statistics(clusters, values)

    def overall(self) -> tuple[Array, Array]:
        """The mean and the variance of each column over all clusters."""
        weights, means, scatters = self.values.swapaxes(0, 1)[:3]
        total = np.where(weights.any(axis=0), weights.sum(axis=0), np.nan)
        mean = (weights * means).sum(axis=0) / total
        return mean, (scatters + weights * (means - mean) ** 2).sum(axis=0) / total


def _zeros(block: Block, rows: tuple[Array, Array], clusters: Array) -> Statistics:
    """Those of the values that sparse rows do not store."""
    (slots, weights), stored = (
        rows,
        sp.csr_array((np.ones(block.nnz), block.indices, block.indptr), block.shape),
    )
    own = np.flatnonzero(slots >= 0)
    members = sp.csr_array((np.ones(len(own)), (slots[own], own)), (len(clusters), len(slots)))
    some = (members @ stored).toarray() < members.sum(axis=1)[:, None]
    members = members.multiply(weights).tocsr()
    values = np.zeros((len(clusters), 5, block.shape[1]))
    values[:, WEIGHT] = some * (members.sum(axis=1)[:, None] - (members @ stored).toarray())
    values[:, LEAST], values[:, MOST] = np.where(some, 0, np.inf), np.where(some, 0, -np.inf)
    return Statistics(clusters, values)


@compiled
def _add_rows(X: Array, slots: Array, weights: Array, scatter: bool, values: Array) -> None:
    d, width, zero = X.shape[1], values.shape[2], simd.full_like(values, 0.0)
    for i in range(len(X)):
        for j in range(0, d if slots[i] >= 0 else 0, 8):
            x, at = simd.load_wide_part(X, i * d + j, d - j), slots[i] * 5 * width + j
            seen = simd.at_most(x - x, zero)
            weight = simd.where_bits(seen, simd.broadcast(weights, i), zero)
            if scatter:
                gap = simd.where_bits(seen, x - simd.load(values, at + MEAN * width), zero)
                simd.accumulate(values, at + SCATTER * width, weight * gap * gap)
                continue
            simd.accumulate(values, at + WEIGHT * width, weight)
            simd.accumulate(values, at + MEAN * width, weight * simd.where_bits(seen, x, zero))
            least, most = (
                simd.load(values, at + LEAST * width),
                simd.load(values, at + MOST * width),
            )
            simd.store(
                values, at + LEAST * width, simd.where_bits(seen, simd.minimum(x, least), least)
            )
            simd.store(
                values, at + MOST * width, simd.where_bits(seen, simd.maximum(x, most), most)
            )


@compiled
def _add_entries(
    data: Array,
    columns: Array,
    starts: Array,
    slots: Array,
    weights: Array,
    scatter: bool,
    values: Array,
) -> None:
    for i in range(len(slots)):
        for at in range(starts[i], starts[i + 1] if slots[i] >= 0 else 0):
            x, own = data[at], values[slots[i], :, columns[at]]
            if not np.isfinite(x):
                continue
            if scatter:
                own[SCATTER] += weights[i] * (x - own[MEAN]) ** 2
            else:
                own[WEIGHT] += weights[i]
                own[MEAN] += weights[i] * x
                own[LEAST], own[MOST] = min(own[LEAST], x), max(own[MOST], x)


def distances_to(means: Array, block: Block, labels: Array) -> Array:
    """The sum (k,) of the distances from each cluster's rows to its mean. `means` are padded."""
    sums, block = np.zeros(len(means)), widen(block)
    if not sp.issparse(block):
        _add_distances(frozen(block), frozen(labels, np.int64), frozen(means), sums)
        return sums
    block, labels = block[np.flatnonzero(labels >= 0)], labels[labels >= 0]
    rows = np.repeat(np.arange(len(labels)), np.diff(block.indptr))
    own = means[labels[rows], block.indices]
    squares = np.bincount(rows, (block.data - own) ** 2 - own**2, len(labels))
    squares += squared_lengths(means)[labels]
    return np.bincount(labels, np.sqrt(np.maximum(squares, 0)), len(means))


@compiled
def _add_distances(X: Array, labels: Array, means: Array, sums: Array) -> None:
    d = X.shape[1]
    for i in range(len(X)):
        if labels[i] >= 0:
            square = simd.full_like(means, 0.0)
            for j in range(0, d, 8):
                gap = simd.load_wide_part(X, i * d + j, d - j) - simd.load(means[labels[i]], j)
                square = simd.fma(gap, gap, square)
            sums[labels[i]] += np.sqrt(simd.total(square))
