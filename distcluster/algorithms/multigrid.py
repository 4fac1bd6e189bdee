"""A multigrid preconditioner for graphs whose top eigenvalues crowd against 1.

On a thin shape or a mesh the gap shrinks as 1 / n, and a product only carries information across
one edge. Merging neighbours into the nodes of coarser and coarser graphs carries it all the way in
each step, so the number of steps hardly grows with n.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from distcluster.algorithms.graph import SparseOperator, runtime_for
from distcluster.algorithms.operator import Expansion
from distcluster.algorithms.sparse import (
    Entries,
    assemble,
    index_type,
    multiply,
    sparse_grid,
)
from distcluster.algorithms.tall import inner, orthonormalize
from distcluster.arrays import Array, Sparse
from distcluster.engine.runtime import Runtime
from distcluster.kernels.graph import aggregate, relax
from distcluster.kernels.jit import frozen
from distcluster.storage.rows import MemoryRows, Rows, stack

COARSEST = 400
DAMPING = 0.85
# A vector that is constant on each group has too much energy, and so is corrected too little.
OVERCORRECTION = 1.2
SMOOTHINGS = 2
_NO_STEPS = np.empty((0, 1), np.float32)


@dataclass(frozen=True)
class Level:
    matrix: Rows  # A (n, n)
    diagonal: Rows  # (n, 1), of I - A
    prolong: Rows  # P (n, c), with orthonormal columns; the next level's matrix is PᵀA P
    restrict: Rows  # Pᵀ
    entries: int


class MultigridOperator(SparseOperator):
    def __init__(self, runtime: Runtime, matrix: Rows, roots: Array, width: int) -> None:
        """`roots` (n,) are the square roots of the degrees, which `I - A` maps to about zero."""
        super().__init__(matrix)
        self.levels: list[Level] = []
        while matrix.shape[0] > COARSEST:
            level, matrix, roots = _coarsen(runtime, matrix, roots, width)
            self.levels.append(level)
        coarsest = stack([matrix.block(span) for span in matrix.grid]).toarray()
        self._values, self._vectors = np.linalg.eigh(np.eye(len(coarsest)) - coarsest)

    def smoothed(self, runtime: Runtime, noise: Rows) -> Rows:
        """Turn random float32 columns into a start, at a fraction of the cost of solver steps."""
        shift = 0.1 * abs(float(self._values[: noise.width][-1])) + 1e-11
        for _ in range(SMOOTHINGS):
            noise = self._cycle(
                runtime, 0, noise.map(partial(np.multiply, np.float32(shift))), shift
            )
        # The columns now lean too much one way for float32 to set them apart.
        apart = orthonormalize(runtime, noise.map(np.float64, dtype=np.float64))
        return apart.map(np.float32, dtype=np.float32)

    def expand(self, runtime: Runtime, residuals: Rows, values: Array, wanted: int) -> Expansion:
        # I - A is singular. A shift below the wanted eigenvalues mends that, and costs nothing.
        level = float(max(1 - values[min(wanted, len(values) - 1)], 0))
        target = runtime.materialize(residuals.map(np.float32, dtype=np.float32))
        directions = self._cycle(runtime, 0, target, 0.02 * level + 1e-11)
        # A residual that is rough hardly turns its vector. With L = I - A, what counts is
        # μ rᵀ L⁻¹ r, of which one cycle finds at least about a quarter.
        energies = np.diag(inner(runtime, [target], [directions]))
        harm = np.sqrt(4 * (level + 1e-11) * np.where(energies > 0, energies, np.inf))
        return Expansion(runtime.materialize(directions.map(np.float64, dtype=np.float64)), 4, harm)

    def _cycle(self, runtime: Runtime, depth: int, target: Rows, shift: float) -> Rows:
        """Return about `((1 + shift) I - A)⁻¹ target`."""
        if depth == len(self.levels):
            parts = (
                self._vectors.T @ runtime.gather(target) / (np.abs(self._values[:, None]) + shift)
            )
            return runtime.share(
                MemoryRows((self._vectors @ parts).astype(target.dtype), target.grid)
            )
        level = self.levels[depth]
        runtime = runtime_for(runtime, level.entries)
        steps = runtime.materialize(level.diagonal.map(partial(_steps, shift)))
        finish = partial(_relax, shift)

        def smooth(guess: Rows) -> Rows:
            return multiply(runtime, level.matrix, guess, guess, target, steps, finish=finish)

        # The finest level smooths twice on each side, and the others are corrected twice.
        guess = runtime.materialize(target.map(np.multiply, steps))
        guess = guess if depth else smooth(guess)
        for _ in range(2 if depth else 1):
            left = multiply(runtime, level.matrix, guess, guess, target, finish=finish)
            coarse = self._cycle(runtime, depth + 1, multiply(runtime, level.restrict, left), shift)
            guess = multiply(runtime, level.prolong, runtime.share(coarse), guess, finish=_correct)
            guess = smooth(guess)
        return guess if depth else smooth(guess)


def _steps(shift: float, diagonal: Array) -> Array:
    return DAMPING / (np.abs(diagonal) + shift)


def _relax(
    shift: float, product: Array, guess: Array, target: Array, steps: Array = _NO_STEPS
) -> Array:
    relax(product, frozen(guess), frozen(target), 1 + shift, frozen(steps))
    return product


def _correct(correction: Array, guess: Array) -> Array:
    correction *= OVERCORRECTION
    correction += guess
    return correction


def _coarsen(runtime: Runtime, matrix: Rows, roots: Array, width: int) -> tuple[Level, Rows, Array]:
    n, count, entries = matrix.shape[0], 0, 0
    groups, diagonal = np.full(n, -1, index_type(n)), np.empty((n, 1), np.float32)
    for span in matrix.grid:
        block = matrix.block(span)
        parts = frozen(block.data), frozen(block.indices), frozen(block.indptr)
        count = aggregate(*parts, span.start, roots, groups, count)
        diagonal[span.start : span.stop, 0] = 1 - block.diagonal(span.start)
        entries = entries + block.nnz
    runtime = runtime_for(runtime, entries)

    # A node with no neighbours is in no group: the smoother alone is exact for it.
    nodes, count = np.flatnonzero(groups >= 0), max(count, 1)
    coarse_roots = np.sqrt(np.bincount(groups[nodes], roots[nodes] ** 2, count))
    shares = roots[nodes] / coarse_roots[groups[nodes]]
    prolong = sp.csr_array((shares, (nodes.astype(groups.dtype), groups[nodes])), (n, count))
    grid = sparse_grid(count, entries // 2, width)
    transfers = [MemoryRows(prolong, matrix.grid), MemoryRows(prolong.T.tocsr(), grid)]
    up, down, diagonal_rows = map(runtime.share, [*transfers, MemoryRows(diagonal, matrix.grid)])

    coarse = runtime.allocate(grid, (count,), np.float64, sparse=True)
    kernel = partial(_galerkin, runtime.cached(up))
    assemble(runtime, coarse, kernel, up, matrix, grid=matrix.grid)
    return Level(matrix, diagonal_rows, up, down, entries), coarse, coarse_roots


def _galerkin(prolong: Rows, own: Sparse, block: Sparse) -> Entries:
    product = (own.T.tocsr() @ (block @ prolong.whole())).tocoo()
    return product.row, product.col, product.data
