"""Rules out centres by 8-bit products, and measures the few that are left in float64.

With x̂ and ĉ the rounded points, the triangle inequality gives |x̂ - ĉ| <= |x - c| + eₓ + e_c, and so
|x̂ - ĉ|² - (1 + 1/δ) e_c² <= (1 + δ) (|x - c| + eₓ)². The left side, less |x̂|², is the centre's
score. The right side, for the best distance so far, is the limit that it must be within.
"""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.simd import LANES
from distcluster.simd.exact import least_above, squared_distance
from distcluster.simd.frame import Frame, padded, whole_vectors
from distcluster.simd.int8 import (
    CODE,
    OFFSET,
    ROUNDED,
    code_width,
    encode_row,
    listed_products,
    without_offset,
)
from distcluster.simd.jit import compiled, frozen, inlined

DELTA = 1 / 64  # About e_c over the distance to the nearest centre, where the bound is tightest.
FLOAT32_ERROR = 3e-3  # Of a point's length. Its square covers all rounding of float32 squares.
LAST = 3e38  # Above every score but the infinite ones that pad a list.


class Codes(NamedTuple):
    values: Array  # (b, W)
    rounded: Array  # (b,) of `ROUNDED`

    @classmethod
    def of(cls, X: Array, frame: Frame, offset: int = 0, framed: Array | None = None) -> Codes:
        """Round rows (b, d). `framed` (b, D) is zeros, and gets them in float32."""
        codes = cls(aligned((len(X), code_width(X.shape[1])), CODE), np.empty(len(X), ROUNDED))
        room = room_for(1, X.shape[1]) if framed is None else framed
        _encode(frozen(X), padded(frame.origin), frame.scale, room, float(offset), codes)
        return codes

    def terms(self, lengths: Array) -> Array:
        """The factor of each centre's products, and the constant in its score (2, k)."""
        unit, square, error = (self.rounded[x] for x in ("unit", "square", "error"))
        slack = (1 + 1 / DELTA) * (error + FLOAT32_ERROR * lengths) ** 2
        return np.stack([-2 * unit, square - slack])


def room_for(b: int, d: int) -> Array:
    return aligned((b, -(-d // LANES) * LANES), np.float32)


@compiled
def _encode(X: Array, origin: Array, scale: float, room: Array, offset: float, to: Codes) -> None:
    for i in range(len(X)):
        own = room[i % len(room) :][:1]
        encode_row(X, i, origin, scale, own, to.values[i], offset, to.rounded[i])


class Shortlist(NamedTuple):
    """Centres to try a row against, with room for all of them."""

    numbers: Array
    factors: Array
    constants: Array
    scores: Array
    trusted: float
    """Beyond so many times a row's rounding error, the best scores are taken to be the nearest."""

    @classmethod
    def empty(cls, most: int, trusted: float = np.inf) -> Shortlist:
        floats = np.empty((3, most + LANES), np.float32)
        return cls(np.zeros(most + LANES, np.int32), floats[0], floats[1], floats[2], trusted)


class Screen(NamedTuple):
    centers: Array  # (k, ·) float32 or float64
    origin: Array
    scale: float
    codes: Array  # (k, W)
    terms: Array  # (k, 2)
    lengths: Array  # (k,) in the frame

    @classmethod
    def of(cls, centers: Array) -> Screen:
        codes = Codes.of(centers, frame := Frame.around(centers), OFFSET)
        terms = codes.terms(lengths := codes.rounded["length"].copy()).T.copy()
        whole = frozen(whole_vectors(centers))
        return cls(whole, padded(frame.origin), frame.scale, codes.values, terms, lengths)

    def among(
        self, X: Array, labels: Array, handicaps: Array, lists: Array, list_of: Array
    ) -> tuple[Array, Array]:
        """Move each row to the nearest centre in `lists[list_of[i]]`, and return its distance too.

        It stays if that is no nearer than its own, whose square counts `handicaps[i]` times.
        """
        found, squares = labels.astype(np.int32)[:, None], handicaps.astype(np.float64)[:, None]
        row, room = Codes.of(X[:1], Frame(np.zeros(X.shape[1]), 1.0)), room_for(1, X.shape[1])
        inputs = frozen(X), np.argsort(list_of, kind="stable"), frozen(lists, np.int32), list_of
        _among(self, *inputs, room, row, Shortlist.empty(lists.shape[1]), found, squares)
        return found[:, 0], squares[:, 0] / np.where(found[:, 0] == labels, handicaps, 1)


@inlined
def limit_for(square: float, scale: float, error: float, length: float, own: float) -> float:
    """The most that a centre within this squared distance can score. `own` is |x̂|²."""
    reach = np.sqrt(square) * scale + error + FLOAT32_ERROR * length
    return min((1 + DELTA) * reach * reach - own, LAST)


@inlined
def least_for(scores: Array, count: int, wanted: int) -> float:
    """The lowest limit that so many of the first `count` scores are within."""
    limit = -np.inf
    for _ in range(wanted):
        limit = least_above(scores, 0, count, limit)
    return min(limit, LAST)


@inlined
def between(scores: Array, at: int, low: float, high: float) -> int:
    """A bit for each of 16 scores that is over `low`, and at most `high`."""
    part = simd.load(scores, at)
    within = simd.at_most(part, simd.full_like(scores, high))
    return within & ~simd.at_most(part, simd.full_like(scores, low))


@inlined
def look_up(screen: Screen, listed: Shortlist, count: int) -> None:
    """Fetch the terms of the first `count` centres on the list."""
    for at in range(count):
        number = np.uint64(listed.numbers[at])
        listed.factors[at], listed.constants[at] = screen.terms[number, 0], screen.terms[number, 1]
    for at in range(count, -(-count // LANES) * LANES):
        listed.numbers[at], listed.factors[at], listed.constants[at] = listed.numbers[0], 0, np.inf


@inlined
def measure(
    screen: Screen,
    X: Array,
    i: int,
    codes: Array,
    row: Any,
    listed: Shortlist,
    count: int,
    found: Array,
    squares: Array,
) -> bool:
    """Enter the listed centres among the nearest that were `found` for `X[i]`, in their order.

    Returns whether those are so far off that they were simply `trusted`.
    """
    scores, words, last = listed.scores, codes.size * codes.itemsize // 4, len(found) - 1
    for at in range(0, count, LANES):
        products = listed_products(codes, screen.codes, words, listed.numbers, at)
        dots = without_offset(products, row.total) * simd.full_like(scores, row.unit)
        factors, constants = simd.load(listed.factors, at), simd.load(listed.constants, at)
        simd.store(scores, at, simd.fma(dots, factors, constants))
    # The likeliest go first, so that the limit is tight for all others.
    low, high = -np.inf, least_for(scores, count, len(found))
    limit = limit_for(squares[last], screen.scale, row.error, row.length, row.square)
    while low < limit:
        for at in range(0, count, LANES):
            bits = between(scores, at, low, min(high, limit))
            while bits:
                j, place = listed.numbers[at + simd.lowest_bit(bits)], last
                bits &= bits - 1
                square = squared_distance(X, i, screen.centers, j)
                if (square, j) < (squares[last], found[last]):
                    while place and (square, j) < (squares[place - 1], found[place - 1]):
                        found[place], squares[place] = found[place - 1], squares[place - 1]
                        place -= 1
                    found[place], squares[place] = j, square
        if listed.trusted * row.error < np.sqrt(squares[last]) * screen.scale < np.inf:
            return True
        limit = limit_for(squares[last], screen.scale, row.error, row.length, row.square)
        low, high = high, LAST
    return False


@compiled
def _among(
    screen: Screen,
    X: Array,
    order: Array,
    lists: Array,
    list_of: Array,
    room: Array,
    row: Codes,
    listed: Shortlist,
    found: Array,
    squares: Array,
) -> None:
    current, count, codes, rounded = -1, lists.shape[1], row.values[0], row.rounded[0]
    for place, i in enumerate(order):
        coming = order[min(place + 2, len(order) - 1)] * X.shape[1]
        for at in range(0, X.shape[1], simd.BYTES // X.itemsize):
            simd.prefetch(X, coming + at)
        if list_of[i] != current:
            current = list_of[i]
            for at in range(count):
                listed.numbers[at] = lists[current, at]
            look_up(screen, listed, count)
            for at in range(count):
                if listed.numbers[at] == found[i, 0]:
                    listed.constants[at] = np.inf
        encode_row(X, i, screen.origin, screen.scale, room, codes, 0.0, rounded)
        squares[i, 0] *= squared_distance(X, i, screen.centers, found[i, 0])
        measure(screen, X, i, codes, rounded, listed, count, found[i], squares[i])
