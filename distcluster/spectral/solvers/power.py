"""The power method of Boutsidis, Gittens and Kambadur (ICML 2015)."""

import math

import numpy as np

from distcluster.engine.runtime import Runtime
from distcluster.spectral.matrices.operator import Operator
from distcluster.spectral.solvers import tall
from distcluster.spectral.solvers.krylov import Spectrum
from distcluster.storage.stage import Stage

MAX_POWER = 10_000  # More passes than anyone would wait for.


def power_bound(n: int, k: int, gamma: float, epsilon: float, delta: float) -> float:
    """The paper's `p`, for which |YYᵀ - ỸỸᵀ|_F <= ε with probability 1 - e^(-2n) - 2.35 δ."""
    if gamma <= 1:
        return math.inf
    return math.ceil(math.log(4 * n * math.sqrt(k) / (epsilon * delta)) / (2 * math.log(gamma)))


def power_method(
    runtime: Runtime, operator: Operator, k: int, p: int, seed: int, stage: Stage
) -> Spectrum:
    """Return a basis for the left singular vectors of `A^(2p+1) S`, with `S` (n, k) Gaussian.

    Orthonormalising after each product leaves the span as it is, and keeps every column from
    turning into the first eigenvector. One last product orders the basis and gives its residuals.
    """
    state = stage.restore() or {"history": []}
    history = state["history"]
    basis = state.get("basis") or tall.gaussian(runtime, operator.grid, k, operator.dtype, seed)
    while True:
        image = operator.multiply(runtime, basis)
        products = tall.inner(runtime, [basis, image], [image])
        projection, gram = (products[:k] + products[:k].T) / 2, products[k:]
        if len(history) == 2 * p + 1:
            break
        left = np.trace(gram) - (projection**2).sum()  # |A Q - Q QᵀA Q|², once Q is orthonormal.
        history.append(math.sqrt(max(left, 0.0)) if history else 1.0)
        basis = tall.orthonormalize(runtime, tall.orthonormalize(runtime, image))
        stage.checkpoint(len(history), {"basis": basis, "history": history})
    values, rotation = np.linalg.eigh(projection)
    values, rotation = values[::-1], rotation[:, ::-1]
    errors = tall.combine(runtime, [basis, image], np.vstack([-rotation * values, rotation]))
    residuals = np.sqrt(np.diag(tall.inner(runtime, [errors], [errors])))
    history = [*history[1:], float(np.linalg.norm(residuals))]
    vectors = tall.combine(runtime, [basis], rotation, "vectors")
    return Spectrum(values, vectors, residuals, history, True, 2 * p + 2)
