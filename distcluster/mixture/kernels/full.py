"""The loops of EM for a covariance matrix in each component."""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.mixture.kernels.densities import (
    BATCH,
    OUTPUTS,
    Tile,
    add_outer_products,
    four_products,
    in_quads,
    mirrored,
)
from distcluster.simd.frame import padded
from distcluster.simd.jit import inlined

PANELS_PER_FETCH = 4  # Of a factor, from a slower cache.


class Holes(NamedTuple):
    """The missing values of a tile's rows. All are empty where there can be none."""

    starts: Array  # (t + 1,) where each row's begin
    columns: Array
    moves: Array  # (·, k) how far each lies beyond its conditional mean


class Room(NamedTuple):
    totals: Array  # (k,)
    first: Array  # (k, D)
    second: Array  # (k, D, D)
    chosen: Array  # A batch of one component's rows,
    roots: Array  # the roots of their weighted responsibilities,
    gaps: Array  # and (·, D) their gaps from its mean times those. The E-step keeps a panel here.
    holes: Holes


class Form(NamedTuple):
    means: Array  # (k, D)
    factors: Array  # (k, ceil(d / 4), d, 4), upper triangular

    @classmethod
    def of(cls, means: Array, factors: Array, dtype: Any) -> Form:
        lanes = simd.BYTES // np.dtype(dtype).itemsize
        return cls(padded(means, lanes, dtype), in_quads(factors, dtype))

    def room(self, tile: Tile, summing: bool) -> Room:
        (k, width), dtype, most = self.means.shape, self.means.dtype, BATCH + simd.LANES
        k *= summing
        sums = np.zeros(k), aligned((k, width), np.float64), aligned((k, width, width), np.float64)
        batch = np.empty(most, np.int64), np.empty(most, dtype), aligned((most, width), dtype, None)
        none = np.empty(0, np.int64)
        return Room(*sums, *batch, Holes(none, none, np.empty((0, 0), dtype)))

    def moments(self, room: Room) -> tuple[Array, Array, Array]:
        d = self.factors.shape[2]
        return room.totals, room.first[:, :d], mirrored(room.second, d)


@inlined
def squares(form: Form, room: Room, tile: Tile, count: int) -> None:
    means, factors, gaps = form.means, form.factors, room.gaps
    (k, quads, d, _), lanes = factors.shape, simd.BYTES // gaps.itemsize
    for start in range(0, count, PANELS_PER_FETCH):
        for c in range(k):
            for p in range(start, min(start + PANELS_PER_FETCH, count)):
                for j in range(d):
                    x = simd.load(tile.panels[p], j * lanes)
                    simd.store(gaps, j * lanes, x - simd.broadcast(means, c * means.shape[1] + j))
                total = simd.full_like(gaps, 0.0)
                for quad in range(quads):
                    filled = min(d, OUTPUTS * (quad + 1))
                    y0, y1, y2, y3 = four_products(gaps, filled, factors, c * quads + quad)
                    total = simd.fma(y0, y0, simd.fma(y1, y1, total)) + simd.fma(y2, y2, y3 * y3)
                simd.store(tile.shares[p], c * lanes, total)


@inlined
def add_moments(form: Form, room: Room, tile: Tile, count: int, negligible: Array) -> None:
    """A component skips each row whose responsibility is `negligible` (k,)."""
    totals, first, second, chosen, roots, gaps, holes = room
    rows, shares, (k, width) = tile.rows, tile.shares, form.means.shape
    lanes = simd.BYTES // rows.itemsize
    for c in range(k):
        found, total, floor = 0, 0.0, simd.broadcast(negligible, c)
        for p in range(count):
            bits = simd.at_most(floor, simd.load(shares[p], c * lanes))
            while bits:
                lane = simd.lowest_bit(bits)
                bits &= bits - 1
                i = np.uint64(p * lanes + lane)
                amount = shares[p, c, np.uint64(lane)] * tile.weights[i]
                chosen[found], roots[found] = i, np.sqrt(amount)
                found, total = found + 1, total + amount
            if not found or (found < BATCH and p < count - 1):
                continue
            for at in range(0, width, lanes):
                mean, sums = simd.load(form.means, c * width + at), simd.full_like(rows, 0.0)
                for m in range(found):
                    root = simd.broadcast(roots, m)
                    gap = (simd.load(rows, chosen[m] * width + at) - mean) * root
                    sums = simd.fma(gap, root, sums)
                    simd.store(gaps, m * width + at, gap)
                simd.accumulate(first, c * width + at, sums)
            for m in range(found if len(holes.starts) else 0):
                for at in range(holes.starts[chosen[m]], holes.starts[chosen[m] + 1]):
                    move = roots[m] * holes.moves[at, c]
                    gaps[m, holes.columns[at]] -= move
                    first[c, holes.columns[at]] -= roots[m] * move
            add_outer_products(gaps, found, form.factors.shape[2], second[c])
            found = 0
        totals[c] += total
