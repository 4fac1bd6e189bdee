"""Edge lists and adjacency matrices, as pairs of node numbers."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.io.graphs.nodes import all_nodes, node_ids, numbering, on_edges
from distcluster.io.ids import IdSpool
from distcluster.io.options import Options, flag, listing
from distcluster.io.parsed import Parsed
from distcluster.io.spool import Spool
from distcluster.io.tables import cells
from distcluster.io.tables.columns import Piece, Table, is_saved_index
from distcluster.io.tables.features import convert_pieces
from distcluster.storage.rows import Rows

_ENDS = [("source", "target"), ("src", "dst"), ("from", "to")]
_WEIGHT = re.compile(r"(?i)(edge.?)?(weights?|w|value|count|strength|similarity)")


def checked_weights(weights: Array) -> Array:
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(bad.argmax())
        raise cells.CellError(
            row,
            f"an edge has the weight {weights[row]}, but weights must be 0 or more, and finite.",
        )
    return weights.astype(np.float64, copy=False)


def collect_edges(
    pieces: Iterable[tuple[Array, Array | None]], nodes: Any, name: str, runtime: Runtime
) -> Parsed:
    """Keep pairs of positions in `nodes`, and their weights."""
    pairs, weights = Spool(runtime, "rows", (2,), np.int64), Spool(runtime, "weights", (), float)
    for ends, values in pieces:
        pairs.append(ends)
        if values is not None:
            weights.append(values)
    if not pairs.n:
        raise ValueError(f"{name} has no edges.")
    ids = IdSpool(runtime, "node")
    ids.append(nodes)
    return Parsed(
        pairs.finish(),
        ids=ids.finish(),
        weights=weights.finish() if weights.n else None,
        n_nodes=len(nodes),
    )


def numbered_nodes(shape: tuple[int, ...], first: int, name: str, runtime: Runtime) -> Any:
    if shape[0] != shape[1]:
        raise ValueError(f"{name} has shape {shape}, but an adjacency matrix must be square.")
    what = f"A graph of {shape[0]:,} nodes"
    runtime.budget.require(16 * shape[0], what, "List the edges in a table, which takes any ids")
    return pa.array(np.arange(first, first + shape[0]))


def matrix_edges(rows: Rows, name: str, runtime: Runtime, first: int = 0) -> Parsed:
    """Read an array of two or three columns as a list, and any other as an adjacency matrix."""
    if rows.sparse or rows.shape[1] not in (2, 3):
        nodes = numbered_nodes(rows.shape, first, name, runtime)
        return collect_edges(_entries(rows, name), nodes, name, runtime)

    def load(start: int, stop: int) -> Any:
        return pa.table({str(i + 1): x for i, x in enumerate(rows.read(start, stop).T)})

    def pieces(*_: object) -> Iterator[Piece]:
        return (Piece(name, partial(load, span.start, span.stop)) for span in rows.grid)

    return table_edges(Table(name, load(0, 1), pieces, named=False), Options(), runtime)


def _entries(rows: Rows, name: str) -> Iterator[tuple[Array, Array]]:
    for span in rows.grid:
        block = sp.coo_array(rows.block(span))
        pairs = np.column_stack([block.row.astype(np.int64) + span.start, block.col])
        try:
            yield pairs, checked_weights(block.data)
        except cells.CellError as error:
            raise ValueError(f"{name}, at {pairs[error.row].tolist()}: {error.text}") from None


def _edge_columns(table: Table, options: Options) -> list[str]:
    """The two ends, and then any weight."""
    if options.columns is not None:
        names = table.find(options.columns, flag("columns"))
    else:
        unwanted = table.find(options.exclude or (), flag("exclude"))
        names = [x for x in table.sample.column_names if not is_saved_index(table, x)]
        names = [x for x in names if x not in unwanted and not _is_padding(table.sample[x])]
        lower = {name.lower(): name for name in names}
        known = next(([lower[a], lower[b]] for a, b in _ENDS if {a, b} <= set(lower)), None)
        weights = [name for name in names if _WEIGHT.fullmatch(name)]
        if known or (table.named and len(names) == 3):
            names = (known or [name for name in names if name not in weights][:2]) + weights[:1]
    if len(names) not in (2, 3):
        raise ValueError(
            f"{table.name} has the columns {listing(names)}, but an edge is two nodes and perhaps "
            f"a weight. Name them, in that order, with {flag('columns')}."
        )
    return names


def _is_padding(column: Any) -> bool:
    """Empty throughout, or the `{}` that NetworkX writes for an edge without attributes."""
    return cells.is_text(column.type) and bool(
        pc.all(pc.is_in(column, pa.array(["", "{}"]))).as_py()
    )


def table_edges(table: Table, options: Options, runtime: Runtime) -> Parsed:
    """Read a table twice: for its nodes, which are numbered in sorted order, and for its edges."""
    for option in ("id_column", "truth"):
        if getattr(options, option) is not None:
            raise ValueError(f"{flag(option)} does not apply to a graph, whose rows are edges.")
    if not len(table.sample):
        raise ValueError(f"{table.name} has no edges.")
    names = _edge_columns(table, options)
    table.require_in_every_file(names)
    ends, weight = names[:2], names[2:]
    nodes = all_nodes(table, ends, runtime)
    positions = numbering(nodes)

    def convert(piece: Any) -> tuple[Array, Array | None]:
        pairs = np.column_stack([positions(node_ids(piece[name], name)) for name in ends])
        if pairs.min() < 0:
            raise ValueError(f"{table.name} changed while it was being read.")
        values = [checked_weights(cells.numbers(piece[x], x, options)) for x in weight]
        return pairs, values[0] if values else None

    seen = Counter[str]()
    pieces = convert_pieces(table.pieces(weight, ends), partial(on_edges, convert), runtime, seen)
    parsed = collect_edges(pieces, nodes, table.name, runtime)
    others = [name for name in table.sample.column_names if name not in names]
    used = f"weighted by column {weight[0]!r}" if weight else "without weights"
    notes = [f"Edges join columns {ends[0]!r} and {ends[1]!r}, {used}."] if others or weight else []
    assert isinstance(parsed.rows, Rows)
    if empty := seen.total() - parsed.rows.shape[0]:
        notes.append(f"Empty rows are no edges, so {empty:,} of them were passed over.")
    return dataclasses.replace(
        parsed,
        notes=table.notes + notes,
        description={
            **table.description,
            "columns": names,
            "left_out": [[name, "not part of an edge"] for name in others],
        },
    )
