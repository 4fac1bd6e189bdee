"""The affinity of rows through the few landmarks that each is near."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block, Sparse
from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.cells import spread_centers
from distcluster.kmeans.coreset import MAX_VALUES, affordable, coreset
from distcluster.kmeans.layout import for_many_passes
from distcluster.kmeans.seeding import draw, plus_plus
from distcluster.simd.frame import Frame
from distcluster.spectral.affinity.neighbors import density_factors
from distcluster.spectral.choosing import dimension_of
from distcluster.spectral.embedder import Embedded, Embedder, GraphOfRows
from distcluster.spectral.extension import ATTACHED, ByNeighbors, attach, vote
from distcluster.spectral.matrices.dense import inverse_root
from distcluster.spectral.matrices.graph import Graph
from distcluster.spectral.matrices.sparse import (
    block_product,
    row_sums,
)
from distcluster.spectral.routes import embed_graph
from distcluster.spectral.search.index import (
    Index,
    build_index,
)
from distcluster.spectral.search.trial import calibrated
from distcluster.storage.rows import Grid, MemoryRows, Rows, stack
from distcluster.storage.stage import Stage

LANDMARKS = 2048  # Their own problem still takes a fraction of a second.
LANDMARKS_PER_CLUSTER = 20  # Enough for a cluster to have a shape.
SAMPLE_PER_LANDMARK = 30  # Landmarks need only be spread as the rows are.
FAR = 2.5  # Times the distance to its landmarks that 98% of the rows are within.
FAR_LANDMARKS = 256  # An eighth more, which hardly slows the search.
DIMENSION_MARKS = 128  # They give it to within 5%.
LANDMARK_CELL_ROWS = 48  # Small cells, since a row wants only a few landmarks.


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


def disk_bytes(n: int, options: Any = None) -> int:
    return (8 * ATTACHED + 4) * n


def landmarks(embedder: Embedder, points: Rows, frame: Frame, options: Any) -> Embedded:
    """With Z D^-½ as the factor, `A` has the eigenvalues of D^-½ ZᵀZ D^-½."""
    runtime, k = embedder.runtime, embedder.solver.goal.k
    count = options.n_landmarks or max(LANDMARKS, LANDMARKS_PER_CLUSTER * k)
    build = partial(_build, runtime, points, count)
    found = runtime.stage("affinity", ("landmarks", count), Landmarks, build)
    index, graph = Index(**found.index).in_memory(), Graph.of(runtime, MemoryRows(found.gram))
    masses, n = MemoryRows(found.masses), points.shape[0]
    some = index.points.whole()[:: -(-len(found.masses) // DIMENSION_MARKS)]
    dimension = dimension_of(index.query(some, 1 + options.n_neighbors)[1][:, 1:])
    by_node = embed_graph(embedder, GraphOfRows(graph, masses, n, index.points, dimension, True))
    spectrum, scales = by_node.spectrum, inverse_root(graph.degrees.whole())
    lifted = scales[:, None] * spectrum.vectors.whole() * inverse_root(spectrum.values - 1e-12)
    lift = partial(block_product, tall=MemoryRows(lifted.astype(np.float32)))
    vectors = found.factor.map(lift, tail=lifted.shape[1:], sparse=False)
    extension = ByNeighbors(frame, index, MemoryRows(by_node.rows.whole()), embedder.unit, False)

    def placed(shares: Rows) -> Rows:
        return shares.map(extension.mean, tail=by_node.rows.shape[1:], sparse=False)

    return replace(
        by_node,
        spectrum=replace(spectrum, vectors=vectors),
        rows=placed(found.factor),
        sample=Data(placed(found.sample), found.weights),
        affinity=found.factor.map(partial(_scale_columns, scales.astype(np.float32))),
        extension=extension,
        to_rows=lambda labels: found.factor.map(
            partial(vote, MemoryRows(labels.whole())), tail=(), dtype=np.int32, sparse=False
        ),
    )


def _build(runtime: Runtime, points: Rows, count: int, _: Stage) -> Landmarks:
    """Tie each row to a few of `count` k-means centres, in three passes (Huang et al., 2020)."""
    n = points.shape[0]
    marks = runtime.stage("landmarks", count, Marks, lambda _: _marks(runtime, points, count))
    index = Index(**marks.index).in_memory()
    grid = Grid(n, min(points.grid.step, 2**16))
    factor = runtime.stored(grid, index.points.shape[:1], np.float32, "factor", sparse=True)
    runtime.require_disk(
        factor.store, disk_bytes(n), f"A landmark factor of {n:,} rows", "Set work_dir."
    )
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
    index = build_index(runtime, MemoryRows(marks), ATTACHED, LANDMARK_CELL_ROWS)[0]
    index = calibrated(runtime, index, ATTACHED, queries)[0].in_memory()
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


def _scale_columns(scales: Array, block: Sparse) -> Sparse:
    return block.multiply(scales).tocsr()
