"""The loops of EM for diagonal covariances, on rows with missing values.

A hole drops out of the density. In the moments it lies at the mean, with the component's variance.
"""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array
from distcluster.mixture.kernels import diagonal
from distcluster.mixture.kernels.densities import OUTPUTS, Tile, in_quads
from distcluster.simd.jit import inlined


class Form(NamedTuple):
    whole: diagonal.Form
    logs: Array  # (ceil(k / 4), d, 4) of the precisions, which a hole takes out of the offsets
    variances: Array  # (k, d)

    @classmethod
    def of(cls, means: Array, factors: Array, dtype: Any) -> Form:
        logs, variances = in_quads(2 * np.log(factors).T, dtype), (factors**-2).astype(dtype)
        return cls(diagonal.Form.of(means, factors, dtype), logs, np.ascontiguousarray(variances))

    def room(self, tile: Tile, summing: bool) -> diagonal.Room:
        return self.whole.room(tile, summing)

    def moments(self, room: diagonal.Room) -> tuple[Array, Array, Array]:
        return self.whole.moments(room)


@inlined
def _term(form: Form, x: Any, seen: int, place: int, member: int) -> Any:
    terms, at = form.whole.terms, 2 * OUTPUTS * place + member
    y = simd.fma(x, simd.broadcast(terms, at), simd.broadcast(terms, at + OUTPUTS))
    return simd.where_bits(seen, y * y, simd.broadcast(form.logs, OUTPUTS * place + member))


@inlined
def squares(form: Form, room: diagonal.Room, tile: Tile, count: int) -> None:
    (quads, d, _), lanes = form.logs.shape, simd.BYTES // form.logs.itemsize
    for p in range(count):
        for quad in range(quads):
            s0 = s1 = s2 = s3 = zero = simd.full_like(form.logs, 0.0)
            for j in range(d):
                x, place = simd.load(tile.panels[p], j * lanes), quad * d + j
                seen = simd.at_most(x - x, zero)
                s0, s1 = s0 + _term(form, x, seen, place, 0), s1 + _term(form, x, seen, place, 1)
                s2, s3 = s2 + _term(form, x, seen, place, 2), s3 + _term(form, x, seen, place, 3)
            at = quad * OUTPUTS * lanes
            for sums in (s0, s1, s2, s3):
                simd.store(tile.shares[p], at, sums)
                at += lanes


@inlined
def add_moments(form: Form, room: diagonal.Room, tile: Tile, count: int, negligible: Array) -> None:
    panels, means = tile.panels, form.whole.means
    (k, d), lanes = means.shape, simd.BYTES // panels.itemsize
    for c in range(k):
        found = diagonal.choose_panels(room, tile, count, c, negligible)
        for j in range(d if found else 0):
            mean = simd.broadcast(means, c * d + j)
            variance = simd.broadcast(form.variances, c * d + j)
            first = second = zero = simd.full_like(panels, 0.0)
            for m in range(found):
                gap = simd.load(panels, room.chosen[m] + j * lanes) - mean
                seen, share = simd.at_most(gap - gap, zero), simd.load(room.amounts, m * lanes)
                first = simd.fma(share, simd.where_bits(seen, gap, zero), first)
                second = simd.fma(share, simd.where_bits(seen, gap * gap, variance), second)
            room.sums[0, c, j] += simd.total(first)
            room.sums[1, c, j] += simd.total(second)
