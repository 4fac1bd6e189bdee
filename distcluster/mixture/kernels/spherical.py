"""The loops of EM for one variance in each component, with half the products of diagonal ones.

A component's second moment is the weighted sum of the squared distances, which the E-step has.
So labels cannot stand for responsibilities here. The columns must all be in one unit.
"""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.mixture.kernels.densities import OUTPUTS, Tile, in_quads
from distcluster.simd.jit import inlined


class Room(NamedTuple):
    sums: Array  # (K, d + 2) first moments, the second moment and the weight; K is k in whole quads
    distances: Array  # (t / L, K, L) squared
    chosen: Array  # (t / L,) the panels in which one quad of components has a part
    amounts: Array  # (t / L, 4, L) its weighted responsibilities there


class Form(NamedTuple):
    means: Array  # (K / 4, d, 4)
    precisions: Array  # (k,)

    @classmethod
    def of(cls, means: Array, factors: Array, dtype: Any) -> Form:
        return cls(in_quads(means.T, dtype), (factors[:, 0] ** 2).astype(dtype))

    def room(self, tile: Tile, summing: bool) -> Room:
        (count, _, lanes), (quads, d, _) = tile.panels.shape, self.means.shape
        return Room(
            np.zeros((OUTPUTS * quads * summing, d + 2)),
            aligned((count, OUTPUTS * quads + 1, lanes), self.means.dtype, None),
            np.empty(count, np.int64),
            aligned((count, OUTPUTS, lanes), self.means.dtype),
        )

    def moments(self, room: Room) -> tuple[Array, Array, Array]:
        """The second moment is spread evenly over the columns."""
        sums, d = room.sums[: len(self.precisions)], self.means.shape[1]
        return sums[:, d + 1], sums[:, :d], np.repeat(sums[:, d, None] / d, d, axis=1)


@inlined
def squares(form: Form, room: Room, tile: Tile, count: int) -> None:
    means, (quads, d, _), lanes = form.means, form.means.shape, simd.BYTES // form.means.itemsize
    for p in range(count):
        panel, distances = tile.panels[p], room.distances[p]
        for quad in range(quads):
            s0 = s1 = s2 = s3 = simd.full_like(panel, 0.0)
            for j in range(d):
                x, at = simd.load(panel, j * lanes), (quad * d + j) * OUTPUTS
                y0, y1 = x - simd.broadcast(means, at), x - simd.broadcast(means, at + 1)
                s0, s1 = simd.fma(y0, y0, s0), simd.fma(y1, y1, s1)
                y2, y3 = x - simd.broadcast(means, at + 2), x - simd.broadcast(means, at + 3)
                s2, s3 = simd.fma(y2, y2, s2), simd.fma(y3, y3, s3)
            at = quad * OUTPUTS * lanes
            for sums in (s0, s1, s2, s3):
                simd.store(distances, at, sums)
                at += lanes
        for c in range(len(form.precisions)):
            square = simd.load(distances, c * lanes) * simd.broadcast(form.precisions, c)
            simd.store(tile.shares[p], c * lanes, square)


@inlined
def add_moments(form: Form, room: Room, tile: Tile, count: int, negligible: Array) -> None:
    """Four components skip each panel in which all their responsibilities are `negligible` (k,)."""
    panels, means, (sums, distances, chosen, amounts) = tile.panels, form.means, room
    (quads, d, _), lanes = means.shape, simd.BYTES // panels.itemsize
    for quad in range(quads):
        first, found = quad * OUTPUTS, 0
        members = range(first, min(first + OUTPUTS, len(negligible)))
        for p in range(count):
            bits = 0
            for c in members:
                share = simd.load(tile.shares[p], c * lanes)
                bits |= simd.at_most(simd.broadcast(negligible, c), share)
            chosen[found] = p
            found += bits != 0
        for c in members:
            total = second = zero = simd.full_like(panels, 0.0)
            for m in range(found):
                p = chosen[m]
                share = simd.load(tile.shares[p], c * lanes) * simd.load(tile.weights, p * lanes)
                simd.store(amounts[m], (c - first) * lanes, share)
                # A row of no weight may be infinitely far.
                square = simd.where_at_most(share, zero, zero, simd.load(distances[p], c * lanes))
                total, second = total + share, simd.fma(share, square, second)
            sums[c, d] += simd.total(second)
            sums[c, d + 1] += simd.total(total)
        for j in range(d if found else 0):
            at = (quad * d + j) * OUTPUTS
            m0, m1 = simd.broadcast(means, at), simd.broadcast(means, at + 1)
            m2, m3 = simd.broadcast(means, at + 2), simd.broadcast(means, at + 3)
            s0 = s1 = s2 = s3 = simd.full_like(panels, 0.0)
            for m in range(found):
                x, at = simd.load(panels[chosen[m]], j * lanes), m * OUTPUTS * lanes
                s0 = simd.fma(x - m0, simd.load(amounts, at), s0)
                s1 = simd.fma(x - m1, simd.load(amounts, at + lanes), s1)
                s2 = simd.fma(x - m2, simd.load(amounts, at + 2 * lanes), s2)
                s3 = simd.fma(x - m3, simd.load(amounts, at + 3 * lanes), s3)
            c = first
            for moment in (s0, s1, s2, s3):
                sums[c, j] += simd.total(moment)
                c += 1
