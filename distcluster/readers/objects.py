"""Opens what a program holds, by its type. Each reader is imported when it is needed."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from distcluster.arrays import is_a
from distcluster.engine.runtime import Runtime
from distcluster.readers.dataset import Dataset
from distcluster.readers.matrices import open_matrix
from distcluster.readers.options import TABLE_OPTIONS, Options

if TYPE_CHECKING:
    from distcluster.readers.columns import Table
    from distcluster.readers.parsed import Parsed

Names = Sequence[str] | None


def open_object(
    X: Any, options: Options, runtime: Runtime, names: Names, name: str = "The array"
) -> Dataset:
    if is_a(X, "pandas", "DataFrame") or is_a(X, "pyarrow", "Table", "RecordBatch"):
        return _open_table(X, options, runtime, names)
    if is_a(X, "dask.dataframe", "DataFrame"):
        return _open_dask_frame(X, options, runtime, names)
    if is_a(X, "zarr", "Group") or is_a(X, "h5py", "Group"):
        from distcluster.readers.groups import pick

        X, key = pick(X, options, "The group" if name == "The array" else name)
        dataset = open_object(X, dataclasses.replace(options, key=None), runtime, names, name)
        dataset.description["key"] = key
        return dataset
    if is_a(X, "xarray", "DataArray", "Dataset") or options.feature_dims is not None:
        from distcluster.readers.cubes import open_cube

        return open_cube(X, options, runtime, names, private=False)
    dataset = open_matrix(X, options, runtime, name)
    if not options.graph:
        return dataset
    from distcluster.readers.graphs import matrix_edges

    return matrix_edges(dataset.rows, name, runtime).dataset(runtime, dataset.row_chunks is None)


def parse(
    table: Table, options: Options, runtime: Runtime, names: Names, whole: Any = None
) -> Parsed:
    """Read a table as features or as edges."""
    if options.graph:
        from distcluster.readers.graphs import table_edges

        return table_edges(table, options, runtime)
    from distcluster.readers.tables import parse_table

    return parse_table(table, options, runtime, names, whole)


def _open_table(X: Any, options: Options, runtime: Runtime, names: Names) -> Dataset:
    import pyarrow as pa

    from distcluster.readers import frames

    options.allow("a table in memory", *TABLE_OPTIONS)
    if is_a(X, "pandas", "DataFrame"):
        frame = frames.flat_frame(X, options)
        table = frames.pandas_table(frame, frames.has_names(X))
        whole = partial(frames.pandas_rows, frame, table, runtime)
    else:
        table, whole = frames.arrow_table(pa.table(X)), None
    return parse(table, options, runtime, names, whole).dataset(runtime, in_memory=True)


def _open_dask_frame(X: Any, options: Options, runtime: Runtime, names: Names) -> Dataset:
    from distcluster.readers import frames
    from distcluster.readers.parquet import parquet_table

    options.allow("a Dask DataFrame", *TABLE_OPTIONS)
    store = runtime.folder()
    files, lengths = frames.computed_partitions(X, options, runtime, store)
    table = parquet_table(files, frames.has_names(X))
    dataset = parse(table, options, runtime, names).dataset(runtime)
    dataset.description["format"] = "dask dataframe"
    return dataset if dataset.edges else dataclasses.replace(dataset, row_chunks=lengths)
