"""Decides, from a table's first rows, which columns are features."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distcluster.io.options import Encoding, Options, flag, listing
from distcluster.io.tables import cells
from distcluster.io.tables.pieces import Piece

SAMPLE_ROWS = 10_000
SHORTEST_COUNT = 20  # Fewer rows than this may count up by chance.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")
_ID_NAME = re.compile(r"(?i:^id[\W_]|(^|[\W_])id$)|[a-z]I[Dd]$")
_COUNTER_NAME = re.compile(
    r"(?i)index|idx|key|no\.?|nr\.?|#|rowid|row[\W_]?(no|num|number|names?)?"
)


@dataclass(frozen=True)
class Table:
    """Any table, as Arrow sees it."""

    name: str
    sample: Any
    """The first rows: up to `SAMPLE_ROWS`, as a `pyarrow.Table`."""
    pieces: Callable[[Sequence[str], Sequence[str]], list[Piece]]
    """Reads the columns wanted as numbers, which may come as text, and those wanted as written."""
    typed: bool = True
    """False for text files, in which only the look of a cell says what it is."""
    named: bool = True
    index: Sequence[str] = ()
    """Columns that hold a saved pandas index."""
    has_nulls: Callable[[Sequence[str]], bool] = lambda names: True
    """Whether any of these columns may have a null, anywhere."""
    files: Sequence[str] = ()
    """The name of each of its files, if it lies in any."""
    lacking: Mapping[str, str] = field(default_factory=dict)
    """For a column that not every file has, the first file without it. There it is read as null."""
    partitions: Sequence[str] = ()
    """Columns whose values come from the names of folders."""
    heights: list[int] | None = None
    """The rows in each piece, if that is known without reading them."""
    in_place: Callable[[Sequence[str]], bool] = lambda names: False
    """Whether it is better to read these columns again when they are needed than to copy them."""
    notes: list[str] = field(default_factory=list)
    description: dict[str, Any] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    marks: Mapping[str, Any] = field(default_factory=dict)
    """The options `decimal` and `thousands`, as the first rows show them."""

    def find(self, names: Iterable[str], asker: str) -> list[str]:
        """Return the table's own spelling of each name."""
        known = {_spelling(name): name for name in self.sample.column_names}
        if absent := [name for name in names if _spelling(name) not in known]:
            hint = "" if self.named else " (it has no header, so they are numbered)"
            raise ValueError(
                f"{self.name} has no column {listing(absent)}, which {asker} needs. Its columns "
                f"are {listing(known.values(), 30)}{hint}."
            )
        return [known[_spelling(name)] for name in names]

    def require_in_every_file(self, names: Iterable[str]) -> None:
        if absent := [name for name in names if name in self.lacking]:
            raise ValueError(
                f"{self.lacking[absent[0]]} has no column {absent[0]!r}, unlike other files. Add "
                f"it there, or leave it out with {flag('exclude')}."
            )


@dataclass(frozen=True)
class Plan:
    features: list[str]
    id_column: str | None
    truth: str | None
    kept: list[str]
    left_out: dict[str, str]
    """The reason for each."""
    notes: list[str]
    guessed: dict[str, str]
    """The part of `left_out` that the user had no say in."""
    categories: list[str]
    """The part of `features` that holds categories."""
    weight: str | None


def saved_index(schema: Any) -> list[str]:
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in saved if isinstance(name, str)]


def units_of(schema: Any) -> dict[str, str]:
    noted = ((x.name, (x.metadata or {}).get(key)) for x in schema for key in (b"unit", b"units"))
    return {name: unit.decode(errors="replace") for name, unit in noted if unit}


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def check_names(names: Sequence[str], where: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{where} has more than one column named {listing(repeated)}.")


def choose(table: Table, options: Options, fitted_names: Sequence[str] | None) -> Plan:
    if not len(table.sample):
        raise ValueError(f"{table.name} has no rows.")
    roles = {
        role: table.find([name], flag(role))[0]
        for role in ("id_column", "truth", "weight_column")
        if (name := getattr(options, role)) is not None
    }
    fitted = options.fitted
    if fitted and fitted.weight_column and fitted.weight_column in table.sample.column_names:
        roles.setdefault("weight_column", fitted.weight_column)
    if fitted and table.named:
        categories = table.find(list(fitted.levels), "the model")
    else:
        categories = table.find(options.categories or (), flag("categories"))
    reasons = dict.fromkeys(table.find(options.exclude or (), flag("exclude")), "excluded")
    reasons |= {name: f"the {role.removesuffix('_column')}" for role, name in roles.items()}
    guessed: dict[str, str] = {}
    if fitted_names is not None and table.named:
        features = table.find(_columns_behind(fitted_names, table, fitted), "the model")
    elif options.columns is not None:
        features = table.find(options.columns, flag("columns"))
        check_names(features, flag("columns"))
        features = list(dict.fromkeys([*features, *categories]))
    else:
        free = [name for name in table.sample.column_names if name not in reasons]
        unknown = [name for name in free if name not in categories]
        guessed = {name: why for name in unknown if (why := _objection(table, name, options))}
        features = [name for name in free if name not in guessed]
    if fitted_names is None and (clash := [x for x in (*features, *categories) if x in reasons]):
        raise ValueError(f"Column {clash[0]!r} cannot be a feature: it is {reasons[clash[0]]}.")
    if not features:
        found = "; ".join(f"{name!r} is {why}" for name, why in [*(reasons | guessed).items()][:8])
        way = flag("columns") + ("" if table.typed else f", or set the {flag('delimiter')}")
        raise ValueError(
            f"{table.name} has no numeric columns to use: {found}. Name some with {way}."
        )
    table.require_in_every_file([*features, *roles.values()])
    used, reasons = set(features), reasons | guessed
    left_out = {
        x: reasons.get(x, "not asked for") for x in table.sample.column_names if x not in used
    }
    notes = [
        f"Left out as {reason}: {listing(name for name in guessed if guessed[name] == reason)}."
        for reason in dict.fromkeys(guessed.values())
    ]
    kept = list(dict.fromkeys(table.find(options.keep_columns or (), flag("keep_columns"))))
    ids, truth, weight = map(roles.get, ("id_column", "truth", "weight_column"))
    return Plan(features, ids, truth, kept, left_out, notes, guessed, categories, weight)


def _columns_behind(
    fitted_names: Sequence[str], table: Table, fitted: Encoding | None
) -> list[str]:
    """A column of lists gave the features `name[0]`, `name[1]` and so on."""
    present = set(table.sample.column_names)
    levels = fitted.levels if fitted else {}
    coded = {f"{name}={value}": name for name, values in levels.items() for value in values}
    names = (
        coded.get(x) or (x if x in present else re.sub(r"\[\d+\]$", "", x)) for x in fitted_names
    )
    return list(dict.fromkeys(names))


def has_name_of_id(name: str) -> bool:
    return bool(_ID_NAME.search(name) or _COUNTER_NAME.fullmatch(name))


def is_saved_index(table: Table, name: str) -> bool:
    return name in table.index or _INDEX_NAME.fullmatch(name) is not None


def _objection(table: Table, name: str, options: Options) -> str | None:
    """Say why a column is no feature. One that is mostly numbers is, so that a word is an error."""
    if is_saved_index(table, name):
        return "a saved index"
    if name in table.partitions:
        return "a partition"
    if cells.is_span(table.sample[name].type):
        return "not numbers"
    column = cells.decoded(table.sample[name])
    kind = column.type
    if len(column) > 1 and pc.all(cells.blank(column)).as_py():
        return "empty"
    if cells.is_spark(kind) or cells.holds_vectors(column, evenly=True):
        return None
    if cells.is_text(kind) and (floats := cells.plain_floats(column, options)) is not None:
        if table.typed:
            return "text"
        column = floats
    elif cells.is_text(kind):
        if cells.tidy(column).null_count == len(column):
            return "empty"
        share = cells.share_of_numbers(column)
        if (share < 0.5 and not cells.has_one_unit(column)) or (table.typed and share == 1):
            return "text"
    elif cells.is_list(kind):
        while cells.is_list(kind):
            kind = kind.value_type
        return None if cells.is_number(kind) else "text"
    elif not cells.is_number(kind):
        return "empty" if pa.types.is_null(kind) else "not numbers"
    elif pa.types.is_dictionary(table.sample[name].type):
        return "categories"
    try:
        values = cells.numbers(column, name, options)
    except cells.CellError:
        return "a row id" if _ID_NAME.search(name) else None
    if len(values) > 1 and np.isnan(values).all():
        return "empty"
    others = table.sample.num_columns - len(table.partitions) - 1
    return "a row id" if others and is_row_id(name, values) else None


def is_row_id(name: str, column: Any) -> bool:
    rows = np.flatnonzero(np.isfinite(column))
    values = column[rows]
    if not len(values) or (values != np.round(values)).any():
        return False
    if _ID_NAME.search(name):
        return True
    if _COUNTER_NAME.fullmatch(name):
        return len(np.unique(values)) == len(values)
    # A row that was emptied leaves a gap in the count.
    counts = (np.diff(np.sort(values)) == 1).all() or not np.ptp(values - rows)
    return len(values) >= SHORTEST_COUNT and bool(counts)
