"""The E-step of k-means on dense rows: each row's nearest centre, and each centre's sums.

The search is in float32, and near ties are settled in float64, so a label is the exact nearest
centre for any input type. Lower bounds on the distance to each group of centres (Ding et al.,
"Yinyang K-Means", 2015) skip most of the search in later iterations. They never change a label,
and sums are taken afresh in row order, so the result is the same to the bit without them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array
from distcluster.kernels import simd
from distcluster.kernels.jit import compiled, inlined
from distcluster.kernels.panels import score_rows
from distcluster.kernels.simd import LANES

WIDE = 8  # Lanes in float64.
_SLACK = 1e-6  # Covers the rounding of a bound to float32.


class Search(NamedTuple):
    """Centres prepared for the search. `D` is `d` padded with zeros to a multiple of 8."""

    centers: Array  # (k, D) float64
    origin: Array  # (D,) float64
    scale: float  # Panels, scores and bounds are of (x - origin) * scale.
    panels: Array  # (P, d + 1, 16)
    center_at: Array  # (16 P,) the centre in each slot of the panels
    group_of: Array  # (k,)
    groups: int  # At most 16
    span: int  # Slots in a group
    rounding: float


class Scratch(NamedTuple):
    """Room for a tile of `t` rows."""

    rows: Array  # (t, D) float32
    scores: Array  # (t, 16 P) float32
    norms: Array  # (t,)
    needs: Array  # (t,) a bit for each group that the row must search
    needy: Array  # (t + 1,) the rows with any
    chosen: Array  # (t + 1,)
    lows: Array  # (16,) float32


@inlined
def _squared_distance(X: Array, i: int, centers: Array, j: int) -> float:
    d = X.shape[1]
    row, center, whole = i * d, j * centers.shape[1], d - d % WIDE
    sums = simd.full_like(centers, 0.0)
    for at in range(0, whole, WIDE):
        gap = simd.load_wide(X, row + at) - simd.load(centers, center + at)
        sums = simd.fma(gap, gap, sums)
    if whole < d:
        gap = simd.load_wide_part(X, row + whole, d - whole) - simd.load(centers, center + whole)
        sums = simd.fma(gap, gap, sums)
    return simd.total(sums)  # type: ignore[no-any-return]


@inlined
def _add_gap(X: Array, i: int, weight: float, centers: Array, j: int, shifts: Array) -> None:
    d = X.shape[1]
    row, center, whole = i * d, j * centers.shape[1], d - d % WIDE
    weights = simd.full_like(centers, weight)
    for at in range(0, whole, WIDE):
        gap = simd.load_wide(X, row + at) - simd.load(centers, center + at)
        simd.store(shifts, center + at, simd.fma(gap, weights, simd.load(shifts, center + at)))
    if whole < d:
        at = center + whole
        gap = simd.load_wide_part(X, row + whole, d - whole) - simd.load(centers, at)
        simd.store(shifts, at, simd.fma(gap, weights, simd.load(shifts, at)))


@inlined
def to_frame(X: Array, i: int, origin: Array, scale: float, rows: Array, r: int) -> float:
    """Put `(X[i] - origin) * scale` into `rows[r]`, and return its squared length."""
    d = X.shape[1]
    sums, scales = simd.full_like(origin, 0.0), simd.full_like(origin, scale)
    for at in range(0, d, WIDE):
        part = (simd.load_wide_part(X, i * d + at, d - at) - simd.load(origin, at)) * scales
        simd.store(rows, r * rows.shape[1] + at, part)
        sums = simd.fma(part, part, sums)
    return simd.total(sums)  # type: ignore[no-any-return]


@inlined
def _lowest_above(scores: Array, start: int, stop: int, floor: float) -> float:
    infinite, floors = simd.full_like(scores, np.inf), simd.full_like(scores, floor)
    lows = infinite
    for at in range(start, stop, LANES):
        part = simd.load(scores, at)
        lows = simd.minimum(lows, simd.where_at_most(part, floors, infinite, part))
    return simd.smallest(lows)  # type: ignore[no-any-return]


@compiled
def _settle_tie(X: Array, i: int, search: Search, scores: Array, needs: int, limit: float) -> int:
    """Return the exactly nearest, and then the first, of the centres that score under `limit`."""
    label, least = 0, np.inf
    for slot in range(len(search.centers)):
        if needs >> (slot // search.span) & 1 and not scores[slot] > limit:
            j = search.center_at[slot]
            distance = _squared_distance(X, i, search.centers, j)
            if distance < least or (distance == least and j < label):
                label, least = j, distance
    return label


@inlined
def _choose(
    X: Array, i: int, r: int, search: Search, scratch: Scratch, bounds: Array, drift: Array
) -> int:
    """Pick the label of `X[i]` from the tile's row `r` of scores, and renew its bounds."""
    scores, lows, span, needs = scratch.scores, scratch.lows, search.span, scratch.needs[r]
    start, stop = r * scores.shape[1], (r + 1) * scores.shape[1]
    best, second, group, bits = np.float32(np.inf), np.float32(np.inf), 0, needs
    while bits:
        g = simd.lowest_bit(bits)
        bits &= bits - 1
        part = simd.load(scores, start + g * span)
        for at in range(start + g * span + LANES, min(start + (g + 1) * span, stop), LANES):
            part = simd.minimum(part, simd.load(scores, at))
        low = lows[g] = simd.smallest(part)
        group = g if low < best else group
        second, best = min(second, max(best, low)), min(best, low)

    first, last = start + group * span, min(start + (group + 1) * span, stop)
    slot, hits, repeated = 0, 0, 0
    for at in range(first, last, LANES):
        found = simd.at_most(simd.load(scores, at), simd.full_like(scores, best))
        slot = at - start + simd.lowest_bit(found) if found else slot
        repeated |= found & (found - 1)
        hits += found != 0
    runner_up = _lowest_above(scores, first, last, best)
    norm = scratch.norms[r]
    limit = best + 3 * search.rounding * (norm + (norm + best) / 4) + 1e-30
    if min(second, runner_up) > limit and hits == 1 and not repeated and norm < 1e30:
        label, lows[group] = search.center_at[slot], runner_up
    else:  # The group's bound then counts the row's own centre too, which is safe.
        label = _settle_tie(X, i, search, scores[r], needs, limit if norm < 1e30 else np.inf)

    shrink = np.float32(1 - search.rounding)
    offset, bits = np.float32(norm * shrink - 1e-30), needs if len(bounds) else 0
    while bits:
        g = simd.lowest_bit(bits)
        bits &= bits - 1
        bound = np.sqrt(max(lows[g] + offset, np.float32(0)) * shrink) if norm < 1e30 else 0
        bounds[i * search.groups + g] = (bound + drift[g]) * (1 - _SLACK)
    return label  # type: ignore[no-any-return]


@compiled
def assign_dense(
    X: Array,
    weights: Array,
    search: Search,
    scratch: Scratch,
    warm: bool,
    labels: Array,
    bounds: Array,
    drift: Array,
    distances: Array,
    shifts: Array,
    totals: Array,
) -> int:
    """Fill `labels` (b,) and squared `distances` (b,), and return a checksum of the labels.

    If `warm`, `labels` and `bounds` (b * groups + 16,) come from an earlier call. `drift` (16,) is
    how far each group has moved in all; a bound is kept with the drift of its time added.
    Each centre's weighted rows, less the centre, are added to `shifts` (k, D), and their weight and
    cost to `totals` (k, 2). Empty `weights`, `bounds` or `shifts` are left out.
    """
    centers, groups, needs, needy = search.centers, search.groups, scratch.needs, scratch.needy
    everything, panels_in_group, checksum = (1 << groups) - 1, search.span // LANES, 0
    drifts = simd.load(drift, 0)
    for start in range(0, len(X), len(needs)):
        size, count = min(len(needs), len(X) - start), 0
        for r in range(size):
            i, need = start + r, everything
            if warm:
                distance = distances[i] = _squared_distance(X, i, centers, labels[i])
                reach = simd.full_like(drift, np.sqrt(np.float32(distance * search.scale**2)))
                need &= simd.at_most(simd.load(bounds, i * groups), reach + drifts)
                needs[r] = need | 1 << search.group_of[labels[i]]
            else:
                needs[r] = need
            needy[count] = r
            count += need != 0

        for r in needy[:count]:
            scratch.norms[r] = to_frame(X, start + r, search.origin, search.scale, scratch.rows, r)
        for g in range(groups):
            wanted = 0
            for r in needy[:count]:
                scratch.chosen[wanted] = r
                wanted += needs[r] >> g & 1
            for p in range(g * panels_in_group, min((g + 1) * panels_in_group, len(search.panels))):
                score_rows(
                    scratch.rows,
                    scratch.chosen,
                    wanted,
                    search.panels,
                    p,
                    scratch.scores,
                    p * LANES,
                )
        for r in needy[:count]:
            i = start + r
            label = _choose(X, i, r, search, scratch, bounds, drift)
            if not warm or label != labels[i]:
                labels[i], distances[i] = label, _squared_distance(X, i, centers, label)

        for i in range(start, start + size if len(shifts) else start):
            label, weight = labels[i], weights[i] if len(weights) else 1.0
            _add_gap(X, i, weight, centers, label, shifts)
            totals[label, 0] += weight
            totals[label, 1] += weight * distances[i]
            checksum = checksum * 1_000_003 + (label if weight else 0)
    return checksum


@compiled
def assign_sparse(
    data: Array,
    indices: Array,
    indptr: Array,
    weights: Array,
    transposed: Array,
    norms: Array,
    scores: Array,
    labels: Array,
    distances: Array,
    sums: Array,
    totals: Array,
) -> int:
    """As `assign_dense` for CSR rows, from the centres `transposed` (d, K) and their `norms` (K,).

    `K` is `k` padded to a multiple of 8. `sums` (k, d) gets the weighted rows themselves.
    """
    width, checksum = len(norms), 0
    for i in range(len(labels)):
        length = 0.0
        for at in range(0, width, WIDE):
            simd.store(scores, at, simd.load(norms, at))
        for entry in range(indptr[i], indptr[i + 1]):
            value = np.float64(data[entry])
            length += value * value
            factor, column = simd.full_like(norms, -2 * value), indices[entry] * width
            for at in range(0, width, WIDE):
                part = simd.fma(factor, simd.load(transposed, column + at), simd.load(scores, at))
                simd.store(scores, at, part)
        label, least = 0, scores[0]
        for j in range(1, width):
            if scores[j] < least:
                label, least = j, scores[j]
        labels[i], distances[i] = label, max(length + least, 0.0)
        if len(sums):
            weight = weights[i] if len(weights) else 1.0
            for entry in range(indptr[i], indptr[i + 1]):
                sums[label, indices[entry]] += weight * data[entry]
            totals[label, 0] += weight
            totals[label, 1] += weight * distances[i]
            checksum = checksum * 1_000_003 + (label if weight else 0)
    return checksum
