"""The loops of EM for one covariance matrix that all share, at a cost that has no k d² in it.

Whitened once, the rows meet spheres. With `m` a row's expected mean, its scatter over all
components is that about `m`, plus the spread of the means that share it. Both come from the outer
product of its responsibilities and `m - x`, and neither is a difference of large sums.
"""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.mixture.kernels import diagonal
from distcluster.mixture.kernels.densities import (
    BATCH,
    OUTPUTS,
    Tile,
    add_outer_products,
    four_products,
    in_quads,
    mirrored,
    unpack,
)
from distcluster.simd.jit import inlined


class Room(NamedTuple):
    products: Array  # (W, W), where W is k + d padded to whole vectors
    batch: Array  # (·, W)
    panel: Array  # (W + 4, L)


class Form(NamedTuple):
    means: Array  # (k, d)
    mean_quads: Array
    whitening: Array  # (ceil(d / 4), d, 4), upper triangular
    spheres: diagonal.Form

    @classmethod
    def of(cls, means: Array, factors: Array, dtype: Any) -> Form:
        spheres = diagonal.Form.of(means @ factors[0], np.ones(means.shape), dtype)
        quads = in_quads(means, dtype), in_quads(factors[0], dtype)
        return cls(np.ascontiguousarray(means, dtype), *quads, spheres)

    def room(self, tile: Tile, summing: bool) -> Room:
        lanes, dtype = tile.panels.shape[2], self.means.dtype
        width = -(-sum(self.means.shape) // lanes) * lanes
        scratch = aligned((BATCH, width), dtype, None), aligned((width + OUTPUTS, lanes), dtype)
        return Room(aligned((width * summing, width), np.float64), *scratch)

    def moments(self, room: Room) -> tuple[Array, Array, Array]:
        means, (k, d) = self.means.astype(np.float64), self.means.shape
        products = mirrored(room.products, k + d)
        totals, overlap = products[:k, :k].sum(axis=1), products[:k, :k]
        np.fill_diagonal(overlap, 0)
        pull = overlap @ means - overlap.sum(axis=1)[:, None] * means
        return totals, pull - products[:k, k:], mirrored(products[k:, k:] - means.T @ pull, d)[None]


@inlined
def squares(form: Form, room: Room, tile: Tile, count: int) -> None:
    d, lanes = form.means.shape[1], simd.BYTES // room.panel.itemsize
    for p in range(count):
        at = 0
        for quad in range(len(form.whitening)):
            filled = min(d, OUTPUTS * (quad + 1))
            for column in four_products(tile.panels[p], filled, form.whitening, quad):
                simd.store(room.panel, at, column)
                at += lanes
        diagonal.panel_squares(form.spheres, room.panel, tile.shares[p])


@inlined
def add_moments(form: Form, room: Room, tile: Tile, count: int, negligible: Array) -> None:
    """Responsibilities that are `negligible` (k,) count as zero, lest products be subnormal."""
    (k, d), (products, batch, panel) = form.means.shape, room
    lanes, zero, filled = simd.BYTES // panel.itemsize, simd.full_like(panel, 0.0), 0
    for p in range(count):
        owned = simd.full_like(panel, 1e-30)  # What any noise leaves of each row.
        for c in range(k):
            owned = owned + simd.load(tile.shares[p], c * lanes)
        roots = simd.sqrt(simd.load(tile.weights, p * lanes) * owned)
        scale = roots / owned
        for c in range(k):
            share = simd.load(tile.shares[p], c * lanes)
            share = simd.where_at_most(share, simd.broadcast(negligible, c), zero, share)
            simd.store(panel, c * lanes, share * scale)
        j = 0
        for quad in range(len(form.mean_quads)):
            for expected in four_products(panel, k, form.mean_quads, quad):
                if j < d:
                    x = simd.load(tile.panels[p], j * lanes)
                    simd.store(panel, (k + j) * lanes, expected - x * roots)
                j += 1
        unpack(panel, batch, filled)
        filled += lanes
        if filled == BATCH or p == count - 1:
            add_outer_products(batch, filled, k + d, products)
            filled = 0
