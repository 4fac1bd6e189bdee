"""Row filters, and the columns that Hive keeps in the names of folders."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from distcluster.io.files import File
from distcluster.io.options import COMPARISONS, Filters, Options, flag
from distcluster.io.tables import cells
from distcluster.io.tables.columns import Table
from distcluster.io.tables.pieces import Piece

Partitions = Mapping[str, Mapping[str, Any]]
"""For each file's name, the value of every partition column."""
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_FOLDER = re.compile(r"(?<=/)([^/=]+)=([^/]*)(?=/)")
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def partitioned(files: list[File], filters: Filters | None) -> tuple[list[File], Partitions]:
    """Return the files whose folders do not rule them out, and their partitions."""
    found = [
        {unquote(key): unquote(x) for key, x in _FOLDER.findall(file.url or file.name)}
        for file in files
    ]
    columns = {}
    for key in dict.fromkeys(key for values in found for key in values):
        texts = [None if (x := values.get(key)) == _NO_VALUE else x for values in found]
        whole = all(x is None or _INTEGER.fullmatch(x) for x in texts)
        columns[key] = pa.array(texts, pa.string()).cast(pa.int64() if whole else pa.string())
    if not columns:
        return files, {}
    table = pa.table(columns)
    known = [[term for term in terms if term[0] in columns] for terms in filters or [()]]
    kept = [i for i, x in enumerate(_passing(table, known, Options()).to_pylist()) if x]
    if not kept:
        raise no_rows(files[0].name)
    values = table.to_pylist()
    return [files[i] for i in kept], {files[i].name: values[i] for i in kept}


def no_rows(name: str) -> ValueError:
    return ValueError(f"No row of {name} passes {flag('filters')}.")


def with_partitions(table: Table, partitions: Partitions) -> Table:
    """Add the partition columns, but for those that the files hold themselves."""
    schema = pa.Table.from_pylist(list(partitions.values())).schema
    if not (added := [x for x in schema if x.name not in table.sample.column_names]):
        return table
    names = [x.name for x in added]

    def labelling(file: str) -> Callable[[Any], Any]:
        values = {x.name: pa.scalar(partitions[file][x.name], x.type) for x in added}
        return functools.partial(cells.with_constants, values=values)

    def pieces(numeric: Sequence[str], written: Sequence[str]) -> list[Piece]:
        own = [[x for x in wanted if x not in names] for wanted in (numeric, written)]
        own[1] = own[1] if any(own) else table.sample.column_names[:1]  # To count the rows by.
        return [x.map(labelling(x.file)) for x in table.pieces(*own)]

    return dataclasses.replace(
        table,
        sample=labelling(table.name)(table.sample),
        pieces=pieces,
        partitions=names,
        has_nulls=lambda wanted: not set(names).isdisjoint(wanted) or table.has_nulls(wanted),
    )


def source_name(name: str, options: Options) -> str:
    """Messages count only the rows that pass, and must say so."""
    return f"{name} (filtered)" if options.filters else name


def filtered(table: Table, options: Options) -> Table:
    """Leave only the rows that pass. The sample, which decides on the columns, stays whole."""
    if not options.filters:
        return table
    filters = [
        [(table.find([name], flag("filters"))[0], *rest) for name, *rest in terms]
        for terms in options.filters
    ]
    tested = [name for terms in filters for name, *_ in terms]
    _passing(table.sample.slice(0, 0), filters, options)

    def pieces(numeric: Sequence[str], written: Sequence[str]) -> list[Piece]:
        # A column that is tested comes as it was written, whatever else it is wanted for.
        kept = functools.partial(_kept, filters, options, [*dict.fromkeys([*numeric, *written])])
        if not (found := table.pieces(numeric, [*dict.fromkeys([*written, *tested])])):
            raise no_rows(table.name)
        return [dataclasses.replace(x.map(kept), file=source_name(x.file, options)) for x in found]

    files = [source_name(name, options) for name in table.files]
    return dataclasses.replace(table, pieces=pieces, files=files, heights=None)


def _kept(filters: Any, options: Options, names: list[str], batch: Any) -> Any:
    # Arrow cannot filter every layout of text.
    columns = {x: cells.decoded(batch[x]) for x in names or batch.column_names[:1]}
    return pa.table(columns).filter(_passing(batch, filters, options))


def _passing(batch: Any, filters: Any, options: Options) -> Any:
    """Whether each row meets all the terms of any of the filters."""
    every = pa.repeat(True, len(batch))
    each = (
        functools.reduce(pc.and_, (_meets(batch, options, *term) for term in terms), every)
        for terms in filters
    )
    return functools.reduce(pc.or_, each)


def _meets(batch: Any, options: Options, name: str, operator: str, value: Any) -> Any:
    """As in pyarrow, a missing value meets no comparison."""
    column, many = cells.decoded(batch[name]), operator in ("in", "not in")
    try:
        values = pa.array(value if many else [value])
        if pa.types.is_null(column.type):
            column = column.cast(values.type)
        elif cells.is_text(column.type) and cells.is_number(values.type):
            column, values = _as_numbers(column, values, name, options)
        elif cells.is_text(values.type) or pa.types.is_null(values.type):
            values = values.cast(column.type)  # JSON has no dates.
        if many and pa.types.is_floating(column.type):  # As "==" would, and `may_pass` does.
            column = column.cast(pa.float64())
        if not many:
            return pc.call_function(COMPARISONS[operator], [column, values[0]]).fill_null(False)
        return pc.xor(pc.is_in(column, values), operator == "not in")
    except cells.CellError as error:
        raise ValueError(f"{flag('filters')} compares numbers, but {error.text}") from None
    except pa.ArrowException:
        raise ValueError(
            f"{flag('filters')} compares column {name!r}, of type {column.type}, with {value!r}. "
            "Give a value of the column's type."
        ) from None


def _as_numbers(text: Any, values: Any, name: str, options: Options) -> tuple[Any, Any]:
    """Integers stay integers where they can, since a float cannot tell long ids apart."""
    if pa.types.is_integer(values.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.tidy(text).cast(pa.int64()), values
    numbers = pa.array(cells.numbers(text, name, options), from_pandas=True)
    return numbers, values.cast(pa.float64(), safe=False)


def may_pass(filters: Filters, bounds: Mapping[str, tuple[Any, Any]]) -> bool:
    """Whether any row can pass, given the least and greatest values of some columns."""

    def may_meet(name: str, operator: str, value: Any) -> bool:
        if name not in bounds or operator in ("!=", "not in"):
            return True
        (low, high), values = bounds[name], value if operator == "in" else [value]
        if {Decimal, float} <= {float if isinstance(x, float) else type(x) for x in (low, *values)}:
            return True  # Arrow rounds a decimal to compare it with a float, and Python does not.
        try:
            if operator in ("<", "<="):
                return bool(low <= value)
            if operator in (">", ">="):
                return bool(high >= value)
            return any(low <= x <= high for x in values)
        except TypeError:
            return True

    return any(all(may_meet(*term) for term in terms) for terms in filters)
