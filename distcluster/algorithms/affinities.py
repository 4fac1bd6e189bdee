"""The affinities that are made from features: a neighbour graph, landmarks, and local scales."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.algorithms.coreset import MAX_VALUES, affordable, coreset, for_many_passes
from distcluster.algorithms.distinct import Nodes
from distcluster.algorithms.em import Data
from distcluster.algorithms.extension import ATTACHED, attach
from distcluster.algorithms.graph import Graph
from distcluster.algorithms.neighbors import (
    Index,
    all_neighbors,
    build_index,
    spread_centers,
)
from distcluster.algorithms.seeding import draw, plus_plus
from distcluster.algorithms.sparse import Entries, assemble, index_type, row_sums, sparse_grid
from distcluster.arrays import Array, Block, Sparse
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import Records, shuffle, take
from distcluster.storage.rows import Grid, MemoryRows, Rows, Span, constant, stack
from distcluster.storage.stage import Stage

SHARPNESS = 6.0
LEAST_WEIGHT = 1e-4  # Keeps an outlier tied to its neighbours, so that it takes their label.
SCALE_NEIGHBOR = 7
SAMPLE_PER_LANDMARK = 30
FAR = 2.5  # Times the distance to its landmarks that 98% of the rows are within.
FAR_LANDMARKS = 256
LANDMARK_CELL_ROWS = 48
MEDIAN_ROWS = 2**15  # Their median is within half a percentile of that of all.


def density_factors(scales: Array, typical: float) -> Array:
    """Play down rows in sparse regions: it is noise between clusters that bridges them."""
    return (typical / np.clip(scales, typical, 1e6 * typical)) ** 2


@dataclass(frozen=True)
class NeighborGraph:
    index: dict[str, Any]
    nodes: dict[str, Rows]
    graph: dict[str, Any]
    """On the index's points, whose order keeps neighbours near in memory."""
    matrix: Rows
    """The same on the input's rows. Of equal rows, the first has the edges."""


def neighbor_graph(runtime: Runtime, points: Rows, count: int, _: Stage) -> NeighborGraph:
    """Join each distinct point to its nearest, with Gaussian weights on local scales."""
    index, nodes = build_index(runtime, points, count, points.shape[0])
    m = index.points.shape[0]
    found, squares = all_neighbors(runtime, index, count)
    scales = runtime.materialize(squares.map(_mean_distance, tail=()))
    some = partial(_every, -(-m // MEDIAN_ROWS))
    typical = float(np.median(runtime.run("scales", some, scales, merge=np.append)))
    by_node = scales.map(partial(_rate_and_factor, typical), nodes.copies, tail=(2,))
    grid = sparse_grid(m, 2 * found.width * m)
    matrix = runtime.allocate(grid, (m,), np.float32, "graph/matrix", sparse=True)
    inputs = found.grid, found, squares, by_node, runtime.halo(by_node)
    assemble(runtime, matrix, _edges, *inputs, mirror=operator.add)
    graph = Graph.of(runtime, matrix)
    return NeighborGraph(
        index.state(), nodes._asdict(), vars(graph), _by_row(runtime, matrix, nodes)
    )


def _every(stride: int, values: Array) -> Array:
    return values[::stride].copy()


def _rate_and_factor(typical: float, scales: Array, copies: Array) -> Array:
    factors = np.sqrt(copies) * density_factors(scales, typical)
    return np.stack([1 / scales, factors], axis=1).astype(np.float32)


def _mean_distance(squares: Array) -> Array:
    return np.sqrt(squares).sum(axis=1) / max(squares.shape[1], 1) + np.float32(1e-15)


def _edges(span: Span, found: Array, squares: Array, own: Array, by_node: Halo) -> Entries:
    own, other = own[:, None], by_node[found]
    kernel = np.exp(np.maximum(-SHARPNESS * (squares * own[..., 0]) * other[..., 0], -60))
    weights = (kernel + LEAST_WEIGHT) * other[..., 1] * (own[..., 1] / 2)
    return (
        np.repeat(np.arange(span.start, span.stop), found.shape[1]),
        found.ravel(),
        weights.ravel(),
    )


def _by_row(runtime: Runtime, matrix: Rows, nodes: Nodes) -> Rows:
    n, first_row = nodes.of_row.shape[0], nodes.first_row
    stored = runtime.stored(
        Grid(n, min(n, matrix.grid.step)), (n,), np.float32, "matrix", sparse=True
    )
    inputs = matrix, first_row, runtime.halo(first_row)
    sent = shuffle(runtime, "write graph", partial(_renumbered, n), *inputs, targets=stored.grid)
    runtime.run("write graph", _in_place, stored.grid, sent, into=[stored])
    stored.publish()
    return stored


def _renumbered(n: int, block: Sparse, own: Array, first_row: Halo) -> Records:
    parts = block.data, first_row[block.indices].astype(index_type(n)), block.indptr
    return [own, sp.csr_array(parts, (block.shape[0], n))]


def _in_place(span: Span, records: Records) -> Sparse:
    block, counts = records[1][np.argsort(records[0])], np.zeros(span.stop - span.start + 1, int)
    counts[1 + records[0] - span.start] = np.diff(records[1].indptr)
    parts = block.data, block.indices, np.cumsum(counts)
    return sp.csr_array(parts, (len(counts) - 1, block.shape[1]))


@dataclass(frozen=True)
class ScaledPoints:
    index: dict[str, Any]
    first_row: Rows
    of_row: Rows
    rates: Rows
    """(n,) one over each row's local scale."""


def scaled_points(runtime: Runtime, points: Rows, local: bool, _: Stage) -> ScaledPoints:
    """Index the rows of a dense affinity exactly, for their scales and for placing new rows."""
    index, nodes = build_index(runtime, points, SCALE_NEIGHBOR, 0)
    rates = constant(1, points.grid)
    if local and index.points.shape[0] > 1:
        found, squares = all_neighbors(runtime, index, SCALE_NEIGHBOR)
        by_node = runtime.allocate(found.grid, (), np.float64)
        inputs = found, squares, nodes.copies, runtime.halo(nodes.copies)
        runtime.run("scales", _local_rates, *inputs, into=[by_node])
        rates = take(runtime, by_node, nodes.of_row)
    return ScaledPoints(index.state(), nodes.first_row, nodes.of_row, rates)


def _local_rates(found: Array, squares: Array, own: Array, copies: Halo) -> Array:
    """One over each row's distance to its 7th nearest neighbour (Zelnik-Manor and Perona, 2004).

    Where copies of the row make that zero, the 7th nearest distinct row is taken instead.
    """
    passed = own[:, None] - 1 + np.cumsum(copies[found], axis=1)
    place = np.where(own > SCALE_NEIGHBOR, SCALE_NEIGHBOR, (passed < SCALE_NEIGHBOR).sum(axis=1))
    chosen = squares[np.arange(len(place)), np.minimum(place, found.shape[1] - 1)]
    return 1 / (np.sqrt(chosen) + 1e-15)


@dataclass(frozen=True)
class Landmarks:
    index: dict[str, Any]
    factor: Rows
    """Z (n, m): each row's shares in its nearest landmarks, times its density factor."""
    gram: Sparse
    """ZᵀZ, a graph on the landmarks."""
    masses: Array
    """(m,) how many rows each stands for."""
    sample: Rows
    """Rows like those of Z, which stand for all of them with their weights."""
    weights: Rows


@dataclass(frozen=True)
class Marks:
    index: dict[str, Any]
    typical: float
    """The median row's mean distance to its landmarks."""
    sample: Rows
    weights: Rows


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
    n = points.shape[0]
    count = min(count, max(n // 4, min(n, 64)))
    size = affordable(points, SAMPLE_PER_LANDMARK * count, 2 * count)
    drawn = coreset(runtime, Data(points), n, size, count, 0)
    if points.sparse and count * points.width > MAX_VALUES:  # Means would be dense.
        marks = draw(runtime, drawn, count, [0]).rows
    else:
        marks = _like(points, spread_centers(runtime, drawn, count))
    return runtime.loop("landmarks", partial(_with_far_rows, drawn, marks, n))


def _with_far_rows(drawn: Data, marks: Block, n: int, runtime: Runtime) -> Marks:
    """A small, far-off cluster needs several landmarks, or its rows would lean on others'."""
    assert drawn.weights
    index, shares, scales = _tie(runtime, drawn, marks, n)
    usual = np.quantile(scales, 0.98, weights=drawn.weights.whole(), method="inverted_cdf")
    if len(far := np.flatnonzero(scales > FAR * usual)):
        rows = for_many_passes(runtime, Data(MemoryRows(drawn.rows.whole()[far])), FAR_LANDMARKS)
        extra = plus_plus(runtime, rows, min(FAR_LANDMARKS, len(far)), [0])[0]
        index, shares, scales = _tie(runtime, drawn, stack([marks, _like(drawn.rows, extra)]), n)
    return Marks(index.state(), float(np.median(scales)) + 1e-15, MemoryRows(shares), drawn.weights)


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
