"""A graph's connected components, by hooking and pointer jumping (Shiloach and Vishkin, 1982)."""

from functools import partial

import numpy as np

from distcluster.arrays import Array, Sparse, index_type
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import reduce_at
from distcluster.simd.jit import frozen
from distcluster.spectral.kernels.graph import join_components
from distcluster.storage.rows import Rows, Span

JUMPS = 8  # In one pass, which shortens every chain of parents by as many times.


def connected_components(runtime: Runtime, matrix: Rows) -> Rows:
    """For each node of a symmetric matrix, the lowest that it is connected to."""
    grid, index = matrix.grid, index_type(matrix.shape[0])
    roots: Rows = runtime.allocate(grid, (), index)
    runtime.run("components", partial(_within_block, index), grid, matrix, into=[roots])  # type: ignore[list-item]
    while len(grid) > 1:
        inputs = matrix, roots, runtime.halo(roots)
        parents, moved, deep = (
            reduce_at(runtime, "components", np.minimum, roots, _hooks, *inputs),
            1,
            1,
        )
        while deep:
            jumped = runtime.allocate(grid, (), index)
            moved, deep, apart = runtime.run(
                "components",
                _jump,
                parents,
                roots,
                runtime.halo(parents),
                into=[jumped],
                merge=np.add,
            )
            parents = jumped
        roots = parents
        if not (moved and apart):
            break
    return roots


def _within_block(index: type, span: Span, block: Sparse) -> Array:
    parents: Array = np.arange(block.shape[0], dtype=index)
    join_components(frozen(block.indices), frozen(block.indptr), span.start, parents)
    return span.start + parents


def _hooks(block: Sparse, own: Array, roots: Halo) -> tuple[Array, Array]:
    """Each root that has a lower one beside it, and that one."""
    linked = np.flatnonzero(np.diff(block.indptr))
    lowest = np.minimum.reduceat(roots[block.indices], block.indptr[linked])
    lower = lowest < own[linked]
    return own[linked][lower], lowest[lower]


def _jump(own: Array, before: Array, parents: Halo) -> tuple[Array, Array]:
    """Also counts the nodes that have moved, that are not at a root, and that are not at node 0."""
    for _ in range(JUMPS):
        last, own = own, parents[own]
    return own, np.array([(own != before).sum(), (own != last).sum(), np.count_nonzero(own)])
