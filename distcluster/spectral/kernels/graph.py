"""Loops over a block of a graph's rows, in CSR form."""

import numpy as np

from distcluster import simd
from distcluster.arrays import Array
from distcluster.simd.jit import compiled, inlined

AHEAD = 1  # Rows between asking for parts of the tall matrix and using them.
CACHE_BYTES = 2**25  # A smaller tall matrix stays in the last-level cache.
STRONG = 0.5  # Of a node's heaviest edge.
FREE, ALONE = -1, -2  # In the place of a node's founder: yet to decide, and with no neighbours.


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
    """Point each of a block's nodes at the lowest that the block's own edges connect it to."""
    for i in range(len(parents)):
        root = _root(parents, i)
        for j in indices[indptr[i] : indptr[i + 1]]:
            if first <= j < first + i:
                other = _root(parents, j - first)
                parents[max(root, other)] = root = min(root, other)
    for i in range(len(parents)):  # Parents precede their children, so one sweep flattens all.
        parents[i] = parents[parents[i]]


@inlined
def _turn(node: int) -> np.uint64:
    """A number for each node that looks random, and that no other has."""
    mixed = np.uint64(node) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)


@compiled
def aggregate(
    data: Array,
    indices: Array,
    indptr: Array,
    roots: Array,
    founders: Array,
    first: int,
    own: Array,
) -> int:
    """Let a block's free nodes decide, from all nodes' `founders`, and count those that wait.

    `data * roots[column]` ranks a row's edges as their unnormalised weights would. A node joins
    a founder that it is strongly tied to, or a group if most of those ties lead to groups. Failing
    that, it founds one when it comes before all its free neighbours.
    """
    waiting = 0
    for i in range(len(own)):
        node, entries = first + i, range(indptr[i], indptr[i + 1])
        if own[i] != FREE:
            continue
        heaviest = 0.0
        for entry in entries:
            if indices[entry] != node:
                heaviest = max(heaviest, data[entry] * roots[indices[entry]])
        free = taken = best = 0.0
        choice, invited, leads = ALONE, False, True
        for entry in entries:
            j, weight = indices[entry], data[entry] * roots[indices[entry]]
            if j == node or weight <= STRONG * heaviest:
                continue
            if founders[j] == FREE:
                free += weight
                leads = leads and bool(_turn(node) < _turn(j))
            elif founders[j] >= 0:
                taken += weight
                founder = founders[j] == j
                if founder > invited or (founder == invited and weight > best):
                    choice, invited, best = founders[j], founder, weight
        if invited or taken > free or not free:
            own[i] = choice
        elif leads:
            own[i] = node
        else:
            waiting += 1
    return waiting
