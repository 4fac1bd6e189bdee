"""Moves rows between blocks, in two passes."""

import io
import itertools
import weakref
from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.engine.memory import Pool
from distcluster.engine.runtime import Runtime
from distcluster.storage.rows import Grid, MemoryRows, Rows, Span, size_of, slice_rows, stack
from distcluster.storage.zarr_rows import seal, unseal

Parcel = Sequence[Block]


class Mail:
    """Carries columns of records from each block of one grid to the blocks of another.

    As a pass's output it takes `(target rows, *columns)`. As the next pass's input it gives the
    same, for one target block, in the order of the source blocks.
    """

    def __init__(self, runtime: Runtime, sources: Grid, targets: Grid) -> None:
        self.sources, self.targets, self._store = sources, targets, runtime.folder()
        self._pool: Pool | None = None if runtime.cluster else runtime.pool
        self._held: dict[int, list[Parcel]] = {}

    def has(self, span: Span) -> bool:
        return False

    def put(self, span: Span, columns: Parcel) -> None:
        if len(self.targets) > 1:
            blocks = (columns[0] // self.targets.step).astype(np.min_scalar_type(len(self.targets)))
            order = np.argsort(blocks, kind="stable")
            columns = [_take(column, order) for column in columns]
            edges = np.searchsorted(blocks[order], np.arange(len(self.targets) + 1))
        else:
            edges = np.array([0, len(columns[0])])
        parcels = [[slice_rows(x, *ends) for x in columns] for ends in itertools.pairwise(edges)]
        if self._pool and self._pool.reserve(nbytes := sum(map(size_of, columns))):
            self._held[span.number] = list(parcels)
            weakref.finalize(self, self._pool.give_back, nbytes)
            return
        # One file for each source, since one for each pair of blocks would be too many.
        chunks = [seal(_pack(parcel)) for parcel in parcels]
        sizes = [self._index_bytes, *(len(data) + len(checksum) for data, checksum in chunks)]
        index = seal(np.cumsum(sizes, dtype=np.int64))
        self._store.write(str(span.number), list(itertools.chain(index, *chunks)))

    def block(self, span: Span) -> list[Block]:
        parcels = [self._parcel(source, span.number) for source in range(len(self.sources))]
        return [stack(column) for column in zip(*parcels, strict=True)]

    @property
    def _index_bytes(self) -> int:
        return 8 * (len(self.targets) + 1) + 4

    def _parcel(self, source: int, target: int) -> Parcel:
        if source in self._held:
            return self._held[source][target]
        index = unseal(self._store, str(source), 0, self._index_bytes).view(np.int64)
        start, stop = index[target : target + 2].tolist()
        return _unpack(unseal(self._store, str(source), start, stop - start))


def _pack(parcel: Parcel) -> Array:
    file = io.BytesIO()
    np.save(file, [x.shape[1] if sp.issparse(x) else -1 for x in parcel])
    for column in parcel:
        for part in (
            (column.data, column.indices, column.indptr) if sp.issparse(column) else [column]
        ):
            np.save(file, part)
    return np.frombuffer(file.getbuffer(), np.uint8)


def _unpack(raw: Array) -> Parcel:
    file, parcel = io.BytesIO(raw.data), []
    for width in np.load(file):
        parts = tuple(np.load(file) for _ in range(1 if width < 0 else 3))
        parcel.append(parts[0] if width < 0 else sp.csr_array(parts, (len(parts[2]) - 1, width)))
    return parcel


def _take(block: Block, index: Array) -> Block:
    return block[index] if sp.issparse(block) else np.take(block, index, axis=0)


def take(
    runtime: Runtime, rows: Rows, index: Array, name: str | None = None, grid: Grid | None = None
) -> Rows:
    """Return `rows[index]`, reading each block once however the index jumps about."""
    grid = grid or Grid(len(index), min(len(index), rows.grid.step))
    taken = runtime.allocate(grid, rows.shape[1:], rows.dtype, name, rows.sparse)
    if isinstance(rows, MemoryRows) or len(rows.grid) == 1:
        kernel = partial(_take, rows.whole())
        runtime.on_client().run("reorder", kernel, MemoryRows(index), into=[taken])
        return taken
    targets = np.argsort(index, kind="stable")
    requests = np.column_stack([index[targets], targets])
    edges = np.searchsorted(requests[:, 0], np.arange(len(rows.grid) + 1) * rows.grid.step)
    mail = Mail(runtime, rows.grid, grid)
    send = partial(_send, runtime.share(MemoryRows(requests)), edges)
    runtime.run("reorder", send, rows.grid, rows, into=[mail], grid=rows.grid)
    runtime.run("reorder", _receive, mail, into=[taken])
    return taken


def _send(requests: Rows, edges: Array, span: Span, block: Block) -> Parcel:
    start, stop = edges[span.number : span.number + 2]
    sources, targets = (requests.read(start, stop) if stop > start else np.empty((0, 2), int)).T
    return [targets, _take(block, sources - span.start)]


def _receive(columns: Parcel) -> Block:
    targets, block = columns
    return _take(block, np.argsort(targets))
