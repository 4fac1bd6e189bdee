"""The dense affinity `W`, as square float32 tiles of its upper triangle."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.simd import LANES
from distcluster.simd.frame import dense
from distcluster.spectral.kernels.affinity import NEGLIGIBLE, gaussian
from distcluster.storage.rows import Grid, Rows, Span, WritableRows


def tile_grid(n: int) -> Grid:
    """Tiles of up to 16 MB, all of a size so that little of the last is padding."""
    count = -(-n // min(2032, max(496, n // 8)))
    # With an odd number of vectors in a row, a column does not crowd into a few sets of the cache.
    return Grid(n, LANES * (-(-n // (count * LANES)) | 1))


def pair_number(i: int, j: int) -> int:
    """The place of (i, j), with i <= j, in a triangle that is packed column by column."""
    return j * (j + 1) // 2 + i


def pair_at(number: int) -> tuple[int, int]:
    j = (math.isqrt(8 * number + 1) - 1) // 2
    return number - pair_number(0, j), j


def packed_grid(grid: Grid) -> Grid:
    """The rows of one block for each pair of this grid's blocks."""
    return Grid(pair_number(0, len(grid)) * grid.step, grid.step)


class Tiles(ABC):
    grid: Grid

    @abstractmethod
    def tile(self, left: Span, right: Span) -> Array:
        """Return a tile on or above the diagonal, with zeros up to the full size."""

    def each(self, pairs: Sequence[tuple[Span, Span]]) -> Iterator[Array]:
        return itertools.starmap(self.tile, pairs)

    def part(self, rows: slice, columns: slice) -> Array:
        """Return any one tile of the whole matrix, at its true size."""
        left, right = (self.grid.span(part.start // self.grid.step) for part in (rows, columns))
        tile = self.tile(left, right) if left <= right else self.tile(right, left).T
        return tile[: left.stop - left.start, : right.stop - right.start]


class Computed(Tiles):
    """Tiles that are made whenever they are asked for. The diagonal of `W` is zero."""

    @abstractmethod
    def fill(self, left: Span, right: Span, tile: Array) -> None: ...

    def tile(self, left: Span, right: Span) -> Array:
        tile = np.zeros((self.grid.step, self.grid.step), np.float32)
        self.fill(left, right, tile)
        if left == right:
            np.fill_diagonal(tile, 0)
        return tile


@dataclass
class GaussianTiles(Computed):
    """exp(-|x - y|² rate(x) rate(y)), which is 1 / s(x) for local scales and √gamma otherwise."""

    grid: Grid
    points: Rows
    rates: Rows

    def fill(self, left: Span, right: Span, tile: Array) -> None:
        points, rates = self.points.block, self.rates.block
        gaussian(points(left), rates(left), points(right), rates(right), tile)


@dataclass
class FunctionTiles(Computed):
    """A user's function of two blocks of rows."""

    grid: Grid
    rows: Rows
    function: Callable[[Block, Block], Any]

    def fill(self, left: Span, right: Span, tile: Array) -> None:
        a, b = self.rows.block(left), self.rows.block(right)
        values = affinities(self.function, a, b)
        if left == right:
            require_symmetric(values, values, left, right)
        _place(values, tile)


@dataclass
class GivenTiles(Computed):
    """A user's matrix. `read` returns a part of it."""

    grid: Grid
    read: Callable[[slice, slice], Array]

    def fill(self, left: Span, right: Span, tile: Array) -> None:
        rows, columns = slice(left.start, left.stop), slice(right.start, right.stop)
        values = self.read(rows, columns)
        mirror = values if left == right else self.read(columns, rows)
        require_weights(values, left.start, right.start)
        require_weights(mirror, right.start, left.start)
        require_symmetric(values, mirror, left, right)
        _place(values, tile)


@dataclass
class StoredTiles(Tiles):
    """Tiles one above another in a Zarr array. With a `source`, each is written as it is read."""

    grid: Grid
    packed: Rows
    source: Tiles | None = None

    def tile(self, left: Span, right: Span) -> Array:
        if self.source is None:
            return self.packed.block(self._place(left, right))
        assert isinstance(self.packed, WritableRows)
        self.packed.put(self._place(left, right), tile := self.source.tile(left, right))
        return tile

    def each(self, pairs: Sequence[tuple[Span, Span]]) -> Iterator[Array]:
        """Read the next tile while this one is multiplied."""
        if self.source or len(pairs) == 1:
            yield from super().each(pairs)
            return
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self.tile, *pairs[0])
            for pair in pairs[1:]:
                tile, coming = coming.result(), reader.submit(self.tile, *pair)
                yield tile
            yield coming.result()

    def _place(self, left: Span, right: Span) -> Span:
        return self.packed.grid.span(pair_number(left.number, right.number))


def affinities(function: Callable[[Block, Block], Any], a: Block, b: Block) -> Array:
    """Call a user's function, and check what it returns."""
    values = np.asarray(dense(function(a, b)))
    if values.shape != (a.shape[0], b.shape[0]):
        raise ValueError(
            f"The affinity function must map blocks of {a.shape[0]} and {b.shape[0]} rows to a "
            f"matrix of shape {(a.shape[0], b.shape[0])}, but it returned shape {values.shape}."
        )
    require_weights(values, 0, 0)
    return values


def require_weights(values: Array, row: int, column: int) -> None:
    if not 0 <= values.min() <= values.max() < 1e30:
        i, j = np.argwhere(~((values >= 0) & (values < 1e30)))[0]
        raise bad_weight(values[i, j], row + i, column + j)


def bad_weight(value: float, row: int, column: int) -> ValueError:
    return ValueError(
        f"Affinities must be similarities from 0 to 1e30, never negative, NaN or infinite, but "
        f"entry ({row}, {column}) is {value:g}. Turn distances or correlations into similarities "
        "first, for example by exp(-d²) or by clipping at 0."
    )


def require_symmetric(values: Array, mirror: Array, left: Span, right: Span) -> None:
    gaps = np.abs(np.subtract(values, mirror.T, dtype=np.result_type(values, np.float32)))
    if gaps.max() > 1e-4 * values.max():
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise ValueError(
            f"The affinity matrix must be symmetric, but entry ({left.start + i}, "
            f"{right.start + j}) is {values[i, j]:g} and its mirror image is {mirror[j, i]:g}. "
            "Use (W + W.T) / 2."
        )


def _place(values: Array, tile: Array) -> None:
    np.copyto(tile[: len(values), : values.shape[1]], values, "unsafe", where=values > NEGLIGIBLE)
