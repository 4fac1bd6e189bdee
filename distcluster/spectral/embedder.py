"""From a dense or a sparse affinity to an embedding."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from distcluster.arrays import Array
from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import identity
from distcluster.simd.casts import unit_rows
from distcluster.spectral import embedding
from distcluster.spectral.choosing import FLAT, Levels, by_gap
from distcluster.spectral.communities.hierarchy import Tree
from distcluster.spectral.communities.partition import Partition
from distcluster.spectral.extension import ByFunction, ByNeighbors
from distcluster.spectral.matrices.dense import DenseOperator, inverse_root
from distcluster.spectral.matrices.graph import Graph
from distcluster.spectral.matrices.tiles import Tiles
from distcluster.spectral.small_components import Components
from distcluster.spectral.solvers.eigenpairs import Solver
from distcluster.spectral.solvers.krylov import Spectrum
from distcluster.storage.rows import Rows

Style = Literal["weighted", "plain", "laplacian"]
DENSE_COST = 10  # How much sooner a dense matrix does without the later eigenvectors.
CHOICE_VECTORS = 62  # The choice is seldom the most that is tried, and fewer then need no more.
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
    choice: Levels | None = None
    affinity: Tiles | Rows | None = None
    extension: ByNeighbors | ByFunction | None = None
    components: Components | None = None
    notes: list[str] = field(default_factory=list)
    partition: Partition | None = None
    """The clusters of a graph's nodes, if they were not left to be found in the embedding."""
    rival: Callable[[Callable[[Array], Array]], Partition | None] | None = None
    """Given how the embedding is labelled, finds a better partition if there is one."""
    hierarchy: tuple[Rows, Tree, int] | None = None
    """Each node's group, how the groups merge, and how many more there are, that never do."""
    to_rows: Callable[[Rows], Rows] = identity
    """From labels of the nodes to those of the rows."""

    @property
    def promoted(self) -> int:
        """The last so many columns each mark a small group that is a cluster by itself."""
        return len(self.components.promoted) if self.components else 0


@dataclass(frozen=True)
class GraphOfRows:
    """A graph whose nodes stand for `masses` of `n` rows, and may lie at `points`."""

    graph: Graph
    masses: Rows
    n: int
    points: Rows | None = None
    dimension: float | None = None
    """Of the surface that the points lie on."""
    factored: bool = False
    """Whether the rows are means of the nodes."""

    @property
    def flat(self) -> bool:
        return self.dimension is not None and self.dimension < FLAT


@dataclass(frozen=True)
class Embedder:
    runtime: Runtime
    solver: Solver
    style: Style
    choose: bool = False
    """Whether the solver's k is only the most to choose from."""
    communities: bool = False
    """Whether a graph's clusters may come from elsewhere than its eigenvectors."""
    most: int | None = None
    """Of those clusters, if they are chosen."""

    @property
    def unit(self) -> bool:
        return self.style == "weighted"

    def dense(self, tiles: Tiles, degrees: Rows) -> Embedded:
        runtime, n = self.runtime, tiles.grid.n
        isolated = runtime.run("isolated rows", _count_zeros, degrees, merge=np.add)
        advice = "If it is a kernel's doing, try a lower gamma."
        if isolated == n:
            raise ValueError(f"No row has any affinity to another. {advice}")
        solver = self._solver_for(n, DENSE_COST)
        spectrum, k = solver.dense(runtime, DenseOperator(tiles, degrees)), solver.goal.k
        useful = self._useful(spectrum, degrees, None, n, k)
        if useful is not None and k not in useful:
            # Outliers have taken nearly every vector, so solve again without their rows.
            degrees = runtime.materialize(embedding.without_outliers(degrees, spectrum, n, k))
            spectrum = solver.dense(runtime, DenseOperator(tiles, degrees))
            useful = self._useful(spectrum, degrees, None, n, k)
        k, choice = self._choice(spectrum, k, useful)
        rows, k = self._coordinates(spectrum, k, degrees, useful)
        note = f"{isolated:,} of {n:,} rows have no affinity to any other, so any label fits them."
        notes = [f"{note} {advice}"] if isolated else []
        return Embedded(spectrum, rows, Data(rows), k, choice, tiles, notes=notes)

    def sparse(self, nodes: GraphOfRows) -> Embedded:
        graph, masses, n, points = nodes.graph, nodes.masses, nodes.n, nodes.points
        runtime, solver = self.runtime, self._solver_for(graph.matrix.shape[0])
        parts = Components.of(runtime, graph, masses, solver.goal.k, self.unit)
        # Loosely attached trees would otherwise take the top eigenvectors.
        regularized = self.unit and points is None
        least = regularized * LEAST_COUNT * parts.census.entries / max(parts.census.nodes, 1)
        kernel = partial(_degrees_in_core, least)
        degrees = runtime.materialize(graph.degrees.map(kernel, graph.counts, parts.core))
        spectrum = solver.sparse(
            runtime, graph, degrees, points is not None, (parts.too_small, least)
        )
        useful = self._useful(spectrum, degrees, masses, n, solver.goal.k)
        k, choice = self._choice(spectrum, solver.goal.k, useful, nodes.flat)
        if not choice:
            parts = parts.promote(spectrum.values, k, alone=points is not None)
        k -= len(parts.promoted)
        rows, k = self._coordinates(spectrum, k, degrees, useful, nodes.factored)
        rows = parts.placed(runtime, rows, points)
        sample = Data(rows, masses.map(np.float64, dtype=np.float64))
        return Embedded(spectrum, rows, sample, k, choice, components=parts, notes=parts.notes)

    def up_to(self, k: int) -> Embedder:
        return replace(self, solver=replace(self.solver, goal=replace(self.solver.goal, k=k)))

    def _solver_for(self, nodes: int, cost: int = 1) -> Solver:
        k = min(self.solver.goal.k, nodes)
        rough = embedding.vectors_wanted(nodes, k, cost) if self.unit else k + self.choose
        rough = min(rough, max(k + 8, CHOICE_VECTORS)) if self.choose else rough
        return replace(self.solver, goal=replace(self.solver.goal, k=k, rough=min(rough, nodes)))

    def _useful(
        self, spectrum: Spectrum, degrees: Rows, masses: Rows | None, n: int, k: int
    ) -> Array | None:
        if not self.unit:
            return None
        rows = embedding.outlier_rows(n, k)
        return embedding.useful_vectors(self.runtime, spectrum, degrees, masses, rows)

    def _choice(
        self, spectrum: Spectrum, k: int, useful: Array | None, flat: bool = False
    ) -> tuple[int, Levels | None]:
        self.runtime.depend_on(self.style, self.choose)
        choice = by_gap(spectrum.values, k, useful, flat) if self.choose else None
        return choice.chosen if choice else k, choice

    def _coordinates(
        self,
        spectrum: Spectrum,
        k: int,
        degrees: Rows,
        useful: Array | None,
        factored: bool = False,
    ) -> tuple[Rows, int]:
        """Weigh the columns and scale the rows. Those of a factor are yet to be averaged."""
        runtime, values, vectors = self.runtime, spectrum.values, spectrum.vectors
        weights = np.ones(k)
        if useful is not None:
            k += embedding.outlier_vectors(spectrum, useful, k) or 0
            weights = embedding.column_weights(values[: 3 * k + 4], k)
        if factored:
            weights = weights * inverse_root(values[: len(weights)] - 1e-12)
        by_degree = factored or self.style == "laplacian"
        kernel = partial(_weigh, weights, by_degree, self.unit and not factored)
        rows = runtime.materialize(
            vectors.map(kernel, degrees, tail=weights.shape, dtype=np.float32)
        )
        return embedding.without_first(runtime, rows) if self.style == "laplacian" else rows, k


def _degrees_in_core(least: float, degrees: Array, counts: Array, core: Array) -> Array:
    return degrees * core * np.maximum(1, least / np.maximum(counts, 1))


def _weigh(weights: Array, by_degree: bool, unit: bool, vectors: Array, degrees: Array) -> Array:
    rows = vectors[:, : len(weights)] * weights
    rows *= (inverse_root(degrees) if by_degree else degrees > 0).reshape(-1, 1)
    return unit_rows(rows) if unit else rows


def _count_zeros(degrees: Array) -> int:
    return int((degrees == 0).sum())
