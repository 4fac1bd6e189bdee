"""Numbers the nodes of an edge list, whatever their ids, without holding the edges."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.io.options import listing
from distcluster.io.tables import cells
from distcluster.io.tables.columns import Table
from distcluster.io.tables.features import convert_pieces

BYTES_PER_NODE = 48


def node_ids(column: Any, name: str) -> Any:
    """Integers or text."""
    ids = cells.decoded(column)
    if cells.is_text(ids.type):
        ids = pc.utf8_trim_whitespace(ids).cast(pa.large_string())
    if (row := pc.index(cells.blank(ids), True).as_py()) >= 0:
        raise cells.CellError(row, f"the node in column {name!r} is missing.")
    if cells.is_text(ids.type):
        return ids
    try:
        if cells.is_number(ids.type):
            return ids if ids.type == pa.uint64() else ids.cast(pa.int64())
        return ids.cast(pa.large_string())
    except pa.ArrowException:
        raise cells.CellError(
            0, f"column {name!r} holds {ids.type} values, but node ids are whole numbers or text."
        ) from None


def on_edges[Result](convert: Callable[[Any], Result], piece: Any) -> Result | None:
    """Convert a piece without its empty rows, which are no edges but count in messages."""
    if not (filled := ~cells.empty_rows(piece)).any():
        return None
    if not filled.all():  # Arrow cannot filter every layout of text.
        piece = pa.table({x: cells.decoded(piece[x]).filter(filled) for x in piece.column_names})
    try:
        return convert(piece)
    except cells.CellError as error:
        raise cells.CellError(int(np.flatnonzero(filled)[error.row]), error.text) from None


def _distinct(names: list[str], table: Any) -> Any:
    return _union([node_ids(table[name], name) for name in names])


def _union(parts: list[Any]) -> Any:
    """The distinct values, which are text if the parts differ in type."""
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.large_string()) for part in parts]
    if cells.is_text(parts[0].type):
        return pa.chunked_array(parts).unique()
    values = np.concatenate([part.to_numpy() for part in parts])
    values.sort()  # Far quicker and smaller than a hash table of millions.
    return pa.array(values[np.r_[True, values[1:] != values[:-1]]])


def all_nodes(table: Table, ends: list[str], runtime: Runtime) -> Any:
    parts: list[Any] = []
    distinct = partial(on_edges, partial(_distinct, ends))
    for found in convert_pieces(table.pieces([], ends), distinct, runtime):
        parts.append(found)
        if sum(map(len, parts)) > 3 * len(parts[0]) + 2**20:
            parts = [_union(parts)]
            needed = BYTES_PER_NODE * len(parts[0]) + parts[0].nbytes
            runtime.budget.require(needed, f"Over {len(parts[0]):,} nodes", "Use a smaller graph")
    if not parts:
        raise ValueError(f"{table.name} has no edges.")
    nodes = _union(parts)
    # "7" comes back the same from an integer, but "007" does not.
    whole = r"^(0|-?[1-9][0-9]{0,17})$"
    if cells.is_text(nodes.type) and pc.all(pc.match_substring_regex(nodes, whole)).as_py():
        nodes = nodes.cast(pa.int64())
    nodes = nodes.sort()
    return (
        nodes
        if table.typed or not cells.is_text(nodes.type)
        else _check_spelling(nodes, table.name)
    )


def numbering(nodes: Any) -> Callable[[Any], Array]:
    """Return a function from ids to their positions in the sorted `nodes`."""
    if not cells.is_text(nodes.type):
        values = nodes.to_numpy()
        if (span := int(values[-1]) - int(values[0]) + 1) <= 4 * len(values):
            places = np.full(span, -1)
            places[values - values[0]] = np.arange(len(values))
            return lambda ids: places[ids.cast(nodes.type).to_numpy() - values[0]]
    index = pd.Index(
        nodes.to_numpy(zero_copy_only=False), dtype=object if cells.is_text(nodes.type) else None
    )
    index.get_indexer(index[:1])  # Threads must not race to build its hash table.

    def positions(ids: Any) -> Array:
        if not cells.is_text(nodes.type):
            return np.asarray(index.get_indexer(ids.cast(nodes.type).to_numpy()))
        # Only the distinct ids of a piece become Python strings.
        coded = ids.cast(nodes.type).dictionary_encode()
        wanted = pd.Index(coded.dictionary.to_numpy(zero_copy_only=False), dtype=index.dtype)
        return np.asarray(index.get_indexer(wanted)[coded.indices.to_numpy()])

    return positions


def _check_spelling(nodes: Any, name: str) -> Any:
    """Refuse text that would make nodes that were never meant. Sort numbers by their value."""
    words = nodes.filter(pc.invert(pc.match_substring_regex(nodes, cells.NUMBER_LIKE)))
    if 0 < len(words) <= min(4, len(nodes) // 10):
        raise ValueError(
            f"{name} has numbers for nodes, but also {listing(words.to_pylist())}. Remove "
            "those lines, or if they are edges, save the list as Parquet."
        )
    if not pc.all(pc.match_substring_regex(nodes, cells.NUMBER)).as_py():
        return nodes
    order = np.argsort(values := nodes.cast(pa.float64()).to_numpy(), kind="stable")
    nodes, values = nodes.take(order), values[order]
    floats = pc.match_substring_regex(nodes, r"\.0*$|[eE]\+").to_numpy(zero_copy_only=False)
    if (twice := (values[1:] == values[:-1]) & (floats[1:] | floats[:-1])).any():
        both = nodes.slice(int(twice.argmax()), 2).to_pylist()
        raise ValueError(f"{name} writes one node in two ways: {listing(both)}. Use one of them.")
    return nodes
