"""Merges strongly tied nodes into those of a coarser graph, for multigrid."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse, index_type
from distcluster.base.missing import Restored, Selection
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import reduce_at
from distcluster.simd.jit import frozen
from distcluster.spectral.kernels.graph import FREE, aggregate
from distcluster.spectral.matrices.sparse import (
    Entries,
    assemble,
    entries_of,
    sparse_grid,
)
from distcluster.storage.rows import Grid, Rows, Span, constant, places


@dataclass(frozen=True)
class Coarsening:
    diagonal: Rows  # (n, 1), of I - A
    prolong: Rows  # P (n, c), with orthonormal columns
    restrict: Rows  # Pᵀ
    matrix: Rows  # PᵀA P
    roots: Rows  # (c,)


def coarsen(runtime: Runtime, matrix: Rows, roots: Rows, entries: int, width: int) -> Coarsening:
    """`roots` (n,) are the square roots of the degrees, which `I - A` maps to about zero."""
    fine, founders = matrix.grid, _founders(runtime, matrix, roots)
    first = Selection(runtime, founders.map(np.equal, places(fine), dtype=bool))
    count = max(first.count, 1)
    groups = runtime.allocate(fine, (), founders.dtype)
    numbers = runtime.halo(Restored(places(Grid(count, count)), first))
    runtime.run("aggregate", _numbered, founders, numbers, into=[groups])

    grid = sparse_grid(count, entries // 2, width)
    squares = reduce_at(runtime, "aggregate", np.add, constant(0, grid), _squares, groups, roots)
    shares, diagonal = runtime.allocate(fine, (), float), runtime.allocate(fine, (1,), np.float32)
    prolong = runtime.allocate(fine, (count,), np.float64, sparse=True)
    inputs = fine, matrix, groups, roots, runtime.halo(squares)
    runtime.run("aggregate", partial(_prolong, count), *inputs, into=[shares, diagonal, prolong])

    restrict, coarse = (runtime.allocate(grid, (x,), float, sparse=True) for x in (fine.n, count))
    assemble(runtime, restrict, _transposed, fine, prolong)
    assemble(
        runtime, coarse, _galerkin, matrix, prolong, runtime.halo(groups), runtime.halo(shares)
    )
    return Coarsening(diagonal, prolong, restrict, coarse, squares.map(np.sqrt))


def _founders(runtime: Runtime, matrix: Rows, roots: Rows) -> Rows:
    """For each node, the one that founded its group. It is negative if it has no neighbours.

    Nodes decide in a random order, and all those whose turn has come at once (Luby, 1986).
    """
    index, waiting, heights = index_type(matrix.shape[0]), 1, runtime.halo(roots)
    founders = constant(FREE, matrix.grid, index)
    while waiting:
        inputs = matrix.grid, matrix, heights, runtime.halo(founders)
        decided = runtime.allocate(matrix.grid, (), index)
        waiting = runtime.run("aggregate", _decide, *inputs, into=[decided], merge=np.add)
        founders = decided
    return founders


def _decide(span: Span, block: Sparse, roots: Halo, founders: Halo) -> tuple[Array, int]:
    own = founders[np.arange(span.start, span.stop)]
    data, indices, indptr = map(frozen, (block.data, block.indices, block.indptr))
    around, chosen = (frozen(halo.holding(indices)) for halo in (roots, founders))
    return own, aggregate(data, indices, indptr, around, chosen, span.start, own)


def _numbered(founders: Array, numbers: Halo) -> Array:
    """A node that is in no group has no share in the first. The smoother is exact for it."""
    return np.where(founders < 0, -1, numbers[np.maximum(founders, 0)])


def _squares(groups: Array, roots: Array) -> tuple[Array, Array]:
    return groups[groups >= 0], roots[groups >= 0] ** 2


def _prolong(
    count: int, span: Span, block: Sparse, groups: Array, roots: Array, squares: Halo
) -> tuple[Array, Array, Sparse]:
    shares, grouped = np.zeros(len(groups)), groups >= 0
    shares[grouped] = roots[grouped] / np.sqrt(squares[groups[grouped]])
    indptr = np.append(0, np.cumsum(grouped)).astype(groups.dtype)
    prolong = sp.csr_array((shares[grouped], groups[grouped], indptr), (len(groups), count))
    return shares, 1 - block.diagonal(span.start)[:, None], prolong


def _transposed(span: Span, block: Sparse) -> Entries:
    rows, columns, values = entries_of(span, block)
    return columns, rows, values


def _galerkin(block: Sparse, own: Sparse, groups: Halo, shares: Halo) -> Entries:
    parts = block.data * shares[block.indices], np.maximum(groups[block.indices], 0), block.indptr
    product = (own.T.tocsr() @ sp.csr_array(parts, own.shape)).tocoo()
    return product.row, product.col, product.data
