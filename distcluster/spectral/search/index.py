"""Nearest neighbours, out of core.

The distinct rows are sorted into k-means cells. A query searches its own cell, and then each cell
whose border is nearer than `reach` times its farthest neighbour so far. With a reach of 1 that is
exact. Where that would cost too much, `trial.py` sets a shorter one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.cells import cell_centers
from distcluster.kmeans.kernels.centers import Centers
from distcluster.simd.frame import squared_distances, squared_lengths
from distcluster.spectral.kernels.affinity import Nearest, row_hashes
from distcluster.spectral.search.distinct import Nodes, by_cell
from distcluster.storage.rows import MemoryRows, Rows, slice_rows

CELL_ROWS = 192  # Smaller cells prune better, but each visit has a fixed cost.


class Homes(NamedTuple):
    members: dict[int, Array]
    """The rows of each cell."""
    distances: Array
    """From each row to its cell's centre."""


@dataclass(frozen=True)
class Index:
    points: Rows
    """(m, d) float32, distinct, cell after cell."""
    centers: Array  # (cells, d)
    edges: Array  # (cells + 1,) where each cell starts
    reach: float = 1.0

    def query(self, block: Block, count: int) -> tuple[Array, Array]:
        """Map rows (b, d) to neighbours (b, count) and squared distances, nearest first."""
        nearest = Nearest(block, min(count, self.points.shape[0]))
        homes = self._at_home(nearest)
        visits = [np.empty((2, 0), np.intp)]
        for members, cells, ratios in self._borders(nearest, homes, self.reach):
            columns, rows = np.divmod(np.flatnonzero(ratios <= self.reach), len(members))
            visits.append(np.stack([members[rows], cells[columns]]))
        self._show(nearest, self._by_cell(*np.hstack(visits)))
        return nearest.found, nearest.squares

    def probe(self, block: Array, count: int, cells: int) -> tuple[Array, Array]:
        """As `query`, but in only so many cells for each row: those with the nearest centres."""
        nearest, rows = Nearest(block, count), np.arange(len(block))
        chosen = self._cells.ranked(block, min(cells, len(self.centers)))[0]
        self._show(nearest, self._by_cell(rows, chosen[:, 0]))
        self._show(nearest, self._by_cell(rows.repeat(chosen.shape[1] - 1), chosen[:, 1:].ravel()))
        if len(short := np.flatnonzero(np.isinf(nearest.squares[:, -1]))):  # Their cells are tiny.
            nearest.found[short], nearest.squares[short] = self.query(block[short], count)
        return nearest.found, nearest.squares

    def ratios(self, block: Block, count: int) -> Array:
        """(b, cells) the least reach with which a query visits each cell."""
        homes = self._at_home(nearest := Nearest(block, count))
        ratios = np.full((block.shape[0], len(self.centers)), np.inf)
        for home, members in homes.members.items():
            ratios[members, home] = 0
        for members, cells, near in self._borders(nearest, homes, 1.0):
            ratios[np.ix_(members, cells)] = near.T
        return ratios

    def in_memory(self) -> Index:
        return replace(self, points=MemoryRows(self.points.whole()))

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _cells(self) -> Centers:
        return Centers(self.centers)

    def _at_home(self, nearest: Nearest) -> Homes:
        """Search each row's own cell."""
        labels, squares = _homes(self._cells, nearest.rows)
        members = self._by_cell(np.arange(len(labels)), labels)
        self._show(nearest, members)
        return Homes(members, np.sqrt(squares))

    def _by_cell(self, rows: Array, cells: Array) -> dict[int, Array]:
        rows = rows[np.argsort(cells.astype(np.min_scalar_type(len(self.centers))), kind="stable")]
        parts = np.split(rows, np.cumsum(np.bincount(cells)))
        return {cell: part for cell, part in enumerate(parts) if len(part)}

    def _borders(
        self, nearest: Nearest, homes: Homes, reach: float
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield rows, other cells near them, and each border's distance over the row's radius."""
        if len(self.centers) == 1:
            return
        spacings = self._spacings_from(list(homes.members))
        radii = np.sqrt(nearest.squares[:, -1], dtype=np.float64) * (1 + 1e-5) + 1e-30
        extents = homes.distances + reach * radii
        for (home, members), spacing in zip(homes.members.items(), spacings, strict=True):
            spacing[home] = np.nan
            if len(cells := np.flatnonzero(spacing <= 2 * extents[members].max())):
                ratios = self._to_borders(
                    nearest.rows[members], home, cells, spacing[cells] + 1e-30
                )
                ratios /= radii[members]
                yield members, cells, ratios

    def _spacings_from(self, homes: list[int]) -> Array:
        if self.points.sparse:
            return np.sqrt(self._sparse_parts[0][homes])
        return np.sqrt(squared_distances(self.centers[homes], self.centers))

    def _to_borders(self, rows: Block, home: int, cells: Array, spacing: Array) -> Array:
        """The distances (cells, b) to the planes half way between a centre and some others."""
        if self.points.sparse:
            _, columns, norms = self._sparse_parts
            scores = (norms / 2 - rows @ columns).T
            return (scores[cells] - scores[home]) / spacing[:, None]
        normals = (self.centers[cells] - self.centers[home]) / spacing[:, None]
        products = normals @ rows.T
        return np.subtract(
            (normals @ self.centers[home] + spacing / 2)[:, None], products, products
        )

    @cached_property
    def _sparse_parts(self) -> tuple[Array, Array, Array]:
        """Sparse rows have few centres, but such long ones that no query should copy them."""
        centers = self.centers
        return squared_distances(centers, centers), centers.T.copy(), squared_lengths(centers)

    def _show(self, nearest: Nearest, guests: dict[int, Array]) -> None:
        """Compare rows with cells, in rising order so that each block is read once."""
        loaded, block = None, None
        for cell, members in guests.items():
            start, stop = self.edges[cell : cell + 2].tolist()
            for span in self.points.grid.covering(start, stop):
                if span != loaded:
                    loaded, block = span, self.points.block(span)
                first = max(start, span.start)
                nearest.show(
                    members, slice_rows(block, first - span.start, stop - span.start), first
                )


def build_index(
    runtime: Runtime, rows: Rows, count: int, cell_rows: int = CELL_ROWS
) -> tuple[Index, Nodes]:
    """Index float32 rows for exact queries of `count` neighbours.

    It takes no seed, so that a stored affinity serves every later fit.
    """
    n = rows.shape[0]
    cells = min(n // max(cell_rows, 4 * count), int(2 * np.sqrt(n)), 2**23 // rows.width)
    centers = cell_centers(runtime, rows, cells) if cells >= 8 else np.zeros((1, rows.width))
    homes, hashes = (runtime.allocate(rows.grid, (), kind) for kind in (np.int32, np.uint64))
    runtime.run("partition", partial(_place, Centers(centers)), rows, into=[homes, hashes])
    points, nodes, sizes = by_cell(runtime, rows, homes, hashes, len(centers))
    used = np.flatnonzero(sizes)
    return Index(points, centers[used], np.concatenate([[0], np.cumsum(sizes[used])])), nodes


def _place(centers: Centers, block: Block) -> tuple[Array, Array]:
    return _homes(centers, block)[0], row_hashes(block)


def _homes(centers: Centers, block: Block) -> tuple[Array, Array]:
    if len(centers.points) == 1:
        return np.zeros(block.shape[0], int), np.zeros(block.shape[0])
    return centers.nearest(block)
