"""Rows in Zarr 3 arrays: one uncompressed, checksummed chunk for each block.

Chunks are read and written directly. The zarr library takes twice as long over a pass, and reads
a missing chunk as zeros. It opens everything written here.
"""

import functools
import json
from typing import Any

import numpy as np
import scipy.sparse as sp
from crc32c import crc32c
from numpy.typing import DTypeLike

from distcluster.arrays import Array, Block
from distcluster.storage.rows import BlockRows, Grid, Span
from distcluster.storage.store import Store


class DamagedStoreError(OSError):
    """Something that distcluster stored is missing, cut short or corrupted."""


def seal(*pieces: Array) -> list[Any]:
    """Return the buffers of a chunk: the bytes of its pieces, then their CRC-32C."""
    raw = [np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data for piece in pieces]
    checksum = functools.reduce(lambda before, part: crc32c(part, before), raw, 0)
    return [*raw, checksum.to_bytes(4, "little")]


def unseal(store: Store, name: str, start: int = 0, size: int | None = None) -> Array:
    """Read the bytes of a chunk, and check them."""
    try:
        raw = store.read(name, start, size)
    except FileNotFoundError:
        raise DamagedStoreError(f"The chunk {store.url}/{name} is missing.") from None
    # Four zero bytes are a valid empty chunk, so callers also check the length.
    if len(raw) < 4 or crc32c(raw[:-4].data) != int.from_bytes(raw[-4:].tobytes(), "little"):
        raise DamagedStoreError(f"The chunk {store.url}/{name} is cut short or corrupted.")
    return raw[:-4]


def write_node(store: Store, node_type: str, **metadata: Any) -> None:
    document = {"zarr_format": 3, "node_type": node_type, **metadata}
    store.write("zarr.json", [json.dumps(document, indent=1).encode()])


class StoredRows(BlockRows):
    """Rows in a store."""

    def __init__(self, store: Store, grid: Grid, tail: tuple[int, ...], dtype: DTypeLike) -> None:
        self.store, self.grid = store, grid
        self.shape, self.dtype = (grid.n, *tail), np.dtype(dtype)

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

    def load(self, span: Span) -> Array:
        raw = unseal(self.store, self._chunk(span))
        if len(raw) != self.grid.step * self.width * self.dtype.itemsize:
            raise DamagedStoreError(f"The chunk {self.store.url}/{self._chunk(span)} is cut short.")
        return raw.view(self.dtype).reshape(self.grid.step, *self.shape[1:])[
            : span.stop - span.start
        ]

    def put(self, span: Span, block: Block) -> None:
        self.put_pieces(span, [block])

    def put_pieces(self, span: Span, pieces: list[Array]) -> None:
        """Write a block from its successive rows, without first joining them."""
        missing = self.grid.step - sum(map(len, pieces))  # Zarr stores the last chunk at full size.
        pieces = [*pieces, np.zeros((missing, *self.shape[1:]), self.dtype)]
        self.store.write(self._chunk(span), seal(*(np.asarray(x, self.dtype) for x in pieces)))

    def expect(self, span: Span) -> None:
        for chunk in self.grid.covering(span.start, span.stop):
            self.store.expect(self._chunk(chunk))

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
        index = np.int32 if self.shape[1] < 2**31 else np.int64
        dtype = {"indptr": np.int32, "indices": index, "data": self.dtype}[name]
        store = self.store / f"{span.number}.{name}"
        return DenseZarr(store, Grid(size, max(size, 1)), (), dtype)

    def load(self, span: Span) -> Block:
        b = span.stop - span.start
        indptr = self._part(span, "indptr", b + 1).whole()
        if not indptr[-1]:
            return sp.csr_array((b, self.shape[1]), dtype=self.dtype)
        data, indices = (self._part(span, x, int(indptr[-1])).whole() for x in ("data", "indices"))
        return sp.csr_array((data, indices, indptr), shape=(b, self.shape[1]))

    def put(self, span: Span, block: Block) -> None:
        for name in ("data", "indices", "indptr"):
            values = getattr(block, name)
            part = self._part(span, name, len(values))
            for chunk in part.grid:
                part.put(chunk, values)
            part.publish()


def zarr_rows(
    store: Store, grid: Grid, tail: tuple[int, ...], dtype: DTypeLike, sparse: bool = False
) -> StoredRows:
    return (SparseZarr if sparse else DenseZarr)(store, grid, tail, dtype)
