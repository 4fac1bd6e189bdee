"""NumPy's and SciPy's .npz archives, which are unpacked a piece at a time."""

import math
import zipfile
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.io.arrays.groups import check_csr, only_choice
from distcluster.io.arrays.in_place import npy_header
from distcluster.io.blocks import CsrRows, plain, plain_dtype
from distcluster.io.files import PIECE_BYTES, File, shared
from distcluster.io.keeping import stacked
from distcluster.io.options import flag
from distcluster.storage.rows import Grid, MemoryRows, Rows
from distcluster.storage.zarr_rows import CSR_PARTS


def npz_rows(file: File, key: str | None, runtime: Runtime) -> Rows:
    (file,) = shared([file], runtime)
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        shapes = {}
        for name in filter(lambda x: x.endswith(".npy"), archive.namelist()):
            with archive.open(name) as member:
                shapes[name.removesuffix(".npy")] = npy_header(member, f"{file.name}: {name}")[0]
        if not {"format", "shape", "data"} <= set(shapes) or len(shapes) == 3:  # No indices.
            choices = {name: shape for name, shape in shapes.items() if len(shape) > 1}
            key = key if key in shapes else only_choice(choices, key, file.name)
            return _unpack(archive, str(key), file, runtime)
        if key is not None:
            raise ValueError(f"{flag('key')} does not apply to {file.name}, which is one matrix.")
        shape, kind = (_whole(archive, name).tolist() for name in ("shape", "format"))
        if kind in ("csr", b"csr") and len(shape) == 2:
            data, indices, indptr = (_unpack(archive, x, file, runtime) for x in CSR_PARTS)
            check_csr(shape, [data, indices, indptr], file.name)
            return CsrRows(data, indices, indptr, shape[1])
        needed = 3 * sum(member.file_size for member in archive.infolist()) + 8 * shape[0]
        runtime.budget.require(needed, f"{file.name}, which is not CSR,", "Save it after tocsr()")
        stream.seek(0)
        matrix = sp.load_npz(stream)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
        return MemoryRows(plain(matrix, plain_dtype(matrix.dtype, file.name)))


def _whole(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(f"{name}.npy") as member:
        return np.lib.format.read_array(member)


def _unpack(archive: zipfile.ZipFile, name: str, file: File, runtime: Runtime) -> Rows:
    where = file.name
    with archive.open(f"{name}.npy") as member:
        shape, fortran, stored = npy_header(member, where)
        dtype = plain_dtype(stored, f"{name!r} in {where}")
        if fortran or not shape or 0 in shape:
            needed = int(np.prod(shape)) * dtype.itemsize
            runtime.budget.require(needed, f"{where}, in Fortran order,", "Save it in C order")
            return MemoryRows(plain(np.atleast_1d(_whole(archive, name)), dtype))
    parts = math.prod(shape) * dtype.itemsize // PIECE_BYTES + 1
    unpack = partial(_pieces, runtime.keeper(parts), file, dtype)
    (pieces,) = runtime.each("unpack", unpack, [name], 4 * PIECE_BYTES, file.here)
    return stacked(pieces, runtime)


def _pieces(keep: Keeper, file: File, dtype: np.dtype[Any], name: str) -> list[Rows]:
    """A compressed array can only be read from its start, so this is one task."""
    with (
        file.open() as stream,
        zipfile.ZipFile(stream) as zipped,
        zipped.open(f"{name}.npy") as npy,
    ):
        (n, *tail), _, stored = npy_header(npy, file.name)
        row_bytes, pieces = math.prod(tail) * stored.itemsize, []
        for span in Grid(n, max(1, PIECE_BYTES // row_bytes)):
            if len(raw := npy.read(size := (span.stop - span.start) * row_bytes)) != size:
                raise OSError(f"{file.name} is cut short.")
            pieces.append(keep(np.frombuffer(raw, stored).reshape(-1, *tail).astype(dtype)))
        return pieces
