"""Tables that a program holds: pandas, Arrow and Dask DataFrames."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.io.files import PIECE_BYTES, File
from distcluster.io.options import Options
from distcluster.io.tables.columns import SAMPLE_ROWS, Table, check_names, units_of
from distcluster.io.tables.features import Features
from distcluster.io.tables.pieces import Piece
from distcluster.storage.store import Store

NAME = "The table"


def flat_frame(frame: Any, options: Options) -> Any:
    """Give columns names that are text, and make the index a column if it is asked for."""
    wanted = options.named_columns() - set(frame.columns)
    if levels := [name for name in frame.index.names if name is not None and name in wanted]:
        frame = frame.reset_index(levels)
    check_names(names := [str(name) for name in frame.columns], NAME)
    return frame.set_axis(names, axis=1)


def has_names(frame: Any) -> bool:
    return any(isinstance(name, str | tuple) for name in frame.columns)


def to_arrow(frame: Any) -> Any:
    return pa.table({name: _arrow_column(column, name) for name, column in frame.items()})


def _arrow_column(column: Any, name: str) -> Any:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r} has type {column.dtype}.")
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pa.array(np.asarray(column, column.dtype.newbyteorder("=")))
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # Objects of several types.
        return pa.array(
            column.map(str, na_action="ignore").astype(object), pa.string(), from_pandas=True
        )


def _piece_rows(width: int) -> int:
    return max(1024, PIECE_BYTES // (8 * max(width, 1)))


def pandas_table(frame: Any, named: bool) -> Table:
    """View a frame that `flat_frame` returned."""

    def pieces(numeric: Sequence[str], written: Sequence[str]) -> list[Piece]:
        part = frame[list(dict.fromkeys([*numeric, *written]))]
        step = _piece_rows(part.shape[1])
        parts = (part.iloc[start : start + step] for start in range(0, len(part), step))
        return [Piece(NAME, partial(to_arrow, rows), here=True) for rows in parts]

    return Table(
        NAME,
        to_arrow(frame.head(SAMPLE_ROWS)),
        pieces,
        named=named,
        has_nulls=lambda names: any(frame[name].hasnans for name in names),
        description={"format": "pandas"},
    )


def pandas_rows(frame: Any, features: Features) -> Array | None:
    """All the rows of a frame, if NumPy holds its features: as a view where pandas can give one."""
    names = list(features.widths)
    part = frame if names == list(frame.columns) else frame[names]
    plain = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in part.dtypes)
    return np.asarray(part.to_numpy(features.dtype)) if plain else None


def arrow_table(stream: Any) -> Table:
    try:
        table = pa.table(stream)
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"{NAME} has a column that Arrow cannot hold ({error}). Drop it, or cast it to floats."
        ) from None
    check_names(table.column_names, NAME)

    def pieces(numeric: Sequence[str], written: Sequence[str]) -> list[Piece]:
        step = _piece_rows(len(numeric))
        starts = range(0, len(table), step)
        return [Piece(NAME, partial(table.slice, start, step), here=True) for start in starts]

    return Table(
        NAME,
        table.slice(0, SAMPLE_ROWS),
        pieces,
        has_nulls=lambda names: any(table[name].null_count for name in names),
        description={"format": "arrow"},
        units=units_of(table.schema),
    )


def wanted_columns(frame: Any, options: Options) -> Any:
    """Spare a Dask DataFrame the computing of columns that no option names."""
    wanted = {*options.named_columns(), *(options.exclude or ())}
    # If one is absent, the error should list them all.
    if options.columns is None or not wanted < set(frame.columns):
        return frame
    return frame[[name for name in frame.columns if name in wanted]]


def index_columns(frame: Any, table: Table) -> list[str]:
    """The columns that `flat_frame` made of the index."""
    return list(set(table.sample.column_names) - set(map(str, frame.columns)))


def computed_partitions(
    frame: Any, options: Options, runtime: Runtime, store: Store
) -> tuple[list[File], tuple[int, ...]]:
    """Compute a Dask DataFrame into Parquet files. Return those with rows, and all the lengths."""
    from dask.delayed import delayed

    # Dask's later optimisations merge partitions, and then labels could not be assigned back.
    parts = frame.simplify().to_delayed(optimize_graph=False)
    write = delayed(partial(_write_partition, store, options), name="write-partition", pure=False)
    lengths = runtime.compute([write(i, part) for i, part in enumerate(parts)])
    paths = [f"{store.url}/{i}.parquet" for i, length in enumerate(lengths) if length]
    if not paths:
        raise ValueError(f"{NAME} has no rows.")
    return [File(NAME, path, store.filesystem, path) for path in paths], lengths


def _write_partition(store: Store, options: Options, number: int, frame: Any) -> int:
    import pyarrow.parquet as pq

    if len(frame):
        table, sink = to_arrow(flat_frame(frame, options)), pa.BufferOutputStream()
        pq.write_table(table, sink, compression="none", use_dictionary=False)
        store.write(f"{number}.parquet", [sink.getvalue()])
    return len(frame)
