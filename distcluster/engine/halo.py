"""Lets a kernel read rows by number, from outside its own block."""

import random
import threading
import uuid

import numpy as np

from distcluster.arrays import Array, aligned
from distcluster.engine.memory import Pool
from distcluster.storage.rows import MemoryRows, Rows, Span

PAGE_BITS = 8  # Rows are asked for 256 at a time, which makes the list of them short.


class Halo:
    """As an input to a pass, dense rows of which each process reads only what its kernels name.

    They go into an array of full length, whose other pages are never touched and take no memory.
    From each block it reads one run: from the first row that is named to the last.
    """

    def __init__(self, rows: Rows, pool: Pool, window: Span | None = None) -> None:
        self.rows, self.pool, self.name = rows, pool, uuid.uuid4().hex
        self.window = window or Span(0, 0, rows.shape[0])
        """The only rows that are read. It begins where a block does."""
        self.in_memory = rows.in_memory

    def block(self, span: Span) -> Halo:
        return self

    def __getitem__(self, numbers: Array) -> Array:
        return self.holding(numbers).take(numbers, axis=0)

    def holding(self, numbers: Array) -> Array:
        """Return the window, in which at least these rows are right."""
        rows, (_, start, stop) = self.rows, self.window
        if isinstance(rows, MemoryRows):
            return np.asarray(rows.read(start, stop))
        held = self.pool.shared((self.name,), lambda: _Held(rows, self.window))
        if held.unread:
            named = np.zeros((rows.shape[0] >> PAGE_BITS) + 1, bool)
            named[numbers >> PAGE_BITS] = True
            # In an order of its own, so that threads share the reading and do not queue for it.
            for span in random.Random().sample(held.spans, len(held.spans)):
                first = span.start >> PAGE_BITS
                if len(
                    pages := first + np.flatnonzero(named[first : (span.stop - 1 >> PAGE_BITS) + 1])
                ):
                    held.read(span, int(pages[0]) << PAGE_BITS, int(pages[-1]) + 1 << PAGE_BITS)
        return held.values


class _Held:
    """What one process has read of a window."""

    def __init__(self, rows: Rows, window: Span) -> None:
        self.rows, self.start = rows, window.start
        self.values = aligned((window.stop - window.start, *rows.shape[1:]), rows.dtype, None)
        self.spans = list(rows.grid.covering(window.start, window.stop))
        self.unread = set(self.spans)
        self._runs: dict[Span, tuple[int, int]] = {}
        self._locks = {span: threading.Lock() for span in self.spans}

    def read(self, span: Span, start: int, stop: int) -> None:
        """Extend the run of a block's rows that has been read, to take these in."""
        start, stop = max(start, span.start), min(stop, span.stop)
        with self._locks[span]:
            first, last = self._runs.get(span, (start, start))
            for a, b in ((start, first), (last, stop)):
                if a < b:
                    self.values[a - self.start : b - self.start] = self.rows.excerpt(a, b)
            self._runs[span] = run = min(start, first), max(stop, last)
            if run == span[1:]:
                self.unread.discard(span)
