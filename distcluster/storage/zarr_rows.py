"""Rows in Zarr 3 arrays: one uncompressed, checksummed chunk for each block.

Chunks are read and written directly. The zarr library takes twice as long over a pass, and reads
a missing chunk as zeros. It opens everything written here.
"""

import contextlib
import functools
import json
import operator
from abc import abstractmethod
from typing import Any

import numpy as np
import scipy.sparse as sp
from crc32c import crc32c
from numpy.typing import DTypeLike

from distcluster.arrays import Array, Block, index_type
from distcluster.storage.rows import BlockRows, Grid, Span
from distcluster.storage.store import Store, read_ahead

CSR_PARTS = ("data", "indices", "indptr")


class DamagedStoreError(OSError):
    """Something that distcluster stored is missing, cut short or corrupted."""


def seal(*pieces: Array) -> list[Any]:
    """Return the buffers of a chunk: the bytes of its pieces, then their CRC-32C."""
    raw = [np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data for piece in pieces]
    checksum = functools.reduce(lambda before, part: crc32c(part, before), raw, 0)
    return [*raw, checksum.to_bytes(4, "little")]


def unseal(store: Store, name: str, start: int = 0, size: int | None = None) -> Array:
    """Read the bytes of a chunk, and check them."""
    return _checked(store, name, start, size)[0]


def _checked(store: Store, name: str, start: int = 0, size: int | None = None) -> tuple[Array, int]:
    try:
        raw = store.read(name, start, size)
    except FileNotFoundError, NotADirectoryError:
        raise DamagedStoreError(f"The chunk {store.url}/{name} is missing.") from None
    # Four zero bytes are a valid empty chunk, so callers also check the length.
    if len(raw) < 4 or crc32c(raw[:-4].data) != (checksum := _checksum_in(raw)):
        raise DamagedStoreError(f"The chunk {store.url}/{name} is cut short or corrupted.")
    return raw[:-4], checksum


def _checksum_in(raw: Array) -> int:
    return int.from_bytes(raw[-4:].tobytes(), "little")


def node_text(node_type: str, **metadata: Any) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": node_type, **metadata}, indent=1).encode()


def write_node(store: Store, node_type: str, **metadata: Any) -> None:
    store.write("zarr.json", [node_text(node_type, **metadata)])


class StoredRows(BlockRows):
    """Rows in a store."""

    checksums: list[int] | None = None
    """Once a record describes the rows, the XOR of the CRCs of each block's chunks.

    They travel with the rows, so no process mistakes what was written here later for them.
    """

    def __init__(self, store: Store, grid: Grid, tail: tuple[int, ...], dtype: DTypeLike) -> None:
        self.store, self.grid = store, grid
        self.shape, self.dtype = (grid.n, *tail), np.dtype(dtype)

    @abstractmethod
    def files(self, span: Span) -> list[str]:
        """The names that a block's files have, if they are there."""

    @abstractmethod
    def _load(self, span: Span) -> tuple[Block, int]:
        """Return a block and its checksum."""

    def load(self, span: Span) -> Block:
        try:
            block, checksum = self._load(span)
            if self.checksums and checksum != self.checksums[span.number]:
                raise DamagedStoreError(f"{self.store.url} holds other values than it did.")
        except DamagedStoreError as error:
            if not self.checksums:
                raise
            raise DamagedStoreError(
                f"{error} This result's source has changed: it was overwritten, removed or damaged."
            ) from None
        return block

    def read_checksums(self) -> list[int]:
        """Look up the checksums of the blocks as they are now, without reading their values."""

        def crc(name: str) -> int:
            try:
                return _checksum_in(self.store.read(name, -4))
            except FileNotFoundError:
                return 0

        def checksum(span: Span) -> int:
            chunks = (name for name in self.files(span) if not name.endswith("zarr.json"))
            return functools.reduce(operator.xor, map(crc, chunks))

        return self.store.each(checksum, self.grid)

    def has(self, span: Span) -> bool:
        try:
            self.load(span)
        except DamagedStoreError:
            return False
        return True

    def publish(self, dimensions: list[str] | None = None) -> None:
        """Write the metadata that other Zarr readers need."""
        write_node(self.store, "group", attributes={"shape": self.shape, "step": self.grid.step})


class DenseZarr(StoredRows):
    """One Zarr array, chunked along its first axis."""

    def _chunk(self, span: Span) -> str:
        return f"c.{span.number}" + ".0" * (len(self.shape) - 1)

    def files(self, span: Span) -> list[str]:
        return [self._chunk(span)]

    def _load(self, span: Span) -> tuple[Array, int]:
        raw, checksum = _checked(self.store, self._chunk(span))
        if len(raw) != self.grid.step * self.width * self.dtype.itemsize:
            raise DamagedStoreError(f"The chunk {self.store.url}/{self._chunk(span)} is cut short.")
        chunk = raw.view(self.dtype).reshape(self.grid.step, *self.shape[1:])
        return chunk[: span.stop - span.start], checksum

    def excerpt(self, start: int, stop: int) -> Block:
        span, size = self.grid.span(start // self.grid.step), self.width * self.dtype.itemsize
        if 2 * (stop - start) <= span.stop - span.start:
            with contextlib.suppress(FileNotFoundError, ValueError):  # `read` says what is wrong.
                part = (start - span.start) * size, (stop - start) * size
                raw = self.store.read(self._chunk(span), *part)
                return raw.view(self.dtype).reshape(stop - start, *self.shape[1:])
        return self.read(start, stop)

    def put(self, span: Span, block: Block) -> None:
        missing = self.grid.step - len(block)  # Zarr stores the last chunk at full size.
        padding = np.zeros((missing, *self.shape[1:]), self.dtype)
        self.store.write(self._chunk(span), seal(np.asarray(block, self.dtype), padding))

    def expect(self, span: Span) -> None:
        if self.store.is_local:
            for chunk in self.grid.covering(span.start, span.stop):
                read_ahead(f"{self.store.url}/{self._chunk(chunk)}")

    def publish(self, dimensions: list[str] | None = None) -> None:
        chunk = [max(size, 1) for size in (self.grid.step, *self.shape[1:])]
        write_node(
            self.store,
            "array",
            shape=self.shape,
            data_type=self.dtype.name,
            chunk_grid={"name": "regular", "configuration": {"chunk_shape": chunk}},
            chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
            # A reader that fills in a lost chunk should not get a plausible value.
            fill_value={"f": "NaN", "i": -1, "b": False}.get(self.dtype.kind, 0),
            codecs=[{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
            dimension_names=dimensions,
            attributes={},
        )


class SparseZarr(StoredRows):
    """A Zarr group with the CSR arrays `<block>.indptr`, `<block>.indices` and `<block>.data`."""

    sparse = True

    def _part(self, span: Span, name: str, size: int) -> DenseZarr:
        dtype = {"indptr": np.int32, "indices": index_type(self.shape[1]), "data": self.dtype}[name]
        store = self.store / f"{span.number}.{name}"
        return DenseZarr(store, Grid(size, max(size, 1)), (), dtype)

    def files(self, span: Span) -> list[str]:
        return [f"{span.number}.{x}/{name}" for x in CSR_PARTS for name in ("c.0", "zarr.json")]

    def _load(self, span: Span) -> tuple[Block, int]:
        def part(name: str, size: int) -> tuple[Array, int]:
            return self._part(span, name, size)._load(Span(0, 0, size))

        shape = span.stop - span.start, self.shape[1]
        indptr, checksum = part("indptr", shape[0] + 1)
        if not indptr[-1]:
            return sp.csr_array(shape, dtype=self.dtype), checksum
        (data, second), (indices, third) = (part(x, int(indptr[-1])) for x in CSR_PARTS[:2])
        return sp.csr_array((data, indices, indptr), shape=shape), checksum ^ second ^ third

    def put(self, span: Span, block: Block) -> None:
        for name in CSR_PARTS:
            values = getattr(block, name)
            part = self._part(span, name, len(values))
            for chunk in part.grid:
                part.put(chunk, values)
            part.publish()


def zarr_rows(
    store: Store, grid: Grid, tail: tuple[int, ...], dtype: DTypeLike, sparse: bool = False
) -> StoredRows:
    return (SparseZarr if sparse else DenseZarr)(store, grid, tail, dtype)
