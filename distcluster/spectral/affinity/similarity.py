"""Tells a matrix of distances from one of affinities."""

import operator
from functools import partial

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.simd.frame import dense
from distcluster.storage.rows import Rows, Span

SAMPLED_ROWS = 256  # Their eigenvalues take a few milliseconds.


def sampled_square(runtime: Runtime, matrix: Rows) -> Array:
    """The entries of a square matrix between evenly spaced rows."""
    chosen = np.arange(0, n := matrix.shape[0], -(-n // SAMPLED_ROWS))
    kernel = partial(_entries, chosen)
    return np.vstack(runtime.run("sample", kernel, matrix.grid, matrix, merge=operator.add))


def _entries(chosen: Array, span: Span, block: Block) -> list[Array]:
    rows = chosen[(span.start <= chosen) & (chosen < span.stop)] - span.start
    return [dense(block[rows][:, chosen])]


def require_similarities(square: Array) -> None:
    """Refuse a matrix in which it is the unlike rows that have the large entries.

    Centred on both sides, distances have large negative eigenvalues and next to no positive ones
    (Schoenberg, 1935). Affinities have it the other way round, but for their missing diagonal.
    """
    square, m = square.astype(np.float64), len(square)
    if not (np.isfinite(square).all() and square.min() >= 0):
        return  # Refused later, with the entry's place.
    largest = square.max()
    # Rounding leaves a little on the diagonal, and equal rows leave a few zeros off it.
    if square.diagonal().max() > 1e-3 * largest or np.count_nonzero(square) < 0.9 * m * (m - 1):
        return
    centered = square - square.mean(axis=0) - square.mean(axis=1)[:, None] + square.mean()
    values = np.linalg.eigvalsh(centered)
    if -values[0] > max(2 * largest, 3 * values[-1]):
        raise ValueError(
            "The affinities look like distances: they are zero on the diagonal, and largest "
            "between unlike rows. Turn them into similarities, for example by exp(-d² / s²). If "
            "they are similarities, put the largest on the diagonal, which is otherwise ignored."
        )
