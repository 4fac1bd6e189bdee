"""Loops over a block of a graph's rows, in CSR form."""

import numpy as np

from distcluster.arrays import Array
from distcluster.kernels import simd
from distcluster.kernels.jit import compiled, inlined

AHEAD = 1  # Rows between asking for parts of the tall matrix and using them.
CACHE_BYTES = 2**25
STRONG = 0.5  # Of a node's heaviest edge.


@compiled
def add_product(
    data: Array, indices: Array, indptr: Array, tall: Array, first: int, out: Array
) -> None:
    """Add to `out` (b, m) the terms that fall in `tall`, whose rows are numbered from `first`.

    Indices are sorted, so a tall matrix can be shown a window at a time with the same rounding as
    all at once. `m` is a whole number of vectors.
    """
    width, lanes, limit = tall.shape[1], simd.BYTES // tall.itemsize, first + len(tall)
    one, far = np.uint64(1), tall.size * tall.itemsize > CACHE_BYTES
    for i in range(len(out)):
        start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        while start < stop and indices[start] < first:
            start += one
        while start < stop and indices[stop - one] >= limit:
            stop -= one
        if far and i + AHEAD < len(out):
            for j in indices[indptr[i + AHEAD] : indptr[i + AHEAD + 1]]:
                for at in range(0, width, lanes):
                    simd.prefetch(tall, (j - first) * width + at if first <= j < limit else 0)
        for at in range(0, width if stop > start else 0, lanes):
            total = simd.load(out, i * width + at)
            for entry in range(start, stop):
                row = simd.load(tall, (indices[entry] - first) * width + at)
                total = simd.fma(simd.full_like(tall, data[entry]), row, total)
            simd.store(out, i * width + at, total)


@compiled
def chebyshev_step(
    product: Array, newer: Array, older: Array, residuals: Array, center: float, terms: Array
) -> None:
    """Make `product` (b, m) `terms[0] (product + residuals - center newer) - terms[1] older`."""
    width, lanes = product.shape[1], simd.BYTES // product.itemsize
    shift = simd.full_like(product, -center)
    for row in range(0, product.size, width):
        for j in range(0, width, lanes):
            at = row + j
            total = simd.load(product, at) + simd.load(residuals, at)
            total = simd.fma(shift, simd.load(newer, at), total) * simd.load(terms, j)
            simd.store(product, at, total - simd.load(terms, width + j) * simd.load(older, at))


@compiled
def relax(product: Array, guess: Array, target: Array, weight: float, steps: Array) -> None:
    """Make `product` (b, m) the residual `target + product - weight * guess`.

    With `steps` (b, 1), make it the guess after a step of that length along the residual.
    """
    width, lanes = product.shape[1], simd.BYTES // product.itemsize
    factor = simd.full_like(product, -weight)
    for i in range(len(product)):
        for at in range(i * width, (i + 1) * width, lanes):
            old = simd.load(guess, at)
            new = simd.fma(factor, old, simd.load(product, at)) + simd.load(target, at)
            if len(steps):
                new = simd.fma(simd.broadcast(steps, i), new, old)
            simd.store(product, at, new)


@inlined
def _root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compiled
def join_components(indices: Array, indptr: Array, first: int, parents: Array) -> None:
    """Unite the ends of each edge. A component's root is its lowest node."""
    for i in range(len(indptr) - 1):
        root = _root(parents, first + i)
        for j in indices[indptr[i] : indptr[i + 1]]:
            if j < first + i:
                other = _root(parents, j)
                parents[max(root, other)] = root = min(root, other)


@compiled
def flatten(parents: Array) -> None:
    """Point each node at its root. Parents precede their children, so one sweep does it."""
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]


@compiled
def aggregate(
    data: Array, indices: Array, indptr: Array, first: int, roots: Array, groups: Array, count: int
) -> int:
    """Put each free node (-1 in `groups`) in a group, and return the new number of groups.

    `data * roots[column]` ranks a row's edges as their unnormalised weights would. A node founds
    a group with its free, strongly tied neighbours if they are at least half of those ties, and
    otherwise joins the group that it is most strongly tied to.
    """
    for i in range(len(indptr) - 1):
        node, entries = first + i, range(indptr[i], indptr[i + 1])
        if groups[node] >= 0:
            continue
        heaviest = 0.0
        for entry in entries:
            if indices[entry] != node:
                heaviest = max(heaviest, data[entry] * roots[indices[entry]])
        free = taken = best = 0.0
        for entry in entries:
            j, weight = indices[entry], data[entry] * roots[indices[entry]]
            if j != node and weight > STRONG * heaviest:
                if groups[j] < 0:
                    free += weight
                else:
                    taken += weight
                    if weight > best:
                        best, groups[node] = weight, groups[j]
        if free >= taken and free > 0:
            groups[node] = count
            for entry in entries:
                j = indices[entry]
                if groups[j] < 0 and data[entry] * roots[j] > STRONG * heaviest:
                    groups[j] = count
            count += 1
    return count
