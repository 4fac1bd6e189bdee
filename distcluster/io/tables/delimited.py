"""Delimited text files, as one table."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from distcluster.engine.runtime import Runtime
from distcluster.io.files import PIECE_BYTES, File, per_file
from distcluster.io.options import Options, flag, listing
from distcluster.io.tables import cells
from distcluster.io.tables.columns import SAMPLE_ROWS, Table
from distcluster.io.tables.dialect import COMMENT, Dialect, detect, is_empty, with_decimal_commas
from distcluster.io.tables.pieces import Piece
from distcluster.io.tables.text import Lines, Stretch, cut, read_lines, row_pattern, single_spaced

_TOTAL = re.compile(rb'(?i)[\s",;|]*((grand )?totals?|sum|mean|average):?[\s",;|]')


def delimited_table(files: Sequence[File], options: Options, runtime: Runtime) -> Table:
    rest = iter(files)
    if not (top := next(((x, its) for x in rest if (its := _dialect(options, None, x))), None)):
        raise ValueError(f"{files[0].name} has no rows.")
    first, others = top[1], list(rest)
    later = per_file("read headers", partial(_dialect, options, first), others, runtime)
    dialects = {x.name: its for x, its in [top, *zip(others, later, strict=True)] if its}
    wholes = [
        Stretch(x, options.encoding, its.start, row_pattern(its.delimiter, its.comments))
        for x in files
        if (its := dialects.get(x.name))
    ]
    texts = [
        Piece(x.file.name, partial(_body, x, dialects[x.file.name], options), x.file.here, x.size)
        for x in cut(wholes, runtime, bool(options.footer))
    ]
    samples = []
    for lines in itertools.chain.from_iterable(map(Piece.batches, texts)):
        samples.append(_as_text(_head(lines), dialects[lines.file.name]).select(first.names))
        sample = pa.concat_tables(samples)
        if len(sample) >= SAMPLE_ROWS or sample.nbytes > PIECE_BYTES // 2:
            break
    sample, notes = sample.slice(0, SAMPLE_ROWS), first.notes
    if first.delimiter != "," and options.decimal is None and options.thousands != ",":
        found = with_decimal_commas(sample, options)
        options, notes = (
            found or options,
            notes + ["Commas were taken to mark decimals."] * bool(found),
        )

    def pieces(numeric: Sequence[str], written: Sequence[str]) -> list[Piece]:
        types = {name: _quickest_type(sample[name], options) for name in numeric}
        types |= dict.fromkeys(written, pa.string())
        return [x.map(partial(load_lines, dialects[x.file], types, options)) for x in texts]

    description = {"delimiter": first.delimiter, "header": first.named}
    return Table(
        files[0].name,
        sample,
        pieces,
        typed=False,
        named=first.named,
        files=[file.name for file in files],
        notes=notes,
        description=description,
        marks={"decimal": options.decimal, "thousands": options.thousands},
    )


def _dialect(options: Options, known: Dialect | None, file: File) -> Dialect | None:
    """The layout of a file, or None if it has no rows."""
    pieces = read_lines(file, options.encoding)
    dialect = (top := next(pieces, None)) and detect(top, options, known)
    if not dialect and next(pieces, None):
        raise ValueError(
            f"{file.name} begins with megabytes of blank lines or comments. Remove them."
        )
    if dialect and known and sorted(dialect.names) != sorted(known.names):
        raise ValueError(
            f"{file.name} has the columns {listing(dialect.names)}, but the files before it "
            f"have {listing(known.names)}."
        )
    return dialect or None


def _body(stretch: Stretch, dialect: Dialect, options: Options) -> Iterator[Lines]:
    """The lines of a stretch, without what follows the file's last row."""
    if not stretch.last:
        return iter(stretch)
    body: Iterator[Lines] = itertools.chain(
        stretch, [Lines(b"", stretch.file, stretch.start, stretch.encoding)]
    )
    if options.footer:  # It may be a comment, so those are not passed over in finding it.
        body = _to_last_row(body, dialect, lambda line: False, _without_last_line)
    checked = partial(_without_totals, options)
    return _to_last_row(body, dialect, dialect.is_comment, checked)


def _to_last_row(
    pieces: Iterator[Lines],
    dialect: Dialect,
    is_comment: Callable[[bytes], bool],
    finish: Callable[[Lines], Lines],
) -> Iterator[Lines]:
    """End a file with its last row that has anything in it, and `finish` the piece with that."""
    lines = next(pieces)
    for following in pieces:
        if _end_of_rows(following.text, dialect, is_comment):
            yield lines
            lines = following
        else:
            lines = lines._replace(text=lines.text + following.text)
    yield finish(lines._replace(text=lines.text[: _end_of_rows(lines.text, dialect, is_comment)]))


def _end_of_rows(text: bytes, dialect: Dialect, is_comment: Callable[[bytes], bool]) -> int:
    end = len(text)
    while end:
        start = _start_of_line(text, end)
        if not (is_empty(text[start:end], dialect.delimiter) or is_comment(text[start:end])):
            break
        end = max(start - 1, 0)
    return end


def _start_of_line(text: bytes, end: int) -> int:
    start = text.rfind(b"\n", 0, end) + 1
    return text.rfind(b"\r", start, end) + 1 or start


def _without_last_line(last: Lines) -> Lines:
    return last._replace(text=last.text[: _start_of_line(last.text, len(last.text))])


def _without_totals(options: Options, last: Lines) -> Lines:
    """A row of totals would be a far outlier, and take a cluster for itself."""
    start = _start_of_line(text := last.text, len(last.text))
    word = None if options.graph else _TOTAL.match(text, start)
    if options.footer is None and word and text.find(word[1], 0, start) < 0:
        raise ValueError(
            f"{last.place(len(text[:start].splitlines()))} looks like a row of totals. Leave "
            f"it out with {flag('footer', True)}, or keep it with {flag('footer', False)}."
        )
    return last


def _head(lines: Lines) -> Lines:
    if b'"' in lines.text:  # A line may then end inside a cell.
        return lines
    return lines._replace(text=b"".join(lines.text.splitlines(True)[: 2 * SAMPLE_ROWS]))


def _quickest_type(sample: Any, options: Options) -> Any:
    """Floats, unless this column's cells show that Arrow could not parse them."""
    if options.thousands or cells.holds_vectors(cells.decoded(sample)):
        return pa.string()
    plain = cells.plain_floats(sample[:100], options) is not None
    odd = not plain and pc.any(pc.match_substring_regex(sample[:100], "(?i)true|false|−")).as_py()
    return pa.string() if odd else pa.float64()


def _read(text: bytes, dialect: Dialect, convert: Any, on_ragged: Any = None) -> Any:
    if dialect.comments and (b"#" in text or b"%" in text):  # Emptied, so lines keep their numbers.
        text = re.sub(rb"(?<![^\r\n])[ \t]*%b[^\r\n]*" % COMMENT.encode(), b"", text)
    if len(dialect.names) == 1 and dialect.delimiter != " ":  # A blank line would be a cell.
        text = re.sub(rb"(?<![^\r\n])[ \t]+(?![^\r\n])", b"", text)
    text = (single_spaced(text) if dialect.delimiter == " " else text) or b"\n"
    return csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=dialect.names),
        csv.ParseOptions(
            delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
        ),
        convert,
    )


def load_lines(dialect: Dialect, types: dict[str, Any], options: Options, lines: Lines) -> Any:
    convert = csv.ConvertOptions(
        column_types=types,
        include_columns=list(types),
        null_values=cells.MISSING,
        decimal_point=options.decimal or ".",
    )
    with contextlib.suppress(pa.ArrowInvalid):
        return _read(lines.text, dialect, convert)
    # The slow way finds the faulty cell.
    return _as_text(lines, dialect).select(list(types))


def _as_text(lines: Lines, dialect: Dialect) -> Any:
    """Parse every cell as text."""
    ragged = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(" \t\x1a") and row.text.lstrip()[0] not in "#%":
            ragged.append(row)
            return "error"
        return "skip"

    lines.decode()
    convert = csv.ConvertOptions(column_types=dict.fromkeys(dialect.names, pa.string()))
    try:
        return _read(lines.text, dialect, convert, on_ragged)
    except pa.ArrowInvalid as error:
        if not ragged:
            raise ValueError(f"{lines.file.name} cannot be parsed: {error}") from None
    if (padded := dialect.padded(lines.text)) == lines.text:
        raise _ragged_error(lines, dialect, ragged[0])
    return _as_text(lines._replace(text=padded), dialect)


def _ragged_error(lines: Lines, dialect: Dialect, row: Any) -> ValueError:
    start = row.text.splitlines()[0]
    every = (line.split() for line in lines.decode().splitlines())
    line = next((i for i, words in enumerate(every) if words == start.split()), 0)
    return ValueError(
        f"{lines.place(line)}: expected {row.expected_columns} values but found "
        f"{row.actual_columns}: {start[:80]!r}. Correct or remove the line, or set the "
        f"{flag('delimiter')} if it is not {dialect.delimiter!r}."
    )
