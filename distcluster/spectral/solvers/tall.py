"""Algebra on tall matrices (n, m), whose only small parts reach the client.

A list of them stands for their columns side by side.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.storage.rows import Grid, Rows, Span

MIXED_ROWS = 512  # Joined, they stay in the second-level cache.


def gaussian(runtime: Runtime, grid: Grid, width: int, dtype: Any, seed: int) -> Rows:
    tall = runtime.allocate(grid, (width,), dtype)
    runtime.run("random start", partial(_gaussian, width, seed), grid, into=[tall])
    return tall


def _gaussian(width: int, seed: int, span: Span) -> Array:
    rng = np.random.default_rng([seed, 3, span.number])
    return rng.standard_normal((span.stop - span.start, width), np.float32)


def inner(runtime: Runtime, left: Sequence[Rows], right: Sequence[Rows]) -> Array:
    """Return `leftᵀ right` in float64."""
    # Each is read once. NumPy also rounds `a.T @ a` differently from the product with a copy.
    distinct = list(dict.fromkeys([*left, *right]))
    kernel = partial(_inner, [distinct.index(x) for x in left], [distinct.index(x) for x in right])
    return runtime.run("inner products", kernel, *distinct, merge=np.add)


def _inner(left: list[int], right: list[int], *blocks: Array) -> Array:
    return np.block([[blocks[i].T @ blocks[j] for j in right] for i in left]).astype(np.float64)


def mix(blocks: Sequence[Array], coefficients: Array) -> Array:
    """Return `hstack(blocks) @ coefficients`, joining only as many rows as stay in the cache."""
    coefficients = coefficients.astype(blocks[0].dtype)
    total = np.empty((len(blocks[0]), coefficients.shape[1]), coefficients.dtype)
    for _, start, stop in Grid(len(total), MIXED_ROWS):
        np.matmul(np.hstack([x[start:stop] for x in blocks]), coefficients, out=total[start:stop])
    return total


def combine(
    runtime: Runtime, tall: Sequence[Rows], coefficients: Array, name: str | None = None
) -> Rows:
    """Return `tall @ coefficients`."""
    return combine_each(runtime, tall, [coefficients], name)[0]


def combine_each(
    runtime: Runtime, tall: Sequence[Rows], parts: Sequence[Array], name: str | None = None
) -> list[Rows]:
    """Return `tall @ part` for each of the parts, in one pass."""
    results = [runtime.allocate(tall[0].grid, x.shape[1:], tall[0].dtype, name) for x in parts]
    runtime.run("combine", partial(_combine, parts), *tall, into=results)
    return list(results)


def _combine(parts: Sequence[Array], *blocks: Array) -> tuple[Array, ...]:
    ends = np.cumsum([part.shape[1] for part in parts])
    return tuple(np.hsplit(mix(blocks, np.hstack(parts)), ends[:-1]))


def orthonormalize(runtime: Runtime, tall: Rows, basis: Sequence[Rows] = ()) -> Rows:
    """One round of tall-skinny QR through the Gram matrix, away from an orthonormal `basis`.

    This is SVQB (Stathopoulos and Wu, 2002), which is all matrix products and so several times
    faster than Householder's. Columns come out nearly orthonormal, and a second round makes them so
    to rounding. A direction that is lost in rounding becomes a column of zeros.
    """
    m, eps = tall.width, np.finfo(tall.dtype).eps
    products = inner(runtime, [*basis, tall], [tall])
    overlap, gram = products[:-m], products[-m:]
    lengths = np.sqrt(np.maximum(np.diag(gram), np.finfo(float).tiny))
    remove = np.vstack([-overlap, np.eye(m)])
    gram = gram - overlap.T @ overlap
    if (np.diag(gram) < 1e4 * eps * lengths**2).any() and basis:
        # So little is left of a column that the difference above has lost its digits.
        tall, basis, remove = combine(runtime, [*basis, tall], remove), (), np.eye(m)
        gram = inner(runtime, [tall], [tall])
        lengths = np.maximum(np.sqrt(np.diag(gram)), 1e3 * eps * lengths / np.sqrt(100 * eps))
    values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
    scales = np.where(values > 100 * eps, np.abs(values), np.inf) ** -0.5
    return combine(runtime, [*basis, tall], remove @ (vectors * scales / lengths[:, None]))
