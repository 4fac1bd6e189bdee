"""Turns the pieces of a table into rows, ids and truth, in one reading at most."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from distcluster.arrays import Array, Block, Sparse
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.io.blocks import plain_dtype
from distcluster.io.ids import KeptIds, join_ids, keep_ids
from distcluster.io.keeping import stacked
from distcluster.io.options import Options, flag
from distcluster.io.parsed import Parsed
from distcluster.io.tables import categories, cells
from distcluster.io.tables.columns import Plan, Table, choose, has_name_of_id, is_saved_index
from distcluster.io.tables.doubts import doubts, holds_numbers
from distcluster.io.tables.filters import no_rows
from distcluster.io.tables.in_place import TableRows
from distcluster.io.tables.pieces import convert_pieces
from distcluster.io.tables.truth import Classes, join_truth, keep_classes
from distcluster.storage.rows import MemoryRows, Rows, grid_for

SPARSE_SHARE = 0.25  # With more of their values present, vectors take little more room when dense.


@dataclass(frozen=True)
class Features:
    """The columns that make up the rows."""

    widths: Mapping[str, int]
    names: list[str]
    dtype: np.dtype[Any]
    options: Options
    levels: Mapping[str, list[str]]
    sparse: bool

    @classmethod
    def of(
        cls, table: Table, plan: Plan, options: Options, levels: Mapping[str, list[str]]
    ) -> Features:
        columns: dict[str, Block] = {
            x: np.empty((0, len(levels[x])), np.float32)
            if x in levels
            else _first_numbers(table, x, options)
            for x in plan.features
        }
        widths = {name: int(np.prod(values.shape[1:])) for name, values in columns.items()}
        if empty := [name for name, width in widths.items() if not width]:
            raise ValueError(f"{table.name}: column {empty[0]!r} starts with only empty lists.")
        names = []
        for name, width in widths.items():
            if name in levels:
                names += [f"{name}={value}" for value in levels[name]]
            else:
                names += (
                    [name] if columns[name].ndim == 1 else [f"{name}[{i}]" for i in range(width)]
                )
        dtype = np.result_type(*{values.dtype for values in columns.values()})
        if dtype.kind != "f" and table.has_nulls(plan.features):
            dtype = np.dtype(np.float64)
        sparse = any(
            sp.issparse(x) and x.nnz < SPARSE_SHARE * np.prod(x.shape) for x in columns.values()
        )
        return cls(widths, names, plain_dtype(dtype, table.name), options, levels, sparse)

    def rows(self, table: Any) -> Block:
        if self.sparse:
            return sp.hstack(
                [self._sparse_column(table[x], x) for x in self.widths], "csr", self.dtype
            )
        table = table.select(list(self.widths))
        floats = self.dtype in ("f4", "f8") and not self.levels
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

    def _sparse_column(self, column: Any, name: str) -> Sparse:
        if cells.is_spark(column.type):
            return cells.spark_vectors(column, name, self.widths[name])
        return sp.csr_array(self._column(column, name))

    def _column(self, column: Any, name: str) -> Array:
        if name in self.levels:
            return categories.one_hot(column, name, self.levels[name])
        values, width = cells.numbers(column, name, self.options), self.widths[name]
        if not values.size:
            values = np.full((len(column), width), np.nan)
        values = values.reshape(len(column), -1)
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


def _first_numbers(table: Table, name: str, options: Options) -> Block:
    """A column of the sample, up to any fault. Reading the table will say which file has that."""
    column = cells.decoded(table.sample[name])
    read = partial(cells.numbers, name=name, options=options)
    read = partial(cells.spark_vectors, name=name) if cells.is_spark(column.type) else read
    try:
        return read(column)
    except cells.CellError as error:
        if not (error.row or cells.is_text(column.type)):
            raise ValueError(f"{table.name}: {error.text}") from None
        return read(column[: error.row])


class _Part(NamedTuple):
    """What a task has made of one batch."""

    rows: Rows | None
    columns: dict[str, KeptIds]
    classes: Classes | None
    filled: list[str]
    """The watched columns that have numbers here."""
    may_be_empty: bool
    weights: Rows | None
    unseen: dict[str, tuple[int, list[str]]]
    entries: int


@dataclass(frozen=True)
class _Reading:
    """What is wanted of each batch."""

    features: Features | None
    copied: dict[str, Any]
    """The type of each column that is kept as it was written."""
    truth: str | None
    watched: list[str]
    """The columns that were left out as empty, and may have numbers later."""
    witness: str | None
    """A column that is blank wherever a row is empty."""
    weight: str | None

    @property
    def written(self) -> list[str]:
        names = *self.copied, self.truth, *self.watched, self.witness
        names += tuple(self.features.levels if self.features else ())
        return [name for name in dict.fromkeys(names) if name is not None]

    def __call__(self, keep: Keeper, batch: Any) -> _Part:
        block = self.features.rows(batch) if self.features else None
        blank = self.witness is not None and pc.any(cells.blank(batch[self.witness])).as_py()
        return _Part(
            None if block is None else keep(block),
            {x: keep_ids(_of_type(batch[x], x, kind), keep) for x, kind in self.copied.items()},
            None if self.truth is None else keep_classes(batch[self.truth], keep),
            [name for name in self.watched if holds_numbers(batch[name])],
            blank or (block is not None and _has_row_of_nan(block)),
            None if self.weight is None else keep(self._weights(batch, self.weight, block)),
            categories.unseen(batch, self.features.levels if self.features else {}),
            getattr(block, "nnz", 0),
        )

    def _weights(self, batch: Any, name: str, block: Block) -> Array:
        assert self.features
        weights = cells.numbers(batch[name], name, self.features.options).astype(np.float64)
        if weights.ndim > 1:
            raise cells.CellError(0, f"column {name!r} holds lists, not weights.")
        if not sp.issparse(block):  # An empty row has no use for one.
            weights[np.isnan(weights) & np.isnan(block).all(axis=1)] = 0
        if (bad := ~((weights >= 0) & (weights < np.inf))).any():
            text = f"column {name!r} has {weights[bad][0]}, but a weight is finite and 0 or more."
            raise cells.CellError(int(bad.argmax()), text)
        return weights


def parse_table(
    table: Table,
    options: Options,
    runtime: Runtime,
    fitted_names: Sequence[str] | None,
    whole: Callable[[Features], Array | None] | None = None,
) -> Parsed:
    """Read what is needed of a table. `whole` may give all the rows of one that is in memory.

    Rows that are best read in place come back as the "heights" that `rows_in_place` takes.
    """
    plan = choose(table, options, fitted_names)
    if options.fitted and table.named:
        levels = dict(zip(plan.categories, options.fitted.levels.values(), strict=True))
    else:
        levels = categories.find_levels(table, plan.categories, runtime)
    features, plain = Features.of(table, plan, options, levels), not (levels or plan.weight)
    values = whole(features) if whole and plain else None
    in_place = plain and table.in_place(plan.features)
    telling = [x for x in plan.left_out if not (is_saved_index(table, x) or x in table.partitions)]
    telling = [x for x in plan.features if x not in table.partitions] + telling
    unsure = in_place and all(table.has_nulls([name]) for name in telling)
    copied = [name for name in (plan.id_column, *plan.kept) if name is not None]
    reading = _Reading(
        features if values is None and not in_place else None,
        {name: cells.decoded(table.sample[name][:1]).type for name in copied},
        plan.truth,
        [x for x, why in plan.guessed.items() if why == "empty" and not has_name_of_id(x)],
        telling[0] if unsure and telling else None,
        plan.weight,
    )
    numeric = [x for x in (*plan.features, plan.weight) if x is not None and x not in levels]
    pieces = table.pieces(numeric if reading.features else [], reading.written)
    heights, parts = table.heights or [], list[_Part]()
    if reading.features or reading.written or (values is None and not heights):
        heights, parts = convert_pieces(pieces, reading, runtime)
        if not parts:
            raise no_rows(table.name)
    lengths = Counter[str]()
    for piece, height in zip(pieces, heights, strict=False):
        lengths[piece.file] += height
    rows: Rows | dict[str, Any] = {"heights": heights}
    if values is not None:
        rows = MemoryRows(values)
    elif not in_place:
        entries = sum(part.entries for part in parts) if features.sparse else None
        grid = grid_for((sum(heights), len(features.names)), entries)
        rows = stacked([part.rows for part in parts if part.rows], runtime, "rows", grid)
    weights = [part.weights for part in parts if part.weights]
    may_be_empty = any(part.may_be_empty for part in parts)
    may_be_empty = may_be_empty or (values is not None and _has_row_of_nan(values))

    def column(name: str, field: str) -> Mapping[str, Any]:
        return join_ids(name, [part.columns[name] for part in parts], runtime, field)

    return Parsed(
        rows=rows,
        feature_names=features.names if table.named else None,
        ids=None if plan.id_column is None else column(plan.id_column, "ids"),
        kept={str(i): column(name, f"kept/{i}") for i, name in enumerate(plan.kept)},
        **join_truth([part.classes for part in parts if part.classes], runtime),
        notes=table.notes + plan.notes,
        sample_weight=stacked(weights, runtime, "sample_weight") if weights else None,
        encoding=None if plain else json.dumps([levels, plan.weight]),
        unseen=categories.unseen_notes([part.unseen for part in parts]),
        units={str(j): table.units[x] for j, x in enumerate(features.names) if x in table.units},
        warnings=doubts(table, plan, {name for part in parts for name in part.filled}),
        empty=_find_empty(table, plan, telling, runtime) if may_be_empty and telling else None,
        lengths=[lengths[name] for name in dict.fromkeys(table.files)]
        or [sum(heights) if values is None else len(values)],
        description={
            **table.description,
            "columns": plan.features,
            "left_out": [[name, reason] for name, reason in plan.left_out.items()],
            "id_column": plan.id_column,
            "truth": plan.truth,
        },
    )


def rows_in_place(
    table: Table, options: Options, fitted_names: Sequence[str] | None, heights: Sequence[int]
) -> Rows:
    features = Features.of(table, plan := choose(table, options, fitted_names), options, {})
    pieces = table.pieces(plan.features, [])
    return TableRows(pieces, heights, features.rows, len(features.names), features.dtype)


def _of_type(values: Any, name: str, kind: Any) -> Any:
    """pandas saves ids as floats, or with no type, in just those files where some are missing."""
    if (values := cells.decoded(values)).type == kind:
        return values
    try:
        return pc.if_else(values.is_null(nan_is_null=True), None, values).cast(kind)
    except pa.ArrowException:
        raise ValueError(
            f"Column {name!r}, named by {flag('id_column')} or {flag('keep_columns')}, changes "
            f"type from {kind} to {values.type}. Give it one type throughout."
        ) from None


def _has_row_of_nan(block: Block) -> bool:
    if sp.issparse(block):
        return bool(np.isnan(block.data).any())
    return bool(np.isnan(block[np.isnan(block[:, 0])]).all(axis=1).any())


def _find_empty(
    table: Table, plan: Plan, names: list[str], runtime: Runtime
) -> dict[str, Any] | None:
    """Read every column, which only a table that has a row without any feature has to pay for."""
    numeric = plan.features if table.typed else []  # In text, NA is not the same as nothing.
    pieces = table.pieces(numeric, [name for name in names if name not in numeric])
    _, found = convert_pieces(pieces, partial(_empty, names), runtime)
    masks, counts, firsts = zip(*found, strict=True)
    if not sum(counts):
        return None
    starts = itertools.accumulate((mask.shape[0] for mask in masks), initial=0)
    first = next(start + row for start, row, n in zip(starts, firsts, counts, strict=False) if n)
    return {"mask": stacked(masks, runtime, "empty/mask"), "count": sum(counts), "first": first}


def _empty(names: list[str], keep: Keeper, batch: Any) -> tuple[Rows, int, int]:
    empty = cells.empty_rows(batch.select(names))
    return keep(empty), int(empty.sum()), int(empty.argmax())
