"""Chooses and runs a solver, as a stage."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.spectral.matrices.dense import inverse_root
from distcluster.spectral.matrices.graph import Graph, SparseOperator, normalized, product_work
from distcluster.spectral.matrices.operator import Negated, Operator
from distcluster.spectral.solvers import tall
from distcluster.spectral.solvers.krylov import Goal, Spectrum, solve, solve_directly
from distcluster.spectral.solvers.multigrid import MultigridOperator
from distcluster.spectral.solvers.power import MAX_POWER, power_bound, power_method
from distcluster.storage.rows import Rows
from distcluster.storage.stage import Stage

# With 1 - λ under this over the block's width, filters need too many products. A wider block can
# afford more of them, since the dense algebra of each step grows as the square of the width.
CROWDED = 0.15
DIRECT_ROWS = 256  # Up to here `eigh` takes less time than a few steps.
FILTERED_ROWS = 4096  # Up to here, setting up multigrid takes longer than the products it saves.
TILE_WORK = 64  # Reading or computing an entry costs about as much as so many columns.

Accelerated = Callable[[Goal, Stage | None], Spectrum]


@dataclass(frozen=True)
class Solver:
    """What a user asked of the eigen-solver."""

    goal: Goal
    seed: int
    power: bool = False
    p: int | None = None
    epsilon: float = 0.1
    delta: float = 0.1

    def dense(self, runtime: Runtime, operator: Operator) -> Spectrum:
        # Extra columns cost little beside reading the matrix, and they save passes.
        width = _whole_vectors(max(2 * self.goal.k + 12, self.goal.rough + 2))

        def solve_on(runtime: Runtime) -> Spectrum:
            def accelerated(goal: Goal, stage: Stage | None) -> Spectrum:
                return self._from_random(runtime, operator, goal, width, stage)

            return self._solve(runtime, lambda: operator, accelerated)

        return self._staged(runtime, None, solve_on, operator.grid.n**2 * (width + TILE_WORK))

    def sparse(
        self, runtime: Runtime, graph: Graph, degrees: Rows, thin: bool, facts: object
    ) -> Spectrum:
        """Solve for `D^-½ W D^-½` with the degrees that follow from these `facts`."""
        width = _whole_vectors(self.goal.rough + 2)
        solve_on = partial(self._solve_sparse, graph, degrees, thin, width)
        return self._staged(runtime, (facts, thin), solve_on, product_work(graph.entries, width))

    def _solve_sparse(
        self, graph: Graph, degrees: Rows, thin: bool, width: int, runtime: Runtime
    ) -> Spectrum:
        """A `thin` graph may well be crowded.

        Polynomial filters in float32 go first. If the spectrum shows crowded, multigrid takes over
        in float64, and if the gap is too fine for float32, the filters go on in float64.
        """
        n, scales, crowded = degrees.shape[0], degrees.map(inverse_root), CROWDED / width
        thin &= n > FILTERED_ROWS

        @cache
        def plain() -> SparseOperator:
            return SparseOperator(normalized(runtime, graph, scales, width, np.float64))

        @cache
        def multigrid() -> MultigridOperator:
            return MultigridOperator(runtime, plain().matrix, degrees.map(np.sqrt), width)

        def in_float32(goal: Goal, stage: Stage) -> Spectrum:
            matrix = (
                plain().matrix if thin else normalized(runtime, graph, scales, width, np.float32)
            )
            start = tall.gaussian(runtime, matrix.grid, width, np.float32, self.seed)
            start = multigrid().smoothed(runtime, start) if thin else start
            hopeful = replace(goal, give_up_within=crowded)
            return solve(runtime, SparseOperator(matrix, np.float32), hopeful, start, stage)

        def accelerated(goal: Goal, stage: Stage | None) -> Spectrum:
            if _is_small(n, width):
                return solve_directly(runtime, plain(), width)
            first = runtime.stage("first vectors", None, Spectrum, partial(in_float32, goal))
            enough = goal.met(first.values, first.residuals, SparseOperator.noise)
            if enough or not (steps := goal.max_steps - len(first.history)):
                return replace(first, converged=enough)
            operator = multigrid() if 1 - first.values[-1] < crowded else plain()
            start = first.vectors.map(np.float64, dtype=np.float64)
            last = solve(runtime, operator, replace(goal, max_steps=steps), start, stage)
            return replace(
                last, history=first.history + last.history, products=first.products + last.products
            )

        return self._solve(runtime, plain, accelerated)

    def _from_random(
        self, runtime: Runtime, operator: Operator, goal: Goal, width: int, stage: Stage | None
    ) -> Spectrum:
        if _is_small(operator.grid.n, width):
            return solve_directly(runtime, operator, width)
        start = tall.gaussian(runtime, operator.grid, width, operator.dtype, self.seed)
        return solve(runtime, operator, goal, start, stage)

    def _solve(
        self, runtime: Runtime, operator: Callable[[], Operator], accelerated: Accelerated
    ) -> Spectrum:
        if not self.power:
            return accelerated(self.goal, runtime.checkpoints)
        matrix, k, p, products = operator(), self.goal.k, self.p, 0
        if p is None:
            p, products = self._bound(runtime, matrix, accelerated)
        found = power_method(runtime, matrix, k, p, self.seed, runtime.checkpoints)
        return replace(found, products=found.products + products)

    def _staged(
        self, runtime: Runtime, facts: object, solve_on: Callable[[Runtime], Spectrum], work: float
    ) -> Spectrum:
        def build(_: Stage) -> Spectrum:
            return runtime.loop("eigenvectors", solve_on, work)

        settings = {**vars(self), "goal": vars(self.goal)}
        found = runtime.stage("eigenvectors", (settings, facts), Spectrum, build)
        # Keep the pairs that were asked for, and the next, whose value gives the gap.
        return found.first(max(self.goal.rough, self.goal.k + 1))

    def _bound(
        self, runtime: Runtime, matrix: Operator, accelerated: Accelerated
    ) -> tuple[int, int]:
        """Return the paper's p, and the products spent on finding it."""
        n, k = matrix.grid.n, self.goal.k
        goal = replace(self.goal, rough=min(k + 1, n))
        top = accelerated(goal, None)
        # The power method goes by magnitude, so the most negative eigenvalues count too.
        rough = replace(goal, k=1, tol=0.1, rough=1, max_steps=min(goal.max_steps, 8))
        bottom = self._from_random(runtime, Negated(matrix), rough, _whole_vectors(k + 8), None)
        ends = np.concatenate([top.values[top.values > 0], bottom.values[bottom.values > 0]])
        gamma = eigengap(np.append(-np.sort(-ends), np.zeros(k + 1)), k)
        p = power_bound(n, k, gamma, self.epsilon, self.delta)
        if p > MAX_POWER:
            raise ValueError(
                f"With an eigengap of {gamma:.7g}, the paper's bound asks for p = {p:,}, which is "
                f"{2 * p + 1:,} passes; the limit is p = {MAX_POWER:,}. Use eigen_solver='auto', "
                "give n_power_iter, or choose another number of clusters."
            )
        return int(p), top.products + bottom.products


def eigengap(values: Array, k: int) -> float:
    """γ, the ratio of the k-th eigenvalue to the next, or NaN if the next is not known."""
    if len(values) <= k:
        return np.nan
    return float(abs(values[k - 1]) / max(abs(values[k]), np.finfo(float).tiny))


def _whole_vectors(width: int) -> int:
    return -(-width // 16) * 16


def _is_small(n: int, width: int) -> bool:
    return n <= max(DIRECT_ROWS, 4 * width)
