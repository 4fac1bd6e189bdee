"""The affinities that are made from features: a neighbour graph, landmarks, and local scales."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.algorithms.coreset import (
    MAX_VALUES,
    affordable,
    coreset,
    draw_distinct,
    grow,
    in_memory,
    weights_of,
)
from distcluster.algorithms.em import Data
from distcluster.algorithms.extension import ATTACHED, attach
from distcluster.algorithms.graph import Graph, runtime_for
from distcluster.algorithms.neighbors import (
    Index,
    Nodes,
    all_neighbors,
    build_index,
    spread_centers,
)
from distcluster.algorithms.sparse import Entries, assemble, row_sums, sparse_grid
from distcluster.arrays import Array, Block, Sparse
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import take
from distcluster.storage.rows import Grid, MemoryRows, Rows, Span, stack
from distcluster.storage.stage import Stage

SHARPNESS = 6.0
LEAST_WEIGHT = 1e-4  # Keeps an outlier tied to its neighbours, so that it takes their label.
SCALE_NEIGHBOR = 7
SAMPLE_PER_LANDMARK = 30
FAR = 2.5  # Times the distance to its landmarks that 98% of the rows are within.
FAR_LANDMARKS = 256
LANDMARK_CELL_ROWS = 48


def density_factors(scales: Array, typical: float) -> Array:
    """Play down rows in sparse regions: it is noise between clusters that bridges them."""
    return (typical / np.clip(scales, typical, 1e6 * typical)) ** 2


@dataclass(frozen=True)
class NeighborGraph:
    index: dict[str, Any]
    nodes: dict[str, Array]
    graph: dict[str, Any]
    """On the index's points, whose order keeps neighbours near in memory."""
    matrix: Rows
    """The same on the input's rows. Of equal rows, the first has the edges."""


def neighbor_graph(runtime: Runtime, points: Rows, count: int, _: Stage) -> NeighborGraph:
    """Join each distinct point to its nearest, with Gaussian weights on local scales."""
    index, nodes = build_index(runtime, points, count, points.shape[0])
    m = index.points.shape[0]
    found, squares = all_neighbors(runtime, index, count)
    runtime = runtime_for(runtime, found.width * m)
    scales = runtime.gather(squares.map(_mean_distance, tail=()))
    factors = np.sqrt(nodes.copies) * density_factors(scales, float(np.median(scales)))
    by_node = MemoryRows(np.stack([1 / scales, factors], axis=1).astype(np.float32))
    grid = sparse_grid(m, 2 * found.width * m)
    matrix = runtime.allocate(grid, (m,), np.float32, "graph/matrix", sparse=True)
    kernel = partial(_edges, runtime.cached(runtime.share(by_node)))
    assemble(
        runtime, matrix, kernel, found.grid, found, squares, grid=found.grid, mirror=operator.add
    )
    graph = Graph.of(matrix)
    return NeighborGraph(
        index.state(), nodes._asdict(), vars(graph), _by_row(runtime, matrix, nodes)
    )


def _mean_distance(squares: Array) -> Array:
    return np.sqrt(squares).sum(axis=1) / max(squares.shape[1], 1) + np.float32(1e-15)


def _edges(shared: Rows, span: Span, found: Array, squares: Array) -> Entries:
    by_node = shared.whole()
    own, other = by_node[span.start : span.stop, None], by_node.take(found, axis=0)
    kernel = np.exp(np.maximum(-SHARPNESS * (squares * own[..., 0]) * other[..., 0], -60))
    weights = (kernel + LEAST_WEIGHT) * other[..., 1] * (own[..., 1] / 2)
    return (
        np.repeat(np.arange(span.start, span.stop), found.shape[1]),
        found.ravel(),
        weights.ravel(),
    )


def _by_row(runtime: Runtime, matrix: Rows, nodes: Nodes) -> Rows:
    n = len(nodes.of_row)
    firsts = np.zeros(n, bool)
    firsts[nodes.first_row] = True
    rows = take(runtime, matrix, nodes.of_row, grid=Grid(n, min(n, matrix.grid.step)))
    stored = runtime.stored(rows.grid, (n,), np.float32, "matrix", sparse=True)
    kernel = partial(_renumber, runtime.cached(runtime.share(MemoryRows(nodes.first_row))), n)
    runtime.run("write graph", kernel, rows, runtime.share(MemoryRows(firsts)), into=[stored])
    stored.publish()
    return stored


def _renumber(first_row: Rows, n: int, block: Sparse, firsts: Array) -> Sparse:
    parts = (
        block.data * np.repeat(firsts, np.diff(block.indptr)),
        first_row.whole().take(block.indices),
    )
    renumbered = sp.csr_array((*parts, block.indptr.copy()), (block.shape[0], n))
    renumbered.eliminate_zeros()
    return renumbered


@dataclass(frozen=True)
class ScaledPoints:
    index: dict[str, Any]
    first_row: Array
    of_row: Array
    rates: Array
    """(n,) one over each row's local scale."""


def scaled_points(runtime: Runtime, points: Rows, local: bool, _: Stage) -> ScaledPoints:
    """Index the rows of a dense affinity exactly, for their scales and for placing new rows."""
    index, nodes = build_index(runtime, points, SCALE_NEIGHBOR, 0)
    rates = _local_rates(runtime, index, nodes) if local else np.ones(points.shape[0])
    return ScaledPoints(index.state(), nodes.first_row, nodes.of_row, rates)


def _local_rates(runtime: Runtime, index: Index, nodes: Nodes) -> Array:
    """One over each row's distance to its 7th nearest neighbour (Zelnik-Manor and Perona, 2004).

    Where copies of the row make that zero, the 7th nearest distinct row is taken instead.
    """
    found, squares = map(runtime.gather, all_neighbors(runtime, index, SCALE_NEIGHBOR))
    if not found.shape[1]:
        return np.ones(len(nodes.of_row))
    passed = nodes.copies[:, None] - 1 + np.cumsum(nodes.copies[found], axis=1)
    place = np.where(
        nodes.copies > SCALE_NEIGHBOR, SCALE_NEIGHBOR, (passed < SCALE_NEIGHBOR).sum(axis=1)
    )
    chosen = squares[np.arange(len(place)), np.minimum(place, found.shape[1] - 1)]
    return (1 / (np.sqrt(chosen) + 1e-15))[nodes.of_row]


@dataclass(frozen=True)
class Landmarks:
    index: dict[str, Any]
    factor: Rows
    """Z (n, m): each row's shares in its nearest landmarks, times its density factor."""
    gram: Sparse
    """ZᵀZ, a graph on the landmarks."""
    masses: Array
    """(m,) how many rows each stands for."""
    sample: Sparse
    """Rows like those of Z, which stand for all of them with their weights."""
    weights: Array


@dataclass(frozen=True)
class Marks:
    index: dict[str, Any]
    typical: float
    """The median row's mean distance to its landmarks."""
    sample: Sparse
    weights: Array


def landmarks(runtime: Runtime, points: Rows, count: int, _: Stage) -> Landmarks:
    """Tie each row to a few of `count` k-means centres, in three passes (Huang et al., 2020)."""
    n = points.shape[0]
    marks = runtime.stage("landmarks", count, Marks, lambda _: _marks(runtime, points, count))
    index = Index(**marks.index).in_memory()
    grid = Grid(n, min(points.grid.step, 2**16))
    factor = runtime.stored(grid, index.points.shape[:1], np.float32, "factor", sparse=True)
    runtime.require_disk(factor.store, 44 * n, f"A landmark factor of {n:,} rows", "Set work_dir.")
    runtime.run("factor", partial(_factor, index, marks.typical), points, into=[factor])
    factor.publish()
    gram, masses = runtime.run("landmark graph", _gram, factor, merge=_add_both)
    return Landmarks(index.state(), factor, gram, masses, marks.sample, marks.weights)


def _marks(runtime: Runtime, points: Rows, count: int) -> Marks:
    n, local = points.shape[0], runtime.on_client()
    count = min(count, max(n // 4, min(n, 64)))
    size = affordable(points, SAMPLE_PER_LANDMARK * count, 2 * count)
    drawn = coreset(runtime, Data(points), n, size, count, 0)
    drawn = in_memory(drawn.rows.whole(), weights_of(drawn), count)
    marks = _choose_landmarks(local, drawn, count)
    index, shares, scales = _tie(local, drawn, marks, n)
    usual = np.quantile(scales, 0.98, weights=weights_of(drawn), method="inverted_cdf")
    if len(far := np.flatnonzero(scales > FAR * usual)):
        # A small, far-off cluster needs several landmarks, or its rows would lean on others'.
        rows = in_memory(drawn.rows.whole()[far], np.ones(len(far)), FAR_LANDMARKS)
        extra = grow(local, rows, min(FAR_LANDMARKS, len(far)), np.random.default_rng(0))[0]
        index, shares, scales = _tie(local, drawn, stack([marks, _like(points, extra)]), n)
    return Marks(index.state(), float(np.median(scales)) + 1e-15, shares, weights_of(drawn))


def _choose_landmarks(runtime: Runtime, drawn: Data, count: int) -> Block:
    if drawn.rows.sparse and count * drawn.rows.width > MAX_VALUES:  # Means would be dense.
        return drawn.rows.whole()[draw_distinct(weights_of(drawn), count, np.random.default_rng(0))]
    return _like(drawn.rows, spread_centers(runtime, drawn, count))


def _like(rows: Rows, points: Array) -> Block:
    return sp.csr_array(points, dtype=np.float32) if rows.sparse else points.astype(np.float32)


def _tie(runtime: Runtime, drawn: Data, marks: Block, queries: int) -> tuple[Index, Sparse, Array]:
    """Index the landmarks, and attach the sample to them."""
    index = build_index(runtime, MemoryRows(marks), ATTACHED, queries, LANDMARK_CELL_ROWS)[0]
    index = index.in_memory()
    grid = Grid(drawn.rows.shape[0], 2**14)
    attached = runtime.run(
        "sample", lambda x: [attach(index, x)], drawn.rows, merge=operator.add, grid=grid
    )
    shares, scales = map(stack, zip(*attached, strict=True))
    return index, shares, scales


def _factor(index: Index, typical: float, block: Block) -> Sparse:
    shares, scales = attach(index, block)
    shares.data *= np.repeat(density_factors(scales, typical), shares.indptr[1])
    return shares


def _gram(block: Sparse) -> tuple[Sparse, Array]:
    block = block.astype(np.float64)
    return block.T.tocsr() @ block, block.T @ (1 / row_sums(block))


def _add_both(left: tuple[Sparse, Array], right: tuple[Sparse, Array]) -> tuple[Sparse, Array]:
    return left[0] + right[0], left[1] + right[1]
