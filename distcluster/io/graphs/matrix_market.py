"""Matrix Market files. A graph's entries are streamed; features must fit in memory."""

import dataclasses
import io
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.io
import scipy.sparse as sp

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.io.blocks import check_shape, plain, plain_dtype
from distcluster.io.files import File
from distcluster.io.graphs.edges import (
    adjacency_edges,
    checked_weights,
    matrix_edges,
    require_adjacency,
)
from distcluster.io.graphs.nodes import in_blocks
from distcluster.io.options import Options, flag
from distcluster.io.parsed import Parsed
from distcluster.io.tables import cells
from distcluster.io.tables.delimited import load_lines
from distcluster.io.tables.dialect import Dialect
from distcluster.io.tables.pieces import convert_pieces
from distcluster.io.tables.text import Lines, Stretch, line_pieces, read_lines
from distcluster.storage.rows import MemoryRows, Rows

BYTES_PER_ENTRY = 100  # Its text, its coordinates, its mirror image and its place in the CSR form.
_HEADER = re.compile(rb"\s*(%%[^\r\n]*)(?:\s*%[^\r\n]*)*+\s*([^\r\n]*)")


class Header(NamedTuple):
    text: bytes
    shape: tuple[int, int]
    entries: int
    layout: str
    field: str
    symmetry: str
    comments: bytes
    """All that comes before the entries."""
    offset: int


def read_header(file: File, encoding: str | None) -> Header:
    top = next(read_lines(file, encoding), Lines(b"", file, 0, None))
    if not (found := _HEADER.match(top.text)):
        top.decode()
        raise ValueError(f"{file.name} does not begin with a %%MatrixMarket line.")
    text = b"%s\n%s\n" % found.groups()
    n, d, entries, layout, field, symmetry = _scipy(scipy.io.mminfo, text, file)
    check_shape((n, d), file.name)
    if field == "complex":
        raise ValueError(f"{file.name} holds complex numbers.")
    return Header(
        text, (n, d), entries, layout, field, symmetry, found[0], top.offset + found.end()
    )


def read_entries(
    file: File,
    header: Header,
    encoding: str | None,
    runtime: Runtime,
    checked: Callable[[Array], Array],
) -> list[list[Rows]]:
    """The places of some entries, from 0, and then any values, for each batch of lines."""
    names = ["row", "column", "value"][: 2 if header.field == "pattern" else 3]
    pieces = line_pieces([file], encoding, runtime, header.offset)
    tables = [piece.map(partial(_table, names)) for piece in pieces]
    _, parts = convert_pieces(tables, partial(_entries, header.shape, checked), runtime)
    if (count := sum(part[0].shape[0] for part in parts)) != header.entries or not count:
        raise ValueError(f"{file.name} declares {header.entries:,} entries, but has {count:,}.")
    return parts


def parse_matrix_market(file: File, options: Options, runtime: Runtime) -> Parsed:
    options.allow("a Matrix Market file", "encoding")
    header = read_header(file, options.encoding)
    (n, d), entries = header.shape, header.entries
    if b"%metadata_json" in header.comments and not options.format:  # Cell Ranger writes this.
        raise ValueError(
            f"{file.name} is a 10x Genomics matrix, but has no barcodes.tsv beside it. To cluster "
            f"its rows, which are genes, pass {flag('format', 'mtx')}."
        )
    if options.graph and header.layout == "coordinate" and header.symmetry != "skew-symmetric":
        require_adjacency((n, d), file.name, runtime)
        parts = read_entries(file, header, options.encoding, runtime, checked_weights)
        parsed = adjacency_edges(parts, range(1, n + 1), file.name, runtime)
        return dataclasses.replace(parsed, description={"symmetry": header.symmetry})
    what = f"{file.name}, whose entries may come in any order,"
    runtime.budget.require(BYTES_PER_ENTRY * entries + 8 * n, what, "Convert it to a CSR .npz file")
    texts = Stretch(file, options.encoding, header.offset)
    lines = (line for x in texts for line in x.text.splitlines() if line.strip())
    matrix = _scipy(
        partial(scipy.io.mmread, spmatrix=False), header.text + b"\n".join(lines) + b"\n", file
    )
    rows = MemoryRows(plain(matrix, plain_dtype(matrix.dtype, file.name)))
    if options.graph:
        return matrix_edges(MemoryRows(sp.csr_array(rows.values)), file.name, runtime, first=1)
    notes = [f"The rows were taken as features. If this is a graph, pass {flag('graph', True)}."]
    return Parsed(rows, notes=notes if n == d else [], lengths=[n])


def _scipy(reader: Any, text: bytes, file: File) -> Any:
    try:
        return reader(io.BytesIO(text))
    except (ValueError, OverflowError, RuntimeError) as error:
        raise ValueError(f"{file.name} is not valid Matrix Market: {error}") from None


def _table(names: list[str], lines: Lines) -> Any:
    dialect, types = Dialect(" ", names, True, 0, []), dict.fromkeys(names, pa.float64())
    return load_lines(dialect, types, Options(graph=True), lines)


def _entries(
    shape: tuple[int, int], checked: Callable[[Array], Array], keep: Keeper, table: Any
) -> list[Rows]:
    options = Options(graph=True)
    rows, columns, *values = (cells.numbers(table[x], x, options) for x in table.column_names)
    pairs = np.column_stack([rows, columns])
    if not (
        valid := ((pairs >= 1) & (pairs <= shape) & (pairs == pairs.round())).all(axis=1)
    ).all():
        raise cells.CellError(
            int(valid.argmin()),
            f"indices must be integers from 1 to {' and '.join(map(str, dict.fromkeys(shape)))}.",
        )
    return [in_blocks(keep, x) for x in (pairs.astype(np.int64) - 1, *map(checked, values))]
