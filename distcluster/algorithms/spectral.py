"""For each kind of affinity: build it as a stage, embed it, and map the result back to rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distcluster.algorithms import affinities
from distcluster.algorithms.dense import DenseAffinity, build_affinity, inverse_root
from distcluster.algorithms.distinct import Nodes
from distcluster.algorithms.em import Data
from distcluster.algorithms.embedder import Embedded, Embedder
from distcluster.algorithms.extension import ByFunction, ByNeighbors
from distcluster.algorithms.graph import Graph
from distcluster.algorithms.neighbors import Index
from distcluster.algorithms.sparse import block_product
from distcluster.algorithms.tiles import (
    FunctionTiles,
    GaussianTiles,
    GivenTiles,
    StoredTiles,
    Tiles,
    packed_grid,
    pair_at,
    tile_grid,
)
from distcluster.arrays import Array, Block, Sparse
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import take
from distcluster.kernels.frame import Frame
from distcluster.storage.record import fingerprint
from distcluster.storage.rows import Grid, MemoryRows, Rows, Span, constant
from distcluster.storage.stage import Stage


def gaussian(
    embedder: Embedder, points: Rows, frame: Frame, gamma: float | None, store: bool
) -> Embedded:
    runtime, grid = embedder.runtime, _tiles_that_fit(embedder.runtime, points.shape[0], store)
    build = partial(affinities.scaled_points, runtime, points, gamma is None)
    found = runtime.stage("scales", gamma is None, affinities.ScaledPoints, build)
    factor = 1 if gamma is None else np.sqrt(gamma) / frame.scale
    rates = found.rates.map(lambda x: np.minimum(factor * x, 1e15), dtype=np.float32)
    tiles = GaussianTiles(grid, *(runtime.materialize(x, grid=grid) for x in (points, rates)))
    embedded = _dense(embedder, tiles, gamma, store)
    coordinates = take(runtime, embedded.rows, found.first_row)
    extension = ByNeighbors(frame, Index(**found.index), coordinates, embedder.unit, True)
    # Equal rows share one place, as they do in `transform`, and so one label.
    rows = take(runtime, coordinates, found.of_row)
    return replace(embedded, rows=rows, sample=Data(rows), extension=extension)


def function(
    embedder: Embedder, rows: Rows, affinity: Callable[[Block, Block], Any], store: bool
) -> Embedded:
    runtime, grid = embedder.runtime, _tiles_that_fit(embedder.runtime, rows.shape[0], store)
    source = FunctionTiles(grid, runtime.materialize(rows, grid=grid), affinity)
    # A function may depend on anything, so only its values can show that it is still the same.
    with runtime.step("affinity"):
        found = build_affinity(runtime, source, store)
        tiles = StoredTiles(grid, found.packed) if found.packed else source
        if runtime.work_dir:
            kernel = partial(_tile_digest, tiles)
            runtime.depend_on(
                runtime.run("fingerprint", kernel, packed_grid(grid), merge=fingerprint)
            )
    embedded = embedder.dense(tiles, found.degrees)
    extension = ByFunction(affinity, source.rows, embedded.rows, embedder.unit)
    return replace(embedded, extension=extension)


def _tile_digest(tiles: Tiles, place: Span) -> str:
    return fingerprint(tiles.tile(*map(tiles.grid.span, pair_at(place.number))))


def given_matrix(embedder: Embedder, matrix: Rows, store: bool) -> Embedded:
    grid = _tiles_that_fit(embedder.runtime, matrix.shape[0], store)
    return _dense(embedder, GivenTiles(grid, matrix.part), None, store)


def given_graph(embedder: Embedder, build: Callable[[], Graph]) -> Embedded:
    graph = embedder.runtime.stage("affinity", "graph", Graph, lambda _: build())
    if not graph.entries:
        raise ValueError("No row has any affinity to another: the graph has no edges.")
    grid = graph.matrix.grid
    embedded = embedder.sparse(graph, constant(1, grid), grid.n, None)
    return replace(embedded, affinity=graph.matrix)


def neighbors(embedder: Embedder, points: Rows, frame: Frame, count: int) -> Embedded:
    build = partial(affinities.neighbor_graph, embedder.runtime, points, count)
    found = embedder.runtime.stage(
        "affinity", ("neighbors", count), affinities.NeighborGraph, build
    )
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


def landmarks(embedder: Embedder, points: Rows, frame: Frame, count: int) -> Embedded:
    """With Z D^-½ as the factor, `A` has the eigenvalues of D^-½ ZᵀZ D^-½."""
    runtime = embedder.runtime
    build = partial(affinities.landmarks, runtime, points, count)
    found = runtime.stage("affinity", ("landmarks", count), affinities.Landmarks, build)
    index, graph = Index(**found.index).in_memory(), Graph.of(runtime, MemoryRows(found.gram))
    masses, n = MemoryRows(found.masses), points.shape[0]
    by_node = embedder.sparse(graph, masses, n, index.points, factored=True)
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
    )


def _tiles_that_fit(runtime: Runtime, n: int, store: bool) -> Grid:
    packed = packed_grid(grid := tile_grid(n))
    runtime.require_disk(
        runtime.work_dir or runtime.folder(),
        4 * packed.n * packed.step * store,
        f"The {n:,} × {n:,} affinity, with its symmetry used,",
        "Use affinity='nearest_neighbors' or 'landmarks', set store_affinity=False to "
        "recompute it at each pass, or put work_dir on a larger disk.",
    )
    return grid


def _dense(embedder: Embedder, source: Tiles, facts: Any, store: bool) -> Embedded:
    def build(_: Stage) -> DenseAffinity:
        return build_affinity(embedder.runtime, source, store)

    settings = "dense", facts, store, source.grid.step
    found = embedder.runtime.stage("affinity", settings, DenseAffinity, build)
    tiles = StoredTiles(source.grid, found.packed) if found.packed else source
    return embedder.dense(tiles, found.degrees)


def _scale_columns(scales: Array, block: Sparse) -> Sparse:
    return block.multiply(scales).tocsr()
