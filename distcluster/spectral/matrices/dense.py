"""The dense operator: block matmuls that use each stored tile twice, as itself and transposed."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.spectral.kernels.products import Products
from distcluster.spectral.matrices.operator import Operator
from distcluster.spectral.matrices.tiles import (
    StoredTiles,
    Tiles,
    packed_grid,
    pair_at,
    pair_number,
)
from distcluster.storage.rows import Grid, Rows, Span, constant

MAX_PANEL_TILES = 8  # A task then reads at most 1 GB.


def panel_grid(tiles: Grid) -> Grid:
    """A task covers a square of tiles, which keeps its partial products small beside them."""
    return Grid(tiles.n, tiles.step * min(MAX_PANEL_TILES, max(1, len(tiles) // 8)))


def product(
    runtime: Runtime, name: str, tiles: Tiles, tall: Rows, keep: bool = False
) -> tuple[Grid, partial[Array]]:
    """Start `W @ tall`. Returns the grid, and a kernel that adds up one block of the result."""
    panels = panel_grid(tiles.grid)
    sides = [
        runtime.allocate(packed_grid(panels), (tall.width,), np.float32, side if keep else None)
        for side in ("row_sums", "column_sums")
    ]
    kernel, task_bytes = partial(_multiply, tiles, panels, tall), 20 * tiles.grid.step**2
    runtime.run(name, kernel, sides[0].grid, into=sides, task_bytes=task_bytes)
    return panels, partial(_add_up, panels, sides[0], sides[1])


def _multiply(tiles: Tiles, panels: Grid, tall: Rows, place: Span) -> tuple[Array, Array]:
    down, across = (panels.span(number) for number in pair_at(place.number))
    products = Products(tall.block(down), tall.block(across), panels.step, tiles.grid.step)
    rows, columns = (list(tiles.grid.covering(span.start, span.stop)) for span in (down, across))
    pairs = [(i, j) for j in columns for i in rows if i <= j]
    for (i, j), tile in zip(pairs, tiles.each(pairs), strict=True):
        products.add(tile, i.start - down.start, j.start - across.start, i != j)
    return products.sums()


def _add_up(panels: Grid, tops: Rows, bottoms: Rows, span: Span) -> Array:
    total, me = np.zeros((panels.step, tops.width)), span.number
    for other in range(len(panels)):
        if other >= me:
            total += tops.block(tops.grid.span(pair_number(me, other)))
        if other <= me:
            total += bottoms.block(tops.grid.span(pair_number(other, me)))
    return total[: span.stop - span.start]


@dataclass(frozen=True)
class DenseAffinity:
    packed: Rows | None
    """The tiles, unless they are recomputed for each product."""
    degrees: Rows  # (n, 1)


def build_affinity(runtime: Runtime, source: Tiles, store: bool) -> DenseAffinity:
    """Compute each tile once, write it if it is to be stored, and gather the degrees."""
    n, t, packed = source.grid.n, source.grid.step, None
    if store:
        packed = runtime.stored(packed_grid(source.grid), (t,), np.float32, "packed")
        source = StoredTiles(source.grid, packed, source)
        packed.publish()
    ones = constant(1, Grid(n, n), np.float32).map(_as_column, tail=(1,))
    grid, add_up = product(runtime, "tiles", source, ones, keep=True)
    degrees = runtime.allocate(grid, (1,), np.float64, "degrees")
    runtime.run("degrees", add_up, grid, into=[degrees])
    return DenseAffinity(packed, degrees)


def _as_column(values: Array) -> Array:
    return values[:, None]


def inverse_root(degrees: Array) -> Array:
    """`D^-½`, with 0 for a row that has no affinity to any other."""
    return np.where(degrees > 0, degrees, np.inf) ** -0.5


class DenseOperator(Operator):
    """`D^-½ W D^-½`. Tiles are float32, and the solver's small algebra is float64."""

    dtype = np.float64
    noise = 2e-7
    basis_blocks = 9

    def __init__(self, tiles: Tiles, degrees: Rows) -> None:
        self.tiles = tiles
        self.scales = degrees.map(inverse_root)
        self.grid = panel_grid(tiles.grid)

    def multiply(self, runtime: Runtime, tall: Rows) -> Rows:
        _, add_up = product(runtime, "product", self.tiles, tall.map(np.multiply, self.scales))
        result = runtime.allocate(self.grid, (tall.width,), self.dtype)
        runtime.run("add up", partial(_scaled, add_up), self.grid, self.scales, into=[result])
        return result


def _scaled(add_up: partial[Array], span: Span, scales: Array) -> Array:
    return add_up(span) * scales
