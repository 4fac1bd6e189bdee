"""Numbers the nodes of an edge list in the order of their ids. No process holds all the ids.

Whole numbers that lie close together are marked in a bitmap, in which a node's number is the count
of the bits before its own. All other ids go through a sample sort (Frazer and McKellar, 1970).
"""

import itertools
import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.engine.shuffle import Records, reduce_at, shuffle
from distcluster.io.ids import KeptIds, keep_ids
from distcluster.io.keeping import stacked
from distcluster.io.options import listing
from distcluster.io.tables import cells
from distcluster.io.tables.columns import Table
from distcluster.storage.rows import (
    BLOCKS_TO_SHARE,
    MAX_BLOCK_ROWS,
    Grid,
    JoinedRows,
    Rows,
    Span,
    StackedRows,
    constant,
)

TEXT = pa.large_string()
WORD_BITS = 64
MOST_BITS_PER_EDGE = 64  # Then the bitmap and its counts are as large as the edges themselves.
MOST_JOINED = 8  # Blocks that are marked together name a word once, and still take only 16 MB.
MOST_FLAGS_PER_ID = 16  # A byte for each possible id then takes no more than sorting does.
SAMPLE_STRIDE = 4099  # A prime, so that no pattern in the order of the ids lines up with it.
SAMPLES_PER_BUCKET = 64  # Buckets of about 260,000 ids, which differ in size by about an eighth.
BYTES_PER_ID = 100  # In a task: the id, its entry in a hash table, its records and its number.
MOST_STRAY_WORDS = 4  # As many as a repeated header and a footer put among numbers.
PLACES = 2**32  # More than a piece has ids, so that one number can name a piece and a place in it.


def in_blocks(keep: Keeper, values: Array) -> Rows:
    """Keep values in parts, since a part is read whole for any block that needs some of it."""
    return StackedRows([keep(values[a:b]) for _, a, b in Grid(len(values), MAX_BLOCK_ROWS)])


@dataclass(frozen=True)
class Ends:
    """The ids at both ends of some edges, as the task that read them has kept them."""

    values: Rows
    """(b, 2) the ids or, if they are text, their places in `texts`."""
    kind: Any
    sample: Any
    texts: Rows | None = None
    low: int = 0
    high: int = 0
    numeric: bool = True
    """Whether all are numbers, if only in their looks."""

    @classmethod
    def of(cls, keep: Keeper, batch: Any, names: Sequence[str]) -> Ends:
        ends = [_ids(batch[name], name) for name in names]
        if ends[0].type != ends[1].type or ends[0].type == TEXT:
            ends = _whole_if_possible([x.cast(TEXT) for x in ends])
        if (kind := ends[0].type) != TEXT:
            values = np.column_stack([x.to_numpy() for x in ends])
            low, high = int(values.min()), int(values.max())
            sample = pa.array(values.ravel()[::SAMPLE_STRIDE].copy())
            values = values.astype(np.int32) if max(-low, high) < 2**31 else values
            return cls(in_blocks(keep, values), kind, sample, low=low, high=high)
        coded = pa.concat_arrays(ends).dictionary_encode()
        texts, values = coded.dictionary, coded.indices.to_numpy().reshape(2, -1).T.copy()
        sample = texts.take(np.arange(0, len(texts), SAMPLE_STRIDE))
        numeric = all(
            pc.match_substring_regex(x, cells.NUMBER).false_count == 0 for x in (sample, texts)
        )
        return cls(in_blocks(keep, values), kind, sample, keep(_as_block(texts)), numeric=numeric)

    def distinct(self, kind: Any) -> Any:
        """Each id once, as this type."""
        if self.texts:
            return _as_arrow(self.texts.whole())
        values = np.sort(self.values.whole(), axis=None)  # Far quicker than a hash table.
        return pa.array(values[np.r_[True, values[1:] != values[:-1]]]).cast(kind)

    def replaced(self, numbers: Array) -> Array:
        """The ends, with one of these numbers in the place of each of the `distinct` ids."""
        if self.texts:
            return np.asarray(numbers.take(self.values.whole()))
        coded = pa.array(self.values.whole().ravel()).dictionary_encode()
        (found := np.empty_like(numbers))[np.argsort(coded.dictionary.to_numpy())] = numbers
        return np.asarray(found.take(coded.indices.to_numpy().reshape(-1, 2)))


def _ids(column: Any, name: str) -> Any:
    """Integers or text."""
    ids = cells.decoded(column)
    if cells.is_text(ids.type):
        ids = pc.utf8_trim_whitespace(ids)
    if (row := pc.index(cells.blank(ids), True).as_py()) >= 0:
        raise cells.CellError(row, f"the node in column {name!r} is missing.")
    try:
        if cells.is_number(ids.type):
            return ids if ids.type == pa.uint64() else ids.cast(pa.int64())
        return ids.cast(TEXT)
    except pa.ArrowException:
        raise cells.CellError(
            0, f"column {name!r} holds {ids.type} values, but node ids are whole numbers or text."
        ) from None


def _whole_if_possible(ends: list[Any]) -> list[Any]:
    """Text of up to 18 digits that comes back the same from an integer: "7", but not "007"."""
    with suppress(pa.ArrowInvalid):
        ends[0][:1].cast(pa.int64())  # Arrow is slow to fail on a whole column of words.
        numbers = [x.cast(pa.int64()) for x in ends]
        short = all(abs(x.as_py()) < 10**18 for y in numbers for x in pc.min_max(y).values())
        if short and [x.cast(TEXT) for x in numbers] == ends:
            return numbers
    return ends


def _as_block(ids: Any) -> Block:
    """Text travels as a sparse matrix, whose rows are its strings and whose values their bytes."""
    if ids.type != TEXT:
        return ids.to_numpy()
    offsets = np.frombuffer(ids.buffers()[1], np.int64, len(ids) + 1, 8 * ids.offset)
    letters = np.frombuffer(ids.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
    parts = letters, np.zeros(len(letters), np.int32), (offsets - offsets[0]).astype(np.int32)
    return sp.csr_array(parts, shape=(len(ids), 1))


def _as_arrow(block: Block) -> Any:
    if not sp.issparse(block):
        return pa.array(block)
    buffers = map(pa.py_buffer, (block.indptr.astype(np.int64), block.data))
    return pa.LargeStringArray.from_buffers(block.shape[0], *buffers)


def number_nodes(
    pieces: Sequence[Ends], table: Table, runtime: Runtime
) -> tuple[Rows, list[KeptIds]]:
    """Return the edges as pairs of node numbers, and the nodes' ids in parts."""
    kinds, edges = {x.kind for x in pieces}, sum(x.values.shape[0] for x in pieces)
    low, high = min(x.low for x in pieces), max(x.high for x in pieces)
    if len(kinds) > 1:
        kinds = {TEXT if TEXT in kinds or high >= 2**63 else pa.int64()}
    (kind,) = kinds
    # Every process holds the bitmap and its counts, which take two bits for each possible id.
    if kind == TEXT or high - low > min(MOST_BITS_PER_EDGE * edges, runtime.budget.half):
        return _by_sorting(pieces, kind, table, runtime)
    first = kind.to_pandas_dtype()(low)
    offsets = [x.values.map(partial(_offsets, first), dtype=np.int64) for x in pieces]
    return _by_bitmap(StackedRows(offsets), first, high - low + 1, runtime)


def _offsets(first: Any, ids: Array) -> Array:
    offsets: Array = np.subtract(ids, first, dtype=first.dtype, casting="unsafe")
    return offsets.view(np.int64)


def _by_bitmap(
    offsets: Rows, first: Any, possible: int, runtime: Runtime
) -> tuple[Rows, list[KeptIds]]:
    joined = JoinedRows(offsets, int(np.clip(len(offsets.grid) // BLOCKS_TO_SHARE, 1, MOST_JOINED)))
    # Every source may mark every word of a target, and one task takes in all those marks.
    grid = Grid.of(-(-possible // WORD_BITS), max(WORD_BITS, len(joined.grid)))
    clear, marks = constant(0, grid, np.uint64), partial(_marks, possible)
    bitmap = reduce_at(runtime, "find nodes", np.bitwise_or, clear, marks, joined)
    kernel = partial(_marked, runtime.keeper(len(grid)), first)
    nodes = runtime.run("list nodes", kernel, grid, bitmap, merge=operator.add)
    starts = list(itertools.accumulate((sum(x.rows) for x in nodes), initial=0))
    if starts[-1] == possible:
        return stacked([offsets], runtime, "rows"), nodes
    counted = runtime.allocate(grid, (2,), np.uint64)
    runtime.run("count nodes", partial(_with_counts, starts), grid, bitmap, into=[counted])
    pairs = runtime.allocate(offsets.grid, (2,), np.int64, "rows")
    runtime.run("number nodes", _bits_before, offsets, runtime.halo(counted), into=[pairs])
    return pairs, nodes


def _word_and_bit(offsets: Array) -> tuple[Array, Array]:
    return offsets >> 6, np.uint64(1) << (offsets & WORD_BITS - 1).view(np.uint64)


def _marks(possible: int, offsets: Array) -> tuple[Array, Array]:
    if possible > MOST_FLAGS_PER_ID * offsets.size:
        return _word_and_bit(np.sort(offsets, axis=None))  # Far quicker than sorting records.
    flags = np.zeros(possible + -possible % WORD_BITS, bool)
    flags[offsets] = True
    words = np.packbits(flags, bitorder="little").view(np.uint64)
    return np.flatnonzero(words), words[words > 0]


def _marked(keep: Keeper, first: Any, span: Span, words: Array) -> list[KeptIds]:
    offsets = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
    ids = first + (offsets + WORD_BITS * span.start).view(first.dtype)
    return [keep_ids(pa.array(ids), keep)]


def _with_counts(starts: list[int], span: Span, words: Array) -> Array:
    counts = np.bitwise_count(words)
    return np.column_stack([words, starts[span.number] + counts.cumsum() - counts])


def _bits_before(offsets: Array, counted: Halo) -> Array:
    word, bit = _word_and_bit(offsets)
    found = counted[word]
    numbers: Array = found[..., 1] + np.bitwise_count(found[..., 0] & bit - 1)
    return numbers.view(np.int64)


class _Bucket(NamedTuple):
    """The nodes between two splitters."""

    nodes: KeptIds
    answers: Rows
    """(r, 2) for each request: where it came from, and the number of its node in this bucket."""
    words: list[str]
    """The first few ids that look like no number."""


def _by_sorting(
    pieces: Sequence[Ends], kind: Any, table: Table, runtime: Runtime
) -> tuple[Rows, list[KeptIds]]:
    """Each piece sends its distinct ids to buckets, which sort them and send their numbers back."""
    guessed = kind == TEXT and not table.typed
    order = pa.float64() if guessed and all(x.numeric for x in pieces) else kind
    sample = pa.concat_arrays([x.sample.cast(kind).cast(order) for x in pieces]).sort()
    splitters = sample[::SAMPLES_PER_BUCKET].unique()[1:]
    buckets, sources = Grid(len(splitters) + 1, 1), Grid(len(pieces) * PLACES, PLACES)
    most = 2 * max(SAMPLE_STRIDE * SAMPLES_PER_BUCKET, *(x.values.shape[0] for x in pieces))
    run = partial(runtime.run, task_bytes=BYTES_PER_ID * most)
    send = partial(shuffle, runtime, task_bytes=BYTES_PER_ID * most)

    requests = send("find nodes", partial(_ask, pieces, kind, splitters), sources, targets=buckets)
    sort = partial(_sort, runtime.keeper(2 * len(buckets)), order, guessed, table.name)
    done = run("sort nodes", sort, requests, grid=buckets, merge=operator.add)
    starts = list(itertools.accumulate((sum(x.nodes.rows) for x in done), initial=0))
    words = [word for bucket in done for word in bucket.words]
    if 0 < len(words) <= min(MOST_STRAY_WORDS, starts[-1] // 10):
        raise ValueError(
            f"{table.name} has numbers for nodes, but also {listing(words)}. Remove those lines, "
            "or if they are edges, save the list as Parquet."
        )
    answers = send("number nodes", partial(_answer, done, starts), buckets, targets=sources)
    number = partial(_numbered, runtime.keeper(len(pieces)), pieces)
    pairs = run("number nodes", number, sources, answers, merge=operator.add)
    return stacked(pairs, runtime, "rows"), [x.nodes for x in done]


def _ask(pieces: Sequence[Ends], kind: Any, splitters: Any, span: Span) -> Records:
    ids = pieces[span.number].distinct(kind)
    buckets = pc.search_sorted(splitters, ids.cast(splitters.type), side="right")
    places = span.start + np.arange(len(ids))
    return [buckets.to_numpy().astype(np.int32), places, _as_block(ids)]


def _sort(keep: Keeper, order: Any, guessed: bool, name: str, requests: Records) -> list[_Bucket]:
    coded = _as_arrow(requests[2]).dictionary_encode()
    ids, words = coded.dictionary, []
    ranked = pc.sort_indices(ids).to_numpy()
    if order != ids.type:  # Numbers in text go by their value.
        ranked = ranked[np.argsort(ids.take(ranked).cast(order).to_numpy(), kind="stable")]
        _require_one_spelling(ids.take(ranked), name)
    ids, numbers = ids.take(ranked), np.empty(len(ids), np.int64)
    numbers[ranked] = np.arange(len(ids))
    if guessed:
        words = ids.filter(pc.invert(pc.match_substring_regex(ids, cells.NUMBER_LIKE)))
        words = words[: MOST_STRAY_WORDS + 1].to_pylist()
    answers = np.column_stack([requests[1], numbers[coded.indices.to_numpy()]])
    return [_Bucket(keep_ids(ids, keep), keep(answers), words)]


def _require_one_spelling(ids: Any, name: str) -> None:
    values = ids.cast(pa.float64()).to_numpy()
    floats = pc.match_substring_regex(ids, r"\.0*$|[eE]\+").to_numpy(zero_copy_only=False)
    if (twice := (values[1:] == values[:-1]) & (floats[1:] | floats[:-1])).any():
        both = ids.slice(int(twice.argmax()), 2).to_pylist()
        raise ValueError(f"{name} writes one node in two ways: {listing(both)}. Use one of them.")


def _answer(buckets: Sequence[_Bucket], starts: list[int], span: Span) -> Records:
    places, numbers = buckets[span.number].answers.whole().T
    return [places, numbers + starts[span.number]]


def _numbered(keep: Keeper, pieces: Sequence[Ends], span: Span, answers: Records) -> list[Rows]:
    numbers = np.empty(len(answers[0]), np.int64)
    numbers[answers[0] - span.start] = answers[1]
    return [in_blocks(keep, pieces[span.number].replaced(numbers))]
