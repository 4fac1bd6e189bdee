"""The rows of a table, decoded from its files whenever they are read."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from distcluster.arrays import Array, Block
from distcluster.io.blocks import PerThread
from distcluster.io.tables.cells import CellError
from distcluster.io.tables.pieces import Piece
from distcluster.storage.rows import Grid, Rows, overlaps


class TableRows(Rows):
    """A piece can only be decoded from its start, so each thread goes on where it has got to."""

    costly = True

    def __init__(
        self,
        pieces: Sequence[Piece],
        heights: Sequence[int],
        convert: Callable[[Any], Array],
        width: int,
        dtype: np.dtype[Any],
    ) -> None:
        self.pieces, self.convert, self._cursor = pieces, convert, PerThread()
        self.edges = list(itertools.accumulate(heights, initial=0))
        self.shape, self.dtype = (self.edges[-1], width), dtype
        self.grid = Grid.of(self.edges[-1], width)

    def read(self, start: int, stop: int) -> Block:
        parts = [x for part in overlaps(self.edges, start, stop) for x in self._of(*part)]
        return np.concatenate(parts)  # Also of one, which may be a view of all of Arrow's batch.

    def _of(self, number: int, start: int, stop: int) -> Iterator[Array]:
        # The number of a piece, the first row of its latest batch, that batch, and the later ones.
        place = self._cursor.take()
        if place is None or place[0] != number or place[1] > start:
            place = number, 0, pa.table({}), self.pieces[number].batches()
        _, at, batch, batches = place
        while start < stop:
            while at + len(batch) <= start:
                at, batch = at + len(batch), next(batches)
            try:
                yield (rows := self.convert(batch.slice(start - at, stop - start)))
            except CellError as error:
                files = [piece.file for piece in self.pieces]
                before = self.edges[number] - self.edges[files.index(files[number])]
                row = before + start + error.row + 1
                raise ValueError(f"{files[number]}, row {row:,}: {error.text}") from None
            start += len(rows)
        if self.edges[number] + stop < self.edges[number + 1]:
            self._cursor.held = number, at, batch, batches
