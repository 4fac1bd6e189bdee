"""Ids of any type, kept exactly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distcluster.engine.runtime import Runtime
from distcluster.io.spool import Spool
from distcluster.storage.rows import Rows, overlaps

PIECE_ROWS = 2**16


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


class IdSpool:
    def __init__(self, runtime: Runtime, name: str) -> None:
        self.name = name
        self._streams = Spool(runtime, "ids/streams", (), np.uint64)
        self._row_edges, self._word_edges = [0], [0]

    def append(self, values: Any) -> None:
        for start in range(0, len(values), PIECE_ROWS):
            table = pa.table({"id": values[start : start + PIECE_ROWS]})
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            # Arrow pads every message to eight bytes.
            self._streams.append(np.frombuffer(sink.getvalue(), np.uint64))
            self._row_edges.append(self._row_edges[-1] + len(table))
            self._word_edges.append(self._streams.n)

    def finish(self) -> Mapping[str, Any]:
        """Return the fields of an `Ids`."""
        return vars(Ids(self.name, self._streams.finish(), self._row_edges, self._word_edges))
