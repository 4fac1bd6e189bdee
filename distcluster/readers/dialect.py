"""How a delimited file is laid out. DuckDB finds the delimiter; the rest is checked here."""

from __future__ import annotations

import csv
import io
import os
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from distcluster.readers.cells import MISSING, is_number_like
from distcluster.readers.columns import check_names
from distcluster.readers.options import Options, flag
from distcluster.readers.text import Lines, single_spaced

SAMPLE_LINES = 300
SAMPLE_BYTES = 2**18
COMMENT = r"[#%]+(?:[ \t]|(?![^\r\n]))"
END_NAMES = re.compile(
    r"(?i)[#\W_]*(source|target|src|dst|dest|destination|from|to|start|end|head|tail|node|vertex|id)"
    r"[\W_]*(node)?[\W_]*(id|[12ab])?"
)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    """A space stands for any run of spaces and tabs."""
    names: list[str]
    named: bool
    start: int
    """The bytes that come before the first row."""
    notes: list[str]


class _Record(NamedTuple):
    line: int
    """The lines up to its end."""
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return re.match(COMMENT, self.cells[0]) is not None


def detect(first: Lines, options: Options, known: Dialect | None = None) -> Dialect:
    """Find the layout from a file's first piece. A later file has the delimiter of a `known` one."""
    skip = options.skip_rows or 0
    lines = first.text.splitlines(keepends=True)[: skip + SAMPLE_LINES]
    while len(lines) > skip + 20 and sum(map(len, lines[skip:])) > SAMPLE_BYTES:
        del lines[(len(lines) + skip) // 2 + 10 :]
        if len(lines) <= skip + 21:
            break
    text = first._replace(text=b"".join(lines)).after(sum(map(len, lines[:skip]))).decode()
    delimiter = options.delimiter or (known.delimiter if known else _sniff(text, options))
    records = _records(text, delimiter, skip, first.file.name)
    body = [record for record in records if not record.is_comment]
    if not body:
        return Dialect(delimiter, known.names if known else [], False, len(first.text), [])
    # Of equally common widths, the last: titles come first.
    width = Counter(len(record.cells) for record in reversed(body)).most_common(1)[0][0]
    top = next((x for x in body if _is_full(x.cells, width)), body[0])
    above = records[: records.index(top)]
    below = [x.cells for x in body[body.index(top) + 1 :] if len(x.cells) == width]
    place = f"{first.file.name}, line {top.line}"
    if options.delimiter is None:
        _check_delimiter([top.cells, *below], delimiter, first.file.name)
    names: list[str] | None = None
    if known and (not known.named or sorted(_names(top.cells)) == sorted(known.names)):
        named = known.named
    elif above and options.header is not False and not _is_header(top.cells, below, options, None):
        names = _names_above(above[-1], [top.cells, *below], delimiter)
        named = names is None and bool(options.header)
    else:
        named = options.header or (
            options.header is None and _is_header(top.cells, below, options, place)
        )
    titles = [x for x in (above[:-1] if names else above) if not x.is_comment]
    # Rows with one cell filled that lie under no header are data.
    while titles and not named and not names and _is_data(titles[-1].cells, width):
        titles.pop()
        above.pop()
    for title in titles:
        if len(title.cells) > 1 and all(map(is_number_like, title.cells)):
            raise ValueError(
                f"{first.file.name}, line {title.line}: there are {len(title.cells)} values, but "
                f"most lines have {width}. Correct it, or pass {flag('skip_rows', title.line)}."
            )
    start = top.line if named else above[-1].line if above else skip
    names = _names(top.cells) if named else names
    notes = [
        f"Line {x.line} was taken for a title: {' '.join(x.cells).strip()[:60]!r}."
        for x in titles[:3]
    ]
    if names and named and all(map(is_number_like, top.cells[1:2])) and width > 1:
        notes.append(
            f"Line {top.line} was taken for a header. If not, pass {flag('header', False)}."
        )
    if names is None and options.header is None and not all(map(is_number_like, top.cells)):
        notes.append(f"Line {top.line} was taken for data. If not, pass {flag('header', True)}.")
    check_names(names or [], first.file.name)
    numbered = [str(i + 1) for i in range(width)]
    return Dialect(delimiter, names or numbered, bool(names), sum(map(len, lines[:start])), notes)


def _sniff(text: str, options: Options) -> str:
    import duckdb

    lines = [x for x in text.splitlines() if x.strip() and not re.match(COMMENT, x.lstrip())]
    sample = "\n".join(x.strip(" ") for x in lines) + "\n"
    if options.decimal == "," and '"' not in sample:
        sample = sample.replace(",", ".")
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as database:
        with open(path := os.path.join(folder, "sample.csv"), "w", encoding="utf-8") as file:
            file.write(sample)
        query = (
            "select Delimiter, len(Columns) from sniff_csv(?, all_varchar=true, comment='', "
            "null_padding=true, strict_mode=false, max_line_size=268435456)"
        )
        try:
            ((delimiter, width),) = database.execute(query, [path]).fetchall()
        except duckdb.Error:
            return ","
    # DuckDB never proposes spaces, and with padding it follows a comma in a title.
    return (
        str(delimiter)
        if width > 1 and 2 * sum(delimiter in x for x in lines) >= len(lines)
        else " "
    )


def _records(text: str, delimiter: str, skipped: int, name: str) -> list[_Record]:
    text = single_spaced(text.encode()).decode() if delimiter == " " else text
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    try:
        records = [_Record(skipped + reader.line_num, [x.strip() for x in row]) for row in reader]
    except csv.Error as error:
        raise ValueError(
            f"{name}, line {skipped + reader.line_num}: {error}. Check its quotes, or set the "
            f"{flag('delimiter')}."
        ) from None
    return [record for record in records if any(record.cells)]


def _check_delimiter(rows: list[list[str]], delimiter: str, name: str) -> None:
    """`1,5;2,5` splits evenly at its commas too."""
    for column in zip(*rows, strict=True) if delimiter == "," else ():
        found = [re.fullmatch(r"\d+(?:[eE][-+]?\d+)?([;\t| ])[-+;\t| \d]*\d", x) for x in column]
        marks = [match[1] for match in found if match]
        if 2 * len(marks) > len(column):
            raise ValueError(
                f"{name} seems to have decimal commas. If so, pass {flag('decimal', ',')} and "
                f"{flag('delimiter', marks[0])}; if not, {flag('delimiter', ',')}."
            )


def _is_full(cells: list[str], width: int) -> bool:
    """A spreadsheet pads a title with empty cells, and pandas gives its index no name."""
    return len(cells) == width and (any(cells[1:]) or width == 1)


def _is_data(cells: list[str], width: int) -> bool:
    return len(cells) == width and is_number_like(cells[0])


def _is_header(top: list[str], below: list[list[str]], options: Options, place: str | None) -> bool:
    """Whether words stand over the numeric columns. Doubt is an error if a `place` is given."""
    filled = [[x for x in column if x not in MISSING] for column in zip(*below, strict=True)]
    numeric = [
        i for i, x in enumerate(filled) if 2 * sum(map(is_number_like, x[:50])) > len(x[:50])
    ]
    heads = [top[i] for i in (numeric if below else range(len(top))) if top[i] not in MISSING]
    values = [x for x in heads if is_number_like(x)]
    if options.graph:
        ends = not numeric or numeric[0] > 1 or not below
        return all(map(END_NAMES.fullmatch, top[:2])) or (
            bool(heads) and not values and not (ends and not below)
        )
    if not values:
        return bool(heads) or not numeric
    fractions = any(not x.lstrip("+-").isdigit() for i in numeric for x in filled[i][:50])
    if values == [str(i) for i in range(len(values))] and (
        len(values) > 3 or not top[0] or (fractions and len(values) > 1)
    ):
        return True  # As pandas names the columns of an array.
    steps = {
        int(b) - int(a)
        for a, b in zip(values, values[1:], strict=False)
        if a.isdecimal() and b.isdecimal()
    }
    years = (
        len(values) > 2
        and all(len(x) > 2 and x.isdecimal() for x in values)
        and len(steps) == 1
        and min(steps) > 0
    )
    if place and below and (years or len(values) < len(heads)):
        raise ValueError(
            f"{place} could be a header or a row of data: {', '.join(top[:8])}. Pass "
            f"{flag('header', True)} or {flag('header', False)}."
        )
    return False


def _names(cells: list[str]) -> list[str]:
    return [name or f"Unnamed: {i}" for i, name in enumerate(cells)]


def _names_above(record: _Record, rows: list[list[str]], delimiter: str) -> list[str] | None:
    """Names that NumPy wrote as a comment, or that lack a cell for row names or a last delimiter."""
    cells, width = record.cells, len(rows[0])
    if any(map(is_number_like, cells)) or not all(cells) or len(cells) < 2:
        return None
    if record.is_comment:
        cells = [cells[0].lstrip("#% \t"), *cells[1:]]
        cells = cells if cells[0] else cells[1:]
        return cells if len(cells) == width == len(set(cells)) and delimiter != " " else None
    if len(cells) != width - 1:
        return None
    return _names(["", *cells] if any(row[-1] for row in rows) else [*cells, ""])
