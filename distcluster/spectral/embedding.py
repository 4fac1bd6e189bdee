"""From eigenvectors to the rows that are clustered."""

from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.simd.frame import squared_lengths
from distcluster.spectral.solvers.krylov import Spectrum
from distcluster.spectral.solvers.tall import inner
from distcluster.storage.rows import Rows, constant

LEAST_SHARE = 0.05  # Of the mean cluster's rows.
OUTLIER_ROWS = 20  # The default number of neighbours: no larger group can hide in them.
CLEAR_GAP = 3.0  # A ratio of levels that data with no clusters seldom shows.
LEAST_DEGREE = 0.01  # Of the mean. Dividing by less would show only the solver's error.
BASIS_VALUES = 2**25  # 128 MB for each block of the solver's basis.


def vectors_wanted(n: int, k: int, cost: int = 1) -> int:
    """How many eigenvectors to weigh. On a large graph the later ones cost more than they give."""
    return min(n, 3 * k + 4, max(k + 8, BASIS_VALUES // (n * cost) // 16 * 16 - 2))


def least_rows(n: Array | float, k: int) -> Any:
    """A group with fewer rows than this is too small, beside the others, to be a cluster."""
    return np.maximum(2.0, LEAST_SHARE * n / k)


def levels(values: Array) -> Array:
    """The Laplacian's eigenvalues, which tell clusters apart when all of `A`'s are near 1."""
    return np.maximum(values[0] - values, 0.0)


def gap_after(values: Array, k: int) -> float:
    """The ratio of the first level that is left out to the last that is kept."""
    if k >= len(values):
        return 1.0
    mu = levels(values) + 1e-4 * levels(values)[-1] + 1e-12
    return float(mu[k] / mu[k - 1])


def column_weights(values: Array, k: int) -> Array:
    """Weigh eigenvectors as a regularised Laplacian kernel does, with its knee in the gap at k.

    A clear gap leaves the first k alone with any weight. Otherwise the weights fade to zero at the
    last, so that nothing hangs on where the list was cut.
    """
    if k >= len(values):
        return np.ones(len(values))
    mu = levels(values)
    knee = 0.5 * np.sqrt(max(mu[k - 1], 1e-6 * mu[k]) * mu[k]) + 1e-11
    kernel = knee / (mu + knee)
    if kernel[-1] > 0.9:
        return np.ones(len(values))
    weights: Array = np.sqrt(kernel - kernel[-1])
    weights[k:] *= gap_after(values, k) < CLEAR_GAP
    return weights


def useful_vectors(
    runtime: Runtime, spectrum: Spectrum, degrees: Rows, masses: Rows | None, rows: float
) -> Array:
    """For each eigenvector, count those up to it that belong to more than so many `rows`.

    Over the roots of the degrees, the vectors are constant on a group. Made orthonormal again,
    they give each of its `s` rows a leverage of 1 / s, however ties mix them. `masses` are the
    rows that each node stands for.
    """
    masses = masses or constant(1, degrees.grid)
    mean = runtime.run("outliers", np.sum, degrees, merge=np.add) / degrees.shape[0]
    kernel = partial(_evened, LEAST_DEGREE * mean + 1e-300)
    even = spectrum.vectors.map(kernel, degrees, masses, dtype=np.float64)
    gram = inner(runtime, [even], [even])
    whiten = np.linalg.inv(np.linalg.cholesky(gram + np.diag(1e-9 * gram.diagonal() + 1e-300))).T
    counts = runtime.run(
        "outliers", partial(_concentrated, whiten, 1 / rows), even, masses, merge=np.add
    )
    return np.arange(1, len(counts) + 1) - np.round(counts).astype(int)


def _evened(least: float, vectors: Array, degrees: Array, masses: Array) -> Array:
    return vectors * np.sqrt(np.maximum(masses, 1) / np.maximum(degrees.ravel(), least))[:, None]


def outlier_vectors(spectrum: Spectrum, useful: Array, k: int) -> int | None:
    """Count the eigenvectors before the k-th useful one that are not. None if there are too few."""
    # Where outliers' vectors come next to the k-th, the cut belongs at the widest gap among them.
    cuts = 1 + np.flatnonzero(useful == k)
    return int(max(cuts, key=partial(gap_after, spectrum.values))) - k if len(cuts) else None


def without_outliers(degrees: Rows, spectrum: Spectrum, n: int, k: int) -> Rows:
    """Set to zero the degrees of the rows that have outliers' vectors to themselves."""
    least = 1 / outlier_rows(n, k)
    return degrees.map(
        lambda own, block: own * (squared_lengths(block) <= least)[:, None], spectrum.vectors
    )


def outlier_rows(n: int, k: int) -> float:
    return float(min(OUTLIER_ROWS + 0.5, least_rows(n, k)))


def _concentrated(whiten: Array, least: float, vectors: Array, masses: Array) -> Array:
    vectors, limits = vectors @ whiten, least * np.maximum(masses, 1)
    heavy = squared_lengths(vectors) > limits
    leverages = np.cumsum(vectors[heavy] ** 2, axis=1)
    return (leverages * (leverages > limits[heavy, None])).sum(axis=0)


def without_first(runtime: Runtime, rows: Rows) -> Rows:
    """Drop the constant column and make each peak positive, as scikit-learn does."""
    peaks = runtime.run("signs", _peaks, rows, merge=lambda a, b: _peaks(np.stack([a, b])))
    signs = np.where(peaks[1:] < 0, -1.0, 1.0)
    return runtime.materialize(rows.map(lambda block: block[:, 1:] * signs, tail=signs.shape))


def _peaks(block: Array) -> Array:
    return block[np.abs(block).argmax(axis=0), np.arange(block.shape[1])]
