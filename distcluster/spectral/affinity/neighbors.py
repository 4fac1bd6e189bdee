"""The affinity of each distinct row to its nearest neighbours."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import Records, shuffle, take
from distcluster.simd.frame import Frame
from distcluster.spectral.embedder import Embedded, Embedder
from distcluster.spectral.extension import ByNeighbors
from distcluster.spectral.matrices.graph import Graph
from distcluster.spectral.matrices.sparse import (
    Entries,
    assemble,
    index_type,
    sparse_grid,
)
from distcluster.spectral.search.distinct import Nodes
from distcluster.spectral.search.index import (
    Index,
    all_neighbors,
    build_index,
)
from distcluster.storage.rows import Grid, Rows, Span
from distcluster.storage.stage import Stage

SHARPNESS = 6.0  # A neighbour at the mean distance counts 1/400 of one that touches.
LEAST_WEIGHT = 1e-4  # Keeps an outlier tied to its neighbours, so that it takes their label.
BYTES_PER_NEIGHBOR = 13  # With the edges that point back.
MEDIAN_ROWS = 2**15  # Their median is within half a percentile of that of all.


@dataclass(frozen=True)
class NeighborGraph:
    index: dict[str, Any]
    nodes: dict[str, Rows]
    graph: dict[str, Any]
    """On the index's points, whose order keeps neighbours near in memory."""
    matrix: Rows
    """The same on the input's rows. Of equal rows, the first has the edges."""


def disk_bytes(n: int, options: Any) -> int:
    return BYTES_PER_NEIGHBOR * options.n_neighbors * n


def neighbors(embedder: Embedder, points: Rows, frame: Frame, options: Any) -> Embedded:
    count = options.n_neighbors
    build = partial(neighbor_graph, embedder.runtime, points, count)
    found = embedder.runtime.stage("affinity", ("neighbors", count), NeighborGraph, build)
    index, nodes, graph = Index(**found.index), Nodes(**found.nodes), Graph(**found.graph)
    runtime, by_node = (
        embedder.runtime,
        embedder.sparse(graph, nodes.copies, points.shape[0], index.points),
    )
    # Copies share their node's entry, so that the vectors keep their length.
    vectors = runtime.materialize(by_node.spectrum.vectors.map(_among_copies, nodes.copies))
    return replace(
        by_node,
        spectrum=replace(by_node.spectrum, vectors=take(runtime, vectors, nodes.of_row)),
        rows=take(runtime, by_node.rows, nodes.of_row),
        affinity=found.matrix,
        extension=ByNeighbors(frame, index, by_node.rows, embedder.unit, True),
    )


def _among_copies(vectors: Array, copies: Array) -> Array:
    return vectors * copies[:, None] ** -0.5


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


def density_factors(scales: Array, typical: float) -> Array:
    """Play down rows in sparse regions: it is noise between clusters that bridges them."""
    return (typical / np.clip(scales, typical, 1e6 * typical)) ** 2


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
