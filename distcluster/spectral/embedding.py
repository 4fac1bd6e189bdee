"""From eigenvectors to the rows that are clustered."""

from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.simd.frame import squared_lengths
from distcluster.spectral.solvers.krylov import Spectrum
from distcluster.storage.rows import Rows

LEAST_SHARE = 0.05  # Of the mean cluster's rows.
OUTLIER_ROWS = 20  # The default number of neighbours: no larger group can hide in them.
CLEAR_GAP = 3.0  # A ratio of levels that data with no clusters seldom shows.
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
    weights[k:] *= min(1.0, CLEAR_GAP / gap_after(values, k))
    return weights


def outlier_vectors(
    runtime: Runtime, spectrum: Spectrum, masses: Rows | None, n: int, k: int
) -> int | None:
    """Count the eigenvectors, before the k-th useful one, that belong to a handful of rows.

    Such a group of `s` rows has a leverage of about 1 / s in each, however ties mix the vectors.
    `masses` are the rows that each node stands for. None means that fewer than k are useful.
    """
    kernel = partial(_concentrated, _least_leverage(n, k))
    inputs = [spectrum.vectors, masses] if masses else [spectrum.vectors]
    counts = np.round(runtime.run("outliers", kernel, *inputs, merge=np.add))
    # Where outliers' vectors come next to the k-th, the cut belongs at the widest gap among them.
    cuts = 1 + np.flatnonzero(np.arange(1, len(counts) + 1) - counts == k)
    return int(max(cuts, key=partial(gap_after, spectrum.values))) - k if len(cuts) else None


def without_outliers(degrees: Rows, spectrum: Spectrum, n: int, k: int) -> Rows:
    """Set to zero the degrees of the rows that `outlier_vectors` goes by."""
    least = _least_leverage(n, k)
    return degrees.map(
        lambda own, block: own * (squared_lengths(block) <= least)[:, None], spectrum.vectors
    )


def _least_leverage(n: int, k: int) -> float:
    return 1 / min(OUTLIER_ROWS, least_rows(n, k))


def _concentrated(least: float, vectors: Array, masses: Array | None = None) -> Array:
    limits = least * np.maximum(np.ones(len(vectors)) if masses is None else masses, 1)
    heavy = squared_lengths(vectors) > limits
    leverages = np.cumsum(vectors[heavy].astype(np.float64) ** 2, axis=1)
    return (leverages * (leverages > limits[heavy, None])).sum(axis=0)


def without_first(runtime: Runtime, rows: Rows) -> Rows:
    """Drop the constant column and make each peak positive, as scikit-learn does."""
    peaks = runtime.run("signs", _peaks, rows, merge=lambda a, b: _peaks(np.stack([a, b])))
    signs = np.where(peaks[1:] < 0, -1.0, 1.0)
    return runtime.materialize(rows.map(lambda block: block[:, 1:] * signs, tail=signs.shape))


def _peaks(block: Array) -> Array:
    return block[np.abs(block).argmax(axis=0), np.arange(block.shape[1])]
