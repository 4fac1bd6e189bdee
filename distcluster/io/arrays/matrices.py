"""Opens two-dimensional arrays, whichever library holds them."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import is_a
from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.dask_input import computed_rows
from distcluster.io.arrays.dask_sources import viewed_array, with_absent_missing
from distcluster.io.arrays.in_place import ChunkedRows
from distcluster.io.arrays.stored import Stored, is_stored_array
from distcluster.io.blocks import CsrRows, check_shape, plain, plain_dtype
from distcluster.io.dataset import Dataset
from distcluster.io.keeping import keep, sparse_rows
from distcluster.io.options import Options
from distcluster.storage.rows import Grid, MemoryRows, Rows

MOST_RESULT_CHUNKS = 2**16  # A graph of more takes longer to build than the fit does.


def open_matrix(X: Any, options: Options, runtime: Runtime, name: str) -> Dataset:
    options.allow("an array", "fill_absent")
    if isinstance(X, Rows):
        check_shape(X.shape, name)
        rows, notes = X, []
        if isinstance(X, CsrRows):
            rows, notes = sparse_rows(X, runtime), list(X.notes)
        elif X.in_memory and not isinstance(X, MemoryRows):
            rows = keep(X, runtime)
        return Dataset(rows, rows.grid.sizes, notes=notes)
    if is_stored_array(X):
        return _open_stored(X, options, runtime, name)
    if is_a(X, "dask.array", "Array"):
        return _open_dask(X, options, runtime, name)
    return Dataset(MemoryRows(in_memory(X)), description={"format": "array"})


def in_memory(X: Any) -> Any:
    """Return an ndarray or a CSR array, with scikit-learn's errors for what cannot be one."""
    if isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "biuf":
        X = plain(X, X.dtype) if np.ma.is_masked(X) else X.data
    if isinstance(X, np.ndarray) and X.ndim > 2:
        check_shape(X.shape, "The array")
    if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "biuf"):
        from sklearn.utils import check_array

        X = X.tocsr() if is_a(X, "sparse", "SparseArray") else X
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    if not sp.issparse(X) and X.dtype == object:  # A list with None in it.
        X = X.astype(np.float64)
    return plain(X, plain_dtype(X.dtype, "The array"))


def _open_stored(
    array: Any, options: Options, runtime: Runtime, name: str, scaled: bool = True
) -> Dataset:
    check_shape(array.shape or (), name)
    stored = Stored.of(array, name, options.fill_absent, scaled)
    if options.graph and stored.absence:
        raise ValueError(f"A graph cannot have missing values. {stored.absence[0]}")
    rows: Rows = stored.rows
    notes, is_zarr = stored.notes, is_a(array, "zarr", "Array")
    step = rows.chunks[0] if is_zarr and isinstance(rows, ChunkedRows) else rows.grid.step
    if isinstance(rows, ChunkedRows) and rows.band_bytes * runtime.threads > runtime.budget.half:
        notes.append(f"Chunks of shape {rows.chunks} are too tall to read by row, so were copied.")
        needed = 2 * np.prod(np.minimum(rows.chunks, rows.shape)) * rows.dtype.itemsize
        runtime.budget.require(needed, "Decoding one chunk", "Save the array in smaller chunks")
        rows = computed_rows(stored.as_dask(rows.chunks), runtime, rows.in_memory)[0]
    else:
        rows = stored.packing.applied(keep(rows, runtime) if rows.in_memory else rows)
    step *= -(-rows.shape[0] // (step * MOST_RESULT_CHUNKS))
    description = {"format": "zarr" if is_zarr else "hdf5"}
    return Dataset(rows, Grid(rows.shape[0], step).sizes, notes=notes, description=description)


def _open_dask(X: Any, options: Options, runtime: Runtime, name: str) -> Dataset:
    viewed = viewed_array(X)
    if is_stored_array(viewed):
        dataset = _open_stored(viewed, options, runtime, name, scaled=False)
        return dataclasses.replace(dataset, row_chunks=tuple(X.chunks[0]))
    if viewed is not None:
        return Dataset(MemoryRows(in_memory(viewed)), tuple(X.chunks[0]))
    X, notes = with_absent_missing(X, options.fill_absent)
    return Dataset(*computed_rows(X, runtime), notes=notes, description={"format": "dask array"})
