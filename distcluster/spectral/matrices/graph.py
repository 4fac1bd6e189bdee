"""A weighted graph, and its normalised adjacency as an operator."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.simd.frame import whole_vectors
from distcluster.simd.jit import frozen
from distcluster.spectral.kernels.graph import chebyshev_step
from distcluster.spectral.matrices.components import connected_components
from distcluster.spectral.matrices.operator import Expansion, Operator
from distcluster.spectral.matrices.sparse import (
    Entries,
    assemble,
    entries_of,
    multiply,
    row_sums,
    sparse_grid,
)
from distcluster.spectral.matrices.tiles import bad_weight
from distcluster.storage.rows import Rows, Span

FILTER_GAIN = 6.0  # The logarithm of how much a filter lifts the top eigenvector.
FILTER_PRODUCTS = 4, 60  # Enough to pay for a step's algebra, and few enough to stop in time.
GATHER_WORK = 8  # A multiply-add on a row from elsewhere in memory costs as much as so many.


@dataclass(frozen=True)
class Graph:
    """A symmetric matrix (n, n), with a few numbers for each node."""

    matrix: Rows
    degrees: Rows
    counts: Rows
    """The number of each node's edges."""
    components: Rows
    """The lowest node that each is connected to."""
    entries: int

    @classmethod
    def of(cls, runtime: Runtime, matrix: Rows) -> Graph:
        degrees, counts = (runtime.allocate(matrix.grid, (), x) for x in (np.float64, np.int32))
        entries = runtime.run(
            "degrees", _degrees, matrix, into=[degrees, counts], merge=operator.add
        )
        components = runtime.loop(
            "components",
            lambda runtime: connected_components(runtime, matrix),
            product_work(entries, 16),
        )
        return cls(matrix, degrees, counts, components, entries)


def _degrees(block: Sparse) -> tuple[Array, Array, int]:
    return row_sums(block), np.diff(block.indptr), int(block.nnz)


def product_work(entries: int, width: int) -> int:
    return GATHER_WORK * entries * width


def from_edges(runtime: Runtime, n: int, pairs: Rows, weights: Rows | None) -> Graph:
    """Repeats in one direction add up, the heavier direction counts, and loops are dropped."""
    inputs = [pairs, weights] if weights else [pairs]
    return _symmetrized(runtime, n, pairs.shape[0], _listed, inputs)


def from_matrix(runtime: Runtime, matrix: Rows) -> Graph:
    """As `from_edges`, for a square sparse matrix."""
    entries = runtime.run("count edges", operator.attrgetter("nnz"), matrix, merge=operator.add)
    return _symmetrized(runtime, matrix.shape[0], entries, _checked, [matrix.grid, matrix])


def _symmetrized(runtime: Runtime, n: int, edges: int, kernel: Any, inputs: list[Any]) -> Graph:
    matrix = runtime.stored(sparse_grid(n, 2 * edges), (n,), np.float32, "matrix", sparse=True)
    runtime.require_disk(matrix.store, 60 * edges, f"A graph of {edges:,} edges", "Set work_dir.")
    assemble(runtime, matrix, kernel, *inputs, mirror=_heavier)
    matrix.publish()
    return Graph.of(runtime, matrix)


def _listed(pairs: Array, weights: Array | None = None) -> Entries:
    entries = (
        pairs[:, 0],
        pairs[:, 1],
        np.ones(len(pairs), np.float32) if weights is None else weights,
    )
    return _valid(entries)


def _checked(span: Span, block: Sparse) -> Entries:
    return _valid(entries_of(span, block))


def _valid(entries: Entries) -> Entries:
    rows, columns, values = entries
    if len(bad := np.flatnonzero(~((values >= 0) & (values < 1e30)))):
        raise bad_weight(values[bad[0]], rows[bad[0]], columns[bad[0]])
    return entries


def _heavier(forward: Sparse, backward: Sparse) -> Sparse:
    return forward.maximum(backward)


def normalized(runtime: Runtime, graph: Graph, scales: Rows, width: int, dtype: Any) -> Rows:
    """Return `diag(scales) W diag(scales)`, in blocks that suit tall matrices of this width."""
    n = scales.shape[0]
    matrix = runtime.allocate(sparse_grid(n, graph.entries, width), (n,), dtype, sparse=True)
    inputs = graph.matrix, scales, runtime.halo(scales)
    runtime.run("normalise", _scale, *inputs, into=[matrix], task_bytes=100e6)
    return runtime.cached(matrix)


def _scale(block: Sparse, own: Array, scales: Halo) -> Sparse:
    factors = np.repeat(own, np.diff(block.indptr))
    factors *= scales[block.indices]
    factors *= block.data
    return sp.csr_array((factors, block.indices, block.indptr), block.shape)


class SparseOperator(Operator):
    """A normalised sparse matrix. Its products are cheap, so the basis is kept short."""

    basis_blocks, noise = 3, 1e-12

    def __init__(self, matrix: Rows, dtype: Any = np.float64) -> None:
        self.matrix, self.grid, self.dtype = matrix, matrix.grid, dtype
        if dtype == np.float32:
            self.noise = 2e-6

    def multiply(self, runtime: Runtime, tall: Rows) -> Rows:
        return multiply(runtime, self.matrix, tall)

    def expand(self, runtime: Runtime, residuals: Rows, values: Array, wanted: int) -> Expansion:
        """Return T(A) x / T(θ) - x for each Ritz pair, by a recurrence on its residual.

        T is the Chebyshev polynomial that is small from -1 up to the last Ritz value. The nearer
        that is to 1, the higher the degree that it takes to lift the rest by the same factor.
        """
        center, radius = (values[-1] - 1) / 2, max((values[-1] + 1) / 2, 0.1)
        places = np.maximum((values - center) / radius, 1.0)
        rate = np.arccosh(max((1 - center) / radius, 1.0))
        products = int(np.clip(FILTER_GAIN / (rate + 1e-9), *FILTER_PRODUCTS))
        ratios = 1 / places
        first = partial(np.multiply, (ratios / radius).astype(self.dtype))
        older = newer = runtime.materialize(residuals.map(first))
        for done in range(products):
            last, ratios = ratios, 1 / (2 * places - ratios)
            terms = np.array([2 * ratios / radius, last * ratios * bool(done)], self.dtype)
            step = partial(_chebyshev_step, float(center), terms)
            others = newer, older, residuals
            older, newer = newer, multiply(runtime, self.matrix, newer, *others, finish=step)
        return Expansion(newer, products)


def _chebyshev_step(center: float, terms: Array, product: Array, *others: Array) -> Array:
    newer, older, residuals, terms = (frozen(whole_vectors(x)) for x in (*others, terms))
    chebyshev_step(result := whole_vectors(product), newer, older, residuals, center, terms)
    return result[:, : product.shape[1]]
