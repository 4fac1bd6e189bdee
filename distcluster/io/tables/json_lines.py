"""Files with one JSON object on each line."""

import itertools
import re
from collections.abc import Sequence
from functools import partial
from json import loads
from typing import Any

import pyarrow as pa
from pyarrow import json

from distcluster.engine.runtime import Runtime
from distcluster.io.files import PIECE_BYTES, File
from distcluster.io.options import Options, flag
from distcluster.io.tables import cells
from distcluster.io.tables.columns import SAMPLE_ROWS, Table, has_name_of_id
from distcluster.io.tables.doubts import holds_numbers
from distcluster.io.tables.pieces import Piece, reported
from distcluster.io.tables.text import Lines, line_pieces

_NOT_FINITE = re.compile(rb'("(?:[^"\\\n]|\\.)*+")|NaN|-?Infinity')  # As Python writes them.


def json_table(files: Sequence[File], options: Options, runtime: Runtime, chosen: bool) -> Table:
    """Unless the features have been `chosen`, numbers under a key that comes late are an error."""
    texts, parts = line_pieces(files, options.encoding, runtime), [pa.table({})]
    for lines in itertools.chain.from_iterable(map(Piece.batches, texts)):
        parts.append(_parsed(lines))
        if sum(map(len, parts)) >= SAMPLE_ROWS or sum(x.nbytes for x in parts) > PIECE_BYTES:
            break
    with reported(f"The types of {files[0].name}'s values differ from row to row"):
        sample = pa.concat_tables(parts, promote_options="permissive").slice(0, SAMPLE_ROWS)
    if not sample.num_columns:
        raise ValueError(f"{files[0].name} has no rows.")
    known = None if chosen else {*sample.column_names, *(options.exclude or ())}
    sample = cells.with_constants(sample, dict.fromkeys(options.exclude or (), pa.NA))

    def pieces(numeric: Sequence[str], written: Sequence[str]) -> list[Piece]:
        names = list(dict.fromkeys([*numeric, *written])) or sample.column_names[:1]
        return [x.map(partial(_columns, names, known)) for x in texts]

    return Table(files[0].name, sample, pieces, files=[file.name for file in files])


def _columns(names: list[str], known: set[str] | None, lines: Lines) -> Any:
    table = _parsed(lines)
    for name in () if known is None else (x for x in table.column_names if x not in known):
        if holds_numbers(table[name]) and not has_name_of_id(name):
            raise cells.CellError(
                table[name].is_valid().index(True).as_py(),
                f"{name!r} holds numbers, but the first rows have no such key. Leave it out with "
                f"{flag('exclude')}, or add it to the first row.",
            )
    return cells.with_constants(table, dict.fromkeys(names, pa.NA)).select(names)


def _parsed(lines: Lines, texts: Sequence[str] = ()) -> Any:
    if not lines.text.strip():
        return pa.table({})
    try:
        table = json.read_json(
            pa.BufferReader(lines.text),
            json.ReadOptions(use_threads=False, block_size=len(lines.text) + 1),
            json.ParseOptions(explicit_schema=pa.schema(dict.fromkeys(texts, pa.string()))),
        )
        table.validate(full=True)
    except pa.ArrowException as error:
        lines.decode()
        if (text := _NOT_FINITE.sub(lambda x: x[1] or b"null", lines.text)) != lines.text:
            return _parsed(lines._replace(text=text), texts)
        raise _fault(lines, str(error)) from None
    # JSON has no dates, and an id that looks like one must stay as it was written.
    if dates := [field.name for field in table.schema if pa.types.is_timestamp(field.type)]:
        return _parsed(lines, dates).select(table.column_names)
    return table


def _fault(lines: Lines, message: str) -> ValueError:
    """Arrow names the row only if a type has changed, and Python finds any other fault."""
    filled = [(i, line) for i, line in enumerate(lines.text.splitlines()) if line.strip()]
    row = re.search(r" in row (\d+)", message)
    place = lines.place(filled[min(int(row[1]), len(filled) - 1)][0]) if row else lines.file.name
    for i, line in () if row else filled:
        try:
            loads(line)
        except ValueError as error:
            place, message = lines.place(i), str(error).partition(":")[0]
            break
    cause = re.sub(r" in row \d+|\.$", "", message)
    return ValueError(
        f"{place}: {cause}. Each line must be one object, whose keys keep their types."
    )
