"""Loops that group a graph's nodes: moving single nodes, and merging whole groups."""

from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array, Sparse
from distcluster.simd.jit import compiled, frozen, inlined

NONE = -1


class _Ties(NamedTuple):
    """A hash table of how strongly one node is tied to each group."""

    groups: Array
    weights: Array
    used: Array


def move_nodes(
    block: Sparse,
    first: int,
    around: Array,
    own: Array,
    degrees: Array,
    volumes: Array,
    rate: float,
    order: Array,
) -> Array:
    """Move a block's nodes, in this `order`, each to the group that gains most modularity.

    `around` has the group of each entry's column, and `volumes` the sum of each group's degrees.
    Two volumes are expected to be tied by `rate` times their product. Moves within the block are
    seen at once, and those in other blocks only in the next pass.
    """
    most = int(np.diff(block.indptr).max(initial=0))
    size, own = 4 << most.bit_length(), own.copy()
    ties = _Ties(np.full(size, NONE, own.dtype), np.zeros(size), np.empty(most + 1, np.uint32))
    rows = frozen(block.data, np.float32), frozen(block.indices), frozen(block.indptr)
    known = frozen(around), frozen(degrees), frozen(volumes)
    _move(*rows, first, *known, rate, order, own, np.zeros(len(own)), ties)
    return own


@inlined
def _tie(ties: _Ties, mask: np.uint32, group: int, weight: float, count: int) -> int:
    slot = np.uint32(np.uint32(group * 0x9E3779B1) >> 8) & mask
    while ties.groups[slot] != group and ties.groups[slot] != NONE:
        slot = np.uint32(slot + 1) & mask
    ties.used[np.uint32(count)] = slot
    count += ties.groups[slot] == NONE
    ties.groups[slot] = group
    ties.weights[slot] += weight
    return count


@compiled
def _move(
    data: Array,
    indices: Array,
    indptr: Array,
    first: int,
    around: Array,
    degrees: Array,
    volumes: Array,
    rate: float,
    order: Array,
    own: Array,
    changes: Array,
    ties: _Ties,
) -> None:
    b = np.uint64(len(own))
    for i in order:
        start, stop, mask = np.uint64(indptr[i]), np.uint64(indptr[i + 1]), 63
        while mask < 2 * (stop - start):
            mask = 2 * mask + 1
        mask, home = min(mask, len(ties.groups) - 1), own[i]
        count = _tie(ties, np.uint32(mask), home, 0.0, 0)
        for entry in range(start, stop):
            j = np.uint64(indices[entry] - first)
            group = own[j] if j < b else around[entry]
            count = _tie(ties, np.uint32(mask), group, data[entry] * (j != i), count)
        best, most, cost = home, -np.inf, rate * degrees[i]
        for slot in ties.used[:count]:  # Its own group comes first, and so wins a draw.
            group, weight = ties.groups[slot], ties.weights[slot]
            ties.groups[slot], ties.weights[slot] = NONE, 0
            if weight > most and group != NONE:
                volume = volumes[group] - degrees[i] * (group == home)
                volume += changes[group - first] if np.uint64(group - first) < b else 0
                if weight - cost * volume > most:
                    best, most = group, weight - cost * volume
        for group, sign in ((home, -1), (best, 1)):
            if np.uint64(group - first) < b:
                changes[group - first] += sign * degrees[i]
        own[i] = best


class Merges(NamedTuple):
    """Of two groups, the earlier keeps its number."""

    kept: Array
    gone: Array
    ties: Array
    """The weight between the two."""
    products: Array
    """Of their volumes."""
    shares: Array
    """At the end, the volume of each group that is left."""


class _Links(NamedTuple):
    """Each group's ties, as a linked list."""

    others: Array
    weights: Array
    following: Array
    heads: Array
    tails: Array
    parents: Array
    entry_of: Array


def agglomerate(links: Sparse, shares: Array, resolution: float) -> Merges:
    """Merge the groups of a symmetric matrix, a pair at a time, until none is tied to another.

    The links and the volumes are `shares` of the total.
    """
    m, (starts, stops) = len(shares), (links.indptr[:-1], links.indptr[1:])
    following = np.arange(1, links.nnz + 1)
    following[stops[stops > starts] - 1] = NONE
    ends = (np.where(stops > starts, x, NONE).astype(int) for x in (starts, stops - 1))
    parts = links.indices.astype(int), links.data.astype(float), following
    lists = _Links._make([*parts, *ends, np.arange(m), np.full(m, NONE)])
    tree = np.full(2 << m.bit_length(), -np.inf)
    merges = Merges._make([*np.empty((2, m), int), *np.empty((2, m)), shares.copy()])
    count = _agglomerate(lists, merges.shares, float(resolution), tree, merges)
    return Merges._make([*(x[:count] for x in merges[:-1]), merges.shares])


@inlined
def _strongest(links: _Links, shares: Array, resolution: float, a: int) -> tuple[float, int]:
    """Tidy a group's list, and find its entry that most exceeds chance."""
    entry, last = links.heads[a], NONE
    links.heads[a] = NONE
    while entry != NONE:
        b = links.others[entry]
        while links.parents[b] != b:
            links.parents[b] = links.parents[links.parents[b]]
            b = links.parents[b]
        if links.entry_of[b] != NONE:
            links.weights[links.entry_of[b]] += links.weights[entry]
        elif b != a:
            links.others[entry], links.entry_of[b] = b, entry
            if last == NONE:
                links.heads[a] = entry
            else:
                links.following[last] = entry
            last = entry
        entry = links.following[entry]
    links.tails[a], most, best, entry = last, -np.inf, NONE, links.heads[a]
    if last != NONE:
        links.following[last] = NONE
    while entry != NONE:
        product, links.entry_of[links.others[entry]] = shares[a] * shares[links.others[entry]], NONE
        strength = (links.weights[entry] - resolution * product) / np.sqrt(product)
        if strength > most:
            most, best = strength, entry
        entry = links.following[entry]
    return most, best


@inlined
def _enter(tree: Array, leaf: int, value: float) -> None:
    """Each inner node of the tree has the greater of its two children."""
    node = len(tree) // 2 + leaf
    tree[node] = value
    while node > 1:
        node //= 2
        tree[node] = max(tree[2 * node], tree[2 * node + 1])


@compiled
def _agglomerate(
    links: _Links, shares: Array, resolution: float, tree: Array, merges: Merges
) -> int:
    """A merge changes only the new group's pairs, so others' values are checked when on top."""
    count = 0
    for a in range(len(shares)):
        _enter(tree, a, np.inf)
    while tree[1] > -np.inf:
        a = 1
        while a < len(tree) // 2:
            a = 2 * a + (tree[2 * a] < tree[a])
        a -= len(tree) // 2
        strength, entry = _strongest(links, shares, resolution, a)
        _enter(tree, a, strength)
        if entry == NONE or strength < tree[1]:
            continue
        a, b = min(a, links.others[entry]), max(a, links.others[entry])
        merges.kept[count], merges.gone[count] = a, b
        merges.ties[count], merges.products[count] = (
            links.weights[entry],
            shares[a] * shares[b],
        )
        links.following[links.tails[a]], links.tails[a] = links.heads[b], links.tails[b]
        links.parents[b], count = a, count + 1
        shares[a] += shares[b]
        _enter(tree, b, -np.inf)
        _enter(tree, a, np.inf)
    return count
