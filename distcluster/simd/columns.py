"""Weighted means and variances of columns."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from distcluster import simd
from distcluster.arrays import Array, Block, Sparse
from distcluster.simd.frame import padded
from distcluster.simd.jit import compiled, frozen

_TILE = 128  # Rows, which stay in the cache while their columns are summed.


class Columns(NamedTuple):
    """A column with a value that is not finite has a scatter that is not finite."""

    weight: float
    mean: Array  # (d,)
    scatter: Array  # (d,), about `mean`

    @classmethod
    def of(cls, block: Block, weights: Array | None) -> Columns:
        b, d = block.shape
        weight = float(b if weights is None else weights.sum())
        if sp.issparse(block):
            return cls(weight, *_of_sparse(block, np.ones(b) if weights is None else weights))
        # Sums are taken about a row that counts, so a large offset cannot swamp the spread.
        origin = padded(block[0 if weights is None else weights.argmax()])
        first, second = np.zeros((2, len(origin)))
        weights = np.empty(0) if weights is None else weights
        _sums(frozen(block), frozen(weights, np.float64), origin, first, second)
        with np.errstate(invalid="ignore", over="ignore"):
            shift = first / (weight or 1.0)
            return cls(weight, (origin + shift)[:d], np.maximum(second - shift * first, 0.0)[:d])

    def merge(self, other: Columns) -> Columns:
        """Pool two disjoint sets of rows (Chan, Golub and LeVeque, 1979)."""
        if not self.weight and np.isfinite(self.scatter).all():
            return other
        with np.errstate(invalid="ignore", over="ignore"):
            weight, gap = self.weight + other.weight, other.mean - self.mean
            share = other.weight / (weight or 1.0)
            scatter = self.scatter + other.scatter + self.weight * share * gap**2
            return Columns(weight, self.mean + share * gap, scatter)

    @property
    def variance(self) -> Array:
        return self.scatter / self.weight


def _of_sparse(block: Sparse, weights: Array) -> tuple[Array, Array]:
    """The mean, and the scatter about it of the stored values and of the zeros."""
    mean, sums = np.zeros(d := block.shape[1]), np.zeros((d, 4))
    entries, total = (
        (frozen(block.data), frozen(block.indices), frozen(block.indptr)),
        weights.sum(),
    )
    with np.errstate(invalid="ignore", over="ignore"):
        for _ in range(2):  # The second is about the first's mean, and corrects its rounding.
            sums[:] = 0
            _sparse_sums(*entries, frozen(weights, np.float64), mean, sums)
            count, weight, first, second = sums.T
            # Rounding must leave a full column no zeros.
            zeros = np.where(count == np.count_nonzero(weights), 0.0, np.maximum(total - weight, 0))
            shift = (first - zeros * mean) / (total or 1.0)
            scatter, mean = second + zeros * mean**2 - total * shift**2, mean + shift
        return mean, np.maximum(scatter, 0.0)


@compiled
def _sparse_sums(
    data: Array, indices: Array, indptr: Array, weights: Array, origin: Array, sums: Array
) -> None:
    """For each column, of its stored values: their number, weight, and moments about `origin`."""
    for i in range(len(weights)):
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = np.uint64(indices[entry])
            gap = data[entry] - origin[j]
            sums[j, 0] += weights[i] > 0
            sums[j, 1] += weights[i]
            sums[j, 2] += weights[i] * gap
            sums[j, 3] += weights[i] * gap * gap


@compiled
def _sums(X: Array, weights: Array, origin: Array, first: Array, second: Array) -> None:
    b, d = X.shape
    for start in range(0, b, _TILE):
        for at in range(0, d, 8):
            center = simd.load(origin, at)
            sums = squares = simd.full_like(origin, 0.0)
            for i in range(start, min(start + _TILE, b)):
                gap = simd.load_wide_part(X, i * d + at, d - at) - center
                weighted = gap * simd.broadcast(weights, i) if len(weights) else gap
                sums, squares = sums + weighted, simd.fma(weighted, gap, squares)
            simd.accumulate(first, at, sums)
            simd.accumulate(second, at, squares)
