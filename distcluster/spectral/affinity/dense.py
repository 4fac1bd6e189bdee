"""The affinities that are whole n × n matrices: Gaussian, a user's function, or given."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.base.em import Data
from distcluster.base.survey import Survey
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import take
from distcluster.simd.frame import Frame
from distcluster.spectral.affinity.similarity import SAMPLED_ROWS, require_similarities
from distcluster.spectral.embedder import Embedded, Embedder
from distcluster.spectral.extension import ByFunction, ByNeighbors
from distcluster.spectral.matrices.dense import DenseAffinity, build_affinity
from distcluster.spectral.matrices.tiles import (
    FunctionTiles,
    GaussianTiles,
    GivenTiles,
    StoredTiles,
    Tiles,
    affinities,
    packed_grid,
    pair_at,
    tile_grid,
)
from distcluster.spectral.search.descent import all_neighbors
from distcluster.spectral.search.index import (
    Index,
    build_index,
)
from distcluster.storage.record import fingerprint
from distcluster.storage.rows import Grid, Rows, Span, constant
from distcluster.storage.stage import Stage

SCALE_NEIGHBOR = 7  # Zelnik-Manor and Perona's choice.


@dataclass(frozen=True)
class ScaledPoints:
    index: dict[str, Any]
    first_row: Rows
    of_row: Rows
    rates: Rows
    """(n,) one over each row's local scale."""


def disk_bytes(n: int, options: Any) -> int:
    packed = packed_grid(tile_grid(n))
    return 4 * packed.n * packed.step * options.store_affinity


def gaussian(embedder: Embedder, points: Rows, frame: Frame, options: Any) -> Embedded:
    gamma, store = options.gamma, options.store_affinity
    runtime, grid = embedder.runtime, _tiles_that_fit(embedder.runtime, points.shape[0], options)
    build = partial(scaled_points, runtime, points, gamma is None)
    found = runtime.stage("scales", gamma is None, ScaledPoints, build)
    factor = 1 if gamma is None else np.sqrt(gamma) / frame.scale
    rates = found.rates.map(lambda x: np.minimum(factor * x, 1e15), dtype=np.float32)
    tiles = GaussianTiles(grid, *(runtime.materialize(x, grid=grid) for x in (points, rates)))
    embedded = _dense(embedder, tiles, gamma, store)
    coordinates = take(runtime, embedded.rows, found.first_row)
    extension = ByNeighbors(frame, Index(**found.index), coordinates, embedder.unit, True)
    # Equal rows share one place, as they do in `transform`, and so one label.
    rows = take(runtime, coordinates, found.of_row)
    return replace(embedded, rows=rows, sample=Data(rows), extension=extension)


def function(embedder: Embedder, rows: Rows, seen: Survey, options: Any) -> Embedded:
    affinity, store = options.affinity, options.store_affinity
    some = seen.sample[:: -(-seen.sample.shape[0] // SAMPLED_ROWS)]
    require_similarities(affinities(affinity, some, some))
    runtime, grid = embedder.runtime, _tiles_that_fit(embedder.runtime, rows.shape[0], options)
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


def given_matrix(embedder: Embedder, matrix: Rows, options: Any) -> Embedded:
    store = options.store_affinity
    grid = _tiles_that_fit(embedder.runtime, matrix.shape[0], options)
    return _dense(embedder, GivenTiles(grid, matrix.part), None, store)


def _tiles_that_fit(runtime: Runtime, n: int, options: Any) -> Grid:
    runtime.require_disk(
        runtime.work_dir or runtime.folder(),
        disk_bytes(n, options),
        f"The {n:,} × {n:,} affinity, with its symmetry used,",
        "Use affinity='nearest_neighbors' or 'landmarks', set store_affinity=False to "
        "recompute it at each pass, or put work_dir on a larger disk.",
    )
    return tile_grid(n)


def _dense(embedder: Embedder, source: Tiles, facts: Any, store: bool) -> Embedded:
    def build(_: Stage) -> DenseAffinity:
        return build_affinity(embedder.runtime, source, store)

    settings = "dense", facts, store, source.grid.step
    found = embedder.runtime.stage("affinity", settings, DenseAffinity, build)
    tiles = StoredTiles(source.grid, found.packed) if found.packed else source
    return embedder.dense(tiles, found.degrees)


def scaled_points(runtime: Runtime, points: Rows, local: bool, _: Stage) -> ScaledPoints:
    """Index the rows of a dense affinity exactly, for their scales and for placing new rows."""
    index, nodes = build_index(runtime, points, SCALE_NEIGHBOR)
    rates = constant(1, points.grid)
    if local and index.points.shape[0] > 1:
        found, squares = all_neighbors(runtime, index, SCALE_NEIGHBOR, None)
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
