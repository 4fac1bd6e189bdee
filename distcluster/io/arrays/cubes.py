"""Arrays of many dimensions, flattened so that each cell of the others is a row."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import is_a
from distcluster.engine.runtime import Runtime
from distcluster.engine.views import as_dask, dask_blocks
from distcluster.io.arrays.bands import feature_names, matched, named_variables
from distcluster.io.arrays.dask_input import computed_rows
from distcluster.io.arrays.dask_sources import with_absent_missing
from distcluster.io.arrays.in_place import RawRows
from distcluster.io.arrays.matrices import in_memory
from distcluster.io.arrays.packing import NETCDF_FILLS, Packing
from distcluster.io.arrays.stored import Stored, is_stored_array
from distcluster.io.blocks import chunk_sizes, plain_dtype
from distcluster.io.dataset import Dataset, Layout
from distcluster.io.files import File, require
from distcluster.io.options import Options, flag, listing
from distcluster.storage.outage import patiently
from distcluster.storage.rows import MemoryRows, Rows

SLAB_VALUES = 2**22  # Two blocks: few files to write, and quick for a task to transpose.
COPIES_OF_A_LAYER = 3  # As it is read, as it is cut into slabs, and as it is flattened.
VARIABLE = "variable"


@contextmanager
def open_xarray(file: File, kind: str) -> Iterator[Any]:
    xr = require("xarray", "A cube with named dimensions")
    classic = False
    try:
        if kind == "zarr":
            from distcluster.io.arrays.zarr_input import open_zarr, reading_metadata, store_of

            if is_stored_array(open_zarr(file)):
                raise ValueError(f"it is one array. Give axis numbers as {flag('feature_dims')}.")
            with reading_metadata(file.name):
                cube = patiently(xr.open_zarr, store_of(file), consolidated=False, chunks=None)
        elif file.is_local:
            with file.open() as stream:  # NetCDF's library reads zeros past a classic file's end.
                classic = stream.read(4) in (b"CDF\x01", b"CDF\x02")
            cube = xr.open_dataset(file.path, engine="scipy" if classic else None)
            for variable in cube.data_vars.values():  # Not every engine says so.
                variable.encoding["source"] = file.path
        else:
            raise ValueError("only Zarr cubes can be read by URL")
    except (ValueError, LookupError, ImportError) as error:
        doubt = ", which may be cut short" if classic else ""
        raise ValueError(f"xarray cannot open {file.name}{doubt}: {error}") from None
    with cube:
        yield cube


def open_cube(
    X: Any, options: Options, runtime: Runtime, fitted_names: Sequence[str] | None, private: bool
) -> Dataset:
    """A `private` cube can be read only by this process."""
    if options.graph:
        raise ValueError(f"{flag('graph', True)} does not apply to a cube.")
    names, labelled = None, is_a(X, "xarray", "DataArray", "Dataset")
    if labelled:
        variables, wanted = _variables(X, options, fitted_names)
        dims: Sequence[Any] = variables[0].dims
        axes = _axes([x for x in wanted if x != VARIABLE or x in dims], dims)
        names = feature_names(variables, [dims[axis] for axis in axes])
        arrays = [x.variable for x in variables]
        lazy = any(x.chunks or not x._in_memory for x in arrays)
    else:
        options.allow("an array", "feature_dims", "fill_absent")
        lazy = isinstance(X, Rows) or is_stored_array(X) or is_a(X, "dask.array", "Array")
        arrays = [X if lazy else np.asanyarray(X)]
        dims = range(len(arrays[0].shape or ()))
        axes = _axes(options.feature_dims or (), dims)
        private = private or (isinstance(X, Rows) and X.in_memory)
    shape = arrays[0].shape
    others = [axis for axis in range(len(shape)) if axis not in axes]
    if not others or 0 in shape:
        raise ValueError(f"{flag('feature_dims')} leaves no samples in a cube of shape {shape}.")
    layout = Layout(tuple(shape[axis] for axis in others))
    if labelled:
        kept = tuple(dims[axis] for axis in others)
        coords = {
            k: v.variable.compute()
            for k, v in variables[0].coords.items()
            if set(v.dims) <= set(kept)
        }
        mapping = variables[0].attrs.get("grid_mapping")
        if mapping in getattr(X, "data_vars", ()):
            coords[mapping] = X[mapping].variable.compute()
        texts = (x.attrs.get(name) for x in coords.values() for name in ("crs_wkt", "spatial_ref"))
        layout = Layout(layout.shape, kept, coords, next(filter(None, texts), None))
    n, width = math.prod(layout.shape), math.prod(shape[axis] for axis in axes)
    names, columns = matched(names, fitted_names)
    slab = dict(zip(others, _slab(layout.shape, width * len(arrays)), strict=True))
    chunks = tuple(slab.get(axis, size) for axis, size in enumerate(shape))
    if is_stored_array(X):
        stored = Stored.of(X, "The array", options.fill_absent)
        parts, private = [(stored.as_dask(chunks), stored.notes)], private or stored.rows.in_memory
    else:
        parts = [_values(x, chunks if lazy else None, options, runtime) for x in arrays]
    notes = list(dict.fromkeys(note for _, notes in parts for note in notes))
    description = {"format": "cube", "map_shape": list(layout.shape), "map_dims": layout.dims}
    stated = np.repeat([str(x.attrs.get("units", "")) if labelled else "" for x in arrays], width)
    units = {j: unit for j, unit in enumerate(stated[columns].tolist()) if unit}
    dataset = partial(
        Dataset,
        feature_names=names,
        notes=notes,
        layout=layout,
        description=description,
        units=units,
    )
    if lazy and not hasattr(parts[0][0], "reshape"):
        raise ValueError("Dask cannot flatten a cube while its array.query-planning is on.")
    flat = [
        (x.rechunk(chunks) if lazy else x).transpose(*others, *axes).reshape(n, width)
        for x, _ in parts
    ]
    matrix: Any = flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)
    if not lazy:
        return dataset(MemoryRows(in_memory(matrix[:, columns])))
    matrix = matrix.rechunk({1: -1})[:, columns].rechunk({1: -1})
    return dataset(*computed_rows(matrix, runtime, private))


def _variables(
    X: Any, options: Options, fitted_names: Sequence[str] | None
) -> tuple[list[Any], Sequence[Any]]:
    """Return DataArrays with the same dimensions, and the dimensions of the features."""
    wanted = options.feature_dims
    if is_a(X, "xarray", "DataArray"):
        options.allow("a DataArray", "feature_dims", "fill_absent")
        variables, wanted = [X], wanted or (X.dims[1:] if X.ndim == 2 else ())
    else:
        options.allow("a cube", "feature_dims", "fill_absent", "key", "columns", "exclude")
        numeric = [k for k, v in X.data_vars.items() if v.ndim and v.dtype.kind in "biuf"]
        fitted = named_variables(numeric, fitted_names or ())
        given = (options.key,) if options.key else fitted or options.columns
        names = list(given or [x for x in numeric if x not in (options.exclude or ())])
        if absent := [x for x in (*names, *(options.exclude or ())) if x not in X.data_vars]:
            raise ValueError(
                f"The cube has no variable {listing(absent)}, only {listing(numeric)}."
            )
        if not names:
            raise ValueError("The cube has no numeric variable.")
        if len({frozenset(X[name].dims) for name in names}) != 1:
            raise ValueError(
                f"The cube's variables ({listing(names)}) must have the same dimensions. Pick "
                f"one with {flag('key')} or several with {flag('columns')}."
            )
        variables = [X[name].transpose(*X[names[0]].dims) for name in names]
        by_variable = len(names) > 1 or names[0] in (fitted_names or ())
        wanted = wanted or ((VARIABLE,) if by_variable else ())
    if not wanted:
        raise ValueError(
            f"Say which of {listing(variables[0].dims)} hold the features with "
            f"{flag('feature_dims')}."
        )
    return variables, wanted


def _axes(wanted: Sequence[Any], dims: Sequence[Any]) -> list[int]:
    def axis(dim: Any) -> int:
        if dim in dims:
            return dims.index(dim)
        if isinstance(dim, int) and -len(dims) <= dim < len(dims):
            return dim % len(dims)
        raise ValueError(
            f"{flag('feature_dims')} names {dim!r}, but the dimensions are {listing(dims)}."
        )

    return list(dict.fromkeys(map(axis, wanted)))


def _slab(shape: tuple[int, ...], width: int) -> list[int]:
    """Chunks that are runs of consecutive rows, so that flattening them moves nothing."""
    room, sizes = max(1, SLAB_VALUES // width), []
    for size in reversed(shape):
        sizes.append(min(size, room))
        room = max(1, room // size)
    return sizes[::-1]


def _values(
    X: Any, chunks: tuple[int, ...] | None, options: Options, runtime: Runtime
) -> tuple[Any, list[str]]:
    """Return the values that were meant, as a Dask array if there are `chunks`, and notes."""
    packing, notes = Packing(), []
    if is_a(X, "xarray", "Variable"):
        plain_dtype(X.dtype, "The cube")
        packing = Packing.of(X.attrs, X.dtype, _netcdf_fill(X))
        notes = Packing.of(X.attrs, X.dtype).notes
        if chunks and not X.chunks:  # A file's own chunks are decoded once each.
            own = X.encoding.get("preferred_chunks") or dict(zip(X.dims, chunks, strict=True))
            X = X.chunk({dim: int(np.max(size)) for dim, size in own.items() if dim in X.dims})
        X = X.data if chunks else X.values
    elif chunks and isinstance(X, Rows):
        X = _rows_chunked(X, chunks, runtime)
    if not chunks:
        return packing(X) if packing else X, notes
    X, absence = with_absent_missing(X, options.fill_absent)
    return packing.lazily(X), absence + notes


def _netcdf_fill(variable: Any) -> Any:
    """What xarray has made of NetCDF's mark for unwritten cells, which it takes for a number."""
    encoding = variable.encoding
    fill = NETCDF_FILLS.get(np.dtype(encoding.get("dtype", variable.dtype)).name)
    if fill is None or "source" not in encoding or "_FillValue" in {*encoding, *variable.attrs}:
        return None
    value = np.array(fill).astype(variable.dtype)
    value *= encoding.get("scale_factor", 1)
    value += encoding.get("add_offset", 0)
    return value


def _rows_chunked(rows: Rows, chunks: tuple[int, ...], runtime: Runtime) -> Any:
    if isinstance(rows, RawRows) and rows.is_local:
        meta = np.empty((0,) * len(rows.shape), rows.dtype)
        return dask_blocks("cube", rows.box, chunk_sizes(rows.shape, chunks), meta)
    needed = COPIES_OF_A_LAYER * rows.nbytes // rows.shape[0]
    runtime.budget.require(needed, "One layer of the cube", "Save it as Zarr")
    return as_dask("cube", rows)
