"""Columns of categories, each of which becomes a column of zeros and ones for each value."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.io.options import flag, listing
from distcluster.io.tables import cells
from distcluster.io.tables.columns import Table
from distcluster.io.tables.pieces import convert_pieces

MOST_LEVELS = 1000  # A column with more is an id or free text, and would swamp all the others.
LEVELS_SHOWN = 5


def texts(column: Any, name: str) -> Any:
    """One spelling of each value in any format. Only a blank is missing: "NA" may be a place."""
    column = cells.decoded(column)
    if pa.types.is_nested(column.type):
        raise cells.CellError(0, f"column {name!r} holds {column.type}, not categories.")
    text = pc.utf8_trim_whitespace(pc.if_else(cells.blank(column), None, column).cast(pa.string()))
    coded = text.dictionary_encode()
    words = pc.replace_substring_regex(coded.dictionary, r"^(-?\d+)\.0+$", r"\1")
    for truth in ("true", "false"):
        words = pc.replace_substring_regex(words, f"(?i)^{truth}$", truth)
    return words.take(coded.indices)


def find_levels(table: Table, names: Sequence[str], runtime: Runtime) -> dict[str, list[str]]:
    """The values of each column, in order. It takes one reading of those columns."""
    if not names:
        return {}
    _, found = convert_pieces(table.pieces([], names), partial(_distinct, names), runtime)
    levels = {name: sorted(set().union(*(part[name] for part in found))) for name in names}
    for name, values in levels.items():
        _require_few(name, len(values))
        if not values:
            raise ValueError(f"{table.name}: column {name!r} is empty, so it has no categories.")
    return levels


def _distinct(names: Sequence[str], _: Keeper, batch: Any) -> dict[str, set[str]]:
    found = {name: texts(batch[name], name).unique().drop_null() for name in names}
    for name, values in found.items():
        _require_few(name, len(values))
    return {name: set(values.to_pylist()) for name, values in found.items()}


def _require_few(name: str, count: int) -> None:
    if count > MOST_LEVELS:
        raise ValueError(
            f"Column {name!r} has over {MOST_LEVELS:,} different values, too many for "
            f"{flag('categories')}. Group the rare ones, or leave it out."
        )


def one_hot(column: Any, name: str, levels: Sequence[str]) -> Array:
    """(b, levels), with NaN for a blank, and zeros for any other value."""
    text = texts(column, name)
    places = pc.index_in(text, pa.array(levels, pa.string())).fill_null(-1).to_numpy()
    values: Array = (places[:, None] == np.arange(len(levels))).astype(np.float32)
    values[text.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return values


def unseen(batch: Any, levels: Mapping[str, Sequence[str]]) -> dict[str, tuple[int, list[str]]]:
    """For each column, how many rows have a value that is not among its levels, and a few."""
    found = {}
    for name, known in levels.items():
        text = texts(batch[name], name).drop_null()
        if len(new := text.filter(pc.invert(pc.is_in(text, pa.array(known, pa.string()))))):
            found[name] = len(new), new.unique()[:LEVELS_SHOWN].to_pylist()
    return found


def unseen_notes(parts: Sequence[Mapping[str, tuple[int, list[str]]]]) -> list[str]:
    notes = []
    for name in dict.fromkeys(name for part in parts for name in part):
        counts, values = zip(*(part[name] for part in parts if name in part), strict=True)
        some = list(dict.fromkeys(x for its in values for x in its))[:LEVELS_SHOWN]
        notes.append(
            f"Column {name!r} has a category that the fit did not see, such as {listing(some)}, in "
            f"{sum(counts):,} of the rows. Each counts as all zeros."
        )
    return notes
