"""What Zarr arrays and HDF5 datasets have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distcluster.arrays import is_a
from distcluster.engine.views import dask_blocks
from distcluster.io.arrays.in_place import ChunkedRows, RawRows
from distcluster.io.arrays.packing import Packing
from distcluster.io.blocks import chunk_sizes
from distcluster.io.options import flag


def is_stored_array(X: Any) -> bool:
    return is_a(X, "zarr", "Array") or is_a(X, "h5py", "Dataset")


def is_stored_group(X: Any) -> bool:
    return is_a(X, "zarr", "Group") or is_a(X, "h5py", "Group")


@dataclass(frozen=True)
class Stored:
    rows: RawRows | ChunkedRows
    """The values as they are stored, with NaN for absent chunks."""
    packing: Packing
    absence: list[str]
    """A note on the absent chunks, if there are any."""
    notes: list[str]
    """That note, and any on the values that stand for no data."""

    @classmethod
    def of(cls, array: Any, name: str, fill_absent: bool, scaled: bool = True) -> Stored:
        """Unless `scaled`, the attributes only say which values are missing."""
        rows: RawRows | ChunkedRows
        advice = []
        if is_a(array, "zarr", "Array"):
            from distcluster.io.arrays.zarr_input import zarr_array_rows, zarr_packing

            rows, absence = zarr_array_rows(array, name, fill_absent)
            packing = zarr_packing(array)
        else:
            from distcluster.io.arrays.hdf5 import hdf5_packing, hdf5_rows

            rows, absence = hdf5_rows(array, name, fill_absent)
            packing = hdf5_packing(array, fill_absent)
            if packing != hdf5_packing(array, fill_absent=True):
                advice = [f"If {array.fillvalue} is not missing, use {flag('fill_absent', True)}."]
        packing = packing if scaled else Packing(packing.no_data)
        return cls(rows, packing, absence, absence + packing.notes + advice)

    def as_dask(self, chunks: tuple[int, ...]) -> Any:
        """The unpacked values in the array's own chunks, or in these if it has none."""
        rows = self.rows
        if isinstance(rows, ChunkedRows) and (rows.band > 1 or rows.chunks != rows.shape):
            chunks = rows.chunks
        meta = np.empty((0,) * len(chunks), rows.dtype)
        sizes = chunk_sizes(rows.shape, chunks)
        return self.packing.lazily(dask_blocks("stored", rows.box, sizes, meta))
