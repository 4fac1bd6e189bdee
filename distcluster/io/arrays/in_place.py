"""Arrays that are read where they lie, a range of rows at a time."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from tokenize import TokenError
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.io.arrays.stamps import LOCAL, stamps, unchanged
from distcluster.io.blocks import PerThread, plain, plain_dtype
from distcluster.io.files import File
from distcluster.io.options import flag
from distcluster.storage.rows import Rows, Span, grid_for, stack
from distcluster.storage.store import Store, read_ahead

CHUNKS_NAMED = 3  # Enough to show a pattern, in a message of one line.


class RawRows(Rows):
    """Uncompressed values that start `offset` bytes into a file."""

    def __init__(
        self,
        place: tuple[Store, str] | File,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        offset: int = 0,
        fortran: bool = False,
    ) -> None:
        # The store's own files never change, and one that needs secrets is copied at once.
        self._watched = [place.url] if isinstance(place, File) and place.url else []
        for url in self._watched:
            folder, _, name = url.rpartition("/")
            place = Store(folder or "/"), name
        self.place, self.shape, self.offset, self.fortran = place, shape, offset, fortran
        self.is_local = not isinstance(place, File) and place[0].is_local
        self.name = place.name if isinstance(place, File) else f"{place[0].url}/{place[1]}"
        self.stored_dtype, self.dtype = dtype, plain_dtype(dtype, self.name)
        self.grid, self.in_memory = grid_for(shape), isinstance(place, File)
        self._store = LOCAL if isinstance(place, File) or not self._watched else place[0]
        self._stamps = stamps(self._store, self._watched)

    def _unchanged(self) -> AbstractContextManager[None]:
        return unchanged(self.name, self._store, self._watched, self._stamps)

    def _ranges(self, start: int, stop: int) -> list[tuple[int, int]]:
        size = self.stored_dtype.itemsize
        if not self.fortran:
            size *= self.width
            return [(self.offset + start * size, (stop - start) * size)]
        firsts = range(start, self.shape[0] * self.width, self.shape[0])
        return [(self.offset + first * size, (stop - start) * size) for first in firsts]

    def _bytes(self, start: int, size: int) -> Array:
        if isinstance(self.place, File):
            with self.place.open() as file:
                file.seek(start)
                raw = np.frombuffer(file.read(size), np.uint8)
        else:
            raw = self.place[0].read(self.place[1], start, size)
        if len(raw) < size:
            raise OSError(f"{self.name} is cut short.")
        return raw

    def read(self, start: int, stop: int) -> Array:
        with self._unchanged():
            values = stack([self._bytes(*part) for part in self._ranges(start, stop)])
        shape = (stop - start, *self.shape[1:])
        values = values.view(self.stored_dtype).reshape(shape, order="F" if self.fortran else "C")
        return np.ascontiguousarray(values, self.dtype)

    def part(self, rows: slice, columns: slice) -> Array:
        if not self.is_local:
            return super().part(rows, columns)  # type: ignore[no-any-return]
        return self.box(rows, columns)

    def box(self, *slices: slice) -> Array:
        """Read a range along each axis, from a local file."""
        order: Any = "F" if self.fortran else "C"
        with self._unchanged():
            mapped = np.memmap(self.name, self.stored_dtype, "r", self.offset, self.shape, order)
            return np.array(mapped[slices], self.dtype)

    def expect(self, span: Span) -> None:
        if self.is_local:
            for part in self._ranges(span.start, span.stop):
                read_ahead(self.name, *part)


class ChunkedRows(Rows):
    """An array whose chunks, `band` rows tall, can only be decoded whole.

    A task reads consecutive blocks, so each thread holds on to the rows that it decoded but has
    not yet been asked for.
    """

    def __init__(self, array: Any, chunks: tuple[int, ...], name: str) -> None:
        self.shape, self.dtype = tuple(array.shape), plain_dtype(array.dtype, name)
        self.chunks, self.band = chunks, chunks[0]
        self.name, self.grid = name, grid_for(self.shape)
        self._ahead = PerThread()

    @property
    def band_bytes(self) -> int:
        return min(self.band, self.shape[0]) * self.width * self.dtype.itemsize

    @abstractmethod
    def box(self, *slices: slice) -> Array:
        """Read a range along each axis."""

    def decode(self, start: int, stop: int) -> Array:
        """Return whole bands."""
        return self.box(slice(start, stop), *(slice(0, size) for size in self.shape[1:]))

    def read(self, start: int, stop: int) -> Array:
        first, held = self._ahead.take() or (0, np.empty(0))
        if first <= start and stop <= first + len(held):
            return self._serve(first, held, start, stop)
        # A copy lets the old band go before the next is decoded.
        parts = [held[start - first :].copy()] if first <= start < first + len(held) else []
        del held
        start += sum(map(len, parts))
        first, last = start - start % self.band, min(stop + -stop % self.band, self.shape[0])
        decoded = plain(self.decode(first, last), self.dtype)
        return np.asarray(stack([*parts, self._serve(first, decoded, start, stop)]))

    def _serve(self, first: int, rows: Any, start: int, stop: int) -> Array:
        if stop < first + len(rows):
            self._ahead.held = first, rows
        return np.asarray(rows[start - first : stop - first])


def absence_note(
    name: str, fill: Any, absent: Array | None = None, sizes: Sequence[Sequence[int]] = ()
) -> str:
    """Name the chunks, of these sizes along each axis, that are `absent`, if they are known."""
    which = f"{name} may have chunks that are not stored"
    if absent is not None:
        edges, count = [np.cumsum([0, *x]) for x in sizes], np.count_nonzero(absent)
        boxes = [
            "[" + ", ".join(f"{x[i]}:{x[i + 1]}" for x, i in zip(edges, place, strict=True)) + "]"
            for place in np.argwhere(absent)[:CHUNKS_NAMED]
        ]
        which = (
            f"{name} lacks {count:,} of its {absent.size:,} chunks "
            f"({', '.join(boxes)}{', ...' * int(count > CHUNKS_NAMED)})"
        )
    advice = f" If they really hold its fill value, {fill}, use {flag('fill_absent', True)}."
    return f"{which}. Their values count as missing.{'' if np.isnan(fill) else advice}"


def npy_header(stream: Any, name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read the shape, whether the order is Fortran's, and the dtype."""
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            return np.lib.format.read_array_header_1_0(stream)
        return np.lib.format.read_array_header_2_0(stream)
    except (ValueError, SyntaxError, TokenError) as error:
        raise ValueError(f"{name} is not a .npy file: {error}.") from None


def npy_rows(file: File) -> RawRows:
    with file.open() as stream:
        shape, fortran, dtype = npy_header(stream, file.name)
        rows = RawRows(file, shape or (1,), dtype, stream.tell(), fortran)
        end = rows.offset + int(np.prod(shape)) * dtype.itemsize
        if (size := stream.seek(0, os.SEEK_END)) < end:
            raise OSError(f"{file.name} is cut short: it should hold an array of shape {shape}.")
        if size > end and stream.seek(end) and stream.read(6) == np.lib.format.MAGIC_PREFIX:
            raise ValueError(
                f"{file.name} holds several arrays, one after another. Save each in a file of its "
                "own, and give their folder."
            )
    return rows
