"""Lays a sample out for the many passes of a search, by how much work each of them is."""

import operator

import numpy as np

from distcluster.arrays import Array
from distcluster.base.em import Data
from distcluster.base.survey import survey
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.kernels.hartigan import Entries
from distcluster.kmeans.kernels.packed import Packed
from distcluster.kmeans.seeding import plus_plus
from distcluster.simd.casts import widen
from distcluster.simd.frame import dense
from distcluster.storage.rows import (
    BLOCK_VALUES,
    Grid,
    MemoryRows,
    Rows,
    regridded,
)

PACKED_WORK = 2**29  # Multiply-adds of a pass, beyond which bounds and threads gain more.
SPARSE_WORK = 2**31  # More, since each block of a shared pass yields dense sums.
DENSE_COLUMNS = 256  # Sparse rows with no more are searched as dense ones, to the same result.
BLOCK_WORK = 2**24  # Multiply-adds that take about as long as starting a task.
LEAST_COLUMNS, COLUMNS_PER_CENTER = 1024, 32  # Sparse ones: enough words to tell a topic by.
OVERHEAD = 16  # The work on each row besides its products, as so many more columns and centres.


def search_work(rows: Rows, k: int) -> int:
    """The multiply-adds of finding each row's nearest of `k` centres."""
    width = min(rows.width, BLOCK_VALUES // rows.grid.step) if rows.sparse else rows.width
    return rows.shape[0] * (OVERHEAD + width) * (OVERHEAD + k)


def sparse_blocks(rows: Rows, k: int) -> int:
    """A block's sums are dense, so it should have about as many entries as they have values."""
    return max(2, len(rows.grid) * (BLOCK_VALUES // 2) // (2 * k * rows.width))


def in_telling_columns(runtime: Runtime, sample: Data, k: int) -> tuple[Data, Array | slice]:
    """Leave out the columns of a sparse sample that vary least. Also returns those that stay.

    Centres are dense, so each rare word would cost a search as much as a common one.
    """
    count = max(LEAST_COLUMNS, COLUMNS_PER_CENTER * k)
    if not sample.rows.sparse or sample.rows.width <= count:
        return sample, slice(None)
    scatter = survey(runtime, *sample).columns.scatter
    kept = np.sort(np.argsort(-scatter, kind="stable")[:count])
    rows = sample.rows.map(operator.itemgetter((slice(None), kept)), tail=(count,))
    # Room for sparse blocks comes with a folder to spill into, which a single one does not need.
    rows = runtime.cached(rows) if len(rows.grid) == 1 else runtime.materialize(rows)
    return Data(rows, sample.weights), kept


def for_many_passes(runtime: Runtime, sample: Data, k: int) -> Data:
    """A sample in blocks that are each worth a task against `k` centres, and kept in memory."""
    rows, n = sample.rows, sample.rows.shape[0]
    # Each block's sums are as large as the centres, so only a long pass gets more than eight.
    work = search_work(rows, k)
    count = min(8 if work < 2**10 * BLOCK_WORK else 16, -(-work // BLOCK_WORK))
    grid = Grid(n, -(-n // (min(count, sparse_blocks(rows, k)) if rows.sparse else count)))
    return Data(*(x and runtime.cached(regridded(x, grid), share=1) for x in sample))  # type: ignore[arg-type]


def for_search(
    runtime: Runtime, sample: Data, k: int, spherical: bool = False, packable: bool = True
) -> tuple[Data, Packed | Entries | None]:
    """A sample in one block and packed for whole runs, unless its passes are worth sharing out."""
    n, sparse = sample.rows.shape[0], sample.rows.sparse and sample.rows.width > DENSE_COLUMNS
    if not packable or search_work(sample.rows, k) > (SPARSE_WORK if sparse else PACKED_WORK):
        return for_many_passes(runtime, sample, k), None
    rows, weights = sample.rows.whole(), sample.weights.whole() if sample.weights else None
    grid = Grid(n, n)
    held = Data(MemoryRows(rows, grid), None if weights is None else MemoryRows(weights, grid))
    if sparse:
        return held, Entries.of(rows, weights)
    return held, Packed.of(dense(widen(rows)), weights, spherical)


def first_centers(
    runtime: Runtime, sample: Data, packed: Packed | Entries | None, k: int, stream: list[int]
) -> Array:
    if isinstance(packed, Packed):
        return packed.seeds(k, np.random.default_rng(stream))
    return plus_plus(runtime, sample, k, stream)[0]
