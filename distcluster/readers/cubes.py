"""Arrays of many dimensions, flattened so that each cell of the others is a row."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array, is_a
from distcluster.engine.runtime import Runtime
from distcluster.engine.views import dask_blocks
from distcluster.readers.dask_input import computed_rows
from distcluster.readers.dataset import Dataset, Layout, even_chunks
from distcluster.readers.files import File, require
from distcluster.readers.in_place import RawRows
from distcluster.readers.matrices import in_memory, is_stored_array, stored_notes, stored_rows
from distcluster.readers.options import Options, flag, listing
from distcluster.storage.rows import MemoryRows, Rows

SLAB_VALUES = 2**22
VARIABLE = "variable"


@contextmanager
def open_xarray(file: File, kind: str) -> Iterator[Any]:
    xr = require("xarray", "A cube with named dimensions")
    try:
        if kind == "zarr":
            from distcluster.readers.zarr_input import store_of

            cube = xr.open_zarr(store_of(file), consolidated=False, chunks=None)
        elif file.is_local:
            cube = xr.open_dataset(file.path)
        else:
            raise ValueError("only Zarr cubes can be read by URL")
    except (ValueError, KeyError, ImportError) as error:
        raise ValueError(f"xarray cannot open {file.name}: {error}") from None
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
        names = (
            [str(x.name) for x in variables] if VARIABLE in wanted and len(wanted) == 1 else None
        )
        axes = _axes([x for x in wanted if x != VARIABLE or x in dims], dims)
        arrays = [x.variable for x in variables]
        lazy = any(x.chunks or not x._in_memory for x in arrays)
    else:
        options.allow("an array", "feature_dims")
        lazy = isinstance(X, Rows) or is_stored_array(X) or is_a(X, "dask.array", "Array")
        arrays = [X if lazy else np.asanyarray(X)]
        dims = range(len(arrays[0].shape))
        axes = _axes(options.feature_dims or (), dims)
        private = private or (is_stored_array(X) and stored_rows(X, "The array").in_memory)
        private = private or is_a(X, "h5py", "Dataset") or (isinstance(X, Rows) and X.in_memory)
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
        layout = Layout(layout.shape, kept, coords)
    n, width = math.prod(layout.shape), math.prod(shape[axis] for axis in axes)
    description = {"format": "cube", "map_shape": list(layout.shape), "map_dims": layout.dims}
    notes = stored_notes(X) if is_stored_array(X) else []
    dataset = partial(
        Dataset, feature_names=names, notes=notes, layout=layout, description=description
    )
    if not lazy:
        flat = [
            (x.values if labelled else x).transpose(*others, *axes).reshape(n, width)
            for x in arrays
        ]
        return dataset(MemoryRows(in_memory(flat[0] if len(flat) == 1 else np.hstack(flat))))
    import dask.array as da

    slab = dict.fromkeys(axes, -1) | dict(
        zip(others, _slab(layout.shape, width * len(arrays)), strict=True)
    )
    chunks = tuple(slab[axis] for axis in range(len(shape)))
    flat = [
        _chunked(x, chunks, runtime).transpose(*others, *axes).reshape(n, width) for x in arrays
    ]
    matrix = da.concatenate(flat, axis=1).rechunk({1: -1})
    return dataset(*computed_rows(matrix, runtime.on_client() if private else runtime))


def _variables(
    X: Any, options: Options, fitted_names: Sequence[str] | None
) -> tuple[list[Any], Sequence[Any]]:
    """Return decoded DataArrays with the same dimensions, and the dimensions of the features."""
    import xarray as xr

    wanted = options.feature_dims
    if isinstance(X, xr.DataArray):
        options.allow("a DataArray", "feature_dims")
        X = (
            X.to_dataset(name="values", promote_attrs=False)
            if X.name != "values"
            else X.to_dataset()
        )
        names, wanted = (
            ["values"],
            wanted or (X["values"].dims[1:] if X["values"].ndim == 2 else ()),
        )
    else:
        options.allow("a cube", "feature_dims", "key", "columns", "exclude")
        numeric = [k for k, v in X.data_vars.items() if v.ndim and v.dtype.kind in "biuf"]
        given = (options.key,) if options.key else fitted_names or options.columns
        names = list(given or [x for x in numeric if x not in (options.exclude or ())])
        if absent := [x for x in (*names, *(options.exclude or ())) if x not in X.data_vars]:
            raise ValueError(
                f"The cube has no variable {listing(absent)}, only {listing(numeric)}."
            )
        if len({frozenset(X[name].dims) for name in names}) != 1:
            raise ValueError(
                f"The cube's variables ({listing(names)}) must have the same dimensions. Pick "
                f"one with {flag('key')} or several with {flag('columns')}."
            )
        wanted = wanted or ((VARIABLE,) if len(names) > 1 else ())
    dims = X[names[0]].dims
    if not wanted:
        raise ValueError(
            f"Say which of {listing(dims)} hold the features with {flag('feature_dims')}."
        )
    packing = {"_FillValue", "missing_value", "scale_factor", "add_offset"}
    if any(packing & set(X[name].attrs) for name in names):
        eager = [name for name in names if X[name].variable._in_memory]
        X = xr.decode_cf(X[names], decode_times=False, decode_timedelta=False)
        for name in eager:
            X[name].load()
    return [X[name].transpose(*dims) for name in names], wanted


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


def _chunked(X: Any, chunks: tuple[int, ...], runtime: Runtime) -> Any:
    import dask.array as da

    if is_a(X, "xarray", "Variable"):
        if not X.chunks:  # A file's own chunks are decoded once each.
            own = X.encoding.get("preferred_chunks") or dict(zip(X.dims, chunks, strict=True))
            X = X.chunk({dim: size for dim, size in own.items() if dim in X.dims})
        X = X.data
    elif is_stored_array(X):
        X = da.from_array(X, X.chunks or chunks, name=False)
    elif isinstance(X, Rows):
        X = _rows_chunked(X, chunks, runtime)
    return X.rechunk(chunks)


def _rows_chunked(rows: Rows, chunks: tuple[int, ...], runtime: Runtime) -> Any:
    meta = np.empty((0,) * len(rows.shape), rows.dtype)
    if isinstance(rows, RawRows) and rows.is_local:
        sizes = [
            even_chunks(n, n if step < 0 else step)
            for n, step in zip(rows.shape, chunks, strict=True)
        ]
        return dask_blocks("cube", rows.box, sizes, meta)
    runtime.budget.require(
        3 * rows.nbytes // rows.shape[0], "One layer of the cube", "Save it as Zarr"
    )
    sizes = [even_chunks(rows.shape[0], rows.grid.step), *((size,) for size in rows.shape[1:])]
    return dask_blocks("cube", partial(_layers, rows), sizes, meta)


def _layers(rows: Rows, part: slice, *_: slice) -> Array:
    return np.asarray(rows.read(part.start, part.stop))
