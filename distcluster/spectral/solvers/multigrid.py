"""A multigrid preconditioner for graphs whose top eigenvalues crowd against 1.

On a thin shape or a mesh the gap shrinks as 1 / n, and a product only carries information across
one edge. Merging neighbours into the nodes of coarser and coarser graphs carries it all the way in
each step, so the number of steps hardly grows with n.
"""

from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.simd.jit import frozen
from distcluster.spectral.kernels.graph import relax
from distcluster.spectral.matrices.graph import SparseOperator, product_work
from distcluster.spectral.matrices.operator import Expansion
from distcluster.spectral.matrices.sparse import multiply
from distcluster.spectral.solvers.aggregation import coarsen
from distcluster.spectral.solvers.tall import inner, orthonormalize
from distcluster.storage.rows import MemoryRows, Rows

COARSEST = 400  # Nodes, for which `eigh` takes about as long as one more level.
DAMPING = 0.85  # Under 1, or Jacobi's steps would not damp the roughest vectors.
# A vector that is constant on each group has too much energy, and so is corrected too little.
OVERCORRECTION = 1.2
SMOOTHINGS = 2  # Steps of inverse iteration, each of which uses up some of float32's digits.
_NO_STEPS = np.empty((0, 1), np.float32)


class Level(NamedTuple):
    matrix: Rows  # A (n, n); the next level's is PᵀA P
    diagonal: Rows  # (n, 1), of I - A
    prolong: Rows  # P (n, c)
    restrict: Rows  # Pᵀ


class MultigridOperator(SparseOperator):
    def __init__(self, runtime: Runtime, matrix: Rows, roots: Rows, width: int) -> None:
        """`roots` (n,) are the square roots of the degrees, which `I - A` maps to about zero."""
        super().__init__(matrix)
        self.levels: list[Level] = []
        self._work: list[int] = []
        while matrix.shape[0] > COARSEST:
            entries = runtime.run("count edges", attrgetter("nnz"), matrix, merge=np.add)
            self._work.append(product_work(entries, width))
            solve = partial(coarsen, matrix=matrix, roots=roots, entries=entries, width=width)
            found = runtime.loop("coarsen", solve, self._work[-1])
            parts = matrix, found.diagonal, found.prolong, found.restrict
            self.levels.append(Level._make(map(runtime.cached, parts)))
            matrix, roots = found.matrix, found.roots
        coarsest = matrix.whole().toarray()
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
        error_norms = np.sqrt(4 * (level + 1e-11) * np.where(energies > 0, energies, np.inf))
        return Expansion(
            runtime.materialize(directions.map(np.float64, dtype=np.float64)), 4, error_norms
        )

    def _cycle(self, runtime: Runtime, depth: int, target: Rows, shift: float) -> Rows:
        """Return about `((1 + shift) I - A)⁻¹ target`."""
        if depth == len(self.levels):
            parts = self._vectors.T @ target.whole() / (np.abs(self._values[:, None]) + shift)
            return MemoryRows((self._vectors @ parts).astype(target.dtype), target.grid)
        solve = partial(self._smooth_and_correct, depth, target, shift)
        return runtime.loop("coarse levels", solve, self._work[depth])

    def _smooth_and_correct(self, depth: int, target: Rows, shift: float, runtime: Runtime) -> Rows:
        level = self.levels[depth]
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
            guess = multiply(runtime, level.prolong, coarse, guess, finish=_correct)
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
