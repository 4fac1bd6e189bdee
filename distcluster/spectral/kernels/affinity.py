"""Nearest neighbours and affinities between two blocks of float32 rows, dense or sparse."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block, Sparse, aligned
from distcluster.simd import LANES, ROWS_AT_ONCE
from distcluster.simd.frame import padded, squared_distances, squared_lengths
from distcluster.simd.jit import frozen
from distcluster.spectral.kernels import pairs, screening

PANEL_VALUES = 2**16  # The points that are packed at once stay in the second-level cache.
SCREENING_COLUMNS = 48  # From here on, int16 products save more than rounding the rows costs.
NEGLIGIBLE = 1e-30  # Products with less would be subnormal, which is very slow.


def empty_lists(b: int, count: int) -> pairs.Lists:
    shape = b, -(-count // LANES) * LANES
    return aligned(shape, np.float32, np.inf), aligned(shape, np.int32), int(count)


class Nearest:
    """For each of some rows (b, d), the `count` nearest of the points that it has been shown."""

    _scan: Any
    _scratch: Any

    def __init__(self, rows: Block, count: int) -> None:
        self.rows = rows if sp.issparse(rows) else frozen(rows)
        self.lists = empty_lists(rows.shape[0], count)
        self.squares, self.found = self.lists[0][:, :count], self.lists[1][:, :count]
        if sp.issparse(rows):
            self._compressed = _compressed(rows, rows)
        elif (d := rows.shape[1]) >= SCREENING_COLUMNS:
            self._scan, self._scratch = screening.scan, screening.Scratch.of(d)
        else:
            self._scan, self._scratch = pairs.scan, _scratch(d)

    def show(self, chosen: Array, points: Block, first: int) -> None:
        """Compare the chosen rows with points that are numbered from `first`."""
        if not sp.issparse(self.rows):
            self._scan(self.rows, chosen, frozen(points), first, self._scratch, self.lists)
            return
        sums = np.zeros(points.shape[0])
        columns, scratch = (
            _compressed(points.tocsc(), points),
            (sums, padded(sums[None], LANES, np.float32)),
        )
        pairs.scan_sparse(self._compressed, chosen, columns, first, scratch, self.lists)


def gaussian(rows: Block, row_rates: Array, points: Block, point_rates: Array, tile: Array) -> None:
    """Fill the corner of a zeroed `tile` with exp(-|x - y|² rate(x) rate(y))."""
    b, m = rows.shape[0], points.shape[0]
    if sp.issparse(rows):
        values = np.exp(-squared_distances(rows, points) * np.outer(row_rates, point_rates))
        tile[:b, :m] = values * (values > NEGLIGIBLE)
        return
    left = frozen(rows), frozen(row_rates, np.float32), np.arange(b)
    right = frozen(points), padded(point_rates, LANES, np.float32)
    pairs.gaussian_tile(*left, *right, *_scratch(rows.shape[1]), tile)
    tile[:, m:] = 0


def row_hashes(block: Block) -> Array:
    """64 bits for each float32 row, the same for equal rows."""
    b, d = block.shape
    if sp.issparse(block):
        values, columns, indptr = block.data, block.indices, block.indptr
    else:
        values, columns, indptr = block.reshape(-1), np.empty(0), np.arange(b + 1) * d
    hashes = np.empty(b, np.uint64)
    bits = frozen(values).view(np.uint32)
    pairs.hash_rows(bits, frozen(columns, np.int64), frozen(indptr, np.int64), hashes)
    return hashes


def _scratch(d: int) -> tuple[Array, Array]:
    count = min(32, max(1, PANEL_VALUES // (d * LANES)))
    panels = aligned((count, d, LANES), np.float32, None)
    return panels, aligned((ROWS_AT_ONCE, count * LANES), np.float32, None)


def _compressed(matrix: Sparse, rows: Sparse) -> pairs.Compressed:
    places = frozen(matrix.indices, np.int64), frozen(matrix.indptr, np.int64)
    return frozen(matrix.data), *places, squared_lengths(rows)
