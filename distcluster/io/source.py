"""Says what to take from an input, and opens it."""

import dataclasses
import os
import pkgutil
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.io.files import redact
from distcluster.io.formats import FORMATS
from distcluster.io.locate import locate
from distcluster.io.objects import open_object
from distcluster.io.options import Encoding, Options, checked_filters

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, repr=False)
class Source:
    """An input and its options. Nothing is read until an estimator opens it."""

    data: Any
    options: Options = field(default_factory=Options)

    @property
    def paths(self) -> list[str] | None:
        """The paths, patterns or URLs, if that is what the input is."""
        items = self.data if isinstance(self.data, list | tuple) else [self.data]
        if items and all(isinstance(item, str | os.PathLike) for item in items):
            return [os.fspath(item) for item in items]
        return None

    def __repr__(self) -> str:
        shown = ", ".join(repr(redact(x)) for x in self.paths or ()) or type(self.data).__name__
        return f"read({shown}{''.join(f', {k}={v!r}' for k, v in self.options.given().items())})"


def read(
    source: Any,
    *,
    key: str | None = None,
    columns: str | Iterable[str | int] | None = None,
    exclude: str | Iterable[str | int] | None = None,
    id_column: str | int | None = None,
    truth: str | int | None = None,
    keep_columns: str | Iterable[str | int] | None = None,
    categories: str | Iterable[str | int] | None = None,
    weight_column: str | int | None = None,
    filters: Sequence[Sequence[Any]] | None = None,
    feature_dims: str | int | Iterable[str | int] | None = None,
    fill_absent: bool = False,
    graph: bool = False,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    footer: bool | None = None,
    skip_rows: int | None = None,
    format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Say what to take from an input. Any estimator takes the result as `X`, and reads it then.

    Parameters
    ----------
    source : path, URL, pattern, list of these, array, table, group or cube
        The input.
    key : str, optional
        The matrix to take from AnnData, or from a Zarr, HDF5, NetCDF or .npz file.
    columns : str or list of str, optional
        The features, in order. By default, every numeric column that is not a row id. For a
        graph: the two ends and, optionally, the weight. For a cube or a scene: the variables or
        the bands.
    exclude : str or list of str, optional
        Columns to leave out.
    id_column : str, optional
        A column that is carried into exported labels as it was written.
    truth : str, optional
        A column of known classes, to score against. It is not a feature.
    keep_columns : str or list of str, optional
        Columns to copy beside exported labels. Whether they are features does not change.
    categories : str or list of str, optional
        Columns to turn into one feature of zeros and ones for each of their values. A model
        remembers them, and a value that its fit did not see is all zeros.
    weight_column : str, optional
        A column of sample weights. A model uses it again in any table that has it.
    filters : list of tuple, or list of such lists, optional
        The rows of a table to take, in pyarrow's form: `[("lang", "!=", "de"), ("age", ">", 17)]`
        takes those that meet both terms. Results are for the rows that pass.
    feature_dims : str, int or list of these, optional
        The dimensions of a cube that hold the features. The others hold the samples.
    fill_absent : bool, default False
        Whether the parts of a Zarr or HDF5 array that were never written really hold its fill
        value. By default they are missing values, since an unfinished copy looks the same.
    graph : bool, default False
        Whether the input is a list of edges or an adjacency matrix.
    delimiter : str, optional
        One character, "tab", or "space" for any run of spaces and tabs. Detected by default.
    decimal : {".", ","}, default "."
        The decimal mark.
    thousands : str, optional
        The mark between groups of three digits.
    encoding : str, default "utf-8"
        The encoding of a text file.
    header : bool, optional
        Whether the first row names the columns. Detected by default. Without a header, columns
        are named "1", "2" and so on.
    footer : bool, optional
        Whether the last line is to be left out. By default, a row of totals there is an error.
    skip_rows : int, optional
        Lines to pass over at the top of a delimited file.
    format : str, optional
        "csv", "parquet", "arrow", "jsonl", "delta", "geotiff", "10x", "zarr", "npy", "npz",
        "hdf5", "netcdf", "libsvm" or "mtx", where the file's name does not say.
    storage_options : dict, optional
        Settings for fsspec. They stay in this process, which copies the data for any workers.

    Examples
    --------
    >>> read("penguins.csv", truth="species", exclude="year")
    read('penguins.csv', exclude=('year',), truth='species')
    """
    dims = [feature_dims] if isinstance(feature_dims, str | int) else feature_dims
    options = Options(
        key=key,
        columns=_names(columns),
        exclude=_names(exclude) or None,
        id_column=None if id_column is None else str(id_column),
        truth=None if truth is None else str(truth),
        keep_columns=_names(keep_columns) or None,
        categories=_names(categories) or None,
        weight_column=None if weight_column is None else str(weight_column),
        filters=checked_filters(filters) if filters not in (None, [], ()) else None,
        feature_dims=None if dims is None else tuple(dims),
        fill_absent=bool(fill_absent),
        graph=bool(graph),
        delimiter=_DELIMITERS.get(delimiter or "", delimiter),
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        header=header,
        footer=footer,
        skip_rows=skip_rows,
        format=format,
        storage_options=storage_options,
    )
    if not isinstance(source, Source):
        return Source(source, options)
    secrets = storage_options or source.options.storage_options
    changes = {**options.given(), "storage_options": secrets}
    return Source(source.data, dataclasses.replace(source.options, **changes))


def _names(names: str | Iterable[str | int] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    return (str(names),) if isinstance(names, str | int) else tuple(map(str, names))


def _open_files(paths: list[str], options: Options, runtime: Runtime, names: Any) -> Dataset:
    kind, files, notes = locate(paths, options)
    if len(files) > 1 and not FORMATS[kind].several:
        raise ValueError(f"Only one {kind} file can be read at a time, but there are {len(files)}.")
    dataset: Dataset = pkgutil.resolve_name(FORMATS[kind].opener)(files, options, runtime, names)
    dataset.description.update(format=kind, files=[file.name for file in files])
    origins = dataset.origins or ([] if dataset.edges else [(files[0].name, 0)])
    return dataclasses.replace(dataset, notes=notes + dataset.notes, origins=origins)


def open_dataset(
    X: Any,
    runtime: Runtime,
    fitted_names: Sequence[str] | None = None,
    fitted: Encoding | None = None,
) -> Dataset:
    """Open anything that an estimator takes. A table's columns are matched to `fitted_names`."""
    source = X if isinstance(X, Source) else Source(X)
    source = Source(source.data, dataclasses.replace(source.options, fitted=fitted))
    names = None if fitted_names is None else [str(name) for name in fitted_names]
    if paths := source.paths:
        dataset = _open_files(paths, source.options, runtime, names)
    else:
        dataset = open_object(source.data, source.options, runtime, names)
    if dataset.edges:
        size = {"nodes": dataset.edges.n_nodes, "edges": dataset.rows.shape[0]}
    else:
        size = {"rows": dataset.rows.shape[0], "features": dataset.rows.shape[1]}
    storage = {"dtype": str(dataset.rows.dtype), "sparse": dataset.rows.sparse}
    dataset.description.update({"format": "array", **dataset.description}, **size, **storage)
    runtime.require_input(dataset.rows)
    for doubt in dataset.warnings:
        warnings.warn(doubt, skip_file_prefixes=(PACKAGE,))
    return dataset
