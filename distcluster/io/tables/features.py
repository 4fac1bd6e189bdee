"""Turns the pieces of a table into rows, ids and truth, in one reading."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.io.blocks import plain_dtype
from distcluster.io.ids import IdSpool
from distcluster.io.options import Options, flag
from distcluster.io.parsed import Parsed
from distcluster.io.spool import Spool
from distcluster.io.tables import cells
from distcluster.io.tables.columns import Plan, Table, choose, is_saved_index
from distcluster.io.tables.doubts import Doubts
from distcluster.io.tables.pieces import convert_pieces
from distcluster.storage.rows import MemoryRows, Rows

MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Features:
    """The columns that make up the rows."""

    widths: Mapping[str, int]
    names: list[str]
    dtype: np.dtype[Any]
    options: Options

    @classmethod
    def of(cls, table: Table, plan: Plan, options: Options) -> Features:
        columns = {name: _first_numbers(table, name, options) for name in plan.features}
        widths = {name: int(np.prod(values.shape[1:])) for name, values in columns.items()}
        if empty := [name for name, width in widths.items() if not width]:
            raise ValueError(f"{table.name}: column {empty[0]!r} starts with only empty lists.")
        names = [
            name if columns[name].ndim == 1 else f"{name}[{i}]"
            for name, width in widths.items()
            for i in range(width)
        ]
        dtype = np.result_type(*{values.dtype for values in columns.values()})
        if dtype.kind != "f" and table.has_nulls(plan.features):
            dtype = np.dtype(np.float64)
        return cls(widths, names, plain_dtype(dtype, table.name), options)

    def rows(self, table: Any) -> Array:
        table, floats = table.select(list(self.widths)), self.dtype in ("f4", "f8")
        if not (floats and set(table.schema.types) == {pa.from_numpy_dtype(self.dtype)}):
            columns = [
                self._column(table[x], x).astype(self.dtype, copy=False) for x in self.widths
            ]
            if len(columns) == 1:
                return columns[0]
            if len(columns) < len(self.names):  # Some hold lists.
                return np.hstack(columns)
            table = pa.table([column.ravel() for column in columns], list(self.widths))
        # Arrow turns columns into rows several times faster than NumPy, and without the GIL.
        (batch,) = table.combine_chunks().to_batches()
        return np.asarray(batch.to_tensor(null_to_nan=floats).to_numpy())

    def _column(self, column: Any, name: str) -> Array:
        values, width = cells.numbers(column, name, self.options), self.widths[name]
        values = (
            values.reshape(len(column), -1)
            if values.size
            else np.full((len(column), width), np.nan)
        )
        if values.shape[1] != width:
            text = f"column {name!r} has a list of {values.shape[1]} values, not {width}."
            raise cells.CellError(0, text)
        if not np.can_cast(values.dtype, self.dtype):
            with np.errstate(all="ignore"):
                narrow = values.astype(self.dtype)
            if not np.array_equal(narrow, values, equal_nan=True):
                text = f"column {name!r} changes type from {self.dtype} to {values.dtype}."
                raise cells.CellError(0, f"{text} Give it one type throughout.")
            return narrow
        return values


def _first_numbers(table: Table, name: str, options: Options) -> Array:
    """A column of the sample, up to any fault. Reading the table will say which file has that."""
    column = cells.decoded(table.sample[name])
    try:
        return cells.numbers(column, name, options)
    except cells.CellError as error:
        if not (error.row or cells.is_text(column.type)):
            raise ValueError(f"{table.name}: {error.text}") from None
        return cells.numbers(column[: error.row], name, options)


class TruthSpool:
    """Numbers the classes in the order that they appear."""

    def __init__(self, runtime: Runtime) -> None:
        self.classes: dict[str, int] = {}
        self.codes = Spool(runtime, "truth", (), np.int32)

    def append(self, column: Any) -> None:
        column = cells.decoded(column)
        if cells.is_list(column.type):
            raise ValueError(f"{flag('truth')} must name a column of classes, not of lists.")
        coded = column.dictionary_encode()
        names = cells.tidy(coded.dictionary.cast(pa.string())).to_pylist()
        codes = [-1 if x is None else self.classes.setdefault(x, len(self.classes)) for x in names]
        if len(self.classes) > MOST_CLASSES:
            raise ValueError(
                f"The column named by {flag('truth')} has over {MOST_CLASSES:,} different values, "
                "so it does not hold classes."
            )
        self.codes.append(np.array([*codes, -1], np.int32)[coded.indices.fill_null(-1).to_numpy()])


def parse_table(
    table: Table,
    options: Options,
    runtime: Runtime,
    fitted_names: Sequence[str] | None,
    whole: Callable[[Features], Array] | None = None,
) -> Parsed:
    """Read a table once. `whole` gives all the rows of one that is in memory already."""
    plan = choose(table, options, fitted_names)
    features = Features.of(table, plan, options)
    spool = Spool(runtime, "rows", (len(features.names),), features.dtype)
    ids = None if plan.id_column is None else IdSpool(runtime, plan.id_column)
    truth = None if plan.truth is None else TruthSpool(runtime)
    doubts, seen, may_be_empty = Doubts(table, plan), Counter[str](), False
    named = dict.fromkeys([plan.id_column, plan.truth, *doubts.unfilled])
    if (written := [x for x in named if x is not None]) or not whole:
        pieces = table.pieces([] if whole else plan.features, written)
        convert = partial(_split, None if whole else features, written)
        for block, others in convert_pieces(pieces, convert, runtime, seen):
            doubts.watch(others)
            if block is not None:
                spool.append(block)
                may_be_empty = may_be_empty or _has_row_of_nan(block)
            if ids:
                ids.append(_of_one_type(others[plan.id_column], table.sample[plan.id_column]))
            if truth:
                truth.append(others[plan.truth])
    if whole:
        may_be_empty = _has_row_of_nan(values := whole(features))
    rows: Rows = MemoryRows(values) if whole else spool.finish()
    return Parsed(
        rows=rows,
        feature_names=features.names if table.named else None,
        ids=ids.finish() if ids else None,
        truth=truth.codes.finish() if truth else None,
        classes=list(truth.classes) if truth else None,
        notes=table.notes + plan.notes,
        warnings=doubts.warnings(),
        empty=_find_empty(table, plan, runtime) if may_be_empty else None,
        lengths=[seen[name] for name in dict.fromkeys(table.files)] or [rows.shape[0]],
        description={
            **table.description,
            "columns": plan.features,
            "left_out": [[name, reason] for name, reason in plan.left_out.items()],
            "id_column": plan.id_column,
            "truth": plan.truth,
        },
    )


def _of_one_type(ids: Any, sample: Any) -> Any:
    """pandas saves ids as floats, or with no type, in just those files where some are missing."""
    ids, kind = cells.decoded(ids), cells.decoded(sample[:1]).type
    if ids.type == kind:
        return ids
    try:
        return pc.if_else(ids.is_null(nan_is_null=True), None, ids).cast(kind)
    except pa.ArrowException:
        raise ValueError(
            f"The column named by {flag('id_column')} changes type from {kind} to {ids.type}. "
            "Give it one type throughout."
        ) from None


def _has_row_of_nan(block: Array) -> bool:
    return bool(np.isnan(block[np.isnan(block[:, 0])]).all(axis=1).any())


def _find_empty(table: Table, plan: Plan, runtime: Runtime) -> dict[str, Any] | None:
    """Read every column, which only a table that has a row without any feature has to pay for."""
    numeric = plan.features if table.typed else []  # In text, NA is not the same as nothing.
    names = plan.features + [x for x in plan.left_out if not is_saved_index(table, x)]
    pieces = table.pieces(numeric, names[len(numeric) :])
    mask, count, first = Spool(runtime, "empty/mask", (), bool), 0, 0
    for empty in convert_pieces(pieces, lambda x: cells.empty_rows(x.select(names)), runtime):
        first = first if count else mask.n + int(empty.argmax())
        count += int(empty.sum())
        mask.append(empty)
    found = {"mask": mask.finish(), "count": count, "first": first}
    return found if count else None


def _split(features: Features | None, written: list[str], table: Any) -> tuple[Array | None, Any]:
    return features.rows(table) if features else None, table.select(written)
