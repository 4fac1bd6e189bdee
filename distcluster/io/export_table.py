"""The table that an export holds, of which any process can make any block."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.storage.rows import Grid, Rows, Span

PARQUET_MARK = b"distcluster"
BYTES_PER_VALUE = 32  # A number as an array, as a column and as text.
VALUES_PER_INPUT_COLUMN = 8  # Ids and kept columns are often text, of unknown length.


class ExportTable:
    """Ids and kept columns, then the label and other results, then a cube's coordinates."""

    def __init__(self, dataset: Dataset, results: Mapping[str, Rows]) -> None:
        self.results, n = {"label": results["label"], **results}, dataset.n_samples
        if wrong := [name for name, rows in results.items() if rows.shape[0] != n]:
            raise ValueError(f"{wrong[0]!r} does not have {n:,} rows, as the input has.")
        self.ids, layout = dataset.ids, dataset.layout
        self.layout = layout
        self.kept = [x for x in dataset.kept if self.ids is None or x.name != self.ids.name]
        self.shape = layout.shape if layout else (int(n),)
        self._axes: dict[str, Array | None] = {}
        if layout:
            for dim in layout.dims or map(str, range(len(layout.shape))):
                values = layout.coords[dim].values if dim in layout.coords else None
                is_text = values is not None and values.dtype == object
                self._axes[f"coord_{dim}"] = np.asarray(values, str) if is_text else values
        self.width = sum(rows.width for rows in results.values()) + len(self._axes)
        self.width += VALUES_PER_INPUT_COLUMN * (len(self.kept) + (self.ids is not None))
        self.grid = Grid.of(n, self.width)

    def each[Result](
        self,
        runtime: Runtime,
        function: Callable[[Span], Result],
        spans: Sequence[Span],
        here: bool = False,
    ) -> list[Result]:
        """Call a function that works on one block of this table at a time, in a task per span."""
        here = here or all(rows.in_memory for rows in self.results.values())
        task_bytes = BYTES_PER_VALUE * self.grid.step * self.width
        return runtime.each("write labels", function, spans, task_bytes, here)

    def arrays(self, span: Span) -> dict[str, Array]:
        """The results alone. Each is read by its own blocks, since its input may be far wider."""
        blocks = {
            name: rows.read_by_blocks(span.start, span.stop) for name, rows in self.results.items()
        }
        return {**blocks, "label": blocks["label"].astype(np.int32, copy=False)}

    def block(self, span: Span) -> Any:
        """Return those rows as a `pyarrow.Table`."""
        own: dict[str, Any] = {}
        for name, block in self.arrays(span).items():
            if block.ndim == 1:
                own[name] = block
            else:
                own |= {f"{name}_{i}": x for i, x in enumerate(block.reshape(len(block), -1).T)}
        if self._axes:
            places = np.unravel_index(np.arange(span.start, span.stop), self.shape)
            for (name, values), place in zip(self._axes.items(), places, strict=True):
                own[name] = place if values is None else values[place]
        inputs, copied = [x for x in (self.ids, *self.kept) if x is not None], {}
        for column in inputs:
            name, others = column.name, [x.name for x in inputs if x is not column]
            while name in own or name in copied or name in others:
                name = f"input_{name}"
            copied[name] = column.read(span.start, span.stop)
        return pa.table(copied | own, metadata={PARQUET_MARK: "labels"})


def write_parquet(path: Any, blocks: Iterator[Any]) -> None:
    """Write each table as a row group."""
    import pyarrow.parquet as pq

    first = next(blocks)
    with open(path, "wb") as file, pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for block in blocks:
            writer.write_table(block)
