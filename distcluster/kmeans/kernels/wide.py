"""The search for the nearest centre when rows are long: a panel of 16 centres at a time.

Scores come from int16 products, and only for the groups of panels that a row's bounds leave open.
"""

from typing import NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.simd import LANES, ROWS_AT_ONCE, fma, full_like
from distcluster.simd.exact import HUGE, SLACK, TINY, least_above, nearer, squared_distance
from distcluster.simd.frame import Frame, padded
from distcluster.simd.int16 import LENGTH, product_error, round_row, six_products
from distcluster.simd.jit import inlined


class Scratch(NamedTuple):
    rows: Array  # (t, D / 2) pairs of int16, with `d` padded to a multiple of 16
    row: Array  # (1, D) float32
    norms: Array  # (t,) |x|²
    units: Array  # (t,) what one step of the row's integers stands for
    scores: Array  # (t, 16 P) |x - c|² - |x|²
    lows: Array  # (t, 16) the least score in each group
    needy: Array  # (t + 1,) the rows to search
    needs: Array  # (t + 1,) their groups
    chosen: Array  # (t + 1,) those that search the current group


class Search(NamedTuple):
    """Centres prepared for the search. Scores and bounds are of `(x - origin) * scale`."""

    centers: Array  # (k, ·) float64
    origin: Array
    scale: float
    panels: Array  # (P, ceil(d / 2), 16) pairs of int16
    factors: Array  # (16 P,) what one step of a centre's integers stands for, times -2
    norms: Array  # (16 P,) |c|²
    rounding: float
    center_at: Array  # (k,) the centre in each slot of the panels
    group_of: Array  # (k,)
    span: int  # Slots in a group
    groups: int  # At most 16

    @classmethod
    def of(cls, centers: Array, frame: Frame, order: Array) -> Search:
        (k, d), points = centers.shape, frame.apply(centers[order])
        count, squares = -(-k // LANES), np.einsum("ij,ij->i", points, points)
        units = np.sqrt(squares + TINY) / LENGTH
        shorts = np.zeros((count * LANES, d + d % 2), np.int16)
        shorts[:k, :d] = np.rint(points / units[:, None])
        panels = aligned((count, shorts.shape[1] // 2, LANES), np.int32, None)
        panels[:] = shorts.view(np.int32).reshape(count, LANES, -1).transpose(0, 2, 1)
        factors, norms = (padded(x, LANES, np.float32) for x in (-2 * units, squares))
        norms[k:] = np.inf
        span, group_of = LANES * -(-count // LANES), np.empty(k, np.int64)
        group_of[order] = np.arange(k) // span
        # Twice the product, and |x| |c| <= |x| (|x| + distance) <= 2 |x|² + distance² / 2.
        rounding = 4 * product_error(d)
        frame_parts = padded(centers), padded(frame.origin), frame.scale
        return cls(
            *frame_parts, panels, factors, norms, rounding, order, group_of, span, -(-k // span)
        )

    def scratch(self) -> Scratch:
        t = min(240, max(48, min(2**18 // len(self.norms), 2**16 // len(self.origin))))
        width = -(-len(self.origin) // LANES) * LANES
        rows, row = np.empty((t, width // 2), np.int32), aligned((1, width), np.float32)
        scores, lows = (aligned((t, size), np.float32, None) for size in (len(self.norms), LANES))
        norms, units = np.empty((2, t), np.float32)
        needy, needs, chosen = np.empty((3, t + 1), np.uint32)
        return Scratch(rows, row, norms, units, scores, lows, needy, needs, chosen)


@inlined
def _score(prepared: Search, scratch: Scratch, count: int, p: int) -> None:
    """Score the first `count` chosen rows against panel `p`."""
    for at in range(0, count, ROWS_AT_ONCE):
        six = scratch.chosen[at:count]
        s0, s1, s2, s3, s4, s5 = six_products(scratch.rows, six, prepared.panels, p)
        last = len(six) - 1
        _keep(prepared, scratch, p, six[0], s0)
        _keep(prepared, scratch, p, six[min(1, last)], s1)
        _keep(prepared, scratch, p, six[min(2, last)], s2)
        _keep(prepared, scratch, p, six[min(3, last)], s3)
        _keep(prepared, scratch, p, six[min(4, last)], s4)
        _keep(prepared, scratch, p, six[min(5, last)], s5)


@inlined
def _keep(prepared: Search, scratch: Scratch, p: int, m: int, sums: Array) -> None:
    dots = simd.to_float(sums) * simd.broadcast(scratch.units, m)
    scores = fma(dots, simd.load(prepared.factors, p * LANES), simd.load(prepared.norms, p * LANES))
    simd.store(scratch.scores, m * scratch.scores.shape[1] + p * LANES, scores)


@inlined
def _choose(X: Array, i: int, prepared: Search, scratch: Scratch, m: int) -> int:
    """Return the label of `X[i]`, and leave in `lows[m]` the least score of the others."""
    scores = scratch.scores[m]
    norm = scratch.norms[m]
    span = prepared.span
    k = len(prepared.centers)
    lows = simd.load(scratch.lows, m * LANES)
    best = simd.smallest(lows)
    limit = best + 2.2 * prepared.rounding * (norm + (norm + best) / 4) + TINY
    label, least, count, limits = 0, np.inf, 0, full_like(scores, limit)
    if not norm < HUGE:
        for j in range(k):
            label, least = nearer(X, i, prepared.centers, j, label, least)
        return label
    groups = simd.at_most(lows, limits)
    while groups:
        g = simd.lowest_bit(groups)
        groups &= groups - 1
        for at in range(g * span, min((g + 1) * span, k), LANES):
            bits = simd.at_most(simd.load(scores, at), limits)
            while bits:
                j = prepared.center_at[np.uint64(at + simd.lowest_bit(bits))]
                bits &= bits - 1
                if count == 1:  # The first candidate is only measured once it has a rival.
                    label, least = nearer(X, i, prepared.centers, label, label, least)
                label, least = (
                    nearer(X, i, prepared.centers, j, label, least) if count else (j, least)
                )
                count += 1
    if count == 1:  # Otherwise the group's bound counts the row's own centre too, which is safe.
        g = prepared.group_of[label]
        scratch.lows[m, g] = least_above(scores, g * span, min((g + 1) * span, k), best)
    return label


@inlined
def _in_doubt(
    prepared: Search,
    X: Array,
    warm: bool,
    labels: Array,
    bounds: Array,
    drift: Array,
    needy: Array,
    needs: Array,
) -> int:
    """List the rows to search, each with a bit for every group that may hold a nearer centre."""
    count, groups = 0, prepared.groups
    for r in range(len(X)):
        need = (1 << groups) - 1
        if warm:
            square = squared_distance(X, r, prepared.centers, labels[r])
            reach = full_like(drift, np.sqrt(square) * prepared.scale) + simd.load(drift, 0)
            need &= simd.at_most(simd.load(bounds, r * groups), reach)
        needy[np.uint64(count)], needs[np.uint64(count)] = r, need
        count += need != 0
    return count


@inlined
def search(
    prepared: Search,
    scratch: Scratch,
    X: Array,
    warm: bool,
    labels: Array,
    squares: Array,
    bounds: Array,
    drift: Array,
) -> None:
    """Renew each row's label and bounds, in the groups that its bounds leave in doubt."""
    needy, needs = scratch.needy, scratch.needs
    needy = needy[: _in_doubt(prepared, X, warm, labels, bounds, drift, needy, needs)]
    scores, lows, span, groups = scratch.scores, scratch.lows, prepared.span, prepared.groups
    width, zero, infinite = scores.shape[1], full_like(lows, 0.0), full_like(lows, np.inf)
    for m in range(len(needy)):
        scratch.norms[m], scratch.units[m] = round_row(
            X, needy[m], prepared.origin, prepared.scale, scratch.row, scratch.rows, m
        )
        needs[m] |= 1 << prepared.group_of[labels[needy[m]]]
        simd.store(lows, m * LANES, infinite)
    for g in range(groups):
        count, first, last = 0, g * span, min((g + 1) * span, width)
        for m in range(len(needy)):
            scratch.chosen[np.uint64(count)] = m
            count += needs[m] >> g & 1
        for p in range(first // LANES, last // LANES):
            _score(prepared, scratch, count, p)
        for m in scratch.chosen[:count]:
            part = simd.load(scores, m * width + first)
            for at in range(first + LANES, last, LANES):
                part = simd.minimum(simd.load(scores, m * width + at), part)
            lows[m, g] = simd.smallest(part)
    for m in range(len(needy)):
        labels[needy[m]] = _choose(X, needy[m], prepared, scratch, m)
    shrink = full_like(lows, 1 - prepared.rounding)
    for m in range(len(needy) if len(bounds) else 0):
        norm, at = simd.broadcast(scratch.norms, m), needy[m] * groups
        lowest = fma(norm, shrink, simd.load(lows, m * LANES)) - full_like(lows, TINY)
        lowest = simd.where_at_most(norm, full_like(lows, HUGE), lowest * shrink, zero)
        renewed = (simd.sqrt(simd.maximum(lowest, zero)) + simd.load(drift, 0)) * full_like(
            lows, SLACK
        )
        simd.store(bounds, at, simd.where_bits(needs[m], renewed, simd.load(bounds, at)))
