"""The loops of EM for covariance matrices, on rows with missing values.

A hole is first filled with the origin, and the whole row's squared distance is found as usual.
With `P` a precision and `g` the holes' part of `P (x - mean)`, moving the holes by `-P_mm⁻¹ g`
takes them to their conditional mean, and takes `gᵀ P_mm⁻¹ g` off that distance. `P_mm⁻¹` is their
conditional covariance (Ghahramani and Jordan, 1994). A vector holds `L` components here, so rows
need not share a pattern of holes, though those in a run that do share its factors.
"""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.mixture.kernels import full
from distcluster.mixture.kernels.densities import Tile, standardize
from distcluster.simd.frame import padded
from distcluster.simd.jit import compiled, frozen, inlined
from distcluster.simd.panels import pack

MOVES_AT_ONCE = 2**20  # The most that a tile may need, if every value were missing.
PIVOTS_AT_ONCE = 16  # Their product cannot overflow float64, so they share one logarithm.


class Room(NamedTuple):
    whole: full.Room
    spread: Array  # (G, d, d, L) the sum of the conditional covariances, in the lower triangle
    lower: Array  # (d², L) a Cholesky factor of P_mm, with the inverses of its diagonal
    inverse: Array  # (d², L) its inverse, transposed
    vectors: Array  # (d, L)
    logs: Array  # (L,) float64, the log determinants of P_mm


class Form(NamedTuple):
    whole: full.Form
    means: Array  # (G, d, L), for G groups of L components
    precisions: Array  # (G, d, d, L)

    @classmethod
    def of(cls, means: Array, factors: Array, dtype: Any) -> Form:
        (k, d), lanes = means.shape, simd.BYTES // np.dtype(dtype).itemsize
        groups = np.arange(-(-k // lanes) * lanes).reshape(-1, lanes) % k
        precisions = np.broadcast_to(factors @ factors.transpose(0, 2, 1), (k, d, d))
        across = (padded(np.moveaxis(x[groups], 1, -1), lanes, dtype) for x in (means, precisions))
        return cls(full.Form.of(means, np.broadcast_to(factors, (k, d, d)), dtype), *across)

    @property
    def most_rows(self) -> int:
        return max(simd.LANES, MOVES_AT_ONCE // self.means.size)

    def room(self, tile: Tile, summing: bool) -> Room:
        (groups, d, lanes), dtype, t = self.means.shape, self.means.dtype, len(tile.rows)
        holes = full.Holes(
            np.zeros(t + 1, np.int64),
            np.empty(t * d + 1, np.int64),
            aligned((t * d, groups * lanes), dtype, None),
        )
        return Room(
            self.whole.room(tile, summing)._replace(holes=holes),
            aligned((groups * summing, d, d, lanes), np.float64),
            aligned((d * d, lanes), dtype, None),
            aligned((d * d, lanes), dtype, None),
            aligned((d, lanes), dtype, None),
            np.empty(lanes),
        )

    def moments(self, room: Room) -> tuple[Array, Array, Array]:
        totals, first, second = self.whole.moments(room.whole)
        spread = np.moveaxis(room.spread, -1, 1).reshape(-1, *second.shape[1:])[: len(totals)]
        return totals, first, second + spread + np.tril(spread, -1).transpose(0, 2, 1)


def patterns(X: Array, values: Array) -> Array:
    """For each row, the sums (3, b) of `values` (3, d) over its holes."""
    sums = np.empty((3, len(X)))
    _patterns(frozen(X), padded(values), sums)
    return sums


@compiled
def _patterns(X: Array, values: Array, sums: Array) -> None:
    d, zero = X.shape[1], simd.full_like(values, 0.0)
    for i in range(len(X)):
        s0 = s1 = s2 = zero
        for at in range(0, d, 8):
            x = simd.load_wide_part(X, i * d + at, d - at)
            hole = simd.where_at_most(x - x, zero, zero, simd.full_like(values, 1.0))
            s0 = simd.fma(hole, simd.load(values[0], at), s0)
            s1 = simd.fma(hole, simd.load(values[1], at), s1)
            s2 = simd.fma(hole, simd.load(values[2], at), s2)
        sums[0, i], sums[1, i], sums[2, i] = simd.total(s0), simd.total(s1), simd.total(s2)


@inlined
def _list(rows: Array, count: int, holes: full.Holes) -> None:
    """Note the holes of so many plain rows, and fill them with zeros."""
    width, lanes, found = rows.shape[1], simd.BYTES // rows.itemsize, 0
    zero = simd.full_like(rows, 0.0)
    for i in range(count):
        for at in range(0, width, lanes):
            x = simd.load(rows, i * width + at)
            finite = simd.at_most(x - x, zero)
            simd.store(rows, i * width + at, simd.where_bits(finite, x, zero))
            bits = ~finite & ((1 << lanes) - 1)
            while bits:
                holes.columns[found] = at + simd.lowest_bit(bits)
                found, bits = found + 1, bits & (bits - 1)
        holes.starts[i + 1] = found


@inlined
def _run_end(holes: full.Holes, first: int, count: int) -> int:
    """The next row whose holes differ from those of the `first`."""
    start, m = holes.starts[first], holes.starts[first + 1] - holes.starts[first]
    for i in range(first + 1, count):
        if holes.starts[i + 1] - holes.starts[i] != m:
            return i
        for a in range(m):
            if holes.columns[start + a] != holes.columns[holes.starts[i] + a]:
                return i
    return count


@inlined
def _factor(precisions: Array, columns: Array, lower: Array) -> None:
    d, lanes, m = len(precisions), simd.BYTES // lower.itemsize, len(columns)
    for a in range(m):
        for b in range(a + 1):
            rest = simd.load(precisions, (columns[a] * d + columns[b]) * lanes)
            for j in range(b):
                left, right = (a * m + j) * lanes, (b * m + j) * lanes
                rest = rest - simd.load(lower, left) * simd.load(lower, right)
            if b < a:
                rest = rest * simd.load(lower, (b * m + b) * lanes)
            else:
                rest = simd.full_like(lower, 1.0) / simd.sqrt(rest)
            simd.store(lower, (a * m + b) * lanes, rest)


@inlined
def _log_determinants(room: Room, m: int, used: int) -> None:
    logs = room.logs
    for lane in range(used):
        logs[lane], product = 0.0, 1.0
        for a in range(m):
            product *= room.lower[a * m + a, lane]
            if a == m - 1 or a % PIVOTS_AT_ONCE == PIVOTS_AT_ONCE - 1:
                logs[lane], product = logs[lane] - 2 * np.log(product), 1.0


@inlined
def _move(form: Form, room: Room, group: int, row: Array, start: int, m: int) -> Any:
    """Note how far a row's holes lie from their conditional means, and return what that costs."""
    (groups, d, lanes), holes = form.means.shape, room.whole.holes
    precisions, means, lower, solved = (
        form.precisions[group],
        form.means[group],
        room.lower,
        room.vectors,
    )
    saved = zero = simd.full_like(lower, 0.0)
    for a in range(0, m, 4):  # Four sums at once hide each other's latency.
        g0 = g1 = g2 = g3 = zero
        last = start + m - 1
        p0, p1 = holes.columns[start + a] * d, holes.columns[min(start + a + 1, last)] * d
        p2 = holes.columns[min(start + a + 2, last)] * d
        p3 = holes.columns[min(start + a + 3, last)] * d
        for j in range(d):
            gap = simd.broadcast(row, j) - simd.load(means, j * lanes)
            g0 = simd.fma(gap, simd.load(precisions, (p0 + j) * lanes), g0)
            g1 = simd.fma(gap, simd.load(precisions, (p1 + j) * lanes), g1)
            g2 = simd.fma(gap, simd.load(precisions, (p2 + j) * lanes), g2)
            g3 = simd.fma(gap, simd.load(precisions, (p3 + j) * lanes), g3)
        b = a
        for rest in (g0, g1, g2, g3):
            if b < m:
                known = zero
                for j in range(b):
                    entry = simd.load(lower, (b * m + j) * lanes)
                    known = simd.fma(entry, simd.load(solved, j * lanes), known)
                y = (rest - known) * simd.load(lower, (b * m + b) * lanes)
                simd.store(solved, b * lanes, y)
                saved = simd.fma(y, y, saved)
            b += 1
    for a in range(m - 1, -1, -1):
        y = simd.load(solved, a * lanes) * simd.load(lower, (a * m + a) * lanes)
        simd.store(holes.moves, ((start + a) * groups + group) * lanes, y)
        for j in range(a):
            rest = simd.load(solved, j * lanes) - y * simd.load(lower, (a * m + j) * lanes)
            simd.store(solved, j * lanes, rest)
    return saved


@inlined
def _condition(form: Form, room: Room, tile: Tile, count: int) -> None:
    """Find the moves of so many rows, and turn their squares into those of the observed values."""
    holes, k, lanes = room.whole.holes, len(form.whole.means), simd.BYTES // tile.rows.itemsize
    for group in range(len(form.means)):
        first, used = 0, min(lanes, k - group * lanes)
        while first < count:
            end, start = _run_end(holes, first, count), holes.starts[first]
            m = holes.starts[first + 1] - start
            _factor(form.precisions[group], holes.columns[start : start + m], room.lower)
            _log_determinants(room, m, used)
            for i in range(first, end if m else first):
                saved = _move(form, room, group, tile.rows[i], holes.starts[i], m)
                simd.store(room.vectors, 0, saved)
                squares = tile.shares[i // lanes, group * lanes :, i % lanes]
                for lane in range(used):
                    squares[lane] += room.logs[lane] - room.vectors[0, lane]
            first = end


@inlined
def squares(form: Form, room: Room, tile: Tile, count: int) -> None:
    size = count * (simd.BYTES // tile.rows.itemsize)
    _list(tile.rows, size, room.whole.holes)
    pack(tile.rows[:size], form.means.shape[1], tile.panels)
    full.squares(form.whole, room.whole, tile, count)
    _condition(form, room, tile, size)


@inlined
def _add_inverse(room: Room, columns: Array, amounts: Any, spread: Array) -> None:
    """Add `amounts` times the inverse of the matrix that `room.lower` is the factor of."""
    lower, inverse, d, m = room.lower, room.inverse, len(spread), len(columns)
    lanes, zero = simd.BYTES // lower.itemsize, simd.full_like(lower, 0.0)
    for a in range(m):
        simd.store(inverse, (a * m + a) * lanes, simd.load(lower, (a * m + a) * lanes))
        for b in range(a + 1, m):
            total = zero
            for j in range(a, b):
                entry = simd.load(lower, (b * m + j) * lanes)
                total = total - entry * simd.load(inverse, (a * m + j) * lanes)
            simd.store(inverse, (a * m + b) * lanes, total * simd.load(lower, (b * m + b) * lanes))
        for b in range(a + 1):
            total = zero
            for j in range(a, m):
                entry = simd.load(inverse, (a * m + j) * lanes)
                total = simd.fma(entry, simd.load(inverse, (b * m + j) * lanes), total)
            simd.accumulate(spread, (columns[a] * d + columns[b]) * lanes, total * amounts)


@inlined
def add_moments(form: Form, room: Room, tile: Tile, count: int, negligible: Array) -> None:
    full.add_moments(form.whole, room.whole, tile, count, negligible)
    holes, k, lanes = room.whole.holes, len(negligible), simd.BYTES // tile.rows.itemsize
    first = 0
    while first < count * lanes:
        end = _run_end(holes, first, count * lanes)
        columns = holes.columns[holes.starts[first] : holes.starts[first + 1]]
        for group in range(len(form.means) if len(columns) else 0):
            simd.store(room.vectors, 0, simd.full_like(room.vectors, 0.0))
            for i in range(first, end):
                shares = tile.shares[i // lanes, group * lanes : k, i % lanes]
                for lane in range(min(lanes, len(shares))):
                    counts = shares[lane] >= negligible[group * lanes + lane]
                    room.vectors[0, lane] += counts * shares[lane] * tile.weights[i]
            amounts = simd.load(room.vectors, 0)
            if simd.total(amounts) > 0:
                _factor(form.precisions[group], columns, room.lower)
                _add_inverse(room, columns, amounts, room.spread[group])
        first = end


@compiled
def expected(
    form: Form,
    room: Room,
    tile: Tile,
    X: Array,
    origin: Array,
    scales: Array,
    shares: Array,
    result: Array,
) -> None:
    """Write into the holes of `result` their conditional means, by responsibilities (b, k)."""
    holes = room.whole.holes
    for start in range(0, len(X), len(tile.rows)):
        size = min(len(tile.rows), len(X) - start)
        standardize(X[start : start + size], origin, scales, tile.rows)
        _list(tile.rows, size, holes)
        _condition(form, room, tile, size)
        for i in range(size):
            for at in range(holes.starts[i], holes.starts[i + 1]):
                total, j = 0.0, holes.columns[at]
                for c in range(shares.shape[1]):
                    total -= shares[start + i, c] * holes.moves[at, c]
                result[start + i, j] = origin[j] + total / scales[j]
