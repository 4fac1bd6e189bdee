"""Edge lists and adjacency matrices, as pairs of node numbers."""

import dataclasses
import operator
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.io.graphs.nodes import Ends, in_blocks, number_nodes
from distcluster.io.ids import KeptIds, join_ids, keep_ids
from distcluster.io.keeping import stacked
from distcluster.io.options import Options, flag, listing
from distcluster.io.parsed import Parsed
from distcluster.io.tables import cells
from distcluster.io.tables.columns import Table, is_saved_index
from distcluster.io.tables.pieces import Piece, convert_pieces
from distcluster.storage.rows import Grid, Rows, Span

BYTES_PER_NODE = 16  # A worker may come to hold two numbers for every node.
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


def _graph(
    pairs: Rows, weights: Sequence[Rows], nodes: Sequence[KeptIds], runtime: Runtime, **more: Any
) -> Parsed:
    return Parsed(
        pairs,
        ids=join_ids("node", nodes, runtime),
        weights=stacked(weights, runtime, "weights", pairs.grid) if weights else None,
        n_nodes=sum(sum(part.rows) for part in nodes),
        **more,
    )


def require_adjacency(shape: tuple[int, ...], name: str, runtime: Runtime) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"{name} has shape {shape}, but an adjacency matrix must be square.")
    advice = "List the edges in a table, which takes any ids"
    runtime.budget.require(BYTES_PER_NODE * shape[0], f"A graph of {shape[0]:,} nodes", advice)


def adjacency_edges(parts: Sequence[list[Rows]], ids: range, name: str, runtime: Runtime) -> Parsed:
    """Put together the entries that tasks have kept: their places, and then any values."""
    if not parts:
        raise ValueError(f"{name} has no edges.")
    grid = Grid.of(len(ids), 1)
    kernel = partial(_consecutive_ids, runtime.keeper(len(grid)), ids.start)
    nodes = runtime.run("list nodes", kernel, grid, merge=operator.add)
    pairs = stacked([part[0] for part in parts], runtime, "rows")
    return _graph(pairs, [x for part in parts for x in part[1:]], nodes, runtime)


def _consecutive_ids(keep: Keeper, first: int, span: Span) -> list[KeptIds]:
    return [keep_ids(pa.array(first + np.arange(span.start, span.stop)), keep)]


def matrix_edges(rows: Rows, name: str, runtime: Runtime, first: int = 0) -> Parsed:
    """Read an array of two or three columns as a list, and any other as an adjacency matrix."""
    runtime.require_input(rows)
    if rows.sparse or rows.shape[1] not in (2, 3):
        require_adjacency(rows.shape, name, runtime)
        kernel = partial(_entries, runtime.keeper(2 * len(rows.grid)), name)
        parts = runtime.run("read", kernel, rows.grid, rows, merge=operator.add)
        parsed = adjacency_edges(parts, range(first, first + rows.shape[0]), name, runtime)
        return dataclasses.replace(parsed, description={"symmetry": "general"})
    pieces = [Piece(name, partial(_as_table, rows, a, b), rows.in_memory) for _, a, b in rows.grid]
    table = Table(name, _as_table(rows, 0, 1), lambda *_: pieces, named=False)
    return table_edges(table, Options(), runtime)


def _as_table(rows: Rows, start: int, stop: int) -> Any:
    return pa.table({str(i + 1): x for i, x in enumerate(rows.read(start, stop).T)})


def _entries(keep: Keeper, name: str, span: Span, block: Block) -> list[list[Rows]]:
    block = sp.coo_array(block)
    pairs = np.column_stack([block.row.astype(np.int64) + span.start, block.col])
    try:
        weights = checked_weights(block.data)
    except cells.CellError as error:
        raise ValueError(f"{name}, at {pairs[error.row].tolist()}: {error.text}") from None
    return [[in_blocks(keep, pairs), in_blocks(keep, weights)]] if block.nnz else []


def _edge_columns(table: Table, options: Options) -> list[str]:
    """The two ends, and then any weight."""
    if options.columns is not None:
        names = table.find(options.columns, flag("columns"))
    else:
        unwanted = [*table.find(options.exclude or (), flag("exclude")), *table.partitions]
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
    """Read a table of edges, whose nodes are numbered in the order of their ids."""
    for option in ("keep_columns", "id_column", "truth", "categories", "weight_column"):
        if getattr(options, option) is not None:
            raise ValueError(f"{flag(option)} does not apply to a graph, whose rows are edges.")
    if not len(table.sample):
        raise ValueError(f"{table.name} has no edges.")
    names = _edge_columns(table, options)
    table.require_in_every_file(names)
    ends, weight = names[:2], names[2:]
    pieces = table.pieces(weight, ends)
    heights, parts = convert_pieces(pieces, partial(_listed, names, options), runtime)
    if not parts:
        raise ValueError(f"{table.name} has no edges.")
    pairs, nodes = number_nodes([part[0] for part in parts], table, runtime)
    others = [name for name in table.sample.column_names if name not in names]
    used = f"weighted by column {weight[0]!r}" if weight else "without weights"
    notes = [f"Edges join columns {ends[0]!r} and {ends[1]!r}, {used}."] if others or weight else []
    if empty := sum(heights) - pairs.shape[0]:
        notes.append(f"Empty rows are no edges, so {empty:,} of them were passed over.")
    left_out = [[name, "not part of an edge"] for name in others]
    description = {**table.description, "columns": names, "left_out": left_out}
    weights = [x for part in parts for x in part[1]]
    return _graph(
        pairs, weights, nodes, runtime, notes=table.notes + notes, description=description
    )


def _listed(
    names: list[str], options: Options, keep: Keeper, batch: Any
) -> tuple[Ends, list[Rows]] | None:
    """Keep the ends and any weights. Empty rows are no edges, but count in messages."""
    if not (filled := ~cells.empty_rows(batch)).any():
        return None
    if not filled.all():  # Arrow cannot filter every layout of text.
        batch = pa.table({x: cells.decoded(batch[x]).filter(filled) for x in names})
    try:
        ends = Ends.of(keep, batch, names[:2])
        weights = [checked_weights(cells.numbers(batch[x], x, options)) for x in names[2:]]
    except cells.CellError as error:
        raise cells.CellError(int(np.flatnonzero(filled)[error.row]), error.text) from None
    return ends, [in_blocks(keep, x) for x in weights]
