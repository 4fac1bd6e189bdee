"""Opens two-dimensional arrays, whichever library holds them."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import is_a
from distcluster.engine.runtime import Runtime
from distcluster.readers.blocks import CsrRows, check_shape, plain, plain_dtype
from distcluster.readers.dask_input import computed_rows, viewed_array
from distcluster.readers.dataset import Dataset, even_chunks
from distcluster.readers.in_place import ChunkedRows
from distcluster.readers.options import Options, flag, listing
from distcluster.readers.spool import keep, sparse_rows
from distcluster.storage.rows import MemoryRows, Rows


def is_stored_array(X: Any) -> bool:
    return is_a(X, "zarr", "Array") or is_a(X, "h5py", "Dataset")


def open_matrix(X: Any, options: Options, runtime: Runtime, name: str) -> Dataset:
    options.allow("an array")
    if isinstance(X, Rows):
        check_shape(X.shape, name)
        if isinstance(X, CsrRows):
            rows = sparse_rows(X, runtime)
        else:
            rows = keep(X, runtime) if X.in_memory and not isinstance(X, MemoryRows) else X
        return Dataset(rows, even_chunks(rows.shape[0], rows.grid.step))
    if is_stored_array(X):
        return _open_stored(X, runtime, name)
    if is_a(X, "dask.array", "Array"):
        return _open_dask(X, runtime)
    return Dataset(MemoryRows(in_memory(X)), description={"format": "array"})


def in_memory(X: Any) -> Any:
    """Return an ndarray or a CSR array, with scikit-learn's errors for what cannot be one."""
    if isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "biuf":
        X = plain(X, np.result_type(X.dtype, np.float32)) if np.ma.is_masked(X) else X.data
    if isinstance(X, np.ndarray) and X.ndim > 2:
        check_shape(X.shape, "The array")
    if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "biuf"):
        from sklearn.utils import check_array

        X = X.tocsr() if is_a(X, "sparse", "SparseArray") else X
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    if not sp.issparse(X) and X.dtype == object:  # A list with None in it.
        X = X.astype(np.float64)
    return plain(X, plain_dtype(X.dtype, "The array"))


def stored_rows(array: Any, name: str) -> Rows:
    """View a Zarr array or an HDF5 dataset. The result is `in_memory` if workers cannot open it."""
    if is_a(array, "zarr", "Array"):
        from distcluster.readers.zarr_input import zarr_array_rows

        return zarr_array_rows(array, name)
    from distcluster.readers.hdf5 import hdf5_rows

    return hdf5_rows(array, name)


def stored_notes(array: Any) -> list[str]:
    """Say where the values that are read may not be those that were meant."""
    notes = []
    if is_a(array, "zarr", "Array"):
        from distcluster.readers.zarr_input import absent_chunks

        notes = absent_chunks(array)
    if packing := {"scale_factor", "add_offset", "missing_value"} & set(array.attrs):
        notes.append(
            f"The attributes {listing(sorted(packing))} were not applied. Name a dimension with "
            f"{flag('feature_dims')} to have xarray decode the values."
        )
    return notes


def _open_stored(array: Any, runtime: Runtime, name: str) -> Dataset:
    check_shape(array.shape, name)
    rows, notes = stored_rows(array, name), stored_notes(array)
    is_zarr = is_a(array, "zarr", "Array")
    threads = runtime.cluster.smallest_worker()[1] if runtime.cluster else runtime.threads.count
    if isinstance(rows, ChunkedRows) and rows.band_bytes * threads > runtime.budget.half:
        rows = _restage(array, runtime.on_client() if rows.in_memory or not is_zarr else runtime)
        notes.append(f"Chunks of shape {array.chunks} are too tall to read by row, so were copied.")
    elif rows.in_memory:
        rows = keep(rows, runtime)
    # Results in chunks of a few rows each would make a graph that takes longer than the fit.
    step = array.chunks[0] if is_zarr else rows.grid.step
    step *= -(-rows.shape[0] // (step * 2**16))
    description = {"format": "zarr" if is_zarr else "hdf5"}
    return Dataset(rows, even_chunks(rows.shape[0], step), notes=notes, description=description)


def _restage(array: Any, runtime: Runtime) -> Rows:
    import dask.array as da

    needed = 2 * np.prod(np.minimum(array.chunks, array.shape)) * array.dtype.itemsize
    runtime.budget.require(needed, "Decoding one chunk", "Save the array in smaller chunks")
    return computed_rows(da.from_array(array, array.chunks, name=False), runtime)[0]


def _open_dask(X: Any, runtime: Runtime) -> Dataset:
    viewed = viewed_array(X)
    if is_stored_array(viewed):
        dataset = _open_stored(viewed, runtime, "The array")
        return dataclasses.replace(dataset, row_chunks=tuple(X.chunks[0]))
    if isinstance(viewed, np.ndarray):
        return Dataset(MemoryRows(in_memory(viewed)), tuple(X.chunks[0]))
    return Dataset(*computed_rows(X, runtime), description={"format": "dask array"})
