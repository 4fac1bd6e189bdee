"""How a delimited file is laid out. DuckDB finds the delimiter, and its answer is checked."""

import csv
import io
import itertools
import os
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow.compute as pc

from distcluster.io.options import Options, flag
from distcluster.io.tables.cells import decoded, is_number_like, share_of_numbers, tidy
from distcluster.io.tables.columns import check_names
from distcluster.io.tables.header import column_names, is_header, names_from_above
from distcluster.io.tables.text import Lines, single_spaced

FEWEST_LINES, MOST_LINES, SAMPLE_BYTES = 20, 300, 2**17
COMMENT = r"[#%]+(?:[ \t]|(?![^\r\n]))"
_SPACES = b" \t\r\n\x1a"  # DOS ended a file with the last.


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    """A space stands for any run of spaces and tabs."""
    names: list[str]
    named: bool
    start: int
    """The bytes that come before the first row."""
    notes: list[str]
    comments: bool = True
    """Whether a line that begins with "# " is a comment even if it has the width of a row."""

    def is_comment(self, line: bytes) -> bool:
        """Whether a line is passed over as one, as far as can be told without parsing it."""
        if not (line := line.lstrip()).startswith((b"#", b"%")):
            return False
        cells = line.split(None if self.delimiter == " " else self.delimiter.encode())
        marked = self.comments and re.match(COMMENT.encode(), line)
        return bool(marked) or (len(cells) != len(self.names) and b'"' not in line)

    def padded(self, text: bytes) -> bytes:
        """Give every row of empty cells the width of the table."""
        row = self.delimiter.join(['""'] * len(self.names)).encode()
        return b"".join(
            row + line[len(line.rstrip(b"\r\n")) :]
            if line.strip(_SPACES) and is_empty(line, self.delimiter)
            else line
            for line in text.splitlines(keepends=True)
        )


def is_empty(line: bytes, delimiters: str) -> bool:
    """Whether a line is blank, or a row with nothing in any cell."""
    marks = _SPACES + delimiters.encode()
    if line.strip(marks + b'"'):
        return False
    return not re.sub(rb'" *"', b"", line).strip(marks)


class _Record(NamedTuple):
    line: int
    """The number of its last line."""
    cells: list[str]
    is_comment: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def detect(first: Lines, options: Options, known: Dialect | None = None) -> Dialect | None:
    """Find the layout from a file's first piece, or None if it is blank.

    A later file follows the `known` layout of the first.
    """
    skip, name = options.skip_rows or 0, first.file.name
    lines = first.text.splitlines(keepends=True)
    blank = itertools.takewhile(_says_nothing, itertools.islice(lines, skip, None))
    lead = skip + sum(1 for _ in blank)
    sizes = itertools.accumulate(map(len, lines[lead : lead + MOST_LINES]))
    lines = lines[: lead + max(sum(size < SAMPLE_BYTES for size in sizes), FEWEST_LINES)]
    text = first._replace(text=b"".join(lines)).after(sum(map(len, lines[:skip]))).decode()
    delimiter = options.delimiter or (known.delimiter if known else _sniff(text, options))
    comments = options.graph or delimiter == " "
    records = _records(text, delimiter, comments, skip, name)
    if all(record.is_comment for record in records):
        return None
    above, (top, *below) = _split_titles(records, options)
    rows = [record.cells for record in (top, *below)]
    if options.delimiter is None and delimiter == "," and (mark := _hidden_delimiter(rows, name)):
        return detect(first, replace(options, delimiter=mark), known)
    if known and (not known.named or sorted(column_names(top.cells)) == sorted(known.names)):
        verdict: bool | None = known.named
    else:
        verdict = is_header(rows[0], rows[1:], options.graph)
    names = None
    notes: list[str] = []
    # Words between spaces are as likely a title as names.
    if verdict is False and above and options.header is not False and delimiter != " ":
        names = names_from_above(above[-1].cells, rows, above[-1].is_comment)
    if names:
        start = above.pop().line
    elif _decide(verdict, top, options, name, notes):
        names, start = column_names(top.cells), top.line
    else:
        _check_titles(above, len(top.cells), name)
        start = above[-1].line if above else skip
    for title in [record for record in above if not record.is_comment][:3]:
        notes.append(f"Line {title.line} was taken for a title: {' '.join(title.cells)[:60]!r}.")
    check_names(names or [], name)
    numbered = [str(i + 1) for i in range(len(top.cells))]
    size = first.offset + sum(map(len, lines[:start]))
    return Dialect(delimiter, names or numbered, bool(names), size, notes, comments)


def _says_nothing(line: bytes) -> bool:
    """A comment with several numbers may be a row that is named "# 1"."""
    comment = re.match(COMMENT.encode(), line) and not re.search(rb"[,;|\t][-\d]", line)
    return bool(comment) or is_empty(line, ",;|")


def _sniff(text: str, options: Options) -> str:
    import duckdb

    lines = [x.strip(" ") for x in re.split("[\r\n]+", text) if x.strip()]
    lines = [x for x in lines if not re.match(COMMENT, x)]
    sample = "\n".join(lines) + "\n"
    if options.decimal == "," and not re.search('",|,"', sample):
        sample = sample.replace(",", ".")
    query = (
        "select Delimiter from sniff_csv(?, all_varchar=true, comment='', null_padding=true, "
        f"strict_mode=false, max_line_size={max(2**21, 8 * len(sample))})"
    )
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as database:
        with open(path := os.path.join(folder, "sample.csv"), "w", encoding="utf-8") as file:
            file.write(sample)
        try:
            ((delimiter,),) = database.execute(query, [path]).fetchall()
        except duckdb.Error:
            delimiter = ","  # Parsing will name the line that is at fault.
    # DuckDB never proposes spaces, and it follows a comma in a title.
    last = sample.split("\n")[len(lines) // 2 : -1]
    return str(delimiter) if 2 * sum(delimiter in line for line in last) >= len(last) else " "


def _records(text: str, delimiter: str, comments: bool, skipped: int, name: str) -> list[_Record]:
    text = single_spaced(text.encode()).decode() if delimiter == " " else text
    reader, records = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), []
    try:
        for cells in filter(any, ([cell.strip() for cell in row] for row in reader)):
            marked = re.match(COMMENT, cells[0]) is not None
            comment = marked and (comments or not any(map(is_number_like, cells)))
            records.append(_Record(skipped + reader.line_num, cells, comment))
    except csv.Error as error:
        raise ValueError(
            f"{name}, line {skipped + reader.line_num}: {error}. Check its quotes, or set the "
            f"{flag('delimiter')}."
        ) from None
    return records


def _split_titles(records: list[_Record], options: Options) -> tuple[list[_Record], list[_Record]]:
    """Return what lies above the table, and the table's records of the usual width."""
    body = [record for record in records if not record.is_comment]
    # Of equally common widths, the last: titles come first.
    width = Counter(len(record.cells) for record in reversed(body)).most_common(1)[0][0]
    table = [record for record in body if len(record.cells) == width]

    def heads(i: int) -> bool:
        below = [record.cells for record in table[i + 1 :]]
        words = not all(map(is_number_like, filter(None, table[i].cells)))
        return bool(below and words and is_header(table[i].cells, below, options.graph))

    # A spreadsheet pads its titles with empty cells. They end at a fuller row that is a header.
    fullest = max(range(min(len(table), FEWEST_LINES)), key=lambda i: table[i].filled)
    if options.skip_rows is None and fullest and options.header is not False and heads(fullest):
        table = table[fullest:]
    while len(table) > 1 < width and _is_lone_text(table[0].cells) and options.skip_rows is None:
        table = table[1:]
    return records[: records.index(table[0])], table


def _is_lone_text(cells: list[str]) -> bool:
    return not any(cells[1:]) and not is_number_like(cells[0])


def _decide(
    verdict: bool | None, top: _Record, options: Options, name: str, notes: list[str]
) -> bool:
    """Whether `top` is the header. Wherever the rule could be wrong, the user is told."""
    if options.header is not None:
        return options.header
    if verdict is None:
        raise ValueError(
            f"{name}, line {top.line} could be a header or a row of data: "
            f"{', '.join(top.cells[:8])}. Pass {flag('header', True)} or {flag('header', False)}."
        )
    if any(is_number_like(cell) == verdict for cell in top.cells if cell):
        what = "a header" if verdict else "data"
        notes.append(
            f"Line {top.line} was taken for {what}. If not, pass {flag('header', not verdict)}."
        )
    return verdict


def _check_titles(titles: list[_Record], width: int, name: str) -> None:
    """With no header below it, a line of numbers is a row with too few or too many."""
    for title in titles:
        count = sum(map(is_number_like, title.cells))
        if not title.is_comment and 2 * count > len(title.cells):
            raise ValueError(
                f"{name}, line {title.line}: expected {width} values but found {len(title.cells)}. "
                f"Correct the line, or pass {flag('skip_rows', title.line)}."
            )


def _hidden_delimiter(rows: list[list[str]], name: str) -> str | None:
    """`1,5;2,5` splits evenly at its commas too, though a header above it would not."""
    if not any(map(is_number_like, rows[0])):
        return None
    for column in zip(*rows, strict=True):
        found = [re.fullmatch(r"\d+(?:[eE][-+]?\d+)?([;\t| ])[-+;\t| \d]*\d", x) for x in column]
        found = found if any(found) else [re.search(r"([;\t])-?\d+$", x) for x in column]
        marks = [match[1] for match in found if match]
        if 2 * len(marks) > len(column):
            if len({",".join(row).count(marks[0]) for row in rows}) == 1 and marks[0] in ";\t":
                return str(marks[0])
            raise ValueError(
                f"{name} seems to have decimal commas. If so, pass {flag('decimal', ',')} and "
                f"{flag('delimiter', marks[0])}; if not, {flag('delimiter', ',')}."
            )
    return None


def with_decimal_commas(sample: Any, options: Options) -> Options | None:
    """The options for a table whose commas must mark decimals, since they cannot mark thousands."""
    columns = [tidy(decoded(column)).drop_null() for column in sample.itercolumns()]
    numeric = [column for column in columns if share_of_numbers(column) >= 0.5]

    def shown(pattern: str, but: str = "^$") -> bool:
        found = (
            pc.and_not(*(pc.match_substring_regex(x, y) for y in (pattern, but))) for x in numeric
        )
        return any(pc.any(matches).as_py() for matches in found)

    grouped = r"^[-+−]?[1-9]\d{0,2}(%s\d{3})+(%s\d*)?$"
    by_commas, by_points = grouped % (",", r"\."), grouped % (r"\.", ",")
    if not shown(r"^[-+−]?[\d.]*,\d+([eE][-+]?\d+)?$", by_commas) or shown(r"\.", by_points):
        return None
    return replace(options, decimal=",", thousands="." if shown(r"\..*,") else options.thousands)
