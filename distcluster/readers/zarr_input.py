"""Users' Zarr arrays, in either version and with any codecs."""

import itertools
import os
import zlib
from collections.abc import Iterator
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore

from distcluster.arrays import Array
from distcluster.readers.files import File, reaching, redact
from distcluster.readers.in_place import ChunkedRows, SlicedRows
from distcluster.storage.rows import Span
from distcluster.storage.store import read_ahead


def open_zarr(file: File) -> Any:
    """Open an array or a group. Nothing is created, even for a misspelt path."""
    with reaching(file.name):
        try:
            return zarr.open(store_of(file), mode="r")
        except zarr.errors.BaseZarrError, KeyError, TypeError, ValueError:
            raise ValueError(f"{file.name} is not a Zarr array or group, or is damaged.") from None


def store_of(file: File) -> Any:
    if file.is_local:
        return LocalStore(file.path, read_only=True)
    return FsspecStore.from_mapper(file.filesystem.get_mapper(file.path), read_only=True)


def public_url(array: Any) -> str | None:
    """Where any process can open this array's store with its own credentials, if anywhere."""
    store = array.store
    if type(store) is LocalStore:
        return str(store.root.absolute())
    if isinstance(store, FsspecStore) and _has_no_settings(store.fs):
        url = str(store.fs.unstrip_protocol(store.path))
        return url.removeprefix("file://") if redact(url) == url else None
    return None


def _has_no_settings(filesystem: Any) -> bool:
    settings = getattr(filesystem, "sync_fs", filesystem).storage_options
    return "memory" not in filesystem.protocol and set(settings) <= {"asynchronous", "auto_mkdir"}


def zarr_array_rows(array: Any, name: str) -> ChunkedRows:
    url = public_url(array)
    if url is None:
        return SlicedRows(array, name)
    codecs = _simple_codecs(array) if "://" not in url else None
    return ZarrRows(array, url, name) if codecs is None else DirectRows(array, url, name, *codecs)


def absent_chunks(array: Any) -> list[str]:
    """Note chunks that were never written, since a copy that was cut short looks the same."""
    if (url := public_url(array)) is None or "://" in url:
        return []
    shape = array.shards or array.chunks
    expected = int(
        np.prod([-(-size // step) for size, step in zip(array.shape, shape, strict=True)])
    )
    files = _count_chunks(os.path.join(url, array.path))
    if (absent := expected - files) <= 0:
        return []
    return [
        f"{absent:,} of the Zarr array's {expected:,} chunks are not stored, and were read as "
        f"its fill value, {array.fill_value or 0}. That is wrong for an unfinished copy."
    ]


def _count_chunks(folder: str) -> int:
    walk = os.walk(folder)
    return sum(name[0] != "." and name != "zarr.json" for *_, names in walk for name in names)


class ZarrRows(ChunkedRows):
    """Reads through the zarr library. Only the URL and the metadata are pickled."""

    def __init__(self, array: Any, url: str, name: str) -> None:
        super().__init__(array, array.chunks[0], name)
        self.url, self.path, self.metadata = url, array.path, array.metadata
        self.file_shape = array.shards or array.chunks
        self._array = array

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_array": None}

    def decode(self, start: int, stop: int) -> Array:
        return self.part(slice(start, stop), slice(None))

    def part(self, rows: slice, columns: slice) -> Array:
        if self._array is None:
            self._array = zarr.open_array(self.url, path=self.path, mode="r")
        try:
            with reaching(self.name):
                return np.asarray(self._array[(rows, columns)[: len(self.shape)]])
        except (ValueError, RuntimeError) as error:
            place = f"rows {rows.start} to {rows.stop}"
            raise OSError(f"{self.name} is damaged in {place}: {error}") from None

    def _files(self, start: int, stop: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The path and the first corner of each file that holds some of these rows."""
        firsts = (start // self.file_shape[0], *[0] * (len(self.shape) - 1))
        limits = zip(firsts, (stop, *self.shape[1:]), self.file_shape, strict=True)
        for place in itertools.product(*(range(i, -(-size // step)) for i, size, step in limits)):
            corner = tuple(i * step for i, step in zip(place, self.file_shape, strict=True))
            yield os.path.join(self.url, self.path, self.metadata.encode_chunk_key(place)), corner

    def expect(self, span: Span) -> None:
        if "://" not in self.url:
            for path, corner in self._files(span.start, span.stop):
                if corner[0] >= span.start:  # An earlier block has asked for the others.
                    read_ahead(path)


class DirectRows(ZarrRows):
    """Reads local chunks with at most one compressor, without the library's copies and loop."""

    def __init__(
        self, array: Any, url: str, name: str, stored_dtype: np.dtype[Any], compressor: Any
    ) -> None:
        super().__init__(array, url, name)
        self.stored_dtype, self.compressor = stored_dtype, compressor
        self.fill = array.fill_value or 0
        self._row_bytes = int(np.prod(self.file_shape[1:])) * stored_dtype.itemsize
        if compressor is None:
            self.band = 1  # Any rows can be read alone.

    def _parts(self, start: int, stop: int) -> Iterator[tuple[str, tuple[int, ...], int, int]]:
        for path, corner in self._files(start, stop):
            yield path, corner, max(start - corner[0], 0), min(stop - corner[0], self.file_shape[0])

    def decode(self, start: int, stop: int) -> Array:
        parts, shape = list(self._parts(start, stop)), (stop - start, *self.shape[1:])
        if len(parts) == 1 and self.file_shape[1:] == shape[1:]:
            return self._chunk(parts[0][0], *parts[0][2:])
        rows = np.empty(shape, self.dtype)
        for path, corner, first, last in parts:
            origin = (corner[0] + first - start, *corner[1:])
            sizes = zip(origin, (last - first, *self.file_shape[1:]), strict=True)
            target = rows[tuple(slice(at, at + size) for at, size in sizes)]
            target[...] = self._chunk(path, first, last)[tuple(map(slice, target.shape))]
        return rows

    def _chunk(self, path: str, first: int, last: int) -> Array:
        tail, size = self.file_shape[1:], self._row_bytes
        try:
            if self.compressor is None:
                raw = np.fromfile(path, np.uint8, (last - first) * size, offset=first * size)
                return raw.view(self.stored_dtype).reshape(last - first, *tail)
            decoded = self.compressor.decode(np.fromfile(path, np.uint8))
            return np.frombuffer(decoded, self.stored_dtype).reshape(self.file_shape)[first:last]
        except FileNotFoundError:
            if not os.path.isdir(os.path.join(self.url, self.path)):
                raise FileNotFoundError(f"{self.name} no longer exists.") from None
            return np.full((last - first, *tail), self.fill, self.dtype)
        except ValueError, RuntimeError, EOFError, zlib.error:
            raise OSError(f"The chunk {path} is cut short or corrupted.") from None

    def expect(self, span: Span) -> None:
        if self.compressor is not None:
            return super().expect(span)
        for path, _, first, last in self._parts(span.start, span.stop):
            read_ahead(path, first * self._row_bytes, (last - first) * self._row_bytes)


def _simple_codecs(array: Any) -> tuple[np.dtype[Any], Any] | None:
    """The stored dtype and the compressor, if there is nothing else to undo."""
    if array.filters or array.shards or len(array.compressors) > 1:
        return None
    if array.metadata.zarr_format == 2:
        return (array.dtype, array.metadata.compressor) if array.metadata.order == "C" else None
    serializer, *compressors = (codec.to_dict() for codec in array.metadata.codecs)
    names = [codec["name"] for codec in compressors]
    if serializer["name"] != "bytes" or names not in ([], ["zstd"], ["blosc"], ["gzip"]):
        return None
    big = serializer.get("configuration", {}).get("endian") == "big"
    # These formats carry their own settings.
    compressor = numcodecs.get_codec({"id": names[0]}) if names else None
    return array.dtype.newbyteorder(">" if big else "<"), compressor
