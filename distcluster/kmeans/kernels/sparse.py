"""The E-step of k-means on CSR rows.

Scores are float32, a panel of 16 centres at a time, so that an entry costs one line of the cache.
Centres that those cannot tell apart are compared in float64, so a label is the exact nearest.
"""

from typing import NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, Sparse, aligned
from distcluster.simd import LANES
from distcluster.simd.exact import HUGE, TINY, least_above
from distcluster.simd.frame import padded
from distcluster.simd.jit import compiled, frozen, inlined

SCORES_AT_ONCE = 2**19  # Of so many rows that a panel's common columns are fetched seldom.
ROWS_AHEAD, ENTRIES_AHEAD = 4, 24  # Of those at work, so that they have come from memory in time.


class Parts(NamedTuple):
    """All that the search needs of CSR rows."""

    data: Array
    indices: Array
    indptr: Array


class Search(NamedTuple):
    centers: Array  # (k, d) float64
    norms: Array  # (k,) |c|²
    panels: Array  # (P, d, 16) float32: -2 c scale
    offsets: Array  # (16 P,) float32: |c scale|²
    scale: float
    reach: float  # The longest centre.

    @classmethod
    def of(cls, centers: Array, columns: Array | slice = slice(None)) -> Search:
        """For rows that have been cut down to the `columns` in which they have entries."""
        norms, centers = np.vecdot(centers, centers), centers[:, columns]
        k, d = centers.shape
        reach = float(np.sqrt(norms.max()))
        scale = float(np.ldexp(1.0, min(-int(np.frexp(reach)[1]), 500)))
        offsets = padded(norms * scale * scale, LANES, np.float32)
        offsets[k:] = np.inf
        panels = aligned((len(offsets) // LANES, d, LANES), np.float32, None)
        _lay_out(centers := frozen(centers), -2 * scale, panels)
        return cls(centers, norms, panels, offsets, scale, reach)

    def labels(self, block: Sparse) -> Array:
        labels = np.empty(b := len(block.indptr) - 1, np.int32)
        tile = max(1, min(b, SCORES_AT_ONCE // len(self.offsets)))
        _assign(self, *_parts(block), aligned((tile, len(self.offsets)), np.float32, None), labels)
        return labels

    def squares(self, block: Sparse, labels: Array) -> Array:
        """Each row's squared distance from its centre."""
        _measure(self, *_parts(block), labels, squares := np.empty(len(labels)))
        return squares

    def sums(self, block: Sparse, weights: Array, labels: Array) -> tuple[Array, Array]:
        """Each centre's weight and cost (k, 2), and its weighted rows less itself (k, d)."""
        k = len(self.centers)
        order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")  # By radix.
        totals, shifts = np.zeros((k, 2)), np.empty(self.centers.shape)
        sizes = np.bincount(labels, minlength=k)
        _add_up(self, *_parts(block), weights, order, sizes, totals, shifts)
        return totals, shifts


def few_labels(centers: Array, block: Sparse) -> Array:
    """Label rows that have so few entries that most columns need not be laid out."""
    columns, indices = np.unique(block.indices, return_inverse=True)
    parts = block.data, indices.astype(block.indices.dtype), block.indptr
    return Search.of(centers, columns).labels(Parts(*parts))


def _parts(block: Sparse) -> tuple[Array, Array, Array]:
    return frozen(block.data), frozen(block.indices), frozen(block.indptr)


@compiled
def _lay_out(centers: Array, factor: float, panels: Array) -> None:
    k, d = centers.shape
    for p in range(len(panels)):
        for start in range(0, d, 64):
            for lane in range(LANES):
                center, target = centers[min(p * LANES + lane, k - 1)], panels[p, :, lane]
                for j in range(np.uint64(start), np.uint64(min(start + 64, d))):
                    target[j] = factor * center[j]


@inlined
def _score(search: Search, data: Array, indices: Array, indptr: Array, scores: Array) -> None:
    ahead, last = np.uint64(ENTRIES_AHEAD), np.uint64(len(indices) - 1)
    for p in range(len(search.panels)):
        panel = search.panels[p]
        for i in range(len(indptr) - 1):
            even, odd = simd.load(search.offsets, p * LANES), simd.full_like(panel, 0.0)
            for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                simd.prefetch(panel, indices[min(entry + ahead, last)] * LANES)
                value = simd.full_like(panel, data[entry] * search.scale)
                even, odd = odd, simd.fma(value, simd.load(panel, indices[entry] * LANES), even)
            simd.store(scores[i], p * LANES, even + odd)


@inlined
def _exact_score(search: Search, values: Array, columns: Array, c: int) -> float:
    product, center = 0.0, search.centers[c]
    for entry in range(len(values)):
        product += values[entry] * center[np.uint64(columns[entry])]
    return search.norms[c] - 2 * product


@inlined
def _product(left: Array, right: Array) -> float:
    sums = simd.load_wide_part(left, 0, 0)
    for at in range(0, len(left), 8):
        count = len(left) - at
        sums = simd.fma(
            simd.load_wide_part(left, at, count), simd.load_wide_part(right, at, count), sums
        )
    return simd.total(sums)


@inlined
def _length(values: Array) -> float:
    """Squared."""
    return _product(values, values)


@inlined
def _fetch(data: Array, indices: Array, indptr: Array, i: int) -> None:
    for entry in range(indptr[i], indptr[i + 1] + LANES, LANES):
        simd.prefetch(data, entry)
        simd.prefetch(indices, entry)


@compiled
def _assign(
    search: Search, data: Array, indices: Array, indptr: Array, scores: Array, labels: Array
) -> None:
    k, width = len(search.centers), scores.shape[1]
    for start in range(0, len(labels), len(scores)):
        _score(search, data, indices, indptr[start : start + len(scores) + 1], scores)
        for i in range(start, min(start + len(scores), len(labels))):
            values, columns = data[indptr[i] : indptr[i + 1]], indices[indptr[i] : indptr[i + 1]]
            # No sum is larger than this, and each of its terms is rounded once.
            size = (2 * np.sqrt(_length(values)) + search.reach) * search.scale
            own, error = scores[i - start], (len(values) + 4) * 2.0**-23 * size + TINY
            limit = least_above(own, 0, width, -np.inf) + error
            label, least, count = 0, np.inf, 0
            for at in range(0, k, LANES):
                bits = simd.at_most(simd.load(own, at), simd.full_like(own, limit))
                bits = (bits if size < HUGE else -1) & ((1 << min(LANES, k - at)) - 1)
                while bits:
                    c, bits = at + simd.lowest_bit(bits), bits & (bits - 1)
                    if count == 1:  # The first candidate is only measured once it has a rival.
                        least = _exact_score(search, values, columns, label)
                    score = _exact_score(search, values, columns, c) if count else -np.inf
                    if score < least:
                        label, least = c, score
                    count += 1
            labels[i] = label


@compiled
def _measure(
    search: Search, data: Array, indices: Array, indptr: Array, labels: Array, squares: Array
) -> None:
    for i in range(len(labels)):
        values, columns = data[indptr[i] : indptr[i + 1]], indices[indptr[i] : indptr[i + 1]]
        squares[i] = max(_length(values) + _exact_score(search, values, columns, labels[i]), 0.0)


@compiled
def _add_up(
    search: Search,
    data: Array,
    indices: Array,
    indptr: Array,
    weights: Array,
    order: Array,
    sizes: Array,
    totals: Array,
    shifts: Array,
) -> None:
    """One cluster at a time, whose centre and sums then stay in the cache."""
    first = 0
    for c in range(len(sizes)):
        target, center, total, cost = shifts[c], search.centers[c], 0.0, 0.0
        rows, first = order[first : first + sizes[c]], first + sizes[c]
        for j in range(len(target)):
            target[j] = 0
        for m in range(len(rows)):
            _fetch(data, indices, indptr, rows[min(m + ROWS_AHEAD, len(rows) - 1)])
            i = rows[m]
            weight = weights[i] if len(weights) else 1.0
            for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                target[np.uint64(indices[entry])] += weight * data[entry]
            total, cost = total + weight, cost + weight * _length(data[indptr[i] : indptr[i + 1]])
        cost += total * search.norms[c] - 2 * _product(target, center)
        for j in range(len(target)):
            target[j] -= total * center[j]
        totals[c, 0], totals[c, 1] = total, max(cost, 0.0)
