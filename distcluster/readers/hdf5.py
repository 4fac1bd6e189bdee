"""Users' HDF5 datasets."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import fsspec
import numpy as np

from distcluster.arrays import Array
from distcluster.readers.files import File, require
from distcluster.readers.in_place import ChunkedRows, RawRows, SlicedRows
from distcluster.storage.rows import Rows


@contextmanager
def open_hdf5(file: File) -> Iterator[Any]:
    h5py = require("h5py", "HDF5")
    with ExitStack() as stack:
        source = file.path if file.is_local else stack.enter_context(file.open())
        try:
            root = stack.enter_context(h5py.File(source, "r"))
        except OSError as error:
            raise OSError(f"{file.name} cannot be opened as HDF5: {error}") from None
        yield root


def hdf5_rows(dataset: Any, name: str) -> Rows:
    # A file that is open for writing is locked, and may not have been flushed.
    if dataset.file.driver not in ("sec2", "windows") or dataset.file.mode != "r":
        return SlicedRows(dataset, name)
    path, offset = os.path.abspath(dataset.file.filename), dataset.id.get_offset()
    if offset is None or dataset.dtype.itemsize != dataset.id.get_type().get_size():
        return Hdf5Rows(dataset, path, name)
    # Contiguous values need neither the library nor its global lock.
    file = File(name, path, fsspec.filesystem("file"), path)
    return RawRows(file, dataset.shape, dataset.dtype, offset)


class Hdf5Rows(ChunkedRows):
    """A dataset in a local file, which is open only while it is read."""

    def __init__(self, dataset: Any, path: str, name: str) -> None:
        super().__init__(dataset, dataset.chunks[0] if dataset.compression else 1, name)
        self.path, self.key = path, dataset.name

    def decode(self, start: int, stop: int) -> Array:
        import h5py

        with h5py.File(self.path, "r") as root:
            return np.asarray(root[self.key][start:stop])
