"""Parquet files, as one table."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from distcluster.engine.runtime import Runtime
from distcluster.io.files import PIECE_BYTES, File, per_file
from distcluster.io.tables import cells
from distcluster.io.tables.columns import SAMPLE_ROWS, Table, check_names, saved_index, units_of
from distcluster.io.tables.pieces import Piece, reported

LOCAL_BUFFER, REMOTE_BUFFER = 2**16, 2**20  # For each column. A request costs far more than a read.
FETCHED_AT_ONCE = 2**25  # Remote row groups up to this size take a few requests, not one a column.

Bounds = dict[str, tuple[Any, Any]]
"""The least and the greatest value of some columns."""


class _Run(NamedTuple):
    """Row groups that are read together."""

    groups: list[int]
    rows: int
    size: int


class _Footer(NamedTuple):
    """What a file's own footer says, in far less room."""

    stamp: list[int]
    schema: Any
    runs: list[_Run]
    row_bytes: dict[str, float]
    """Decoded, for each column."""
    nullable: set[str]
    """The columns that may have a cell with nothing in it: a null, NaN or blank text."""


@contextmanager
def _opened(file: File, at_once: bool = False) -> Iterator[Any]:
    with ExitStack() as stack:
        source = file.path if file.is_local else stack.enter_context(file.open(cache_type="none"))
        # With a buffer, a column is read page by page, however large its row group.
        buffer, at_once = (LOCAL_BUFFER, False) if file.is_local else (REMOTE_BUFFER, at_once)
        with (
            reported(f"{file.name} cannot be read as Parquet"),
            pq.ParquetFile(source, buffer_size=buffer, pre_buffer=at_once) as parquet,
        ):
            yield parquet


def _footer(may_pass: Callable[[Bounds], bool] | None, file: File) -> _Footer:
    stamp = file.stamp()
    with _opened(file) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
    check_names(schema.names, file.name)
    paths, names = (x.path for x in metadata.schema), set(schema.names)
    # A name may have points of its own, and a nested column has several paths.
    prefixes = (list(itertools.accumulate(path.split("."), "{}.{}".format)) for path in paths)
    owners = [next((x for x in reversed(its) if x in names), "") for its in prefixes]
    runs, row_bytes, nullable = list[_Run](), dict[str, float](), set[str]()
    for number in range(metadata.num_row_groups):
        if not (rows := (group := metadata.row_group(number)).num_rows):
            continue
        sizes, bounds = Counter[str](), {}
        for name, chunk in zip(owners, map(group.column, range(len(owners))), strict=True):
            # Encoded sizes say little, so values are counted too.
            sizes[name] += max(chunk.total_uncompressed_size, 8 * chunk.num_values)
            known, flat = chunk.statistics, chunk.path_in_schema == name
            whole = not flat or chunk.physical_type in ("INT32", "INT64", "BOOLEAN")
            if not whole or known is None or not known.has_null_count or known.null_count:
                nullable.add(name)
            if may_pass and flat and known is not None and known.has_min_max:
                bounds[name] = known.min, known.max
        row_bytes |= {x: max(size / rows, row_bytes.get(x, 0)) for x, size in sizes.items()}
        if may_pass is None or may_pass(bounds):
            fits = runs and runs[-1].size + sizes.total() <= PIECE_BYTES
            run = runs.pop() if fits else _Run([], 0, 0)
            runs.append(_Run([*run.groups, number], run.rows + rows, run.size + sizes.total()))
    return _Footer(stamp, schema, runs, row_bytes, nullable)


def _batch_rows(footer: _Footer, names: Sequence[str]) -> int:
    return max(1, int(PIECE_BYTES / max(8, sum(footer.row_bytes.get(x, 0) for x in names))))


def _load(file: File, stamp: list[int], run: _Run, names: list[str], step: int) -> Iterator[Any]:
    with file.unchanged(stamp), _opened(file, run.size <= FETCHED_AT_ONCE) as parquet:
        for batch in parquet.iter_batches(step, run.groups, names, use_threads=False):
            with file.unchanged(stamp):  # The rest may never be asked for.
                table = cells.with_constants(pa.table(batch), dict.fromkeys(names, pa.NA))
            yield table


def _sample(files: Sequence[tuple[File, _Footer]]) -> Any:
    tables, count, size = [], 0, 0
    for file, footer in files:
        with _opened(file) as parquet:
            step = min(SAMPLE_ROWS, _batch_rows(footer, footer.schema.names))
            for batch in parquet.iter_batches(step):
                tables.append(pa.Table.from_batches([batch]))
                count, size = count + len(batch), size + batch.nbytes
                if enough := count >= SAMPLE_ROWS or size >= PIECE_BYTES:
                    break
        if enough:
            break
    try:
        return pa.concat_tables(tables, promote_options="permissive").slice(0, SAMPLE_ROWS)
    except pa.ArrowException as error:
        raise ValueError(f"{file.name} differs from the files before it: {error}.") from None


def parquet_table(
    files: Sequence[File],
    runtime: Runtime,
    named: bool = True,
    may_pass: Callable[[Bounds], bool] | None = None,
) -> Table:
    """Row groups are passed over unless their bounds `may_pass`."""
    footers = per_file("read footers", partial(_footer, may_pass), files, runtime)
    filled = [(file, x) for file, x in zip(files, footers, strict=True) if x.row_bytes]
    columns = {tuple(x.schema.names): file.name for file, x in reversed(filled)}
    every = {name: pa.NA for _, x in filled for name in x.schema.names}
    sample = _sample(filled) if filled else footers[0].schema.empty_table()
    sample = cells.with_constants(sample, every)
    lacking = {x: file for names, file in columns.items() for x in every.keys() - names}
    # pandas saves integers as floats in just those files where some are missing.
    types = Counter(x for x, _ in {(x.name, x.type) for _, its in filled for x in its.schema})
    nullable = {x for x in types if types[x] > 1}.union(lacking, *(x.nullable for x in footers))
    runs = [(file, footer, run) for file, footer in filled for run in footer.runs]

    def pieces(numeric: Sequence[str], written: Sequence[str]) -> list[Piece]:
        names = list(dict.fromkeys([*numeric, *written]))
        steps = {file.path: _batch_rows(footer, names) for file, footer in filled}
        return [
            Piece(x.name, partial(_load, x, its.stamp, run, names, steps[x.path]), x.here, run.size)
            for x, its, run in runs
        ]

    def in_place(names: Sequence[str]) -> bool:
        """Columns that need no parsing, in files that are too large to be simply kept."""
        if files[0].here or sum(run.size for *_, run in runs) <= PIECE_BYTES:
            return False
        wanted = set(names)
        kinds = {x.type for _, its in filled for x in its.schema if x.name in wanted}
        return all(cells.is_number(kind) or cells.is_list(kind) for kind in kinds)

    return Table(
        files[0].name,
        sample,
        pieces,
        named=named,
        index=saved_index(sample.schema),
        units=units_of(sample.schema),
        has_nulls=lambda names: not nullable.isdisjoint(names),
        files=[file.name for file in files],
        lacking=lacking,
        heights=[run.rows for *_, run in runs],
        in_place=in_place,
    )
