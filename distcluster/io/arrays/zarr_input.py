"""Users' Zarr arrays, in either version and with any codecs."""

import gzip
import itertools
import json
import os
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath

from distcluster.arrays import Array
from distcluster.io.arrays.in_place import ChunkedRows
from distcluster.io.arrays.packing import Packing
from distcluster.io.arrays.zarr_chunks import ChunkFiles, with_gaps
from distcluster.io.blocks import plain_dtype
from distcluster.io.files import File, reaching, redact
from distcluster.storage.outage import patiently
from distcluster.storage.rows import Span, overlaps
from distcluster.storage.store import read_ahead

BYTE_COMPRESSORS = ("blosc", "gzip", "lz4", "zlib", "zstd")


@contextmanager
def reading_metadata(name: str) -> Iterator[None]:
    """Allow chunks of unequal sizes, which Zarr reads only when asked to, and explain damage."""
    with zarr.config.set({"array.rectilinear_chunks": True}), reaching(name):
        try:
            yield
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{name} is not a Zarr array or group, or is damaged: {redact(str(error))}"
            ) from None


def open_zarr(file: File) -> Any:
    """Open an array or a group. Nothing is created, even for a misspelt path."""
    with reading_metadata(file.name):
        # Consolidated metadata is a copy, which writing to an array does not bring up to date.
        return patiently(zarr.open, store_of(file), mode="r", use_consolidated=False)


def store_of(file: File) -> Any:
    if file.is_local:
        return LocalStore(file.path, read_only=True)
    kind = _WebStore if "http" in file.filesystem.protocol else FsspecStore
    return kind.from_mapper(file.filesystem.get_mapper(file.path), read_only=True)


class _WebStore(FsspecStore):
    """Where a server lists no folders, takes names, and only those, from consolidated metadata."""

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder, names = f"{prefix}/".lstrip("/"), set()
        with suppress(Exception):  # Servers refuse in many ways.
            names = {name async for name in super().list_dir(prefix)}
        if not names:
            inside = [x.removeprefix(folder) for x in await self._keys() if x.startswith(folder)]
            names = {x.partition("/")[0] for x in inside}
        for name in sorted(names):
            yield name

    async def _keys(self) -> list[str]:
        for key in ("zarr.json", ".zmetadata"):
            if (buffer := await StorePath(self, key).get()) is not None:
                document = json.loads(buffer.to_bytes())
                if keys := (document.get("consolidated_metadata") or document).get("metadata"):
                    return list(keys)
        raise ValueError(
            "its server lists no folders, and it has no consolidated metadata. Give the URL of "
            "one array, or call zarr.consolidate_metadata."
        )


def zarr_packing(array: Any) -> Packing:
    # In version 2, xarray keeps `_FillValue` as the array's own fill value.
    by_xarray = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs
    return Packing.of(array.attrs, array.dtype, array.fill_value if by_xarray else None)


def zarr_array_rows(array: Any, name: str, fill_absent: bool) -> tuple[ChunkedRows, list[str]]:
    """Return the rows, and a note if absent chunks make some of their values missing."""
    plain_dtype(array.dtype, name)
    files = ChunkFiles(array, name)
    notes = [] if fill_absent else files.absence()
    codecs = _simple_codecs(array) if files.is_local else None
    array = with_gaps(files.array) if notes else files.array
    return ZarrRows(array, files) if codecs is None else DirectRows(array, files, *codecs), notes


class ZarrRows(ChunkedRows):
    """Reads through the zarr library. The metadata and four bytes for each file are pickled."""

    def __init__(self, array: Any, files: ChunkFiles) -> None:
        largest = tuple(max(sizes, default=1) or 1 for sizes in array.read_chunk_sizes)
        super().__init__(array, largest, files.name)
        self.array, self.files, self.in_memory = array, files, files.url is None

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_edges"}

    @cached_property
    def _edges(self) -> list[list[int]]:
        return [list(itertools.accumulate(x, initial=0)) for x in self.array.write_chunk_sizes]

    def _places(self, *slices: slice) -> list[tuple[int, ...]]:
        """The files that hold some of a box, which is whole along any further axes."""
        ranges = [
            [i for i, _, _ in overlaps(edges, *(part or slice(None)).indices(edges[-1])[:2])]
            for edges, part in itertools.zip_longest(self._edges, slices)
        ]
        return list(itertools.product(*ranges))

    def box(self, *slices: slice) -> Array:
        with reaching(self.name), self.files.unchanged(self._places(*slices)):
            try:
                return np.asarray(patiently(self.array.__getitem__, slices), self.dtype)
            except (ValueError, RuntimeError) as error:
                place = f"rows {slices[0].start} to {slices[0].stop}"
                raise OSError(f"{self.name} is damaged in {place}: {error}") from None

    def part(self, rows: slice, columns: slice) -> Array:
        return self.box(rows, columns)

    def expect(self, span: Span) -> None:
        if self.files.is_local:
            places = self._places(slice(span.start, span.stop))
            # An earlier block has asked for the others.
            for path in self.files.paths(x for x in places if self._edges[0][x[0]] >= span.start):
                read_ahead(path)


class DirectRows(ZarrRows):
    """Reads local chunks with at most one compressor, without the library's copies and loop.

    Zarr 3.5 takes 1.2 to 2.8 times the CPU for compressed chunks, and over 3 times for plain ones.
    """

    def __init__(
        self, array: Any, files: ChunkFiles, stored_dtype: np.dtype[Any], compressor: Any
    ) -> None:
        super().__init__(array, files)
        self.stored_dtype, self.compressor = stored_dtype, compressor
        self.file_shape, self.fill = array.chunks, array.fill_value or 0
        self._row_bytes = int(np.prod(self.file_shape[1:])) * stored_dtype.itemsize
        if compressor is None:
            self.band = 1  # Any rows can be read alone.

    def _parts(self, start: int, stop: int) -> Iterator[tuple[str, tuple[int, ...], int, int]]:
        """The path, the first corner and the needed rows of each chunk."""
        places = self._places(slice(start, stop))
        for place, path in zip(places, self.files.paths(places), strict=True):
            corner = tuple(i * step for i, step in zip(place, self.file_shape, strict=True))
            yield path, corner, max(start - corner[0], 0), min(stop - corner[0], self.file_shape[0])

    def decode(self, start: int, stop: int) -> Array:
        parts, shape = list(self._parts(start, stop)), (stop - start, *self.shape[1:])
        with self.files.unchanged(self._places(slice(start, stop))):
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
                if os.path.getsize(path) != self.file_shape[0] * size:
                    raise EOFError
                raw = np.fromfile(path, np.uint8, (last - first) * size, offset=first * size)
                return raw.view(self.stored_dtype).reshape(last - first, *tail)
            decoded = self.compressor.decode(np.fromfile(path, np.uint8))
            return np.frombuffer(decoded, self.stored_dtype).reshape(self.file_shape)[first:last]
        except FileNotFoundError:
            return np.full((last - first, *tail), self.fill, self.dtype)
        except ValueError, RuntimeError, EOFError, zlib.error, gzip.BadGzipFile:
            raise OSError(f"The chunk {path} is cut short or corrupted.") from None

    def expect(self, span: Span) -> None:
        if self.compressor is not None:
            return super().expect(span)
        for path, _, first, last in self._parts(span.start, span.stop):
            read_ahead(path, first * self._row_bytes, (last - first) * self._row_bytes)


def _simple_codecs(array: Any) -> tuple[np.dtype[Any], Any] | None:
    """The stored dtype and the compressor, if there is nothing else to undo."""
    metadata = array.metadata
    if array.filters or len(array.compressors) > 1:
        return None
    if metadata.zarr_format == 2:
        known = metadata.compressor is None or metadata.compressor.codec_id in BYTE_COMPRESSORS
        return (array.dtype, metadata.compressor) if known and metadata.order == "C" else None
    if metadata.chunk_grid.to_dict()["name"] != "regular" or metadata.storage_transformers:
        return None
    serializer, *compressors = (codec.to_dict() for codec in array.metadata.codecs)
    names = [codec["name"] for codec in compressors]
    if serializer["name"] != "bytes" or names not in ([], ["zstd"], ["blosc"], ["gzip"]):
        return None
    big = serializer.get("configuration", {}).get("endian") == "big"
    # These formats carry their own settings.
    compressor = numcodecs.get_codec({"id": names[0]}) if names else None
    return array.dtype.newbyteorder(">" if big else "<"), compressor
