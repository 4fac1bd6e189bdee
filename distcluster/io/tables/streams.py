"""Tables that their own library yields in batches: lazy frames, relations and datasets."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import fsspec
import pyarrow as pa

from distcluster.arrays import is_a
from distcluster.engine.runtime import Runtime
from distcluster.io.files import PIECE_BYTES, File, shared
from distcluster.io.tables.columns import SAMPLE_ROWS, Table, check_names
from distcluster.io.tables.pieces import UNKNOWN_SIZE, Piece, reported

NAME = "The table"
type Scan = Callable[[list[str], int], Iterable[Any]]
"""Yields these columns as Arrow batches or tables, of about so many rows."""


def lazy_table(X: Any, runtime: Runtime) -> Table:
    """A frame or a relation lives in this process, where its own threads compute it."""
    with _naming(NAME):
        if is_a(X, "polars", "LazyFrame"):
            sample = pa.table(X.head(SAMPLE_ROWS).collect())
            return scanned_table(NAME, "polars", sample, [(partial(_polars, X), True)])
        if is_a(X, "duckdb", "DuckDBPyRelation"):
            sample = X.limit(SAMPLE_ROWS).to_arrow_table()
            return scanned_table(NAME, "duckdb", sample, [(partial(_duckdb, X), True)])
        return scanned_table(NAME, "arrow", X.head(SAMPLE_ROWS), _fragments(X, runtime))


def scanned_table(name: str, kind: str, sample: Any, scans: Sequence[tuple[Scan, bool]]) -> Table:
    """Each scan comes with whether only this process can run it."""
    check_names(sample.column_names, name)

    def pieces(numeric: Sequence[str], written: Sequence[str]) -> list[Piece]:
        names = list(dict.fromkeys([*numeric, *written])) or sample.column_names[:1]
        step = batch_rows(sample.select(names))
        return [
            Piece(name, partial(_batches, name, scan, names, step), here, UNKNOWN_SIZE)
            for scan, here in scans
        ]

    return Table(name, sample, pieces, description={"format": kind})


def batch_rows(sample: Any) -> int:
    return max(1, PIECE_BYTES * len(sample) // max(sample.nbytes, 8 * len(sample), 1))


def _batches(name: str, scan: Scan, names: list[str], step: int) -> Iterator[Any]:
    with _naming(name):
        for batch in map(pa.table, scan(names, step)):
            yield from (batch.slice(at, step) for at in range(0, len(batch), step))


@contextmanager
def _naming(name: str) -> Iterator[None]:
    with reported(f"{name} cannot be read", Exception):  # Each library has a root of its own.
        yield


def _polars(frame: Any, names: list[str], step: int) -> Iterable[Any]:
    import polars as pl

    # By place, since Polars takes some names for patterns.
    places = map(frame.collect_schema().names().index, names)
    return frame.select(pl.nth(list(places))).collect_batches(chunk_size=step)  # type: ignore[no-any-return]


def _duckdb(relation: Any, names: list[str], step: int) -> Iterable[Any]:
    quoted = (f'"{name.replace('"', '""')}"' for name in names)
    return relation.select(", ".join(quoted)).to_arrow_reader(step)  # type: ignore[no-any-return]


def _arrow(source: Any, settings: dict[str, Any], names: list[str], step: int) -> Iterable[Any]:
    ahead = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}
    return source.to_batches(columns=names, batch_size=step, **ahead, **settings)  # type: ignore[no-any-return]


def _fragments(dataset: Any, runtime: Runtime) -> list[tuple[Scan, bool]]:
    """Workers read local files. Any other file system would take its credentials along."""
    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # It has a filter, which only its own scan applies.
        return [(partial(_arrow, dataset, {}), True)]
    here, paths = True, getattr(dataset, "files", None)
    if paths and is_a(dataset.filesystem, "pyarrow.fs", "LocalFileSystem"):
        first = File(NAME, paths[0], fsspec.filesystem("file"), paths[0])
        here = not all(map(os.path.isabs, paths)) or shared([first, first], runtime)[0].here
    return [(partial(_arrow, x, {"schema": dataset.schema}), here) for x in fragments]
