"""Rows or a graph -> affinity -> eigenvectors -> embedding, for each kind of affinity."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from distcluster.algorithms import affinities, embedding
from distcluster.algorithms.choosing import Choice, by_gap
from distcluster.algorithms.dense import DenseAffinity, DenseOperator, build_affinity, inverse_root
from distcluster.algorithms.eigen import Spectrum
from distcluster.algorithms.eigenpairs import Solver
from distcluster.algorithms.em import Data
from distcluster.algorithms.extension import ByFunction, ByNeighbors
from distcluster.algorithms.graph import Graph, runtime_for
from distcluster.algorithms.neighbors import Index, Nodes
from distcluster.algorithms.sparse import block_product
from distcluster.algorithms.specks import Specks
from distcluster.algorithms.tiles import (
    FunctionTiles,
    GaussianTiles,
    GivenTiles,
    StoredTiles,
    Tiles,
    packed_grid,
    tile_grid,
)
from distcluster.arrays import Array, Block, Sparse
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import take
from distcluster.kernels.frame import Frame, unit_rows
from distcluster.storage.rows import MemoryRows, Rows
from distcluster.storage.stage import Stage

Style = Literal["weighted", "plain", "laplacian"]
DENSE_COST = 10  # How much sooner a dense matrix does without the later eigenvectors.
LEAST_COUNT = 0.5  # Of the mean; a node with fewer edges is regularised.


@dataclass(frozen=True)
class Embedded:
    spectrum: Spectrum
    """Its vectors have a row for each of the input's."""
    rows: Rows
    """The embedding (n, c)."""
    sample: Data
    """Rows of the embedding that stand for all of them."""
    k: int
    """How many eigenvectors count fully: those asked for, and any that outliers took."""
    choice: Choice | None = None
    affinity: Tiles | Rows | None = None
    extension: ByNeighbors | ByFunction | None = None
    specks: Specks | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def promoted(self) -> int:
        """The last so many columns each mark a small group that is a cluster by itself."""
        return len(self.specks.promoted) if self.specks else 0


@dataclass(frozen=True)
class Embedder:
    runtime: Runtime
    solver: Solver
    style: Style
    choose: bool = False
    """Whether the solver's k is only the most to choose from."""

    @property
    def k(self) -> int:
        return self.solver.goal.k

    def gaussian(self, points: Rows, frame: Frame, gamma: float | None, store: bool) -> Embedded:
        grid = tile_grid(points.shape[0])
        self._require_room(grid.n, store)
        build = partial(affinities.scaled_points, self.runtime, points, gamma is None)
        found = self.runtime.stage("scales", gamma is None, affinities.ScaledPoints, build)
        rates = found.rates * (1 if gamma is None else np.sqrt(gamma) / frame.scale)
        tiled = self.runtime.materialize(points, grid=grid)
        rates_by_row = self.runtime.share(MemoryRows(np.minimum(rates, 1e15).astype(np.float32)))
        embedded = self._dense(GaussianTiles(grid, tiled, rates_by_row), gamma, store)
        coordinates = take(self.runtime, embedded.rows, found.first_row)
        extension = ByNeighbors(frame, Index(**found.index), coordinates, self._unit, True)
        # Equal rows share one place, as they do in `transform`, and so one label.
        rows = take(self.runtime, coordinates, found.of_row)
        return replace(embedded, rows=rows, sample=Data(rows), extension=extension)

    def function(
        self, rows: Rows, function: Callable[[Block, Block], Any], store: bool
    ) -> Embedded:
        from dask.base import tokenize

        grid = tile_grid(rows.shape[0])
        self._require_room(grid.n, store)
        tiles = FunctionTiles(grid, self.runtime.materialize(rows, grid=grid), function)
        # A function is known by its name, which stays the same when its code is edited.
        facts = self.runtime.work_dir and (
            tokenize(function),
            tiles.tile(grid.span(0), grid.span(len(grid) - 1)),
        )
        embedded = self._dense(tiles, facts, store)
        return replace(
            embedded, extension=ByFunction(function, tiles.rows, embedded.rows, self._unit)
        )

    def matrix(self, matrix: Rows, store: bool) -> Embedded:
        self._require_room(matrix.shape[0], store)
        return self._dense(GivenTiles(tile_grid(matrix.shape[0]), matrix.part), None, store)

    def graph(self, build: Callable[[], Graph]) -> Embedded:
        graph = self.runtime.stage("affinity", "graph", Graph, lambda _: build())
        if not graph.entries:
            raise ValueError("No row has any affinity to another: the graph has no edges.")
        embedded = self._sparse(graph, np.ones(len(graph.degrees)), None)
        return replace(embedded, affinity=graph.matrix)

    def neighbors(self, points: Rows, frame: Frame, count: int) -> Embedded:
        runtime, build = (
            self.runtime,
            partial(affinities.neighbor_graph, self.runtime, points, count),
        )
        found = runtime.stage("affinity", ("neighbors", count), affinities.NeighborGraph, build)
        index, nodes, graph = Index(**found.index), Nodes(**found.nodes), Graph(**found.graph)
        by_node = self._sparse(graph, nodes.copies, index.points)
        runtime = runtime_for(runtime, graph.entries)
        roots = MemoryRows(nodes.copies[:, None] ** -0.5)
        vectors = runtime.materialize(
            by_node.spectrum.vectors.map(np.multiply, runtime.share(roots))
        )
        return replace(
            by_node,
            spectrum=replace(by_node.spectrum, vectors=take(runtime, vectors, nodes.of_row)),
            rows=take(runtime, by_node.rows, nodes.of_row),
            affinity=found.matrix,
            extension=ByNeighbors(frame, index, by_node.rows, self._unit, True),
        )

    def landmarks(self, points: Rows, frame: Frame, count: int) -> Embedded:
        """With Z D^-½ as the factor, `A` has the eigenvalues of D^-½ ZᵀZ D^-½."""
        local, build = (
            self.runtime.on_client(),
            partial(affinities.landmarks, self.runtime, points, count),
        )
        found = self.runtime.stage("affinity", ("landmarks", count), affinities.Landmarks, build)
        index, graph = Index(**found.index), Graph.of(MemoryRows(found.gram))
        index = replace(index, points=MemoryRows(index.points.whole()))
        by_node = replace(self, runtime=local)._sparse(
            graph, found.masses, index.points, factored=True
        )
        spectrum, scales = by_node.spectrum, inverse_root(graph.degrees)
        lifted = scales[:, None] * spectrum.vectors.whole() * inverse_root(spectrum.values - 1e-12)
        vectors = found.factor.map(
            partial(_lift, MemoryRows(lifted.astype(np.float32))),
            tail=lifted.shape[1:],
            sparse=False,
        )
        extension = ByNeighbors(frame, index, MemoryRows(by_node.rows.whole()), self._unit, False)
        return replace(
            by_node,
            spectrum=replace(spectrum, vectors=vectors),
            rows=found.factor.map(extension.mean, tail=by_node.rows.shape[1:], sparse=False),
            sample=Data(MemoryRows(extension.mean(found.sample)), MemoryRows(found.weights)),
            affinity=found.factor.map(partial(_scale_columns, scales.astype(np.float32))),
            extension=extension,
        )

    @property
    def _unit(self) -> bool:
        return self.style == "weighted"

    def _require_room(self, n: int, store: bool) -> None:
        grid = packed_grid(tile_grid(n))
        self.runtime.require_disk(
            self.runtime.work_dir or self.runtime.folder(),
            4 * grid.n * grid.step * store,
            f"The {n:,} × {n:,} affinity, with its symmetry used,",
            "Use affinity='nearest_neighbors' or 'landmarks', set store_affinity=False to "
            "recompute it at each pass, or put work_dir on a larger disk.",
        )

    def _solver_for(self, nodes: int, cost: int = 1) -> Solver:
        k = min(self.k, nodes)
        rough = (
            embedding.vectors_wanted(nodes, k, cost) if self._unit else min(nodes, k + self.choose)
        )
        return replace(self.solver, goal=replace(self.solver.goal, k=k, rough=rough))

    def _dense(self, source: Tiles, facts: Any, store: bool) -> Embedded:
        runtime, n = self.runtime, source.grid.n

        def build(_: Stage) -> DenseAffinity:
            return build_affinity(runtime, source, store)

        found = runtime.stage("affinity", ("dense", facts, store), DenseAffinity, build)
        tiles = StoredTiles(source.grid, found.packed) if found.packed else source
        isolated = runtime.run("isolated rows", _count_zeros, found.degrees, merge=np.add)
        advice = "If it is a kernel's doing, try a lower gamma."
        if isolated == n:
            raise ValueError(f"No row has any affinity to another. {advice}")
        solver, degrees = self._solver_for(n, DENSE_COST), found.degrees
        spectrum = solver.dense(runtime, DenseOperator(tiles, degrees))
        if (
            self._unit
            and embedding.outlier_vectors(runtime, _first(spectrum, solver), None, n, solver.goal.k)
            is None
        ):
            # Specks have taken nearly every vector, so solve again without their rows.
            degrees = runtime.materialize(
                embedding.without_outliers(
                    degrees, _first(spectrum, solver).vectors, n, solver.goal.k
                )
            )
            spectrum = solver.dense(runtime, DenseOperator(tiles, degrees))
        spectrum, k, choice = self._chosen(spectrum, solver)
        rows, k = self._coordinates(runtime, spectrum, k, degrees, None, n)
        notes = [
            f"{isolated:,} of {n:,} rows have no affinity to any other, "
            f"so their labels mean nothing. {advice}"
        ]
        return Embedded(
            spectrum, rows, Data(rows), k, choice, tiles, notes=notes if isolated else []
        )

    def _chosen(self, spectrum: Spectrum, solver: Solver) -> tuple[Spectrum, int, Choice | None]:
        spectrum = _first(spectrum, solver)
        choice = by_gap(spectrum.values, solver.goal.k) if self.choose else None
        self.runtime.depend_on(self.style, self.choose)
        return spectrum, choice.chosen if choice else solver.goal.k, choice

    def _sparse(
        self, graph: Graph, masses: Array, points: Rows | None, factored: bool = False
    ) -> Embedded:
        """Embed a graph's nodes, which stand for `masses` rows and may lie at `points`."""
        runtime, solver = runtime_for(self.runtime, graph.entries), self._solver_for(len(masses))
        specks = Specks.of(graph, masses, solver.goal.k, self._unit)
        degrees = graph.degrees * specks.core
        if self._unit and points is None and specks.core.any():
            # Loosely attached trees would otherwise take the top eigenvectors (Qin and Rohe, 2013).
            least = LEAST_COUNT * graph.counts[specks.core].mean()
            degrees *= np.maximum(1, least / np.maximum(graph.counts, 1))
        spectrum, k, choice = self._chosen(
            solver.sparse(runtime, graph, degrees, points is not None), solver
        )
        if not self.choose:
            specks = specks.promote(spectrum.values, k, alone=points is not None)
        degree_rows, mass_rows = (
            runtime.share(MemoryRows(x)) for x in (degrees[:, None], masses.astype(float))
        )
        k -= len(specks.promoted)
        rows, k = self._coordinates(
            runtime, spectrum, k, degree_rows, mass_rows, masses.sum(), factored
        )
        rows = specks.placed(runtime, rows, points)
        return Embedded(
            spectrum, rows, Data(rows, mass_rows), k, choice, specks=specks, notes=specks.notes
        )

    def _coordinates(
        self,
        runtime: Runtime,
        spectrum: Spectrum,
        k: int,
        degrees: Rows,
        masses: Rows | None,
        n: int,
        factored: bool = False,
    ) -> tuple[Rows, int]:
        """Weigh the columns and scale the rows. Those of a factor are yet to be averaged."""
        values, vectors = spectrum.values, spectrum.vectors
        weights = np.ones(k)
        if self.style == "weighted":
            k += embedding.outlier_vectors(runtime, spectrum, masses, n, k) or 0
            weights = embedding.column_weights(values[: 3 * k + 4], k)
        if factored:
            weights = weights * inverse_root(values[: len(weights)] - 1e-12)
        by_degree = factored or self.style == "laplacian"
        kernel = partial(_weigh, weights, by_degree, self._unit and not factored)
        rows = runtime.materialize(
            vectors.map(kernel, degrees, tail=weights.shape, dtype=np.float32)
        )
        return embedding.without_first(runtime, rows) if self.style == "laplacian" else rows, k


def _first(spectrum: Spectrum, solver: Solver) -> Spectrum:
    """Keep the pairs that were asked for, and the next, whose value gives the gap."""
    count = min(max(solver.goal.rough, solver.goal.k + 1), len(spectrum.values))
    vectors = spectrum.vectors.map(partial(_columns, count), tail=(count,))
    return replace(
        spectrum,
        values=spectrum.values[:count],
        residuals=spectrum.residuals[:count],
        vectors=vectors,
    )


def _columns(count: int, block: Array) -> Array:
    return block[:, :count]


def _weigh(weights: Array, by_degree: bool, unit: bool, vectors: Array, degrees: Array) -> Array:
    rows = vectors[:, : len(weights)] * weights
    rows *= inverse_root(degrees) if by_degree else degrees > 0
    return unit_rows(rows) if unit else rows  # type: ignore[no-any-return]


def _count_zeros(degrees: Array) -> int:
    return int((degrees == 0).sum())


def _lift(lifted: Rows, block: Sparse) -> Array:
    return block_product(block, lifted)


def _scale_columns(scales: Array, block: Sparse) -> Sparse:
    return block.multiply(scales).tocsr()
