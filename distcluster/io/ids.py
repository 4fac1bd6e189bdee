"""Ids of any type, kept exactly."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.io.keeping import stacked
from distcluster.storage.rows import Rows, overlaps

STREAM_ROWS = 2**16  # Looking up one id reads its whole stream.


@dataclass(frozen=True)
class Ids:
    """One column, as Arrow streams laid end to end, which a stage can hold like other rows."""

    name: str
    streams: Rows
    """(words,) uint64"""
    row_edges: list[int]
    word_edges: list[int]

    def __len__(self) -> int:
        return self.row_edges[-1]

    def read(self, start: int, stop: int) -> Any:
        """Return those ids as a `pyarrow.Array`."""
        parts = overlaps(self.row_edges, start, stop)
        return pa.concat_arrays([self._piece(i)[first:last] for i, first, last in parts])

    def _piece(self, number: int) -> Any:
        words = self.streams.read(*self.word_edges[number : number + 2])
        return pa.ipc.open_stream(pa.py_buffer(words)).read_all()[0].combine_chunks()


@dataclass(frozen=True)
class KeptIds:
    """Some consecutive ids, as a task has kept them."""

    streams: Rows
    rows: list[int]
    words: list[int]


def keep_ids(values: Any, keeper: Keeper) -> KeptIds:
    """Keep an Arrow array, in a task."""
    parts = [values[i : i + STREAM_ROWS] for i in range(0, max(len(values), 1), STREAM_ROWS)]
    streams = [_stream(pa.table({"id": part})) for part in parts]
    return KeptIds(keeper(np.concatenate(streams)), [*map(len, parts)], [*map(len, streams)])


def ids_of(name: str, values: Any, runtime: Runtime) -> Ids:
    """Keep an Arrow column that this process holds."""
    kept = keep_ids(values, runtime.keeper(1))
    rows, words = (list(itertools.accumulate(x, initial=0)) for x in (kept.rows, kept.words))
    return Ids(name, kept.streams, rows, words)


def _stream(table: Any) -> Any:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint64)  # Arrow pads every message to eight bytes.


def join_ids(
    name: str, parts: Sequence[KeptIds], runtime: Runtime, field: str = "ids"
) -> Mapping[str, Any]:
    """Return the fields of an `Ids`, which will be this `field` of a stage."""
    streams = stacked([part.streams for part in parts], runtime, f"{field}/streams")
    rows = itertools.accumulate((n for part in parts for n in part.rows), initial=0)
    words = itertools.accumulate((n for part in parts for n in part.words), initial=0)
    return vars(Ids(name, streams, list(rows), list(words)))
