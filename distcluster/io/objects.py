"""Opens what a program holds, by its type. Each reader is imported when it is needed."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from distcluster.arrays import is_a
from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.matrices import open_matrix
from distcluster.io.arrays.stored import is_stored_group
from distcluster.io.dataset import Dataset
from distcluster.io.options import TABLE_OPTIONS, Options

if TYPE_CHECKING:
    from distcluster.io.parsed import Parsed
    from distcluster.io.tables.columns import Table

Names = Sequence[str] | None


def open_object(
    X: Any, options: Options, runtime: Runtime, names: Names, name: str = "The array"
) -> Dataset:
    if is_a(X, "dask.dataframe", "DataFrame"):
        return _open_dask_frame(X, options, runtime, names)
    if is_a(X, "pandas", "DataFrame") or _streams_a_table(X) or is_lazy(X):
        return _open_table(X, options, runtime, names)
    if is_a(X, "networkx", "Graph") or is_a(X, "igraph", "Graph"):
        from distcluster.io.graphs.objects import open_graph

        return open_graph(X, options, runtime)
    if is_a(X, "anndata", "AnnData") or (is_stored_group(X) and _is_anndata(X)):
        from distcluster.io.single_cell.annotated import open_anndata

        def bare(matrix: Any, plain: Options) -> Dataset:
            opener = _open_group if is_stored_group(matrix) else open_object
            return opener(matrix, plain, runtime, None, name)

        return open_anndata(X, options, runtime, names, bare)
    if is_stored_group(X):
        return _open_group(X, options, runtime, names, name)
    if is_a(X, "xarray", "DataArray", "Dataset") or options.feature_dims is not None:
        from distcluster.io.arrays.cubes import open_cube

        return open_cube(X, options, runtime, names, private=False)
    _require_array(X)
    dataset = open_matrix(X, options, runtime, name)
    if not options.graph:
        return dataset
    from distcluster.io.graphs.edges import matrix_edges

    return matrix_edges(dataset.rows, name, runtime).dataset(runtime, dataset.row_chunks is None)


def _is_anndata(group: Any) -> bool:
    return bool(group.attrs.get("encoding-type") == "anndata")


def _open_group(X: Any, options: Options, runtime: Runtime, names: Names, name: str) -> Dataset:
    from distcluster.io.arrays.groups import pick

    X, key = pick(X, options, "The group" if name == "The array" else name, runtime)
    dataset = open_object(X, dataclasses.replace(options, key=None), runtime, names, name)
    dataset.description["key"] = key
    return dataset


def is_lazy(X: Any) -> bool:
    return (
        is_a(X, "polars", "LazyFrame")
        or is_a(X, "duckdb", "DuckDBPyRelation")
        or is_a(X, "pyarrow.dataset", "Dataset")
    )


def _streams_a_table(X: Any) -> bool:
    """A single column, such as a Series, offers the same interface."""
    is_column = hasattr(X, "dtype") or is_a(X, "pyarrow", "ChunkedArray")
    return hasattr(type(X), "__arrow_c_stream__") and not is_column


def _require_array(X: Any) -> None:
    """NumPy makes an array of anything, if need be of one object or without its columns' names."""
    kind = type(X)
    if hasattr(kind, "columns") or (isinstance(X, Mapping) and not hasattr(X, "shape")):
        way = "Pass a pandas, Polars, Arrow or Dask table, or the path of a Parquet file."
    elif hasattr(X, "__array__") or hasattr(X, "shape") or isinstance(X, Sequence):
        return
    else:
        way = "Pass an array, a sparse matrix, a table, or the path of a file."
    raise ValueError(f"An object of type {kind.__name__} cannot be clustered as it is. {way}")


def parse(
    table: Table, options: Options, runtime: Runtime, names: Names, whole: Any = None
) -> Parsed:
    """Read a table as features or as edges."""
    if options.graph:
        from distcluster.io.graphs.edges import table_edges

        return table_edges(table, options, runtime)
    from distcluster.io.tables.features import parse_table

    return parse_table(table, options, runtime, names, whole)


def _open_table(X: Any, options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.io.tables import filters, frames, streams

    options.allow("a table in memory", *TABLE_OPTIONS)
    if is_a(X, "pandas", "DataFrame"):
        frame = frames.flat_frame(X, options)
        table = frames.pandas_table(frame, frames.has_names(X))
        table = dataclasses.replace(table, index=frames.index_columns(X, table))
        whole = None if options.filters else partial(frames.pandas_rows, frame)
    else:
        table = streams.lazy_table(X, runtime) if is_lazy(X) else frames.arrow_table(X)
        whole = None
    parsed = parse(filters.filtered(table, options), options, runtime, names, whole)
    return parsed.dataset(runtime, not is_lazy(X), [filters.source_name(table.name, options)])


def _open_dask_frame(X: Any, options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.io.tables import frames
    from distcluster.io.tables.parquet import parquet_table

    # Its labels must line up with its own rows, and it can be filtered itself.
    options.allow("a Dask DataFrame", *(x for x in TABLE_OPTIONS if x != "filters"))
    for frame in (frames.wanted_columns(X, options), X):
        store = runtime.folder()
        files, lengths = frames.computed_partitions(frame, options, runtime, store)
        table = parquet_table(files, runtime, frames.has_names(X))
        index = frames.index_columns(X, table)  # The files go with `store`, so they are copied.
        table = dataclasses.replace(table, index=index, in_place=lambda _: False)
        dataset = parse(table, options, runtime, names).dataset(runtime, names=[table.name])
        if frame is X or not dataset.empty:  # Only all the columns can say that a row is empty.
            break
    dataset.description["format"] = "dask dataframe"
    return dataset if dataset.edges else dataclasses.replace(dataset, row_chunks=lengths)
