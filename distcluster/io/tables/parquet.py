"""Parquet files, as one table."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distcluster.io.files import File
from distcluster.io.spool import PIECE_BYTES
from distcluster.io.tables.columns import SAMPLE_ROWS, Piece, Table, check_names
from distcluster.storage.outage import OutageError


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with ExitStack() as stack:
        source = file.path if file.is_local else stack.enter_context(file.open())
        try:
            # With a buffer, a column is read page by page, however large its row group.
            yield stack.enter_context(pq.ParquetFile(source, buffer_size=2**16, pre_buffer=False))
        except OutageError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise OSError(f"{file.name} cannot be read as Parquet: {error}") from None


def _batch_rows(parquet: Any, names: Sequence[str]) -> int:
    """Rows to a piece. Encoded sizes say little, so values are counted too."""
    if not parquet.metadata.num_rows:
        return 1
    groups = map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups))
    group = next(group for group in groups if group.num_rows)
    size = sum(max(x.total_uncompressed_size, 8 * x.num_values) for x in _chunks(group, names))
    return max(1, PIECE_BYTES * int(group.num_rows) // max(size, 1))


def _chunks(group: Any, names: Sequence[str]) -> Iterator[Any]:
    """The parts of a row group that hold these columns, or what is nested in them."""
    wanted = set(names)
    for chunk in map(group.column, range(group.num_columns)):
        path = chunk.path_in_schema  # A name may have points of its own.
        if not wanted.isdisjoint(itertools.accumulate(path.split("."), "{}.{}".format)):
            yield chunk


def _sample(files: Sequence[File]) -> Any:
    tables, count, size = [], 0, 0
    for file in files:
        with _opened(file) as parquet:
            names = parquet.schema_arrow.names
            tables.append(pa.Table.from_batches([], parquet.schema_arrow))
            for batch in parquet.iter_batches(min(SAMPLE_ROWS, _batch_rows(parquet, names))):
                tables.append(pa.Table.from_batches([batch]))
                count, size = count + len(batch), size + batch.nbytes
                if enough := count >= SAMPLE_ROWS or size >= PIECE_BYTES:
                    break
        if count and enough:
            break
    try:
        filled = [table for table in tables if len(table)] or tables[:1]
        return pa.concat_tables(filled, promote_options="permissive").slice(0, SAMPLE_ROWS)
    except pa.ArrowException as error:
        raise ValueError(f"{file.name} differs from the files before it: {error}.") from None


def _has_nulls(files: Sequence[File], names: Sequence[str]) -> bool:
    for file in files:
        with _opened(file) as parquet:
            for group in map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups)):
                for chunk in _chunks(group, names) if group.num_rows else ():
                    known = chunk.statistics is not None and chunk.statistics.has_null_count
                    # pandas saves integers as floats in just those files where some are missing.
                    floats = chunk.physical_type in ("FLOAT", "DOUBLE")
                    if floats or not known or chunk.statistics.null_count:
                        return True
    return False


def _with_columns(table: Any, names: Iterable[str]) -> Any:
    """Add, as nulls, those that this file lacks."""
    present = set(table.column_names)
    for name in (name for name in names if name not in present):
        table = table.append_column(name, pa.nulls(len(table)))
    return table


def _read_and_close(parquet: Any, names: list[str], closing: ExitStack) -> Any:
    with closing:
        return _with_columns(parquet.read(names, use_threads=False), names)


def _pieces(
    files: Sequence[File], numeric: Sequence[str], written: Sequence[str]
) -> Iterator[Piece]:
    names, step = list(dict.fromkeys([*numeric, *written])), 0
    for file in files:
        with ExitStack() as stack:
            parquet = stack.enter_context(_opened(file))
            if not (n := parquet.metadata.num_rows):
                continue
            step = step or _batch_rows(parquet, names)
            if n <= 2 * step:
                load = functools.partial(_read_and_close, parquet, names, stack.pop_all())
                yield Piece(file.name, load)
                continue
            for batch in parquet.iter_batches(step, columns=names):
                yield Piece(file.name, functools.partial(_with_columns, pa.table(batch), names))


def _columns_by_file(files: Sequence[File]) -> dict[tuple[str, ...], str]:
    """Each list of columns that a file with rows has, and the first such file."""
    found: dict[tuple[str, ...], str] = {}
    for file in files:
        with _opened(file) as parquet:
            check_names(names := parquet.schema_arrow.names, file.name)
            if parquet.metadata.num_rows:
                found.setdefault(tuple(names), file.name)
    return found


def parquet_table(files: Sequence[File], named: bool = True) -> Table:
    columns = _columns_by_file(files)
    every = dict.fromkeys(itertools.chain(*columns))
    sample = _with_columns(_sample(files), every)
    saved = (sample.schema.pandas_metadata or {}).get("index_columns", [])
    return Table(
        files[0].name,
        sample,
        functools.partial(_pieces, files),
        named=named,
        index=[name for name in saved if isinstance(name, str)],
        has_nulls=functools.partial(_has_nulls, files),
        files=[file.name for file in files],
        lacking={x: columns[names] for names in reversed(columns) for x in every.keys() - names},
    )
