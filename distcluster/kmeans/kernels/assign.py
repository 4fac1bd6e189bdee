"""The E-step of k-means: each row's nearest centre, and each centre's sums.

A fast search in low precision finds the candidates, and near ties are settled in float64, so a
label is the exact nearest centre for any input type. Lower bounds on the distance to each group
of other centres (Hamerly, 2010; Ding et al., 2015) skip most of the search in later iterations.
They never change a label, and sums are taken afresh in row order, so the result is the same to
the bit without them.
"""

from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.kmeans.kernels import narrow, wide
from distcluster.simd.exact import add_gap, nearer, prefetch_row, squared_distance
from distcluster.simd.jit import by_type, compiled

_search = by_type({narrow.Search: narrow.search, wide.Search: wide.search})


@compiled
def assign_dense(
    X: Array,
    weights: Array,
    search: Any,
    scratch: Any,
    warm: bool,
    labels: Array,
    distances: Array,
    bounds: Array,
    drift: Array,
    shifts: Array,
    totals: Array,
) -> None:
    """Fill `labels` (b,) and squared `distances` (b + 8,).

    If `warm`, those and `bounds` (b * groups + 16,) come from an earlier call. `drift` (2, 16) is
    how far each group has moved in all, and since that call; a bound is kept with the total drift
    of its time added. Each centre's weighted rows, less the centre, are added to `shifts` (k, D),
    and their weight and cost to `totals` (k, 2). Empty `weights`, `bounds` or `shifts` are unused,
    and without those `distances` may be empty too.
    """
    centers, tile = search.centers, len(scratch.rows)
    for start in range(0, len(X), tile):
        rows, own, squares = X[start : start + tile], labels[start:], distances[start:]
        _search(search, scratch, rows, warm, own, squares, bounds[start * search.groups :], drift)
        amounts = weights[start:]
        for r in range(0 if len(shifts) else len(rows)):
            if len(distances):
                squares[r] = squared_distance(rows, r, centers, own[r])
            prefetch_row(rows, tile + r)
        for r in range(len(rows) if len(shifts) else 0):
            label, weight = own[r], amounts[r] if len(amounts) else 1.0
            squares[r] = square = add_gap(rows, r, weight, centers, label, shifts, label)
            totals[label, 0] += weight
            totals[label, 1] += weight * square
            prefetch_row(rows, tile + r)


@compiled
def by_brute_force(X: Array, centers: Array, labels: Array, squares: Array) -> None:
    for i in range(len(X)):
        label, least = 0, np.inf
        for j in range(len(centers)):
            label, least = nearer(X, i, centers, j, label, least)
        labels[i], squares[i] = label, least


@compiled
def add_up(
    X: Array, weights: Array, centers: Array, labels: Array, shifts: Array, totals: Array
) -> None:
    """As `assign_dense`, for rows whose labels are known."""
    for i, label in enumerate(labels):
        weight = weights[i] if len(weights) else 1.0
        totals[label, 0] += weight
        totals[label, 1] += weight * add_gap(X, i, weight, centers, label, shifts, label)
