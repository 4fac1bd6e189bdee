"""Loops that try the neighbours of a row's neighbours, for float32 rows of 16 columns or more."""

import numpy as np

from distcluster import simd
from distcluster.arrays import Array
from distcluster.simd.jit import compiled
from distcluster.spectral.kernels.pairs import Lists, insert
from distcluster.spectral.kernels.screening import square_between

AHEAD = 3  # Pairs between asking for a point and measuring it.


@compiled
def list_pairs(
    first: int, found: Array, pivots: Array, rings: Array, met: Array, pairs: Array
) -> int:
    """Fill `pairs` (·, 2) with each row of a block and the points that are new to it.

    Those are its `pivots` and the points in their `rings`. `met` has a zero for every point.
    """
    count = np.uint64(0)
    for i in range(len(found)):
        met[first + i] = i + 1
        for j in found[i]:
            met[j] = i + 1
        for pivot in pivots[i]:
            ring = rings[pivot]
            for at in range(len(ring) + 1):
                j = np.uint32(ring[at] if at < len(ring) else pivot)
                pairs[count, 0], pairs[count, 1] = i, j
                count += np.uint64(met[j] != i + 1)
                met[j] = i + 1
    return int(count)


@compiled
def by_block(pairs: Array, step: int, edges: Array, ordered: Array) -> None:
    """Sort pairs by the blocks of their points. `edges`, zeros, gets where each block's begin."""
    for at in range(len(pairs)):
        edges[np.uint32(pairs[at, 1]) // np.uint32(step) + 2] += 1
    for block in range(1, len(edges)):
        edges[block] += edges[block - 1]
    for at in range(len(pairs)):
        own = np.uint32(pairs[at, 1]) // np.uint32(step) + 1
        ordered[edges[own], 0], ordered[edges[own], 1] = pairs[at, 0], pairs[at, 1]
        edges[own] += 1


@compiled
def try_pairs(rows: Array, points: Array, first: int, pairs: Array, lists: Lists) -> None:
    """Offer each pair's point, of those that are numbered from `first`, to its row."""
    (best, found, wanted), d = lists, rows.shape[1]
    for at in range(len(pairs)):
        coming = (pairs[min(at + AHEAD, len(pairs) - 1), 1] - first) * d
        for column in range(0, min(d, 4 * simd.LANES), simd.LANES):
            simd.prefetch(points, coming + column)
        i, j = pairs[at, 0], pairs[at, 1]
        square = square_between(rows, i, points, j - first)
        if square < best[i, wanted - 1]:
            insert(simd.full_like(rows, square), simd.integers(j), best, found, i * best.shape[1])


@compiled
def nearest_askers(
    neighbors: Array, places: Array, askers: Array, squares: Array, lists: Lists
) -> None:
    """List for each place the nearest points that ask for it, and are not its own `neighbors`."""
    best, found, wanted = lists
    for at in range(len(places)):
        place, mutual = places[at], False
        for j in neighbors[place]:
            mutual |= j == askers[at]
        if not mutual and squares[at] < best[place, wanted - 1]:
            start = place * best.shape[1]
            insert(simd.broadcast(squares, at), simd.integers(askers[at]), best, found, start)
