"""Whether a row of a delimited file names the columns."""

import itertools
import re

from distcluster.io.tables.cells import MISSING, WRITTEN_VECTOR, is_number_like

_END_OF_EDGE = re.compile(
    r"(?i)[\W_]*(source|target|src|dst|dest|destination|from|to|start|end|head|tail|node|vertex|id)"
    r"[\W_]*(node)?[\W_]*(id|[12ab])?"
)


def is_header(top: list[str], below: list[list[str]], graph: bool) -> bool | None:
    """True if words stand over the numeric columns, False if numbers do, and None if in doubt."""
    columns = [[x for x in column if x not in MISSING] for column in zip(*below[:50], strict=True)]
    numeric = {i: x for i, x in enumerate(columns) if 2 * sum(map(_has_numbers, x)) > len(x)}
    heads = [top[i] for i in (numeric if below else range(len(top))) if top[i] not in MISSING]
    values = [x for x in heads if _has_numbers(x)]
    if graph:  # Nodes may be words themselves.
        ends = top[1:3] if len(top) > 2 and not top[0] else top[:2]  # Past a saved index.
        return all(map(_END_OF_EDGE.fullmatch, ends)) or bool(below and heads and not values)
    if not values:
        return bool(heads) or not numeric
    fractions = any(not x.lstrip("+-").isdigit() for column in numeric.values() for x in column)
    by_chance = len(values) < (2 if fractions else 4) and bool(top[0])
    if values == [str(i) for i in range(len(values))] and not by_chance:
        return True  # As pandas names the columns of an array.
    return None if below and (len(values) < len(heads) or _is_series(values)) else False


def _has_numbers(cell: str) -> bool:
    return is_number_like(cell) or re.match(WRITTEN_VECTOR, cell) is not None


def _is_series(values: list[str]) -> bool:
    """Such as years or wavelengths."""
    if len(values) < 3 or not all(len(x) > 2 and x.isdecimal() for x in values):
        return False
    steps = {int(b) - int(a) for a, b in itertools.pairwise(values)}
    return len(steps) == 1 and min(steps) > 0


def column_names(cells: list[str]) -> list[str]:
    return [name or f"Unnamed: {i}" for i, name in enumerate(cells)]


def names_from_above(cells: list[str], rows: list[list[str]], comment: bool) -> list[str] | None:
    """Names that NumPy wrote as a comment, or R wrote without a cell for the rows' own names."""
    width = len(rows[0])
    if comment:
        cells = [x for x in (cells[0].lstrip("#% \t"), *cells[1:]) if x]
    if len(cells) < 2 or len(set(cells)) < len(cells) or any(map(is_number_like, cells)):
        return None
    if comment or len(cells) != width - 1 or not all(cells):
        return cells if comment and len(cells) == width else None
    if not any(row[-1] for row in rows):  # The odd cell follows a delimiter that ends each row.
        return column_names([*cells, ""])
    row_names = {row[0] for row in rows if row[0].isdecimal() or not is_number_like(row[0])}
    return column_names(["", *cells]) if len(row_names) == len(rows) else None
