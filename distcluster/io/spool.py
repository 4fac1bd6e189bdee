"""Keeps rows that arrive piece by piece, when nobody knows how many will come."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import DTypeLike

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.io.blocks import grid_for
from distcluster.io.keeping import keep, settle, small_bytes, sparse_rows  # noqa: F401
from distcluster.storage.rows import Grid, MemoryRows, Rows
from distcluster.storage.zarr_rows import DenseZarr

PIECE_BYTES = 2**23
COPIES_OF_A_PIECE = 8  # Its bytes, the parser's state, its columns, its rows, and one waiting.
WRITERS = 2  # Filling the page cache can take as long as decoding Parquet.


def in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], runtime: Runtime
) -> Iterator[Result]:
    """Map over pieces on this process's threads, with only a few in memory at once."""
    fit = runtime.budget.half // (COPIES_OF_A_PIECE * PIECE_BYTES)
    threads = max(1, min(runtime.threads, fit))
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="distcluster-read") as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Spool:
    """Rows that stay in memory while they are few, and then go to the store in whole blocks.

    `name` is the field of the current stage's result that they will be.
    """

    def __init__(
        self, runtime: Runtime, name: str, tail: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        self.runtime, self.name, self.tail, self.dtype = runtime, name, tail, np.dtype(dtype)
        self.n = 0
        self._written = 0
        self._row_bytes = int(np.prod(tail)) * self.dtype.itemsize
        self._step = grid_for((sys.maxsize, *tail)).step
        self._held: deque[Array] = deque()
        self._stored: DenseZarr | None = None
        self._writer = ThreadPoolExecutor(WRITERS, thread_name_prefix="distcluster-write")
        self._writing: deque[Future[None]] = deque()

    def append(self, piece: Array) -> None:
        self._held.append(piece)
        self.n += len(piece)
        if self._stored or self.n * self._row_bytes > small_bytes(self.runtime):
            while self.n - self._written >= self._step:
                self._write(self._step)

    def finish(self) -> Rows:
        """Return the rows. Until `settle` has seen them, their blocks may be too long."""
        if self._stored is None:
            pieces = [np.empty((0, *self.tail), self.dtype), *self._take(self.n)]
            return MemoryRows(np.concatenate(pieces, dtype=self.dtype))
        if self.n > self._written:
            self._write(self.n - self._written)
        for writing in self._writing:
            writing.result()
        self._writer.shutdown()
        return DenseZarr(self._stored.store, Grid(self.n, self._step), self.tail, self.dtype)

    def _write(self, count: int) -> None:
        """Write one block in the background, so that the parsers are not left waiting."""
        if self._stored is None:
            endless = Grid(sys.maxsize, self._step)
            self._stored = DenseZarr(self.runtime.folder(self.name), endless, self.tail, self.dtype)
        stored, pieces = self._stored, self._take(count)
        span = stored.grid.span(self._written // self._step)
        if len(self._writing) == WRITERS:
            self._writing.popleft().result()
        self._writing.append(self._writer.submit(stored.put_pieces, span, pieces))
        self._written += count

    def _take(self, count: int) -> list[Array]:
        pieces = []
        while count:
            if len(piece := self._held.popleft()) > count:
                self._held.appendleft(piece[count:])
            pieces.append(piece[:count])
            count -= len(pieces[-1])
        return pieces
