"""The affinity of each distinct row to its nearest neighbours."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse, index_type
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import Records, shuffle, take
from distcluster.simd.frame import Frame
from distcluster.spectral.choosing import FLAT, dimension_of
from distcluster.spectral.embedder import Embedded, Embedder, GraphOfRows
from distcluster.spectral.embedding import CLEAR_GAP, gap_after, useful_vectors
from distcluster.spectral.extension import ByNeighbors
from distcluster.spectral.matrices.graph import Graph
from distcluster.spectral.matrices.sparse import (
    Entries,
    assemble,
    sparse_grid,
)
from distcluster.spectral.routes import FEWEST_TRIED, MOST_EIGENVECTORS, embed_graph
from distcluster.spectral.search.descent import all_neighbors
from distcluster.spectral.search.distinct import Nodes
from distcluster.spectral.search.index import Index, build_index
from distcluster.spectral.search.trial import calibrated
from distcluster.spectral.small_components import Components
from distcluster.storage.rows import Grid, Rows, Span
from distcluster.storage.stage import Stage

SHARPNESS = 6.0  # A neighbour at the mean distance counts 1/400 of one that touches.
LEAST_WEIGHT = 1e-4  # Keeps an outlier tied to its neighbours, so that it takes their label.
BYTES_PER_NEIGHBOR = 13  # With the edges that point back.
# Where close curves show no gap, fewer neighbours may stop short of the next. Among more points
# than this, even all of them lie close by.
THINNER, MOST_THINNED = (0.5, 0.35, 0.25, 0.15), 50_000
# Fewer neighbours also open gaps by chance: narrower ones, or round a small share of the mean rows.
THIN_GAP, THIN_SHARE = 8.0, 0.4
ROUGH_TOLERANCE = 0.2  # An eigenvalue's error goes with its square.
DIMENSION_ROWS = 2**10  # They give it to within 2%.
MEDIAN_ROWS = 2**15  # Their median is within half a percentile of that of all.


@dataclass(frozen=True)
class NeighborGraph:
    index: dict[str, Any]
    nodes: dict[str, Rows]
    graph: dict[str, Any]
    """On the index's points, whose order keeps neighbours near in memory."""
    matrix: Rows
    """The same on the input's rows. Of equal rows, the first has the edges."""
    dimension: float
    lists: dict[str, Rows]
    """Each point's neighbours, if a graph of fewer may be wanted."""


def disk_bytes(n: int, options: Any) -> int:
    return BYTES_PER_NEIGHBOR * options.n_neighbors * n


def neighbors(embedder: Embedder, points: Rows, frame: Frame, options: Any) -> Embedded:
    count = options.n_neighbors
    build = partial(neighbor_graph, embedder.runtime, points, count)
    found = embedder.runtime.stage("affinity", ("neighbors", count), NeighborGraph, build)
    index, nodes, graph = Index(**found.index), Nodes(**found.nodes), Graph(**found.graph)
    runtime, matrix = embedder.runtime, found.matrix
    joined = GraphOfRows(graph, nodes.copies, points.shape[0], index.points, found.dimension)
    by_node = embed_graph(embedder, joined)
    enough = CLEAR_GAP if embedder.choose else THIN_GAP
    if found.lists and embedder.communities and _gap(by_node) < enough:
        thinned, matrix = _thinned(embedder, joined, nodes, found.lists) or (by_node, matrix)
        by_node = replace(thinned, hierarchy=by_node.hierarchy)
    # Copies share their node's entry, so that the vectors keep their length.
    vectors = runtime.materialize(by_node.spectrum.vectors.map(_among_copies, nodes.copies))
    return replace(
        by_node,
        spectrum=replace(by_node.spectrum, vectors=take(runtime, vectors, nodes.of_row)),
        rows=take(runtime, by_node.rows, nodes.of_row),
        affinity=matrix,
        to_rows=partial(take, runtime, index=nodes.of_row),
        extension=ByNeighbors(frame, index, by_node.rows, embedder.unit, True),
    )


def _gap(embedded: Embedded) -> float:
    """Zero if it has more components than clusters, or if eigenvectors did not decide."""
    assert embedded.components
    whole = embedded.components.census.parts <= embedded.k and not embedded.partition
    return whole * gap_after(embedded.spectrum.values, embedded.k)


def _thinned(
    embedder: Embedder, joined: GraphOfRows, nodes: Nodes, lists: dict[str, Rows]
) -> tuple[Embedded, Rows] | None:
    """The embedding and the matrix of the most neighbours that leave a wide gap, if any do."""
    runtime, most = embedder.runtime, lists["found"].width
    if embedder.solver.goal.k > MOST_EIGENVECTORS:
        return None
    embedder = (
        embedder.up_to(min(embedder.solver.goal.k, FEWEST_TRIED)) if embedder.choose else embedder
    )
    for count in sorted({max(2, round(share * most)) for share in THINNER}, reverse=True):
        graph = runtime.stage(
            "fewer neighbours", count, Graph, partial(_graph, runtime, count, lists)
        )
        parts = Components.of(runtime, graph, joined.masses, embedder.solver.goal.k, True).census
        if parts.small_parts or parts.parts > embedder.solver.goal.k:
            break
        if not embedder.choose and _rough_gap(embedder, graph) < THIN_GAP / 2:
            continue
        embedded = embedder.sparse(replace(joined, graph=graph))
        rows, k = THIN_SHARE * joined.n / embedded.k, embedded.k
        large = useful_vectors(runtime, embedded.spectrum, graph.degrees, joined.masses, rows)
        if _gap(embedded) >= THIN_GAP and large[k - 1] == k:
            note = (
                f"The rows lie along close curves, so each was joined to only {count} neighbours."
            )
            return replace(embedded, notes=[note]), _by_row(runtime, graph.matrix, nodes)
    return None


def _rough_gap(embedder: Embedder, graph: Graph) -> float:
    """Most such graphs have none, which a few steps on the first vectors alone can show."""
    goal = embedder.solver.goal
    goal = replace(goal, k=(k := min(goal.k, graph.matrix.shape[0])), rough=k, tol=ROUGH_TOLERANCE)
    solver = replace(embedder.solver, goal=goal)
    return gap_after(solver.sparse(embedder.runtime, graph, graph.degrees, True, None).values, k)


def _among_copies(vectors: Array, copies: Array) -> Array:
    return vectors * copies[:, None] ** -0.5


def neighbor_graph(runtime: Runtime, points: Rows, count: int, stage: Stage) -> NeighborGraph:
    """Join each distinct point to its nearest, with Gaussian weights on local scales."""
    index, nodes = build_index(runtime, points, count)
    index, trial = calibrated(runtime, index, count, m := index.points.shape[0])
    found, squares = all_neighbors(runtime, index, count, trial)
    scales = runtime.materialize(squares.map(_mean_distance, tail=()))
    some = partial(_every, -(-m // MEDIAN_ROWS))
    typical = float(np.median(runtime.run("scales", some, scales, merge=np.append)))
    by_node = scales.map(partial(_rate_and_factor, typical), nodes.copies, tail=(3,))
    lists = {"found": found, "squares": squares, "by_node": by_node}
    graph = _graph(runtime, found.width, lists, stage)
    some = partial(_every, -(-m // DIMENSION_ROWS))
    dimension = dimension_of(runtime.run("scales", some, squares, merge=lambda *x: np.vstack(x)))
    lists = lists if dimension < FLAT and m <= MOST_THINNED else {}
    matrix = _by_row(runtime, graph.matrix, nodes)
    return NeighborGraph(index.state(), nodes._asdict(), vars(graph), matrix, dimension, lists)


def _graph(runtime: Runtime, count: int, lists: dict[str, Rows], _: Stage) -> Graph:
    found, squares, by_node = (lists[name] for name in ("found", "squares", "by_node"))
    grid = sparse_grid(m := found.shape[0], 2 * count * m)
    matrix = runtime.allocate(grid, (m,), np.float32, sparse=True)
    inputs = found.grid, found, squares, by_node, runtime.halo(by_node)
    assemble(runtime, matrix, partial(_edges, count), *inputs, mirror=operator.add)
    return Graph.of(runtime, matrix)


def density_factors(scales: Array, typical: float) -> Array:
    """Play down rows in sparse regions: it is noise between clusters that bridges them."""
    return (typical / np.clip(scales, typical, 1e6 * typical)) ** 2


def _every(stride: int, values: Array) -> Array:
    return values[::stride].copy()


def _rate_and_factor(typical: float, scales: Array, copies: Array) -> Array:
    columns = 1 / scales, np.sqrt(copies), density_factors(scales, typical) ** 2
    return np.stack(columns, axis=1).astype(np.float32)


def _mean_distance(squares: Array) -> Array:
    return np.sqrt(squares).sum(axis=1) / max(squares.shape[1], 1) + np.float32(1e-15)


def _edges(
    count: int, span: Span, found: Array, squares: Array, own: Array, by_node: Halo
) -> Entries:
    found, squares = found[:, :count], squares[:, :count]
    own, other = own[:, None], by_node[found]
    kernel = np.exp(np.maximum(-SHARPNESS * (squares * own[..., 0]) * other[..., 0], -60))
    weights = (kernel + LEAST_WEIGHT) * other[..., 1] * (own[..., 1] / 2)
    # By the sparser end alone, or a sparse cluster would cling to a dense one beside it.
    weights *= np.minimum(own[..., 2], other[..., 2])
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
