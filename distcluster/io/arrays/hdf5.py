"""Users' HDF5 datasets."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import fsspec
import numpy as np

from distcluster.arrays import Array
from distcluster.io.arrays.in_place import ChunkedRows, RawRows, absence_note
from distcluster.io.arrays.packing import Packing
from distcluster.io.arrays.stamps import LOCAL, stamps, unchanged
from distcluster.io.blocks import chunk_sizes, gapped_dtype, plain_dtype
from distcluster.io.files import File, require
from distcluster.io.options import flag


@contextmanager
def open_hdf5(file: File) -> Iterator[Any]:
    h5py = require("h5py", "HDF5")
    if not file.is_local:
        # h5py holds its lock while it waits for bytes. If the thread that fetches them happened to
        # collect an earlier h5py object, it would wait for that lock in turn.
        gc.collect()
    with ExitStack() as stack:
        source = file.path if file.is_local else stack.enter_context(file.open())
        try:
            root = stack.enter_context(h5py.File(source, "r"))
        except OSError as error:
            raise OSError(f"{file.name} cannot be opened as HDF5: {error}") from None
        try:
            yield root
        except RuntimeError as error:
            if type(error) is not RuntimeError:  # That is all that h5py raises for a bad index.
                raise
            raise OSError(f"{file.name} is damaged: {error}") from error


def hdf5_packing(dataset: Any, fill_absent: bool) -> Packing:
    """A fill value that the writer chose, as NetCDF does, marks the cells that it left out."""
    fill = dataset.fillvalue
    any_byte = dataset.dtype.itemsize == 1 and "_NCProperties" in dataset.file.attrs
    chosen = fill and not (fill_absent or any_byte)
    return Packing.of(dataset.attrs, dataset.dtype, fill if chosen else None)


def hdf5_rows(
    dataset: Any, name: str, fill_absent: bool
) -> tuple[RawRows | ChunkedRows, list[str]]:
    """Return the rows, and a note if unwritten chunks make some of their values missing."""
    plain_dtype(dataset.dtype, name)
    file, chunks = dataset.file, dataset.chunks or dataset.shape
    absent = None if fill_absent else _unwritten(dataset)
    others, faults = _other_files(dataset)
    if faults and not (fill_absent or np.isnan(dataset.fillvalue)):
        raise ValueError(
            f"{name} takes its values from other files, but {faults[0]}. If such cells really "
            f"hold the fill value, {dataset.fillvalue}, use {flag('fill_absent', True)}."
        )
    # A file that is open for writing is locked, and may not have been flushed.
    on_disk = file.driver in ("sec2", "windows") and file.mode == "r" and dataset.name
    paths = [os.path.abspath(x) for x in (file.filename, *others)] if on_disk else []
    if paths and _is_plain(dataset):  # It needs neither the library nor its global lock.
        place = File(name, paths[0], fsspec.filesystem("file"), paths[0])
        return RawRows(place, dataset.shape, dataset.dtype, dataset.id.get_offset()), []
    rows = Hdf5Rows(dataset, paths, name, absent)
    if absent is None:
        return rows, []
    sizes = chunk_sizes(dataset.shape, chunks)
    return rows, [absence_note(name, dataset.fillvalue, absent, sizes)]


def _is_plain(dataset: Any) -> bool:
    """Whether the values lie in one run of the file, just as NumPy would hold them."""
    from h5py import h5d, h5t

    return bool(
        dataset.id.get_create_plist().get_layout() == h5d.CONTIGUOUS
        and not (dataset.external or dataset.file.userblock_size)
        and dataset.id.get_storage_size() == dataset.nbytes > 0
        and dataset.dtype.itemsize <= 8
        and dataset.id.get_type() == h5t.py_create(np.dtype(dataset.dtype.str))
    )


def _unwritten(dataset: Any) -> Array | None:
    """Whether each chunk was never written, or None if all were. Unchunked storage is one chunk."""
    if dataset.is_virtual or dataset.external or not dataset.size:
        return None
    if not dataset.chunks:
        return None if dataset.id.get_storage_size() else np.ones((1,) * dataset.ndim, bool)
    absent = np.ones(-(-np.array(dataset.shape) // dataset.chunks), bool)
    if dataset.id.get_num_chunks() >= absent.size:
        return None

    def mark(chunk: Any) -> None:
        absent[tuple(np.array(chunk.chunk_offset) // dataset.chunks)] = False

    dataset.id.chunk_iter(mark)
    return absent


def _other_files(dataset: Any) -> tuple[list[str], list[str]]:
    """The files of a virtual or external dataset, and what HDF5 would fill in without a word."""
    import h5py

    paths, faults, left = [], [], dataset.nbytes
    for path, offset, size in dataset.external or ():
        paths.append(path)
        if os.path.isfile(path) and left and os.path.getsize(path) < offset + min(size, left):
            faults.append(f"{path} is cut short")
        left -= min(size, left)
    if not dataset.is_virtual:
        return paths, faults
    own, mapped = dataset.file.filename, 0
    for source in dataset.virtual_sources():
        beside = os.path.join(os.path.dirname(own), source.file_name)
        places = (source.file_name, own) if source.file_name == "." else (beside, source.file_name)
        paths.append(path := next(filter(os.path.isfile, places), beside))
        try:
            with nullcontext(dataset.file) if path == own else h5py.File(path, "r") as root:
                if _unwritten(root[source.dset_name]) is not None:
                    faults.append(f"parts of {source.dset_name!r} in {path} were never written")
            mapped += source.vspace.get_select_npoints()
        except OSError, KeyError:
            faults.append(f"{source.dset_name!r} in {path} is missing")
    return paths, faults + ["some of its cells have no source"] * (mapped < dataset.size)


class Hdf5Rows(ChunkedRows):
    """Reads through h5py. `paths` are its files, which are open only while they are read.

    Without any, it holds the open dataset, and cannot be sent to a worker.
    """

    def __init__(self, dataset: Any, paths: list[str], name: str, absent: Array | None) -> None:
        super().__init__(dataset, dataset.chunks or dataset.shape, name)
        self.paths, self.stamps, self.absent = paths, stamps(LOCAL, paths), absent
        self.source, self.in_memory = dataset.name if paths else dataset, not paths
        if not dataset.id.get_create_plist().get_nfilters():
            self.band = 1  # Any rows can be read alone.
        if absent is not None:
            self.dtype = gapped_dtype(self.dtype)

    def box(self, *slices: slice) -> Array:
        import h5py

        with unchanged(self.name, LOCAL, self.paths, self.stamps), ExitStack() as stack:
            try:
                dataset = self.source
                if self.paths:
                    dataset = stack.enter_context(h5py.File(self.paths[0], "r"))[self.source]
                values = np.asarray(dataset[slices], self.dtype)
            except OSError as error:
                raise OSError(
                    f"{self.name} cannot be read in rows {slices[0].start} to {slices[0].stop}. "
                    f"It is damaged, or needs a file or a filter that is not here: {error}"
                ) from None
        if self.absent is not None:
            steps = zip(slices, self.chunks, strict=True)
            chunk_of = [np.arange(part.start, part.stop) // step for part, step in steps]
            values[self.absent[np.ix_(*chunk_of)]] = np.nan
        return values
