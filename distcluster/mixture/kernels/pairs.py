"""The E-step on chosen pairs of a row and a component.

A pair's squared distance is `|gap * scales|² + sign |gap @ basis|²`. That is a diagonal precision
with no basis, a whole one with no scales, and by Woodbury's identity that of a low rank plus a
diagonal with a negative sign. Pairs are taken by component, whose parameters stay in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from distcluster import simd
from distcluster.arrays import Array, aligned
from distcluster.mixture.kernels.densities import (
    BATCH,
    OUTPUTS,
    add_four_products,
    add_outer_products,
    mirrored,
)
from distcluster.simd.frame import padded
from distcluster.simd.jit import compiled, inlined


class Form(NamedTuple):
    means: Array  # (k, D)
    scales: Array  # (k, D)
    basis: Array  # (k, R / L, d, L)
    sign: float

    @classmethod
    def of(cls, means: Array, scales: Array, basis: Array, sign: float, dtype: Any) -> Form:
        (k, d), lanes = means.shape, simd.BYTES // np.dtype(dtype).itemsize
        vectors = padded(basis, lanes, dtype).reshape(k, d, -(-basis.shape[2] // lanes), lanes)
        basis = padded(vectors.swapaxes(1, 2), lanes, dtype)
        return cls(padded(means, lanes, dtype), padded(scales, lanes, dtype), basis, sign)

    def squares(self, rows: Array, candidates: Array) -> Array:
        """Map plain rows (b, D) and components (b, c), or -1, to squares (b, c), or infinity."""
        result = np.full(candidates.size, np.inf)
        gaps = aligned((OUTPUTS, rows.shape[1]), rows.dtype)
        _squares(self, rows, *_by_component(candidates, len(self.means)), gaps, result)
        return result.reshape(candidates.shape)


class Sums:
    """Moments about the means: first, diagonal, and as many whole `matrices` or else by basis."""

    def __init__(self, form: Form, matrices: int) -> None:
        (k, width), (_, vectors, self.d, lanes) = form.means.shape, form.basis.shape
        self.form, self.matrices = form, matrices
        self.totals, self.moments = np.zeros(k), aligned((k, 2, width), np.float64)
        outputs = width if matrices else vectors * lanes
        self.products = aligned((matrices or k, outputs, width), np.float64)
        self.scratch = [aligned((BATCH, x), form.means.dtype) for x in (width, outputs, 1)]

    def add(self, rows: Array, candidates: Array, amounts: Array) -> None:
        """Add each pair of `Form.squares` with its weighted responsibility (b, c)."""
        pairs = _by_component(np.where(amounts > 0, candidates, -1), len(self.totals))
        sums = self.totals, self.moments, self.products
        _add(self.form, rows, *pairs, amounts.ravel(), self.matrices > 0, *sums, *self.scratch)

    def result(self) -> tuple[Array, Array, Array, Array]:
        """Weights, first and second moments, and the scatter times the basis (k, d, R)."""
        first, second = self.moments.swapaxes(0, 1)[..., : self.d]
        second = mirrored(self.products, self.d) if self.matrices else second
        return self.totals, first, second, self.products[..., : self.d].swapaxes(1, 2)


def _by_component(candidates: Array, k: int) -> tuple[Array, Array]:
    """Where each component's pairs start, and the row and the flat place (·, 2) of each."""
    starts, pairs = np.zeros(k + 2, np.int64), np.empty((candidates.size, 2), np.int64)
    _sort(np.require(candidates, np.int32, ["C", "W"]), starts, pairs)
    return starts, pairs


@compiled
def _sort(candidates: Array, starts: Array, pairs: Array) -> None:
    b, count = candidates.shape
    for i in range(b):
        for j in range(count):
            if candidates[i, j] >= 0:
                starts[candidates[i, j] + 2] += 1
    for c in range(2, len(starts)):
        starts[c] += starts[c - 1]
    for i in range(b):
        for j in range(count):
            if candidates[i, j] >= 0:
                at = starts[candidates[i, j] + 1]
                pairs[at, 0], pairs[at, 1] = i, i * count + j
                starts[candidates[i, j] + 1] = at + 1


@inlined
def _project(gaps: Array, first: int, basis: Array) -> tuple[Any, ...]:
    """Multiply four plain rows by one vector's worth (d, L) of a basis."""
    width, lanes = gaps.shape[1], simd.BYTES // gaps.itemsize
    y0 = y1 = y2 = y3 = simd.full_like(gaps, 0.0)
    for j in range(len(basis)):
        entries, at = simd.load(basis, j * lanes), first * width + j
        y0 = simd.fma(simd.broadcast(gaps, at), entries, y0)
        y1 = simd.fma(simd.broadcast(gaps, at + width), entries, y1)
        y2 = simd.fma(simd.broadcast(gaps, at + 2 * width), entries, y2)
        y3 = simd.fma(simd.broadcast(gaps, at + 3 * width), entries, y3)
    return y0, y1, y2, y3


@compiled
def _squares(
    form: Form, rows: Array, starts: Array, pairs: Array, gaps: Array, result: Array
) -> None:
    width, lanes, vectors = rows.shape[1], simd.BYTES // rows.itemsize, form.basis.shape[1]
    sign = simd.full_like(rows, form.sign)
    for c in range(len(form.means)):
        last = starts[c + 1] - 1
        for p in range(starts[c], last + 1, OUTPUTS):
            i0, i1 = pairs[p, 0] * width, pairs[min(p + 1, last), 0] * width
            i2, i3 = pairs[min(p + 2, last), 0] * width, pairs[min(p + 3, last), 0] * width
            s0 = s1 = s2 = s3 = simd.full_like(rows, 0.0)
            for at in range(0, width, lanes):
                mean, scale = simd.load(form.means[c], at), simd.load(form.scales[c], at)
                g0, g1 = simd.load(rows, i0 + at) - mean, simd.load(rows, i1 + at) - mean
                g2, g3 = simd.load(rows, i2 + at) - mean, simd.load(rows, i3 + at) - mean
                if vectors:
                    to = at
                    for gap in (g0, g1, g2, g3):
                        simd.store(gaps, to, gap)
                        to += width
                y0, y1, y2, y3 = g0 * scale, g1 * scale, g2 * scale, g3 * scale
                s0, s1 = simd.fma(y0, y0, s0), simd.fma(y1, y1, s1)
                s2, s3 = simd.fma(y2, y2, s2), simd.fma(y3, y3, s3)
            for vector in range(vectors):
                y0, y1, y2, y3 = _project(gaps, 0, form.basis[c, vector])
                s0, s1 = simd.fma(y0 * sign, y0, s0), simd.fma(y1 * sign, y1, s1)
                s2, s3 = simd.fma(y2 * sign, y2, s2), simd.fma(y3 * sign, y3, s3)
            at = p
            for sums in (s0, s1, s2, s3):
                square = simd.total(sums)  # One that overflowed is far, and still a pair.
                result[pairs[min(at, last), 1]] = square if abs(square) < 1e300 else 1e300
                at += 1


@compiled
def _add(
    form: Form,
    rows: Array,
    starts: Array,
    pairs: Array,
    amounts: Array,
    whole: bool,
    totals: Array,
    moments: Array,
    products: Array,
    gaps: Array,
    images: Array,
    roots: Array,
) -> None:
    width, lanes, outputs = rows.shape[1], simd.BYTES // rows.itemsize, images.shape[1]
    for c in range(len(form.means)):
        for start in range(starts[c], starts[c + 1], BATCH):
            count = min(BATCH, starts[c + 1] - start)
            for m in range(count):
                amount = amounts[pairs[start + m, 1]]
                totals[c] += amount
                roots[m, 0] = np.sqrt(amount)
                root, row = simd.broadcast(roots, m), rows[pairs[start + m, 0]]
                for at in range(0, width, lanes):
                    gap = simd.load(row, at) - simd.load(form.means[c], at)
                    simd.store(gaps, m * width + at, gap * root)
            for at in range(0, width, lanes):
                first = second = simd.full_like(rows, 0.0)
                for m in range(count):
                    gap = simd.load(gaps, m * width + at)
                    first = simd.fma(gap, simd.broadcast(roots, m), first)
                    second = simd.fma(gap, gap, second)
                simd.accumulate(moments[c, 0], at, first)
                simd.accumulate(moments[c, 1], at, second)
            if whole:
                add_outer_products(gaps, count, form.basis.shape[2], products[c % len(products)])
                continue
            for m in range(0, count, OUTPUTS):
                for vector in range(outputs // lanes):
                    at = m * outputs + vector * lanes
                    for image in _project(gaps, m, form.basis[c, vector]):
                        simd.store(images, at, image)
                        at += outputs
            for at in range(0, width, lanes):
                for i in range(0, outputs, OUTPUTS):
                    add_four_products(images, i, gaps, at, count, products[c])
