"""The search for the nearest centre when rows are short: 16 rows at a time, one in each lane."""

from typing import NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.simd import LANES, broadcast, fma, full_like
from distcluster.simd.exact import HUGE, SLACK, TINY, WIDE, nearer, to_frame
from distcluster.simd.frame import Frame, padded
from distcluster.simd.jit import compiled, inlined

AT_ONCE = 4  # Centres, whose sums hide the latency of a multiply-add.
TILE = 256  # Rows, which stay in the first-level cache when packed.


class Scratch(NamedTuple):
    rows: Array  # (t, D) float32
    panel: Array  # (D, 16)
    results: Array  # (2, 16) labels and bounds
    needy: Array  # (t + 1,) the rows to search


class Search(NamedTuple):
    """Centres prepared for the search. Terms and bounds are of `(x - origin) * scale`."""

    centers: Array  # (k, D) float64
    origin: Array  # (D,) float64
    scale: float
    terms: Array  # (ceil(k / 4), d + 1, 4) float32: -2c and then |c|²
    rounding: float
    center_at: Array
    span: int
    groups: int = 1

    @classmethod
    def of(cls, centers: Array, frame: Frame, order: Array) -> Search:
        (k, d), points = centers.shape, frame.apply(centers)
        terms = np.zeros((-(-k // AT_ONCE) * AT_ONCE, d + 1), np.float32)
        terms[:k, :d], terms[:k, d] = -2 * points, np.einsum("ij,ij->i", points, points)
        terms[k:, d] = np.inf
        terms = terms.reshape(-1, AT_ONCE, d + 1).transpose(0, 2, 1).copy()
        # A score's terms are at most (|x| + |c|)² <= 8|x|² + 2 distance², and their errors add at
        # random. So its error is within `rounding` times |x|² + distance² / 4.
        rounding = 8 * (d**0.5 + 4) * 2.0**-24
        return cls(padded(centers), padded(frame.origin), frame.scale, terms, rounding, order, k)

    def scratch(self) -> Scratch:
        width = len(self.origin)
        room = aligned((TILE * width + (width + 2) * LANES,), np.float32, None)
        lanes = room[TILE * width :].reshape(-1, LANES)
        rows = room[: TILE * width].reshape(TILE, width)
        return Scratch(rows, lanes[:width], lanes[width:], np.empty(TILE + 1, np.uint32))


@inlined
def _rank(
    score: Array, number: Array, best: Array, second: Array, label: Array
) -> tuple[Array, ...]:
    label = simd.where_at_most(best, score, label, number)
    return simd.minimum(score, best), simd.minimum(simd.maximum(score, best), second), label


@compiled
def _settle(X: Array, i: int, centers: Array) -> int:
    label, least = 0, np.inf
    for j in range(len(centers)):
        label, least = nearer(X, i, centers, j, label, least)
    return label


@inlined
def _in_doubt(
    size: int, scale: float, warm: bool, squares: Array, bounds: Array, drift: Array, needy: Array
) -> int:
    """List the rows to search. Their last distances, plus the longest move, bound the new ones."""
    count, scales = 0, full_like(squares, scale)
    moved = full_like(squares, np.float64(drift[0, 0]) + drift[1, 0])
    for start in range(0, size, WIDE):
        bits = (1 << min(WIDE, size - start)) - 1
        if warm:
            reach = fma(simd.sqrt(simd.load(squares, start)), scales, moved)
            bits &= simd.at_most(simd.load_wide(bounds, start), reach)
        for lane in range(WIDE if bits else 0):
            needy[np.uint64(count)] = start + lane
            count += bits >> lane & 1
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
    """Renew the label and the bound of each row whose bound leaves its label in doubt."""
    rows, panel, results, needy = scratch
    needy = needy[: _in_doubt(len(X), prepared.scale, warm, squares, bounds, drift, needy)]
    terms, d, width = prepared.terms, X.shape[1], rows.shape[1]
    zero = full_like(rows, 0.0)
    one = full_like(rows, 1.0)
    rounding = full_like(rows, prepared.rounding)
    for m in range(len(needy)):
        to_frame(X, needy[m], prepared.origin, prepared.scale, rows, m)
    for start in range(0, len(needy), LANES):
        for lane in range(0, LANES, WIDE):
            for j in range(0, width, WIDE):
                simd.transpose_8x8(
                    rows, (start + lane) * width + j, width, panel, j * LANES + lane, LANES
                )
        best = second = full_like(rows, np.inf)
        label = number = norm = zero
        for four in range(0, terms.size, (d + 1) * AT_ONCE):
            at = four + d * AT_ONCE
            s0, s1 = broadcast(terms, at), broadcast(terms, at + 1)
            s2, s3 = broadcast(terms, at + 2), broadcast(terms, at + 3)
            for j in range(d):
                x, at = simd.load(panel, j * LANES), four + j * AT_ONCE
                s0, s1 = fma(x, broadcast(terms, at), s0), fma(x, broadcast(terms, at + 1), s1)
                s2, s3 = fma(x, broadcast(terms, at + 2), s2), fma(x, broadcast(terms, at + 3), s3)
            for score in (s0, s1, s2, s3):
                best, second, label = _rank(score, number, best, second, label)
                number = number + one
        for j in range(d):
            x = simd.load(panel, j * LANES)
            norm = fma(x, x, norm)

        error = fma(rounding, fma(norm + best, full_like(rows, 0.25), norm), full_like(rows, TINY))
        clear = simd.at_most(fma(error, full_like(rows, 2.5), best), second)
        clear &= simd.at_most(norm, full_like(rows, HUGE))
        lowest = fma(norm, one - rounding, second) - full_like(rows, TINY)
        bound = simd.sqrt(simd.maximum(lowest * (one - rounding), zero)) + broadcast(drift, 0)
        simd.store(results, 0, label)
        simd.store(results, LANES, bound * full_like(rows, SLACK))
        some = needy[start : start + LANES]
        for lane in range(len(some)):
            if clear >> lane & 1:
                labels[some[lane]], low = np.int32(results[0, lane]), results[1, lane]
            else:
                labels[some[lane]], low = _settle(X, some[lane], prepared.centers), np.float32(0)
            if len(bounds):
                bounds[some[lane]] = low
