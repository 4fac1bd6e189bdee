"""The exact search among thousands of centres.

A point's first principal coordinates, with the length of the rest as one more, are no farther from
another's than the points are. So every centre is scored on that short sketch, and only those within
a row's limit go on to the screen of all columns.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.kmeans.kernels.screen import (
    Codes,
    Screen,
    Shortlist,
    between,
    least_for,
    limit_for,
    look_up,
    measure,
    room_for,
)
from distcluster.simd import BYTES, LANES, ROWS_AT_ONCE
from distcluster.simd.frame import Frame, padded
from distcluster.simd.int8 import CODE, OFFSET, PANEL, panel_products, without_offset
from distcluster.simd.jit import compiled, frozen, inlined

TILE = 48  # Rows that share one reading of the sketches.
CHUNK_VALUES = 2**17  # Of the rows that are rounded at once, which stay in the second-level cache.
PAIRS_PER_SQUARE = 256  # Finding the axes takes as long as so many pairs, times d², take without.
LEAST_CENTERS = 3000  # With fewer, projecting a row costs about as much as it saves.
TRIAL_ROWS, TRIAL_CENTERS = 128, 2048  # Enough to tell 1% of survivors from 2%.
# In 8-bit multiply-adds: one in float32, and for each column, rounding a row and trying a survivor.
FLOAT_COST, ROUNDING_COST, SURVIVOR_COST = 7, 500, 45


class Sketch(NamedTuple):
    axes: Array  # (D, m) float32, or empty if the sketch is the whole point
    panels: Array  # (P, words, PANEL) of 32 bits
    terms: Array  # (3, P PANEL) as in `Codes.terms`, and -2 times the length of the rest

    @classmethod
    def of(cls, screen: Screen, centers: Array, axes: Array) -> Sketch:
        (k, d), frame = centers.shape, Frame(screen.origin, screen.scale)
        words = -(-(axes.shape[1] or d) * CODE().itemsize // 4)
        panels = aligned((-(-k // PANEL), words, PANEL), np.int32)
        terms = aligned((3, len(panels) * PANEL), np.float32)
        terms[1, k:], step = np.inf, PANEL * max(1, CHUNK_VALUES // d // PANEL)
        for start in range(0, k, step):
            whole, short, rest = _sketched(centers[start : start + step], frame, axes, OFFSET)
            part = slice(start, start + len(rest))
            terms[:2, part], terms[2, part] = short.terms(whole.rounded["length"]), -2 * rest
            terms[1, part] += rest**2
            columns = padded(short.values.view(np.int32)[:, :words].T, PANEL, np.int32)
            some = columns.reshape(words, -1, PANEL).transpose(1, 0, 2)
            panels[start // PANEL :][: len(some)] = some
        return cls(axes, panels, terms)


def _sketched(X: Array, frame: Frame, axes: Array, offset: int) -> tuple[Codes, Codes, Array]:
    """The codes of all columns and of the sketch, and the length of what that leaves out."""
    if not axes.size:
        return (whole := Codes.of(X, frame, offset)), whole, np.zeros(len(X), np.float32)
    whole = Codes.of(X, frame, offset, framed := room_for(len(X), X.shape[1]))
    short = Codes.of(framed @ axes, Frame(np.zeros(axes.shape[1]), 1.0), offset)
    rest = whole.rounded["length"] ** 2 - short.rounded["length"] ** 2
    return whole, short, np.sqrt(np.maximum(rest, 0))


class Ranking:
    """Finds rows' nearest centres. It learns which sketch is quickest, which changes no result."""

    def __init__(self, centers: Array, trusted: float = np.inf) -> None:
        self.centers, self.screen, self.trusted = centers, Screen.of(centers), trusted
        self._pairs = 0
        self._short: Sketch | None = None

    def __call__(self, X: Array, count: int = 1) -> tuple[Array, Array]:
        """Map rows (b, d) to labels and squared distances (b, count), nearest first."""
        k, d = self.centers.shape
        if count > 1 or k < LEAST_CENTERS or not len(X):
            return self._search(self._whole, X, count)
        self._pairs += len(X) * k
        if not self._short and self._pairs > PAIRS_PER_SQUARE * d * d:
            self._short = self._quickest(X[:: -(-len(X) // TRIAL_ROWS)])
        return self._search(self._short or self._whole, X, 1)

    @cached_property
    def _whole(self) -> Sketch:
        return Sketch.of(self.screen, self.centers, np.empty((0, 0), np.float32))

    def _quickest(self, X: Array) -> Sketch:
        """Count the survivors of each width among a few rows and centres."""
        k, d = self.centers.shape
        frame = Frame(self.screen.origin[:d], self.screen.scale)
        if not len(widths := np.arange(LANES, d * 0.7, LANES, dtype=int)):
            return self._whole
        rows, points = (frame.to_float32(x) for x in (X, self.centers[:: -(-k // TRIAL_CENTERS)]))
        axes = np.linalg.eigh((points.T @ points).astype(np.float64))[1][:, ::-1].astype(np.float32)
        limits = self._search(self._whole, X, 1)[1] * frame.scale**2
        sides = rows @ axes, points @ axes
        rests = [np.cumsum(x[:, ::-1] ** 2, axis=1)[:, ::-1] for x in sides]
        bounds, costs = rests[0][:, :1] + rests[1][:, 0], [float(d)]
        for m in widths:
            bounds -= 2 * sides[0][:, m - LANES : m] @ sides[1][:, m - LANES : m].T
            survivors = np.mean(
                bounds - 2 * np.sqrt(rests[0][:, m : m + 1]) * np.sqrt(rests[1][:, m]) <= limits
            )
            fixed = d * (FLOAT_COST * m + ROUNDING_COST) / k
            costs.append(m + fixed + survivors * SURVIVOR_COST * max(d, BYTES))
        if not (best := int(np.argmin(costs))):
            return self._whole
        chosen = padded(axes[:, : widths[best - 1]].T, LANES, np.float32).T
        return Sketch.of(self.screen, self.centers, np.ascontiguousarray(chosen))

    def _search(self, sketch: Sketch, X: Array, count: int) -> tuple[Array, Array]:
        k, frame = len(self.centers), Frame(self.screen.origin, self.screen.scale)
        found, squares = np.full((len(X), count), k, np.int32), np.full((len(X), count), np.inf)
        tile, step = (
            min(TILE, len(X) + ROWS_AT_ONCE),
            TILE * max(1, CHUNK_VALUES // X.shape[1] // TILE),
        )
        scratch = _Scratch(
            # With an odd number of vectors in a row, the rows do not crowd into a few cache sets.
            aligned((tile, sketch.terms.shape[1] + LANES), np.float32, None),
            aligned((tile, -(-len(sketch.panels) // LANES) * LANES), np.float32, np.inf),
            aligned((ROWS_AT_ONCE, PANEL), np.int32, None),
            np.empty(LANES * -(-3 * count // LANES), np.float32),
            Shortlist.empty(k, self.trusted),
        )
        for start in range(0, len(X), step):
            rows = frozen(X[part := slice(start, start + step)])
            whole, short, rest = _sketched(X[part], frame, sketch.axes, 0)
            if spare := -len(rows) % ROWS_AT_ONCE:
                short = Codes(np.pad(short.values, [(0, spare), (0, 0)]), short.rounded)
            _scan(
                self.screen, sketch, rows, whole, short, rest, scratch, found[part], squares[part]
            )
        return found, squares


class _Scratch(NamedTuple):
    scores: Array  # (t, ·)
    lows: Array  # (t, ·) the least score in each panel
    products: Array  # (6, PANEL)
    hands: Array
    listed: Shortlist


@inlined
def _score(sketch: Sketch, short: Codes, rest: Array, first: int, count: int, to: _Scratch) -> None:
    terms, width = sketch.terms, short.values.strides[0] // 4
    for p in range(len(sketch.panels)):
        panel = sketch.panels[p]
        for six in range(0, count, ROWS_AT_ONCE):
            panel_products(short.values, first + six, width, panel, len(panel), to.products)
            for r in range(six, min(six + ROWS_AT_ONCE, count)):
                row, low = short.rounded[first + r], simd.full_like(terms, np.inf)
                total = row.total
                unit, length = simd.full_like(terms, row.unit), simd.broadcast(rest, first + r)
                for lane in range(0, PANEL, LANES):
                    at, products = (
                        p * PANEL + lane,
                        simd.load(to.products, (r - six) * PANEL + lane),
                    )
                    score = simd.fma(length, simd.load(terms[2], at), simd.load(terms[1], at))
                    dots = without_offset(products, total) * unit
                    score = simd.fma(dots, simd.load(terms, at), score)
                    simd.store(to.scores, r * to.scores.shape[1] + at, score)
                    low = simd.minimum(score, low)
                to.lows[r, p] = simd.smallest(low)


@inlined
def _first_limit(scores: Array, lows: Array, hands: Array, wanted: int) -> float:
    """One that a few more than the `wanted` are within. Like centres go to different `hands`."""
    if wanted == 1:
        return least_for(lows, len(lows), 1)
    for hand in range(0, len(hands), LANES):
        low = simd.full_like(hands, np.inf)
        for at in range(hand, len(scores) - LANES, len(hands)):
            low = simd.minimum(simd.load(scores, at), low)
        simd.store(hands, hand, low)
    return least_for(hands, len(hands), wanted)


@inlined
def _list(scores: Array, lows: Array, low: float, high: float, numbers: Array) -> int:
    """List the centres whose scores are over `low`, and at most `high`."""
    count = 0
    for group in range(0, len(lows), LANES):
        panels = between(lows, group, -np.inf, high)
        while panels:
            first, bits = (group + simd.lowest_bit(panels)) * PANEL, 0
            panels &= panels - 1
            for lane in range(0, PANEL, LANES):
                bits |= between(scores, first + lane, low, high) << lane
            while bits:
                numbers[np.uint64(count)] = first + simd.lowest_bit(bits)
                count, bits = count + 1, bits & (bits - 1)
    return count


@compiled
def _scan(
    screen: Screen,
    sketch: Sketch,
    X: Array,
    whole: Codes,
    short: Codes,
    rest: Array,
    scratch: _Scratch,
    found: Array,
    squares: Array,
) -> None:
    listed = scratch.listed
    for first in range(0, len(X), TILE):
        _score(sketch, short, rest, first, min(TILE, len(X) - first), scratch)
        for i in range(first, min(first + TILE, len(X))):
            scores, lows = scratch.scores[i - first], scratch.lows[i - first]
            row, brief = whole.rounded[i], short.rounded[i]
            error = brief.error if row.error < np.inf else np.inf
            low, high = -np.inf, _first_limit(scores, lows, scratch.hands, found.shape[1])
            while low < high:
                count = _list(scores, lows, low, high, listed.numbers)
                look_up(screen, listed, count)
                if measure(screen, X, i, whole.values[i], row, listed, count, found[i], squares[i]):
                    break
                own = brief.square + rest[i] ** 2
                low, high = high, limit_for(squares[i, -1], screen.scale, error, row.length, own)
