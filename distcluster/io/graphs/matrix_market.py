"""Matrix Market files. A graph's entries are streamed; features must fit in memory."""

import dataclasses
import io
import itertools
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.io
import scipy.sparse as sp

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.io.blocks import check_shape, plain, plain_dtype
from distcluster.io.files import File
from distcluster.io.graphs.edges import checked_weights, collect_edges, matrix_edges, numbered_nodes
from distcluster.io.options import Options, flag
from distcluster.io.parsed import Parsed
from distcluster.io.tables import cells
from distcluster.io.tables.columns import Piece
from distcluster.io.tables.delimited import load_lines
from distcluster.io.tables.dialect import Dialect
from distcluster.io.tables.features import convert_pieces
from distcluster.io.tables.text import Lines, read_lines
from distcluster.io.unread import TEN_X
from distcluster.storage.rows import MemoryRows, Rows

BYTES_PER_ENTRY = 100  # Its text, its coordinates, its mirror image and its place in the CSR form.
_HEADER = re.compile(rb"\s*(%%[^\r\n]*)(?:\s*%[^\r\n]*)*+\s*([^\r\n]*)")


def parse_matrix_market(file: File, options: Options, runtime: Runtime) -> Parsed:
    options.allow("a Matrix Market file", "encoding")
    pieces = read_lines(file, options.encoding)
    top = next(pieces, Lines(b"", file, 0, None))
    if not (found := _HEADER.match(top.text)):
        top.decode()
        raise ValueError(f"{file.name} does not begin with a %%MatrixMarket line.")
    if b"%metadata_json" in found[0] and not options.format:  # Cell Ranger writes this comment.
        raise TEN_X.error(file.name)
    header = b"%s\n%s\n" % found.groups()
    n, d, entries, layout, field, symmetry = _scipy(scipy.io.mminfo, header, file)
    check_shape((n, d), file.name)
    if field == "complex":
        raise ValueError(f"{file.name} holds complex numbers.")
    body = itertools.chain([top.after(found.end())], pieces)
    if options.graph and layout == "coordinate" and symmetry != "skew-symmetric":
        nodes = numbered_nodes((n, d), 1, file.name, runtime)
        edges = _entries(body, n, field != "pattern", runtime)
        parsed = collect_edges(edges, nodes, file.name, runtime)
        assert isinstance(parsed.rows, Rows)
        if (count := parsed.rows.shape[0]) != entries:
            raise ValueError(f"{file.name} declares {entries:,} entries, but has {count:,}.")
        return dataclasses.replace(parsed, description={"symmetry": symmetry})
    what = f"{file.name}, whose entries may come in any order,"
    runtime.budget.require(BYTES_PER_ENTRY * entries + 8 * n, what, "Convert it to a CSR .npz file")
    lines = (line for piece in body for line in piece.text.splitlines() if line.strip())
    matrix = _scipy(
        partial(scipy.io.mmread, spmatrix=False), header + b"\n".join(lines) + b"\n", file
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


def _entries(
    body: Iterator[Lines], n: int, weighted: bool, runtime: Runtime
) -> Iterator[tuple[Array, Array | None]]:
    names, options = ["row", "column", "value"][: 2 + weighted], Options(graph=True)
    dialect, types = Dialect(" ", names, True, 0, []), dict.fromkeys(names, pa.float64())

    def convert(table: Any) -> tuple[Array, Array | None]:
        rows, columns, *values = (cells.numbers(table[name], name, options) for name in names)
        pairs = np.column_stack([rows, columns])
        if not (
            valid := ((pairs >= 1) & (pairs <= n) & (pairs == pairs.round())).all(axis=1)
        ).all():
            raise cells.CellError(int(valid.argmin()), f"indices must be integers from 1 to {n}.")
        return pairs.astype(np.int64) - 1, checked_weights(values[0]) if values else None

    pieces = (Piece(x.file.name, partial(load_lines, x, dialect, types, options)) for x in body)
    return convert_pieces(pieces, convert, runtime)
