"""Tall matrices that are read a range of rows at a time."""

import bisect
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from distcluster.arrays import Array, Block

BLOCK_VALUES = 2**21  # 8 to 16 MB: one efficient request to an object store.
MAX_BLOCK_ROWS = 2**17  # Kernels keep several numbers for each row, however narrow.
MIN_BLOCK_ROWS = 2**12  # Fewer rows take less time than starting a task.
BLOCKS_TO_SHARE = 16  # Work for every core of a laptop, even on a middling input.


class Span(NamedTuple):
    """The place of one block."""

    number: int
    start: int
    stop: int


@dataclass(frozen=True)
class Grid:
    """How `n` rows are cut into blocks of `step`. It never depends on memory or workers."""

    n: int
    step: int

    @classmethod
    def of(cls, n: int, width: int) -> Grid:
        """Blocks that are quick to hold, and numerous enough to share out, for rows this wide."""
        n, width = int(n), int(width)
        fits = min(MAX_BLOCK_ROWS, max(1, BLOCK_VALUES // max(width, 1)))
        shared = max(MIN_BLOCK_ROWS, -(-n // BLOCKS_TO_SHARE))
        # Powers of two line up with each other, and with most users' chunks.
        return cls(n, min(1 << (fits.bit_length() - 1), shared, max(n, 1)))

    def __len__(self) -> int:
        return -(-self.n // self.step)

    def __iter__(self) -> Iterator[Span]:
        return map(self.span, range(len(self)))

    def span(self, number: int) -> Span:
        return Span(number, number * self.step, min(self.n, (number + 1) * self.step))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of rows in each block."""
        return tuple(stop - start for _, start, stop in self)

    def covering(self, start: int, stop: int) -> Iterator[Span]:
        """The blocks that hold rows `start` to `stop`."""
        return map(self.span, range(start // self.step, -(-stop // self.step)))

    def cut(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Rows `start` to `stop`, as ranges that each lie in one block."""
        return ((max(x.start, start), min(x.stop, stop)) for x in self.covering(start, stop))

    def block(self, span: Span) -> Span:
        """As an input to a pass, a grid tells the kernel which block it has."""
        return span


def grid_for(shape: tuple[int, ...], nnz: int | None = None) -> Grid:
    """The blocks for values of this shape, wherever they lie. `nnz` is for sparse ones."""
    n = shape[0]
    return Grid.of(n, int(np.prod(shape[1:])) if nnz is None else 2 * nnz // max(n, 1))


class Rows(ABC):
    """A matrix (n, d), or a vector (n,), with random access by row range.

    Subclasses must pickle cheaply unless they are `in_memory`, since workers read them directly.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    grid: Grid
    sparse: bool = False
    in_memory: bool = False
    costly: bool = False
    """Whether reading them takes longer than reading a copy in the store would."""
    held_bytes: int = 0
    """What this object itself holds in memory, and would take along if it were pickled."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Block:
        """Return those rows, as an array or a CSR matrix that the caller must not change."""

    def block(self, span: Span) -> Block:
        return self.read(span.start, span.stop)

    def read_by_blocks(self, start: int, stop: int) -> Block:
        """As `read`, for a range so long that computing it at once could take too much memory."""
        return stack([self.read(*ends) for ends in self.grid.cut(start, stop)])

    def excerpt(self, start: int, stop: int) -> Block:
        """As `read`, for part of one block, at no cost for the rest even if that skips a check."""
        return self.read(start, stop)

    def expect(self, span: Span) -> None:  # noqa: B027
        """Hear that a block will be read next."""

    def part(self, rows: slice, columns: slice) -> Block:
        """Return a rectangle. Sources that can skip the other columns do."""
        ends = self.grid.cut(rows.start, rows.stop)
        return stack([self.read(start, stop)[:, columns].copy() for start, stop in ends])

    def whole(self) -> Block:
        return self.read(0, self.shape[0])

    @property
    def width(self) -> int:
        return int(math.prod(self.shape[1:]))

    @property
    def nbytes(self) -> int:
        """The size if dense."""
        return self.shape[0] * self.width * self.dtype.itemsize

    def map(
        self,
        function: Callable[..., Block],
        *others: Rows,
        tail: tuple[int, ...] | None = None,
        dtype: DTypeLike | None = None,
        sparse: bool | None = None,
        grid: Grid | None = None,
    ) -> Rows:
        """Apply a function of each row alone, whenever rows are read.

        `tail` is the result's shape after its first axis. What is not given stays as it is.
        """
        shape = self.shape if tail is None else (self.shape[0], *tail)
        kind = self.dtype if dtype is None else np.dtype(dtype)
        sparse = self.sparse if sparse is None else sparse
        return MappedRows(function, (self, *others), shape, kind, sparse, grid or self.grid)


class WritableRows(Rows):
    """Rows that a pass fills, one whole block of the grid from one task."""

    @abstractmethod
    def put(self, span: Span, block: Block) -> None: ...

    def has(self, span: Span) -> bool:
        """Whether an earlier run has already written this block, intact."""
        return False


class MemoryRows(WritableRows):
    """An array or a CSR matrix in this process."""

    in_memory = True

    def __init__(self, values: Block, grid: Grid | None = None) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.sparse, self.held_bytes = sp.issparse(values), size_of(values)
        self.grid = grid or grid_for(self.shape, values.nnz if self.sparse else None)

    def read(self, start: int, stop: int) -> Block:
        return slice_rows(self.values, start, stop)

    def put(self, span: Span, block: Block) -> None:
        self.values[span.start : span.stop] = block


class BlockRows(WritableRows):
    """Rows that are kept block by block."""

    @abstractmethod
    def load(self, span: Span) -> Block:
        """Return one whole block of the grid."""

    def read(self, start: int, stop: int) -> Block:
        return stack(
            [
                slice_rows(self.load(span), max(start - span.start, 0), stop - span.start)
                for span in self.grid.covering(start, stop)
            ]
        )


class MappedRows(Rows):
    """The result of `Rows.map`."""

    def __init__(
        self,
        function: Callable[..., Block],
        sources: Sequence[Rows],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        sparse: bool,
        grid: Grid,
    ) -> None:
        self.function, self.sources = function, sources
        self.shape, self.dtype, self.sparse = shape, dtype, sparse
        self.in_memory = all(source.in_memory for source in sources)
        self.grid, self.costly = grid, sources[0].costly
        if not sparse and self.grid.step * self.width > 4 * BLOCK_VALUES:
            self.grid = Grid.of(shape[0], self.width)

    def read(self, start: int, stop: int) -> Block:
        return self.function(*(source.read(start, stop) for source in self.sources))

    def expect(self, span: Span) -> None:
        for source in self.sources:
            source.expect(span)


class StackedRows(Rows):
    """Pieces of any height, one under another, in the blocks that follow from their shape."""

    def __init__(self, pieces: Sequence[Rows], grid: Grid | None = None) -> None:
        self.pieces, first = pieces, pieces[0]
        self.edges = list(itertools.accumulate((x.shape[0] for x in pieces), initial=0))
        self.shape, self.dtype = (self.edges[-1], *first.shape[1:]), first.dtype
        self.sparse, self.in_memory = first.sparse, all(x.in_memory for x in pieces)
        self.grid = grid or Grid.of(self.shape[0], self.width)

    def read(self, start: int, stop: int) -> Block:
        parts = overlaps(self.edges, start, stop)
        return stack([self.pieces[i].read(first, last) for i, first, last in parts])


class Generated(Rows):
    """Rows whose values follow from their places, as `function(places)`."""

    in_memory = True

    def __init__(self, function: Callable[[Array], Array], grid: Grid) -> None:
        self.function, self.grid, none = function, grid, function(np.arange(0))
        self.shape, self.dtype = (grid.n, *none.shape[1:]), none.dtype

    def read(self, start: int, stop: int) -> Array:
        return self.function(np.arange(start, stop))


def constant(value: float, grid: Grid, dtype: DTypeLike = np.float64) -> Rows:
    return Generated(partial(np.full_like, fill_value=value, dtype=dtype), grid)


def places(grid: Grid) -> Rows:
    """Each row's own number."""
    return Generated(np.asarray, grid)


def regridded(rows: Rows, grid: Grid) -> Rows:
    """The same rows, read in other blocks."""
    if isinstance(rows, MemoryRows):
        return MemoryRows(rows.values, grid)
    return rows if rows.grid == grid else StackedRows([rows], grid)


def overlaps(edges: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """For pieces that begin at `edges`, give the number and own range of each that is needed."""
    for i in range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)):
        if edges[i] < edges[i + 1]:
            yield i, max(start - edges[i], 0), min(stop, edges[i + 1]) - edges[i]


class JoinedRows(Rows):
    """The same rows, with every `count` blocks as one. The source is still read by its own."""

    def __init__(self, source: Rows, count: int) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype
        self.sparse, self.in_memory = source.sparse, source.in_memory
        self.grid = Grid(source.grid.n, count * source.grid.step)

    def read(self, start: int, stop: int) -> Block:
        if isinstance(self.source, MemoryRows):
            return self.source.read(start, stop)
        return self.source.read_by_blocks(start, stop)

    def expect(self, span: Span) -> None:
        for part in self.source.grid.covering(span.start, span.stop):
            self.source.expect(part)


class ThinnedRows(Rows):
    """The first of every `stride` whole blocks."""

    def __init__(self, source: Rows, stride: int) -> None:
        self.source, self.stride, step = source, stride, source.grid.step
        self.grid = Grid(source.grid.n // step // stride * step, step)
        self.shape, self.dtype = (self.grid.n, *source.shape[1:]), source.dtype
        self.sparse, self.in_memory = source.sparse, source.in_memory

    def read(self, start: int, stop: int) -> Block:
        parts = []
        for first, last in self.grid.cut(start, stop):
            skipped = first // self.grid.step * self.grid.step * (self.stride - 1)
            parts.append(self.source.read(first + skipped, last + skipped))
        return stack(parts)


def slice_rows(block: Block, start: int, stop: int) -> Block:
    """Take a range of rows without the copy that SciPy's slicing or its constructor would make."""
    stop = min(stop, block.shape[0])
    if start == 0 and stop == block.shape[0]:
        return block
    if not sp.issparse(block):
        return block[start:stop]
    first, last = block.indptr[start], block.indptr[stop]
    part = sp.csr_array((stop - start, block.shape[1]), dtype=block.dtype)
    part.data, part.indices = block.data[first:last], block.indices[first:last]
    part.indptr = block.indptr[start : stop + 1] - first
    return part


def stack(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return sp.vstack(blocks, format="csr") if sp.issparse(blocks[0]) else np.concatenate(blocks)


def size_of(block: Block) -> int:
    parts: list[Array] = (
        [block.data, block.indices, block.indptr] if sp.issparse(block) else [block]
    )
    return sum(part.nbytes for part in parts)
