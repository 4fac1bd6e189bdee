"""Quality, recomputed in float64 from a result's parameters. No contender's own score is used.

Imports are late, so that what scoring needs is not counted in a contender's memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.case import Problem
from benchmarks.inputs import first_rows

# Beyond either, scoring in float64 would take longer than the fit.
SCORED_ROWS, SCORED_PRODUCTS = 4_000_000, 2 * 10**11


def inertia(problem: Problem, model: Any) -> float:
    """Return the mean squared distance from a row to its nearest centre."""
    centers = np.asarray(model.cluster_centers_, np.float64)
    norms, factors = (centers**2).sum(axis=1), np.ascontiguousarray(-2 * centers.T)

    def nearest(block: Any) -> np.ndarray:
        lengths = block.multiply(block) if hasattr(block, "multiply") else block**2
        return (block @ factors + norms).min(axis=1) + np.ravel(lengths.sum(axis=1))

    return _mean_over_rows(problem, nearest, SCORED_PRODUCTS // centers.size)


def cosine_distance(problem: Problem, model: Any) -> float:
    """Return the mean of 1 - cos from a row to its nearest centre."""
    from sklearn.preprocessing import normalize

    centers = normalize(np.asarray(model.cluster_centers_, np.float64))
    rows = SCORED_PRODUCTS // centers.size
    return _mean_over_rows(problem, lambda x: 1 - (normalize(x) @ centers.T).max(axis=1), rows)


def likelihood(problem: Problem, model: Any) -> float:
    """Return the mean log density of a row under the mixture."""
    from scipy.special import logsumexp

    means, given = np.asarray(model.means_, np.float64), np.asarray(model.covariances_, np.float64)
    k, d = means.shape
    if model.covariance_type in ("diag", "spherical"):
        given = given.reshape(k, 1, -1) * np.eye(d)
    whiten = np.linalg.inv(np.linalg.cholesky(np.broadcast_to(given, (k, d, d))))
    weights = np.asarray(model.weights_, np.float64)
    offsets = np.log(weights) + np.linalg.slogdet(whiten)[1] - d / 2 * np.log(2 * np.pi)

    def log_density(block: np.ndarray) -> np.ndarray:
        squares = [(((block - m) @ w.T) ** 2).sum(1) for m, w in zip(means, whiten, strict=True)]
        return logsumexp(offsets[:, None] - np.array(squares) / 2, axis=0)

    return _mean_over_rows(problem, log_density)


def _mean_over_rows(
    problem: Problem, score: Callable[[Any], np.ndarray], rows: int = SCORED_ROWS
) -> float:
    X = first_rows(problem, min(rows, SCORED_ROWS))
    n = X.shape[0]
    scores = [score(X[at : at + 4096].astype(np.float64)) for at in range(0, n, 4096)]
    weights = None if problem.weights is None else problem.weights[:n]
    return np.average(np.concatenate(scores), weights=weights)


def ari(problem: Problem, model: Any) -> float:
    """Return the adjusted Rand index, by counting: scikit-learn's sorts the labels."""
    truth, found = _labelled(problem, model)
    width = int(found.max()) + 2  # A contender may use -1.
    cells = truth.astype(np.int32) * width + found + 1
    table = np.bincount(cells, minlength=(int(truth.max()) + 1) * width).reshape(-1, width)
    both, ours, theirs, every = (
        np.sum(counts * (counts - 1.0))
        for counts in (table, table.sum(0), table.sum(1), len(truth))
    )
    chance = ours * theirs / every
    return (both - chance) / ((ours + theirs) / 2 - chance)


def nmi(problem: Problem, model: Any) -> float:
    """Return the mutual information over the larger entropy."""
    from sklearn.metrics import normalized_mutual_info_score

    return normalized_mutual_info_score(*_labelled(problem, model), average_method="max")


def ami(problem: Problem, model: Any) -> float:
    from sklearn.metrics import adjusted_mutual_info_score

    return adjusted_mutual_info_score(*_labelled(problem, model))


def _labelled(problem: Problem, model: Any) -> tuple[np.ndarray, np.ndarray]:
    known = problem.y >= 0
    return problem.y[known], np.asarray(model.labels_)[known]


def sine_to_dense(problem: Problem, model: Any) -> float:
    """Compare with `eigh` on the matrix of Boutsidis, Gittens and Kambadur, built afresh."""
    from scipy.linalg import eigh
    from scipy.spatial.distance import cdist

    squares = cdist(problem.X, problem.X, "sqeuclidean")
    scales = np.sqrt(np.partition(squares, 7, axis=1)[:, 7])  # A row is its own 0th neighbour.
    W = np.exp(-squares / np.outer(scales, scales))
    np.fill_diagonal(W, 0)
    root = np.sqrt(W.sum(axis=1))
    _, exact = eigh(W / np.outer(root, root), subset_by_index=(len(W) - problem.k, len(W) - 1))
    return _sine(exact, model)


def sine_to_sparse(problem: Problem, model: Any) -> float | None:
    """Compare with shift-invert Lanczos on the model's own graph, which no tiny gap slows."""
    import scipy.sparse as sp
    from scipy.sparse.linalg import eigsh

    if not hasattr(model, "eigenvectors_"):
        return None
    W = sp.csr_array(model.affinity_matrix_.compute().tocsr(), dtype=np.float64)
    scale = sp.diags_array(W.sum(axis=1) ** -0.5)
    _, exact = eigsh((scale @ W @ scale).tocsc(), problem.k, sigma=1 + 1e-8)
    return _sine(exact, model)


def _sine(exact: np.ndarray, model: Any) -> float:
    from scipy.linalg import subspace_angles

    found = np.asarray(model.eigenvectors_[:, : exact.shape[1]], np.float64)
    return np.sin(subspace_angles(exact, found).max())


def attribute(name: str) -> Callable[[Problem, Any], float | None]:
    """Report a count that the result keeps, such as its passes."""
    return lambda problem, model: getattr(model, name, None)
