"""The accelerated power method: the top eigenvectors in as few products as possible.

The power method keeps only its last product. This keeps several, and takes the best vectors in
their span, which is block Lanczos; with a preconditioner, it is block Davidson. When the basis is
full it shrinks to the Ritz vectors of this step and the last, as in LOBPCG (Knyazev, 2001).
"""

from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import scipy.linalg

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.spectral.matrices.operator import Operator
from distcluster.spectral.solvers import tall
from distcluster.storage.rows import Rows, Span
from distcluster.storage.stage import Stage

TIE = 1e-3  # Eigenvalues this close, for their distance from 0 and 1, are taken as one.
ROUGH = 0.1  # Of their level. Vectors after the k-th have little weight in the embedding.


@dataclass(frozen=True)
class Spectrum:
    """Approximate eigenpairs, the largest first. The last few are only there to speed the rest."""

    values: Array  # (m,)
    vectors: Rows  # (n, m)
    residuals: Array  # (m,) |A v - λ v|
    history: list[float]
    """The estimated sine of the angle to the true subspace, at each step."""
    converged: bool
    products: int

    def first(self, count: int) -> Spectrum:
        values = self.values[:count]
        vectors = self.vectors.map(itemgetter(np.s_[:, :count]), tail=values.shape)
        return replace(self, values=values, vectors=vectors, residuals=self.residuals[:count])


@dataclass(frozen=True)
class Goal:
    k: int
    """The subspace of this many vectors must be within `tol` (the sine of the largest angle)."""
    rough: int
    """This many must be roughly right."""
    tol: float
    max_steps: int
    give_up_within: float = -1.0
    """Stop if the last value of the block comes this near to 1."""

    def error(self, values: Array, residuals: Array, noise: float) -> float:
        """Estimate the sine from residuals divided by gaps (Davis and Kahan; Nakatsukasa, 2020).

        A residual is orthogonal to every Ritz vector, so the gap that counts may be to any later
        value, at a second-order price for each value in between.
        """
        k, top = self.k, values[self.k - 1]
        tie = max(TIE * min(abs(top), abs(1 - top)), noise / self.tol)
        gaps = np.maximum(values[:k, None] - (values + residuals)[k:], tie)
        outside = ((residuals[:k, None] / gaps) ** 2).sum(axis=0)
        between = np.cumsum((residuals[k:] / np.maximum(top - values[k:], tie)) ** 2)
        return float(np.sqrt(np.min(outside * (1 + np.append(0, between[:-1])), initial=1.0)))

    def met(self, values: Array, residuals: Array, noise: float) -> bool:
        if residuals[: self.rough].max() <= noise:
            return True
        rough = residuals[self.k : self.rough] <= ROUGH * (1 - values[self.rough - 1]) + noise
        return self.error(values, residuals, noise) <= self.tol and bool(rough.all())


@dataclass
class _Basis:
    """Nearly orthonormal columns `V`, with `A V`, `VᵀV` and `VᵀA V`."""

    columns: list[Rows] = field(default_factory=list)
    images: list[Rows] = field(default_factory=list)
    gram: Array = field(default_factory=lambda: np.empty((0, 0)))
    projection: Array = field(default_factory=lambda: np.empty((0, 0)))

    def extend(self, runtime: Runtime, operator: Operator, directions: Rows) -> None:
        directions = tall.orthonormalize(runtime, directions, self.columns)
        self.columns.append(directions)
        self.images.append(operator.multiply(runtime, directions))
        products = tall.inner(runtime, self.columns, [directions, self.images[-1]])
        self.gram, self.projection = map(
            _border, (self.gram, self.projection), np.hsplit(products, 2), strict=True
        )

    def ritz(self) -> tuple[Array, Array]:
        """Return the Ritz values, largest first, and their vectors' coefficients."""
        lengths, axes = np.linalg.eigh(self.gram)
        whiten = axes[:, lengths > 0.01] / np.sqrt(lengths[lengths > 0.01])
        values, vectors = np.linalg.eigh(whiten.T @ self.projection @ whiten)
        return values[::-1], whiten @ vectors[:, ::-1]

    def shrink(self, runtime: Runtime, coefficients: Array, width: int) -> None:
        """Keep only these combinations, in blocks of `width` columns."""
        parts = np.split(coefficients, range(width, coefficients.shape[1], width), axis=1)
        for side in (self.columns, self.images):
            side[:] = tall.combine_each(runtime, side, parts)
        self.gram = coefficients.T @ self.gram @ coefficients
        self.projection = coefficients.T @ self.projection @ coefficients

    def state(self) -> dict[str, Any]:
        columns, images = (
            {str(i): x for i, x in enumerate(s)} for s in (self.columns, self.images)
        )
        return {**vars(self), "columns": columns, "images": images}


def _border(matrix: Array, columns: Array) -> Array:
    old, new = columns[: len(matrix)], columns[len(matrix) :]
    return np.block([[matrix, old], [old.T, (new + new.T) / 2]])


def solve(
    runtime: Runtime, operator: Operator, goal: Goal, start: Rows, stage: Stage | None = None
) -> Spectrum:
    """Improve the columns of `start` (n, m) until they meet the goal."""
    m, history, products = start.width, [], 1
    basis, previous = _Basis(), np.empty((0, m))
    if state := stage and stage.restore():
        history, previous, products = (state.pop(x) for x in ("history", "previous", "products"))
        for side in ("columns", "images"):
            state[side] = [runtime.materialize(part) for part in state[side].values()]
        basis = _Basis(**state)
    else:
        basis.extend(runtime, operator, start)
    del start
    while True:
        values, coefficients = basis.ritz()
        values, ritz = values[:m], coefficients[:, :m]
        if len(basis.columns) >= operator.basis_blocks:
            keep = m * max(1, operator.basis_blocks // 3)
            basis.shrink(runtime, kept := _restart(basis.gram, coefficients, previous, keep), m)
            ritz = np.eye(kept.shape[1], m)
        directions, residuals = _residuals(runtime, basis, ritz, values)
        error_norms = residuals
        hopeless = len(history) + 1 >= goal.max_steps or 1 - values[-1] < goal.give_up_within
        if not (hopeless or goal.met(values, error_norms, operator.noise)):
            directions, spent, sharper = operator.expand(runtime, directions, values, goal.rough)
            error_norms, products = np.minimum(error_norms, sharper), products + spent
        history.append(goal.error(values, error_norms, operator.noise))
        if (converged := goal.met(values, error_norms, operator.noise)) or hopeless:
            vectors = tall.combine(runtime, basis.columns, ritz, "vectors")
            return Spectrum(values, vectors, residuals, history, converged, products)
        basis.extend(runtime, operator, directions)
        previous, products = ritz, products + 1
        del directions
        if stage:
            progress = {"history": history, "previous": previous, "products": products}
            stage.checkpoint(len(history), {**basis.state(), **progress})


def _restart(gram: Array, coefficients: Array, previous: Array, keep: int) -> Array:
    """The first `keep` Ritz vectors, and the part of the step before that they leave out."""
    rest = coefficients[:, keep:]
    directions, _ = np.linalg.qr(rest.T @ gram[:, : len(previous)] @ previous)
    return np.hstack([coefficients[:, :keep], rest @ directions])


def _residuals(runtime: Runtime, basis: _Basis, ritz: Array, values: Array) -> tuple[Rows, Array]:
    m = len(values)
    used = 1 if np.array_equal(ritz, np.eye(*ritz.shape)) else len(basis.columns)
    residuals = runtime.allocate(basis.columns[0].grid, (m,), basis.columns[0].dtype)
    kernel = partial(_residual_block, None if used < len(basis.columns) else ritz, values)
    parts = *basis.columns[:used], *basis.images[:used]
    return residuals, np.sqrt(
        runtime.run("residuals", kernel, *parts, into=[residuals], merge=np.add)
    )


def _residual_block(ritz: Array | None, values: Array, *blocks: Array) -> tuple[Array, Array]:
    if ritz is None:
        residuals = blocks[1] - blocks[0] * values.astype(blocks[0].dtype)
    else:
        residuals = tall.mix(blocks, np.vstack([-ritz * values, ritz]))
    return residuals, np.einsum("ij,ij->j", residuals, residuals).astype(np.float64)


def solve_directly(runtime: Runtime, operator: Operator, m: int) -> Spectrum:
    """For a matrix hardly larger than the basis would be: one product with the identity."""
    identity = runtime.allocate(operator.grid, (operator.grid.n,), operator.dtype)
    runtime.run(
        "identity", partial(_identity_block, operator.grid.n), operator.grid, into=[identity]
    )
    matrix = runtime.gather(operator.multiply(runtime, identity)).astype(np.float64)
    values, vectors = scipy.linalg.eigh((matrix + matrix.T) / 2, driver="evd")
    values, vectors = values[: -m - 1 : -1], vectors[:, : -m - 1 : -1]
    residuals = np.linalg.norm(matrix @ vectors - vectors * values, axis=0)
    return Spectrum(
        values, tall.combine(runtime, [identity], vectors, "vectors"), residuals, [0.0], True, 1
    )


def _identity_block(n: int, span: Span) -> Array:
    return np.eye(span.stop - span.start, n, span.start)
