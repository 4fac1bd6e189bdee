"""The loops of EM for diagonal covariances."""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.mixture.kernels.densities import OUTPUTS, Tile, in_quads
from distcluster.simd.jit import inlined


class Room(NamedTuple):
    totals: Array  # (k,)
    sums: Array  # (2, k, d) first and second moments
    chosen: Array  # (t / L,) the panels in which one component has a part
    amounts: Array  # (t / L, L) its weighted responsibilities there


class Form(NamedTuple):
    means: Array  # (k, d)
    terms: Array  # (ceil(k / 4), 2 d, 4) for each column, the factors and -mean * factor

    @classmethod
    def of(cls, means: Array, factors: Array, dtype: Any) -> Form:
        terms = np.stack([factors.T, -(means * factors).T], axis=1).reshape(-1, len(means))
        return cls(np.ascontiguousarray(means, dtype), in_quads(terms, dtype))

    def room(self, tile: Tile, summing: bool) -> Room:
        (count, _, lanes), (k, d) = tile.panels.shape, self.means.shape
        scratch = np.empty(count, np.int64), aligned((count, lanes), self.means.dtype, None)
        return Room(np.zeros(k * summing), np.zeros((2, k * summing, d)), *scratch)

    def moments(self, room: Room) -> tuple[Array, Array, Array]:
        return room.totals, room.sums[0], room.sums[1]


@inlined
def panel_squares(form: Form, panel: Array, squares: Array) -> None:
    """Fill `squares` (k, L), and up to three more, with |(x - mean) * factor|²."""
    terms, d, lanes = form.terms, form.means.shape[1], simd.BYTES // panel.itemsize
    for quad in range(len(terms)):
        s0 = s1 = s2 = s3 = simd.full_like(panel, 0.0)
        for j in range(d):
            x, at = simd.load(panel, j * lanes), (quad * d + j) * 2 * OUTPUTS
            y0 = simd.fma(x, simd.broadcast(terms, at), simd.broadcast(terms, at + 4))
            y1 = simd.fma(x, simd.broadcast(terms, at + 1), simd.broadcast(terms, at + 5))
            s0, s1 = simd.fma(y0, y0, s0), simd.fma(y1, y1, s1)
            y2 = simd.fma(x, simd.broadcast(terms, at + 2), simd.broadcast(terms, at + 6))
            y3 = simd.fma(x, simd.broadcast(terms, at + 3), simd.broadcast(terms, at + 7))
            s2, s3 = simd.fma(y2, y2, s2), simd.fma(y3, y3, s3)
        at = quad * OUTPUTS * lanes
        for sums in (s0, s1, s2, s3):
            simd.store(squares, at, sums)
            at += lanes


@inlined
def squares(form: Form, room: Room, tile: Tile, count: int) -> None:
    for p in range(count):
        panel_squares(form, tile.panels[p], tile.shares[p])


@inlined
def choose_panels(room: Room, tile: Tile, count: int, c: int, negligible: Array) -> int:
    """A component skips each panel in which all its responsibilities are `negligible` (k,)."""
    panels, lanes = tile.panels, simd.BYTES // tile.panels.itemsize
    total, floor, found = simd.full_like(panels, 0.0), simd.broadcast(negligible, c), 0
    for p in range(count):
        share = simd.load(tile.shares[p], c * lanes)
        if simd.at_most(floor, share):
            share = share * simd.load(tile.weights, p * lanes)
            simd.store(room.amounts, found * lanes, share)
            room.chosen[found] = p * panels.shape[1] * lanes
            total, found = total + share, found + 1
    room.totals[c] += simd.total(total)
    return found


@inlined
def add_moments(form: Form, room: Room, tile: Tile, count: int, negligible: Array) -> None:
    panels, means, amounts = tile.panels, form.means, room.amounts
    (k, d), lanes = means.shape, simd.BYTES // panels.itemsize
    for c in range(k):
        found = choose_panels(room, tile, count, c, negligible)
        for j in range(0, d if found else 0, 2):
            other = min(j + 1, d - 1)
            mean, next_mean = simd.broadcast(means, c * d + j), simd.broadcast(means, c * d + other)
            a1 = a2 = b1 = b2 = simd.full_like(panels, 0.0)
            for m in range(found):
                share, at = simd.load(amounts, m * lanes), room.chosen[m]
                a = simd.load(panels, at + j * lanes) - mean
                b = simd.load(panels, at + other * lanes) - next_mean
                a_part, b_part = a * share, b * share
                a1, a2 = a1 + a_part, simd.fma(a_part, a, a2)
                b1, b2 = b1 + b_part, simd.fma(b_part, b, b2)
            room.sums[0, c, j] += simd.total(a1)
            room.sums[1, c, j] += simd.total(a2)
            if other > j:
                room.sums[0, c, other] += simd.total(b1)
                room.sums[1, c, other] += simd.total(b2)
