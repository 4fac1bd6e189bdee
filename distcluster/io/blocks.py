"""The one form that blocks leave the readers in, and rows put together from other rows."""

import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Block
from distcluster.io.options import flag
from distcluster.storage.rows import Grid, Rows, Span, grid_for, overlaps, stack


def plain_dtype(dtype: Any, what: str) -> np.dtype[Any]:
    """The dtype that values of this one are handed over in."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise ValueError(f"{what} holds values of type {dtype}, which are not real numbers.")
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    # Zarr cannot hold extended precision.
    return np.dtype(f"{dtype.kind}{min(dtype.itemsize, 8)}")


def gapped_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A dtype that holds the values of this one, and NaN."""
    return np.result_type(dtype, np.float32)


def plain(block: Any, dtype: np.dtype[Any]) -> Block:
    """Make a block an ndarray or a canonical CSR array, copying it only if it must change."""
    if hasattr(block, "tocsr"):
        block = sp.csr_array(block.tocsr()).astype(dtype, copy=False)
        if not block.has_canonical_format:
            block = block.copy()
            block.sum_duplicates()
        return block
    if np.ma.is_masked(block):
        return np.ma.filled(block.astype(gapped_dtype(dtype)), np.nan)
    return np.asarray(block, dtype)


def check_shape(shape: tuple[int, ...], what: str) -> None:
    if len(shape) > 2:
        raise ValueError(
            f"{what} has shape {shape}. Say which dimensions hold the features with "
            f"{flag('feature_dims')}."
        )
    if len(shape) < 2:
        raise ValueError(
            f"{what} has shape {shape}, but rows and columns are needed. Reshape your data to "
            "(n, 1) if it has a single feature."
        )
    if 0 in shape:
        raise ValueError(f"{what} has no {'columns' if shape[0] else 'rows'}.")


def chunk_sizes(shape: Sequence[int], chunks: Sequence[int]) -> list[tuple[int, ...]]:
    """The sizes of the chunks along each axis."""
    return [Grid(*axis).sizes for axis in zip(shape, chunks, strict=True)]


class PerThread(threading.local):
    """What each thread holds from one read to the next. A pickled copy holds nothing."""

    held: Any = None

    def take(self) -> Any:
        held, self.held = self.held, None
        return held

    def __reduce__(self) -> tuple[Any, ...]:
        return PerThread, ()


class CsrRows(Rows):
    """A sparse matrix whose three arrays are read by range."""

    sparse = True
    notes: Sequence[str] = ()
    doubtful = False
    """Whether some indices were not stored, so that a repeated entry is a sign of their loss."""

    def __init__(self, data: Rows, indices: Rows, indptr: Rows, width: int) -> None:
        self.parts = data, indices, indptr
        self.shape, self.dtype = (indptr.shape[0] - 1, width), data.dtype
        self.nnz = data.shape[0]
        self.grid = grid_for(self.shape, self.nnz)
        self.in_memory = any(part.in_memory for part in self.parts)

    def read(self, start: int, stop: int) -> Block:
        indptr = self.parts[2].read(start, stop + 1)
        first, last, shape = int(indptr[0]), int(indptr[-1]), (stop - start, self.shape[1])
        if (indptr == first).all():
            return sp.csr_array(shape, dtype=self.dtype)
        try:
            if not 0 <= first < last <= self.nnz:
                raise ValueError("indptr is out of range")
            data, indices = (part.read(first, last) for part in self.parts[:2])
            block = sp.csr_array((data, indices, indptr - first), shape=shape)
            block.check_format()  # Compiled kernels trust the indices.
            block_in_order = plain(block, self.dtype)
            if self.doubtful and block_in_order.nnz < last - first:
                raise ValueError("chunks of its indices are not stored")
        except ValueError as error:
            raise ValueError(
                f"The sparse matrix is damaged in rows {start:,} to {stop:,}: {error}."
            ) from None
        return block_in_order


class TiledRows(Rows):
    """Bands of rows, one under another, each made of tiles that lie side by side."""

    def __init__(self, bands: Sequence[Sequence[Rows]]) -> None:
        self.bands = bands
        self.edges = list(itertools.accumulate((band[0].shape[0] for band in bands), initial=0))
        self.shape = self.edges[-1], sum(tile.shape[1] for tile in bands[0])
        tiles = list(itertools.chain(*bands))
        self.dtype, self.sparse = np.result_type(*{tile.dtype for tile in tiles}), tiles[0].sparse
        self.in_memory = any(tile.in_memory for tile in tiles)
        nnz = sum(tile.nnz for tile in tiles if isinstance(tile, CsrRows))
        self.grid = grid_for(self.shape, nnz if self.sparse else None)

    def read(self, start: int, stop: int) -> Block:
        return stack([self._band(*part) for part in overlaps(self.edges, start, stop)])

    def part(self, rows: slice, columns: slice) -> Block:
        edges = list(itertools.accumulate((x.shape[1] for x in self.bands[0]), initial=0))
        across = list(overlaps(edges, columns.start, columns.stop))
        return np.block(
            [
                [self.bands[i][j].part(slice(top, bottom), slice(*ends)) for j, *ends in across]
                for i, top, bottom in overlaps(self.edges, rows.start, rows.stop)
            ]
        ).astype(self.dtype, copy=False)

    def _band(self, number: int, start: int, stop: int) -> Block:
        tiles = [x.read(start, stop).astype(self.dtype, copy=False) for x in self.bands[number]]
        if len(tiles) == 1:
            return tiles[0]
        return sp.hstack(tiles, format="csr") if self.sparse else np.hstack(tiles)

    def expect(self, span: Span) -> None:
        for number, start, stop in overlaps(self.edges, span.start, span.stop):
            for tile in self.bands[number]:
                tile.expect(Span(span.number, start, stop))
