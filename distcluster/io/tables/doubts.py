"""Warns of the columns that were left out of a table, though they look like features."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distcluster.io.options import Options, flag, listing
from distcluster.io.tables import cells
from distcluster.io.tables.columns import Plan, Table, has_name_of_id, is_row_id, is_saved_index

DOUBTFUL_SHARE = 0.25  # Of cells, or of distinct ones, that are numbers. Free text has far fewer.
_ITEM = r"""(['"]\w+['"]: *)?(np\.\w+\()?[-+]?(\d+\.?\d*|\.\d+|nan)(e[-+]?\d+)?\)?"""
# Between brackets, as JSON and NumPy print them; or bare, where fractions tell them from a date.
_VECTOR = (
    rf"(?is)^\w*[\[({{]+\s*{_ITEM}[\s,;\[]+{_ITEM}.*[\])}}]$"
    rf"|^({_ITEM}[\s,;|]+)*[-+]?\d*\.\d+(e[-+]?\d+)?([\s,;|]+{_ITEM})+$|^({_ITEM}[\s,;|]+){{7,}}{_ITEM}$"
)


def doubts(table: Table, plan: Plan, filled: Container[str]) -> list[str]:
    """Judge the first rows. The `filled` columns have nothing in those, but numbers later."""
    reasons = {}
    for name, why in plan.guessed.items():
        if name in filled and name in table.lacking:
            reasons[name] = "Only later files have it: add it to the others."
        elif name in filled:
            reasons[name] = f"It starts empty, but has numbers later: name it in {flag('columns')}."
        elif why not in ("empty", "a row id", "a partition") and (doubt := _doubt(table, name)):
            reasons[name] = doubt
    return [
        "Left out, though it may hold features: "
        f"{listing(name for name, its in reasons.items() if its == reason)}. {reason} "
        f"If it is not wanted, say so with {flag('exclude')}."
        for reason in dict.fromkeys(reasons.values())
    ]


def holds_numbers(column: Any) -> bool:
    return any(map(_has_numbers, _leaves(column)))


def _has_numbers(column: Any) -> bool:
    if not len(column := column.filter(pc.invert(cells.blank(column)))):
        return False
    if cells.is_text(column.type):
        return max(cells.share_of_numbers(column), _share(column, _VECTOR)) >= 0.5
    return cells.is_number(column.type)


def _doubt(table: Table, name: str) -> str | None:
    """If a column that is left out looks like features, say how, and what would make it some."""
    column, stored = cells.decoded(table.sample[name]), table.sample[name].type
    if name in table.index or has_name_of_id(name) or cells.is_span(stored):
        return None
    if pa.types.is_nested(column.type):
        leaves = list(_leaves(column))
        texts = [x for x in leaves if cells.is_text(x.type) and cells.is_list(column.type)]
        if any(map(_has_fractions, leaves + texts)) or all(cells.is_number(x.type) for x in leaves):
            return "It holds numbers in a form that is not read: make it a list of numbers."
        return None
    if is_saved_index(table, name) or pa.types.is_dictionary(stored):
        return (
            f"It has fractions: name it in {flag('columns')}." if _has_fractions(column) else None
        )
    if not cells.is_text(column.type):
        return None
    text = cells.tidy(column).drop_null()
    if _share(text, _VECTOR) >= 0.5:
        return "It holds vectors written as text: give them one length and the form [0.1, 0.2]."
    if max(map(cells.share_of_numbers, (text, text.unique()))) < DOUBTFUL_SHARE:
        return None
    if _share(text, r"^0\d+$") or _counts_rows(name, text):  # Postal codes, or a row id.
        return None
    return f"It holds numbers as text: empty any cells of words, and name it in {flag('columns')}."


def _share(text: Any, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0)


def _leaves(column: Any) -> Iterator[Any]:
    column = cells.decoded(column)
    if pa.types.is_map(column.type):
        yield from _leaves(column.items)
    elif cells.is_list(column.type):
        yield from _leaves(column.flatten())
    elif pa.types.is_struct(column.type):
        yield from (leaf for part in column.flatten() for leaf in _leaves(part))
    else:
        yield column


def _has_fractions(column: Any) -> bool:
    if not (cells.is_text(column.type) or cells.is_number(column.type)):
        return False
    try:
        values = cells.numbers(column, "", Options())
    except cells.CellError:
        return False
    return bool((values[np.isfinite(values)] % 1).any())


def _counts_rows(name: str, text: Any) -> bool:
    floats = cells.plain_floats(text, Options())
    return floats is not None and is_row_id(name, floats.to_numpy(zero_copy_only=False))
