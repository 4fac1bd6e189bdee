"""Moves records between blocks, with a number of requests that grows only as the blocks do."""

import io
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.engine.job import Input, Sink, grid_of
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper, LazyFolder, identity
from distcluster.storage.rows import (
    Grid,
    MappedRows,
    MemoryRows,
    Rows,
    Span,
    size_of,
    slice_rows,
    stack,
)
from distcluster.storage.zarr_rows import seal, unseal

type Records = Sequence[Block]
"""Columns of equal length. The first has the row that each record is going to."""

MOST_SECTIONS = 64  # With more targets, a second round costs less than so many small requests.


def shuffle(
    runtime: Runtime,
    name: str,
    kernel: Callable[..., Records],
    *inputs: Input,
    targets: Grid,
    into: Sequence[Sink] = (),
    task_bytes: float = 0,
) -> Input:
    """Send the records that a kernel makes of each block to the blocks of `targets`.

    The result is an input that gives a target block its records, in the order of their sources.
    With `into`, the kernel returns a tuple of the records and a block for each of those outputs.
    Each round sorts them by one more digit of the block's number, as a radix sort does.
    """
    rounds = max(1, math.ceil(math.log(len(targets), MOST_SECTIONS)))
    base = math.ceil(len(targets) ** (1 / rounds))
    batches = _Batches(runtime, targets, base, base ** (rounds - 1), len(grid_of(inputs[0])))
    grid = grid_of(inputs[0])
    runtime.run(name, kernel, *inputs, into=[batches, *into], grid=grid, task_bytes=task_bytes)
    while batches.width > 1:
        finer = _Batches(runtime, targets, base, batches.width // base, -(-batches.count // base))
        grid = Grid(-(-len(targets) // batches.width) * finer.count, 1)
        runtime.run("shuffle", identity, batches, into=[finer], grid=grid, task_bytes=task_bytes)
        batches = finer
    return batches


class _Batches:
    """Files of records in `base` sections, of which each is for `width` target blocks.

    There are `count` files for each run of `base * width` targets. As an input it gives a target
    all its records or, until the width is 1, one section from each of `base` files.
    """

    def __init__(self, runtime: Runtime, targets: Grid, base: int, width: int, count: int) -> None:
        self.step, self.base, self.width, self.count = targets.step, base, width, count
        self.in_memory = runtime.holds(Grid(max(count, len(targets)), 1))
        self._pool, self._folder = runtime.pool, LazyFolder(runtime.folder)
        self._held: dict[int, list[Records]] = {}

    def has(self, span: Span) -> bool:
        return False

    def put(self, span: Span, columns: Records) -> None:
        edges: Any = [0, len(columns[0])]
        if self.base > 1:
            digits = (columns[0] // (self.step * self.width) % self.base).astype(np.uint8)
            order = np.argsort(digits, kind="stable")
            columns = [take_rows(column, order) for column in columns]
            edges = np.searchsorted(digits[order], np.arange(self.base + 1))
        sections = [[slice_rows(x, *ends) for x in columns] for ends in itertools.pairwise(edges)]
        if self.in_memory and self._pool.charge(self, sum(map(size_of, columns))):
            self._held[span.number] = list(sections)
            return
        chunks = [seal(_pack(section)) for section in sections]
        sizes = [self._index_bytes, *(len(data) + len(checksum) for data, checksum in chunks)]
        index = seal(np.cumsum(sizes, dtype=np.int64))
        self._folder().write(str(span.number), list(itertools.chain(index, *chunks)))

    def block(self, span: Span) -> list[Block]:
        fan_in = self.base if self.width > 1 else self.count
        section, part = divmod(span.number, -(-self.count // fan_in))
        run, digit = divmod(section, self.base)
        files = range(run * self.count, (run + 1) * self.count)[part * fan_in :][:fan_in]
        sections = [self._section(file, digit) for file in files]
        return [stack(column) for column in zip(*sections, strict=True)]

    @property
    def _index_bytes(self) -> int:
        return 8 * (self.base + 1) + 4

    def _section(self, file: int, digit: int) -> Records:
        if file in self._held:
            return self._held[file][digit]
        index = unseal(self._folder(), str(file), 0, self._index_bytes).view(np.int64)
        start, stop = index[digit : digit + 2].tolist()
        return _unpack(unseal(self._folder(), str(file), start, stop - start))


def _pack(records: Records) -> Array:
    file = io.BytesIO()
    np.save(file, [x.shape[1] if sp.issparse(x) else -1 for x in records])
    for column in records:
        for part in (
            (column.data, column.indices, column.indptr) if sp.issparse(column) else [column]
        ):
            np.save(file, part)
    return np.frombuffer(file.getbuffer(), np.uint8)


def _unpack(raw: Array) -> Records:
    file, records = io.BytesIO(raw.data), []
    for width in np.load(file):
        parts = tuple(np.load(file) for _ in range(1 if width < 0 else 3))
        records.append(parts[0] if width < 0 else sp.csr_array(parts, (len(parts[2]) - 1, width)))
    return records


def take_rows(block: Block, index: Array) -> Block:
    return block[index] if sp.issparse(block) else np.take(block, index, axis=0)


def take(runtime: Runtime, rows: Rows, index: Rows, grid: Grid | None = None) -> Rows:
    """Return `rows[index]`, reading each block once however the index jumps about."""
    grid = grid or Grid(index.shape[0], min(index.shape[0], rows.grid.step))
    taken = runtime.allocate(grid, rows.shape[1:], rows.dtype, sparse=rows.sparse)
    if len(rows.grid) == 1:
        rows = runtime.cached(rows)
    if isinstance(rows, MemoryRows) or (runtime.holds(rows.grid) and _is_at_hand(rows)):
        runtime.run("reorder", partial(_from_whole, rows), index, into=[taken])
        return taken
    requests = shuffle(runtime, "reorder", _ask, index.grid, index, targets=rows.grid)
    answers = shuffle(runtime, "reorder", _answer, rows.grid, rows, requests, targets=grid)
    runtime.run("reorder", _in_order, answers, into=[taken])
    return taken


def _is_at_hand(rows: Rows) -> bool:
    if isinstance(rows, MappedRows):
        return all(map(_is_at_hand, rows.sources))
    return isinstance(rows, MemoryRows)


def _from_whole(rows: Rows, index: Array) -> Block:
    if isinstance(rows, MappedRows):
        return rows.function(*(_from_whole(source, index) for source in rows.sources))
    return take_rows(rows.whole(), index)


def _ask(span: Span, index: Array) -> Records:
    return [index, np.arange(span.start, span.stop)]


def _answer(span: Span, block: Block, requests: Records) -> Records:
    return [requests[1], take_rows(block, requests[0] - span.start)]


def _in_order(records: Records) -> Block:
    return take_rows(records[1], np.argsort(records[0], kind="stable"))


def argsort(runtime: Runtime, keys: Rows, counts: Array) -> Rows:
    """The stable order of small integers, of which there are `counts[key]` each."""
    send = partial(_to_first_place, np.cumsum(counts) - counts)
    sent = shuffle(runtime, "sort", send, keys.grid, keys, targets=keys.grid)
    kernel = partial(_sorted, runtime.keeper(len(keys.grid)))
    pieces = runtime.run("sort", kernel, sent, merge=operator.add, grid=keys.grid)
    return runtime.joined(pieces, keys.grid)


def _to_first_place(starts: Array, span: Span, keys: Array) -> Records:
    return [starts[keys], np.arange(span.start, span.stop)]


def _sorted(keep: Keeper, records: Records) -> list[Rows]:
    return [keep(_in_order(records))]


def reduce_at(
    runtime: Runtime,
    name: str,
    ufunc: np.ufunc,
    start: Rows,
    kernel: Callable[..., tuple[Array, Array]],
    *inputs: Input,
) -> Rows:
    """As `ufunc.at(start, places, values)`, for the places and values that each block yields."""
    send = partial(_reduced_locally, ufunc, kernel)
    received = shuffle(runtime, name, send, *inputs, targets=start.grid)
    result = runtime.allocate(start.grid, (), start.dtype)
    runtime.run(name, partial(_reduce, ufunc), start.grid, start, received, into=[result])
    return result


def _reduced_locally(
    ufunc: np.ufunc, kernel: Callable[..., tuple[Array, Array]], *blocks: Any
) -> Records:
    """One record for each place, or a place that all blocks name would swamp its target."""
    places, values = kernel(*blocks)
    order = np.argsort(places, kind="stable")
    firsts = np.flatnonzero(np.diff(places[order], prepend=-1))
    return [places[order[firsts]], ufunc.reduceat(values[order], firsts)]


def _reduce(ufunc: np.ufunc, span: Span, start: Array, records: Records) -> Array:
    ufunc.at(result := start.copy(), records[0] - span.start, records[1])
    return result
