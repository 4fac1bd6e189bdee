"""Weighted means and variances of columns, and whether there are values for them."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from distcluster import simd
from distcluster.arrays import Array, Block, Sparse
from distcluster.simd.frame import padded
from distcluster.simd.jit import compiled, frozen

_TILE = 64  # Rows, which stay in the cache while their columns are summed.
_LINES_AHEAD = 64  # Of the cache, so that they have come from memory by their turn.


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


def all_finite(block: Block) -> bool:
    values = block.data if sp.issparse(block) else block
    if values.dtype in (np.float32, np.float64) and values.flags.c_contiguous:
        return _all_finite(frozen(values).reshape(-1))
    return bool(np.isfinite(values).all())


@compiled
def _all_finite(values: Array) -> bool:
    lanes = simd.BYTES // values.itemsize
    whole, zero = len(values) // lanes * lanes, simd.full_like(values, 0.0)
    sums = zero
    for at in range(0, whole, lanes):
        simd.prefetch(values, at + _LINES_AHEAD * lanes)
        sums = simd.fma(simd.load(values, at), zero, sums)
    total = simd.total(sums)
    for at in range(whole, len(values)):
        total += 0.0 * values[at]
    return bool(total == 0)


def _of_sparse(block: Sparse, weights: Array) -> tuple[Array, Array]:
    """The mean, and the scatter about it of the stored values and of the zeros."""
    mean, scatter = np.zeros((2, d := block.shape[1]))
    entries = frozen(block.data), frozen(block.indices), frozen(block.indptr)
    for _ in range(2):
        if _sparse_moments(*entries, frozen(weights, np.float64), np.zeros((d, 4)), mean, scatter):
            break
    return mean, scatter


@compiled
def _sparse_moments(
    data: Array,
    indices: Array,
    indptr: Array,
    weights: Array,
    sums: Array,
    mean: Array,
    scatter: Array,
) -> bool:
    """Correct the `mean` by sums about it. Return whether it was near enough to lose no digits."""
    total, count, near = 0.0, 0, True
    for i in range(len(weights)):
        total, count = total + weights[i], count + (weights[i] > 0)
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = np.uint64(indices[entry])
            gap = data[entry] - mean[j]
            sums[j, 0] += weights[i] > 0
            sums[j, 1] += weights[i]
            sums[j, 2] += weights[i] * gap
            sums[j, 3] += weights[i] * gap * gap
    for c in range(len(mean)):
        # Rounding must leave a full column no zeros.
        zeros = 0.0 if sums[c, 0] == count else max(total - sums[c, 1], 0.0)
        shift = (sums[c, 2] - zeros * mean[c]) / (total or 1.0)
        scatter[c] = sums[c, 3] + zeros * mean[c] * mean[c] - total * shift * shift
        near &= total * shift * shift <= scatter[c]
        mean[c], scatter[c] = mean[c] + shift, 0.0 if scatter[c] < 0 else scatter[c]
    return near


@compiled
def _sums(X: Array, weights: Array, origin: Array, first: Array, second: Array) -> None:
    b, d = X.shape
    for start in range(0, b, _TILE):
        ahead = (start + _TILE) * d  # The next tile is asked for in the order of memory.
        for at in range(0, d, 8):
            center = simd.load(origin, at)
            sums = squares = simd.full_like(origin, 0.0)
            for i in range(start, min(start + _TILE, b)):
                gap = simd.load_wide_part(X, i * d + at, d - at) - center
                simd.prefetch(X, ahead)
                ahead += min(8, d - at)
                weighted = gap * simd.broadcast(weights, i) if len(weights) else gap
                sums, squares = sums + weighted, simd.fma(weighted, gap, squares)
            simd.accumulate(first, at, sums)
            simd.accumulate(second, at, squares)
