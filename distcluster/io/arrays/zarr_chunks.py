"""Finds the chunks of a Zarr array that are not stored, and has them read as NaN.

Zarr leaves out a chunk that holds only the fill value, so such a chunk looks like one that an
unfinished copy lacks. Its setting `read_missing_chunks` does not look inside shards.
"""

import asyncio
import dataclasses
import itertools
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.abc.codec import ArrayArrayCodec
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.codecs import ShardingCodec
from zarr.core.sync import sync
from zarr.dtype import parse_dtype
from zarr.experimental import ChunkGrid
from zarr.storage import FsspecStore, LocalStore, StorePath

from distcluster.io.arrays.in_place import absence_note
from distcluster.io.arrays.stamps import ABSENT, stamps_under, unchanged
from distcluster.io.blocks import gapped_dtype
from distcluster.io.files import reaching, redact
from distcluster.storage.outage import patiently
from distcluster.storage.store import Store

REQUESTS_AT_ONCE = 16  # Questions about a file are bound by latency, not by bandwidth.


def _public_url(array: Any) -> str | None:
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
    harmless = {"asynchronous", "auto_mkdir", "use_listings_cache", "max_concurrency"}
    return "memory" not in filesystem.protocol and set(settings) <= harmless


def _rebuilt(array: Any, metadata: Any, store: Any, kind: Any = zarr.Array) -> Any:
    settings: Any = {"read_missing_chunks": True}  # Whatever this process has configured.
    return kind(zarr.AsyncArray(metadata, StorePath(store, array.path), settings))


class ChunkFiles:
    """The files, each a chunk or a shard, that an array had when it was opened."""

    def __init__(self, array: Any, name: str) -> None:
        self.name, self.url, store = name, _public_url(array), array.store
        self.is_local = self.url is not None and "://" not in self.url
        if self.url and self.is_local:
            store = LocalStore(self.url, read_only=True)
        elif self.url:
            mapper = Store(self.url).filesystem.get_mapper(self.url)
            store = FsspecStore.from_mapper(mapper, read_only=True)
        self.array = _rebuilt(array, array.metadata, store)
        shape = tuple(map(len, array.write_chunk_sizes))
        places = list(np.ndindex(shape))
        with reaching(name):
            if self.url:
                found = stamps_under(Store(self.url), self._folder, self.paths(places))
            else:
                found = _requests(lambda place: self._file(place).exists(), places)
        self.stamps = np.array(found, np.uint32).reshape(shape)

    def _file(self, place: tuple[int, ...]) -> Any:
        return self.array.store_path / self.array.metadata.encode_chunk_key(place)

    @property
    def _folder(self) -> str:
        root = self.url if self.is_local else self.array.store.path
        return f"{root}/{self.array.path}".rstrip("/")

    def unchanged(self, places: Sequence[tuple[int, ...]]) -> AbstractContextManager[None]:
        """Check these files. An array without a URL needs no check, since it is copied at once."""
        if self.url is None:
            return nullcontext()
        expected = [self.stamps[place] for place in places]
        return unchanged(self.name, Store(self.url), self.paths(places), expected)

    def paths(self, places: Iterable[tuple[int, ...]]) -> list[str]:
        folder, key = self._folder, self.array.metadata.encode_chunk_key
        return [f"{folder}/{key(place)}" for place in places]

    def absence(self) -> list[str]:
        """Return a note that names the absent chunks, if there are or may be any."""
        array, absent = self.array, self.stamps == ABSENT
        fill = array.fill_value or 0
        sharding = _sharding(getattr(array.metadata, "codecs", ()))
        if sharding and (len(array.metadata.codecs) > 1 or _sharding(sharding.codecs)):
            return [absence_note(self.name, fill)]  # No index can be read on its own.
        if sharding:
            absent = self._absent_in_shards(sharding)
        note = absence_note(self.name, fill, absent, array.read_chunk_sizes)
        return [note] if absent.any() else []

    def _absent_in_shards(self, sharding: Any) -> Any:
        array, inner = self.array, sharding.chunk_shape
        absent = np.ones(tuple(map(len, array.read_chunk_sizes)), bool)
        grid: Any = ChunkGrid.from_metadata(array.metadata)
        checksums = 4 * (len(sharding.index_codecs) - 1)
        at_start = sharding.index_location == "start"

        async def mark(place: tuple[int, ...]) -> None:
            shape = (np.array(grid[place].codec_shape) // inner).tolist()  # Also past the edge.
            size = 16 * math.prod(shape) + checksums
            part = RangeByteRequest(0, size) if at_start else SuffixByteRequest(size)
            file = self._file(place)
            raw = b"" if (buffer := await file.get(byte_range=part)) is None else buffer.to_bytes()
            if len(raw) < size:
                raise EOFError(f"the shard {file.path} has no index")
            raw = raw[:size] if at_start else raw[-size:]  # A server may send the whole file.
            offsets = np.frombuffer(raw, np.int64, 2 * math.prod(shape))[::2].reshape(shape)
            bounds = zip(grid[place].slices, inner, shape, strict=True)
            target = absent[tuple(slice(x.start // n, x.start // n + m) for x, n, m in bounds)]
            target[...] = offsets[tuple(map(slice, target.shape))] == -1

        places = list(map(tuple, np.argwhere(self.stamps != ABSENT).tolist()))
        with reaching(self.name):
            patiently(_requests, mark, places)
        return absent


def _requests(request: Callable[[Any], Awaitable[Any]], places: Iterable[Any]) -> list[Any]:
    """A store's connections belong to Zarr's event loop, to which only `sync` leads."""

    async def together(batch: Iterable[Any]) -> list[Any]:
        return await asyncio.gather(*map(request, batch))

    batches = itertools.batched(places, REQUESTS_AT_ONCE, strict=False)
    return [answer for batch in batches for answer in sync(together(batch))]


def _sharding(codecs: Iterable[Any]) -> Any:
    return next((codec for codec in codecs if isinstance(codec, ShardingCodec)), None)


def with_gaps(array: Any) -> Any:
    """The same array as floats, in which a chunk that is not stored reads as NaN."""
    metadata, dtype = array.metadata, gapped_dtype(array.dtype)
    changes: dict[str, Any] = {"fill_value": np.nan}
    if array.dtype.kind != "f":
        kind = parse_dtype(dtype, zarr_format=metadata.zarr_format)
        if metadata.zarr_format == 2:
            cast = numcodecs.AsType(array.dtype, dtype)
            changes |= {"dtype": kind, "filters": (cast, *(metadata.filters or ()))}
        else:
            cast = _AsFloat(metadata.data_type, metadata.fill_value)
            changes |= {"data_type": kind, "codecs": _innermost(cast, metadata.codecs)}
    gapped = _rebuilt(array, dataclasses.replace(metadata, **changes), array.store, _Gapped)
    gapped.original = array
    return gapped


class _Gapped(zarr.Array[Any]):
    original: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return with_gaps, (self.original,)  # Shards pickle only the codecs that Zarr knows.


def _innermost(cast: Any, codecs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Put a codec inside any shards, which are filled before the codecs around them see them."""
    if not (sharding := _sharding(codecs)):
        return cast, *codecs
    inside = dataclasses.replace(sharding, codecs=_innermost(cast, sharding.codecs))
    return tuple(inside if codec is sharding else codec for codec in codecs)


@dataclasses.dataclass(frozen=True)
class _AsFloat(ArrayArrayCodec):
    stored: Any
    fill_value: Any
    is_fixed_size = True

    def resolve_metadata(self, chunk_spec: Any) -> Any:
        return dataclasses.replace(chunk_spec, dtype=self.stored, fill_value=self.fill_value)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        return int(input_byte_length // chunk_spec.dtype.item_size * self.stored.item_size)

    def to_dict(self) -> dict[str, Any]:
        return {"name": "as-float"}

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        return chunk_data.astype(chunk_spec.dtype.to_native_dtype())
