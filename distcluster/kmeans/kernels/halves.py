"""Each cluster's sums, and those of a part of it that may be worth a centre of its own."""

from typing import NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.kmeans.kernels.screen import Screen, room_for
from distcluster.simd import LANES
from distcluster.simd.exact import TINY, WIDE, add_gap, to_frame
from distcluster.simd.jit import compiled, frozen, inlined

POWER_STEPS = 2  # From the farthest row towards the principal axis.
CUTS = 32  # Places along that axis where a split is tried.


class Sums(NamedTuple):
    labels: Array  # (g,)
    weights: Array  # (g,)
    costs: Array  # (g,)
    shifts: Array  # (g, d) weighted sums of rows less their centre
    partial: Array  # (g,) whether this is only such a part, of rows that are also in a whole


class _Room(NamedTuple):
    sums: Array  # (1, ·) float64
    center: Array  # (·,) float64
    row: Array  # (1, D) float32, as are the next two
    axis: Array
    image: Array
    along: Array  # (b,) each row's place on the axis
    bins: Array  # (2, CUTS)


def sums_of(
    screen: Screen, X: Array, weights: Array, labels: Array, squares: Array, share: float
) -> Sums:
    """Sum rows (b, d) by their labels, and halve that `share` of clusters which costs most."""
    order = np.argsort(labels, kind="stable")
    edges = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))
    costs, present = (
        np.add.reduceat((weights * squares)[order], edges[:-1]),
        labels[order[edges[:-1]]],
    )
    # Rows that have strayed from other blocks' clusters make many tiny groups, so rows are counted.
    least = np.quantile(costs, 1 - share, weights=np.diff(edges), method="inverted_cdf")
    halved = (costs >= least) & (costs > 0) & (np.diff(edges) > 1) & (share > 0)
    numbers, (b, d), width = np.repeat(present, 1 + halved), X.shape, screen.centers.shape[1]
    shifts = np.empty((len(numbers), width), screen.centers.dtype)
    sums = Sums(
        numbers,
        np.empty(len(numbers)),
        np.repeat(costs, 1 + halved),
        shifts,
        np.diff(numbers, prepend=-1) == 0,
    )
    wide, (row, axis, image) = aligned((2, width), float), room_for(3, d)[:, None]
    room = _Room(wide[:1], wide[1], row, axis, image, np.empty(b), np.empty((2, CUTS)))
    _sum(screen, frozen(X), frozen(weights), squares, order, edges, room, sums)
    return sums._replace(shifts=shifts[:, :d])


@inlined
def _dot(left: Array, right: Array) -> float:
    sums = simd.full_like(left, 0.0)
    for at in range(0, left.size, LANES):
        sums = simd.fma(simd.load(left, at), simd.load(right, at), sums)
    return simd.total(sums)


@inlined
def _project(X: Array, weights: Array, rows: Array, far: int, scale: float, room: _Room) -> None:
    """Find each row's place `along` an axis on which the cluster is long."""
    to_frame(X, far, room.center, scale, room.image, 0)
    reach, heaviest = np.sqrt(_dot(room.image, room.image) + TINY), TINY
    for i in rows:
        heaviest = max(heaviest, weights[i])
    for step in range(POWER_STEPS + 1):
        unit = simd.full_like(room.row, 1 / np.sqrt(_dot(room.image, room.image) + TINY))
        for at in range(0, room.row.size, LANES):
            simd.store(room.axis, at, simd.load(room.image, at) * unit)
            simd.store(room.image, at, simd.full_like(room.row, 0.0))
        for i in rows:
            to_frame(X, i, room.center, scale, room.row, 0)
            room.along[i] = along = _dot(room.row, room.axis) / reach
            pull = simd.full_like(room.row, along * weights[i] / heaviest)
            for at in range(0, room.row.size * (step < POWER_STEPS), LANES):
                simd.accumulate(room.image, at, simd.load(room.row, at) * pull)
    for i in rows:  # From [-1, 1] to the number of a bin.
        room.along[i] = min(CUTS - 1, (1 + room.along[i]) * CUTS / 2) if room.along[i] > -1 else 0


@inlined
def _best_cut(weights: Array, rows: Array, room: _Room) -> int:
    bins, weight, moment = room.bins, 0.0, 0.0
    bins[:] = 0
    for i in rows:
        bins[0, int(room.along[i])] += weights[i]
        bins[1, int(room.along[i])] += weights[i] * room.along[i]
        weight, moment = weight + weights[i], moment + weights[i] * room.along[i]
    best, most, below, excess = CUTS, 0.0, 0.0, 0.0
    for cut in range(1, CUTS):
        below, excess = below + bins[0, cut - 1], excess + bins[1, cut - 1]
        gain = (excess - below * moment / weight) ** 2 / (below * (weight - below))
        if 0 < below < weight * (1 - 1e-9) and gain > most:
            best, most = cut, gain
    return best


@compiled
def _sum(
    screen: Screen,
    X: Array,
    weights: Array,
    squares: Array,
    order: Array,
    edges: Array,
    room: _Room,
    to: Sums,
) -> None:
    group, cut = -1, 0
    for record, label in enumerate(to.labels):
        group += not to.partial[record]
        rows = order[edges[group] : edges[group + 1]]
        if to.partial[record]:
            far = rows[0]
            for i in rows:
                far = (
                    i if (weights[i] > 0) * squares[i] > (weights[far] > 0) * squares[far] else far
                )
            for at in range(0, len(room.center), WIDE):
                simd.store(room.center, at, simd.load_wide(screen.centers[label], at))
            _project(X, weights, rows, far, screen.scale, room)
            cut = _best_cut(weights, rows, room)
        room.sums[:], to.weights[record] = 0, 0
        for place, i in enumerate(rows):
            if not to.partial[record]:
                coming = order[min(edges[group] + place + 2, len(order) - 1)] * X.shape[1]
                for at in range(0, X.shape[1], simd.BYTES // X.itemsize):
                    simd.prefetch(X, coming + at)
            elif room.along[i] < cut:
                continue
            add_gap(X, i, weights[i], screen.centers, label, room.sums, 0)
            to.weights[record] += weights[i]
        for at in range(0, room.sums.size, WIDE):
            simd.store(to.shifts[record], at, simd.load(room.sums, at))
