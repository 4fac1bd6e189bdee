"""A few steps of the power method, from the eigenvectors of a contracted graph."""

from dataclasses import replace
from functools import partial

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.spectral.matrices.dense import inverse_root
from distcluster.spectral.matrices.graph import Graph, SparseOperator, normalized, product_work
from distcluster.spectral.matrices.sparse import multiply
from distcluster.spectral.solvers.krylov import Goal, Spectrum, solve
from distcluster.storage.rows import Rows
from distcluster.storage.stage import Stage

SKETCH_STEPS = 1  # The start is smooth already, but for the steps at its clusters' borders.


def sketch(runtime: Runtime, graph: Graph, core: Rows, groups: Rows, start: Array) -> Spectrum:
    """Rough eigenpairs of a graph's `core`, from a row of `start` for each group of its nodes."""
    degrees, width = graph.degrees.map(np.multiply, core), start.shape[1]
    lift = partial(_lifted, (start / np.abs(start).max()).astype(np.float32))

    def solve_on(runtime: Runtime) -> Spectrum:
        matrix = normalized(runtime, graph, degrees.map(inverse_root), width, np.float32)
        block = groups.map(lift, degrees, tail=(width,), dtype=np.float32)
        block = runtime.materialize(block, grid=matrix.grid)
        for _ in range(SKETCH_STEPS):  # By I + A, or a bipartite graph's sides would swap.
            block = multiply(runtime, matrix, block, block, finish=np.add)
        operator = SparseOperator(matrix, np.float32)
        found = solve(runtime, operator, Goal(1, 1, 1.0, 1), block)
        return replace(found, history=[], converged=True, products=found.products + SKETCH_STEPS)

    def build(_: Stage) -> Spectrum:
        return runtime.loop("sketch", solve_on, product_work(graph.entries, width))

    return runtime.stage("sketch", None, Spectrum, build)


def _lifted(start: Array, groups: Array, degrees: Array) -> Array:
    return start[groups] * np.sqrt(degrees, dtype=np.float32)[:, None]
