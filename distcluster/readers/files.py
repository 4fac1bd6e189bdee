"""Finds the files that a path, folder, pattern or URL stands for, and their format."""

import errno
import gzip
import importlib
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from glob import has_magic
from typing import IO, Any

import xxhash
from fsspec.core import url_to_fs
from fsspec.utils import infer_compression

from distcluster.readers.options import Options, flag, listing

SUFFIXES = {
    "csv": (".csv", ".tsv", ".txt", ".data", ".dat", ".edges", ".edgelist"),
    "parquet": (".parquet", ".pq", ".parq"),
    "zarr": (".zarr",),
    "npy": (".npy",),
    "npz": (".npz",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".h5ad"),
    "netcdf": (".nc", ".nc4"),
    "libsvm": (".libsvm", ".svm", ".svmlight"),
    "mtx": (".mtx",),
}
ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"=/]*=[^\s'\"]*")
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile)


def redact(text: str) -> str:
    """Take passwords and signatures out of any URLs."""
    return _SECRETS.sub("", text) if "://" in text else text


@contextmanager
def reaching(name: str) -> Iterator[None]:
    """Turn the many errors of file systems and decompressors into an `OSError` without secrets."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"{name} does not exist.") from None
    except _DAMAGE as error:
        raise OSError(f"{name} is cut short, damaged or misnamed: {error}.") from None
    except Exception as error:
        if "://" not in name or type(error) is ValueError:
            raise
        raise OSError(f"{name} cannot be read: {redact(str(error))}") from None


@dataclass(frozen=True)
class File:
    """A file, or the folder of a Zarr store."""

    name: str
    """How messages show it."""
    url: str | None
    """How any process can open it, or None if that takes secrets that only this one has."""
    filesystem: Any = field(repr=False)
    path: str = field(repr=False)

    @property
    def is_local(self) -> bool:
        return self.url is not None and "://" not in self.url

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the bytes as they are stored, for random access."""
        with reaching(self.name), self.filesystem.open(self.path) as file:
            yield file

    @contextmanager
    def stream(self, decompress: bool = True) -> Iterator[IO[bytes]]:
        """Open the file to be read from start to end, which any web server allows."""
        settings: dict[str, Any] = {"block_size": 0} if "http" in self.filesystem.protocol else {}
        settings["compression"] = infer_compression(self.name) if decompress else None
        with reaching(self.name), self.filesystem.open(self.path, **settings) as file:
            yield file

    def digest(self) -> str:
        digest = xxhash.xxh3_128()
        with self.stream(decompress=False) as file:
            while piece := file.read(2**22):
                digest.update(piece)
        return digest.hexdigest()


def locate(paths: Sequence[str], options: Options) -> tuple[str, list[File], list[str]]:
    """Return the format, the files in the order that they will be read in, and notes."""
    notes: list[str] = []
    files = [file for path in paths for file in _expand(path, options, notes)]
    formats = {options.format or _format_of(file) for file in files}
    if len(formats) > 1:
        raise ValueError(
            f"{redact(paths[0])} holds files of several formats ({listing(sorted(formats))}). "
            "Pick some with a pattern such as 'folder/*.parquet'."
        )
    return formats.pop(), files, notes


def _expand(given: str, options: Options, notes: list[str]) -> list[File]:
    shown = redact(given)
    private = bool(options.storage_options) or shown != given
    with reaching(shown):
        filesystem, root = url_to_fs(given, **(options.storage_options or {}))
        local = "file" in filesystem.protocol

        def file(path: str) -> File:
            url = path if local else filesystem.unstrip_protocol(path)
            name = shown if path == root else redact(url)
            return File(name, url if local or not private else None, filesystem, path)

        if _is_zarr(file(root)) or filesystem.isfile(root):
            return [file(root)]
        if filesystem.isdir(root):
            found = [x for x in filesystem.find(root) if not re.search("/[._]", x[len(root) :])]
            known = [x for x in found if _by_suffix(x)]
            if known and len(known) < len(found):
                others = [os.path.basename(x) for x in found if not _by_suffix(x)]
                notes.append(f"Files of no known format were passed over: {listing(others)}.")
            found = known or found
        elif has_magic(shown):
            matches = filesystem.glob(root, detail=True).items()
            found = [
                path
                for path, entry in matches
                if entry["type"] != "directory" and not re.search("/[._][^/]*$", path)
            ]
        else:
            raise FileNotFoundError(errno.ENOENT, shown)
    if not found:
        raise ValueError(f"No files were found at {shown}.")
    return [file(path) for path in sorted(found, key=_natural)]


def _natural(path: str) -> tuple[list[Any], str]:
    """Sorts `part.2` before `part.10`, as Dask wrote them."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split("([0-9]+)", path))], path


def _by_suffix(name: str) -> str | None:
    name = name.rstrip("/").lower()
    stem = os.path.splitext(name)[0] if infer_compression(name) else name
    return next((kind for kind, suffixes in SUFFIXES.items() if stem.endswith(suffixes)), None)


def _is_zarr(file: File) -> bool:
    if _by_suffix(file.name) not in (None, "zarr") and not file.is_local:
        return False  # Spare the requests.
    return any(file.filesystem.isfile(f"{file.path}/{mark}") for mark in ZARR_MARKS)


def _format_of(file: File) -> str:
    if (kind := _by_suffix(file.name)) not in (None, "csv"):
        return str(kind)
    if _is_zarr(file):
        return "zarr"
    with file.stream() as stream:
        start = stream.read(2**14).removeprefix(b"\xef\xbb\xbf")
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith(b"PK\x03\x04"):
        raise ValueError(
            f"{file.name} is a workbook or an archive. Save it as CSV, or if it is neither, give "
            f"its {flag('format')}."
        )
    if start.lstrip().lower().startswith(b"%%matrixmarket"):
        return "mtx"
    # LIBSVM files have no usual suffix. Where the name says otherwise, 12:30 may be a time.
    pairs = rb"[-+.\d]+([ \t]+qid:\d+)?([ \t]+\d+:[-+.\deE]*){%d,}" % (2 if kind else 1)
    line = re.compile(rb"\s*" + pairs + rb"\s*(#|$)")
    return "libsvm" if any(map(line.match, start.splitlines())) else "csv"


def require(module: str, what: str) -> Any:
    """Import a library that is an extra."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(f"{what} needs {module}: pip install 'distcluster[cubes]'.") from None
