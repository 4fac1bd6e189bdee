"""Finds the files that a path, folder, pattern or URL stands for, and their format."""

import dataclasses
import errno
import gzip
import importlib
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from glob import has_magic
from typing import IO, Any

import xxhash
from fsspec.compression import compr
from fsspec.core import url_to_fs
from fsspec.utils import infer_compression

from distcluster.engine.runtime import Runtime
from distcluster.io import unread
from distcluster.io.arrays.stamps import stamps, unchanged
from distcluster.io.formats import FORMATS
from distcluster.io.listing import FIRST_WAIT, identity, matches, type_at
from distcluster.io.options import Options, listing
from distcluster.storage.outage import OutageError, Patience, PatientFile, patiently
from distcluster.storage.store import Store

PIECE_BYTES = 2**23  # Parsing this much takes far longer than starting a task, and little memory.
DIGEST_BYTES = 2**26  # Hashing is some ten times as quick as parsing.
SMALL_FILE_BYTES = 2**20  # Choosing the columns reads this much in any case.
ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"=/]*=[^\s'\"]*")
_MATRIX = re.compile(r"matrix\.mtx(\.gz)?$")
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
    except OutageError as error:
        raise OutageError(f"{name}: {error}") from None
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
    connection: Any = field(repr=False)
    """The file system. It is not pickled with a `url`, so each process uses its own credentials."""
    path: str = field(repr=False)
    here: bool = False
    """Whether tasks that read it must run in this process."""

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.name, self.url, None if self.url else self.connection, self.path)

    @property
    def filesystem(self) -> Any:
        return self.connection or _connect(str(self.url), {})[0]

    @property
    def compression(self) -> str | None:
        return infer_compression(self.name.partition("::")[0])  # type: ignore[no-any-return]

    @property
    def is_local(self) -> bool:
        return self.url is not None and "://" not in self.url

    @contextmanager
    def open(self, **settings: Any) -> Iterator[IO[bytes]]:
        """Open the bytes as they are stored, for random access."""
        opener = partial(self.filesystem.open, self.path, **settings)
        with (
            reaching(self.name),
            opener() if self.is_local else io.BufferedReader(PatientFile(opener)) as file,
        ):
            yield file

    @contextmanager
    def stream(self, decompress: bool = True) -> Iterator[IO[bytes]]:
        """Open the file to be read from start to end, which any web server allows."""
        compression = self.compression if decompress else None
        download = "http" in self.filesystem.protocol and compression != "zip"
        # s3fs would fetch 50 MB to give the first line.
        ahead = {"block_size": PIECE_BYTES} if compression else {"cache_type": "none"}
        with self.open(**{"block_size": 0} if download else ahead) as file, ExitStack() as stack:
            if compression == "zip":
                archive = stack.enter_context(zipfile.ZipFile(file))
                yield stack.enter_context(archive.open(_only_member(archive, self.name)))
            else:
                yield stack.enter_context(compr[compression](file, mode="rb"))

    def chunks(
        self, step: int, start: int = 0, stop: int | None = None, decompress: bool = True
    ) -> Iterator[bytes]:
        """Read all of the file, or a range of one that has a `seekable_size`."""
        if stop is None:
            with self.stream(decompress) as file:
                yield from iter(partial(file.read, step), b"")
            return
        with self.open(cache_type="none") as file:
            file.seek(start)
            yield from (file.read(min(step, stop - at)) for at in range(start, stop, step))

    def seekable_size(self) -> int | None:
        """The size, unless a server will not tell it or will not give ranges."""
        if "http" not in self.filesystem.protocol:
            with reaching(self.name):
                return int(patiently(self.filesystem.size, self.path))
        with suppress(ValueError, OSError), self.open(cache_type="none") as file:
            size = file.seek(-1, os.SEEK_END) + 1
            return size if len(file.read(1)) == 1 else None
        return None

    def stamp(self) -> list[int]:
        """What changes when the file does. One that is read only `here` is read at once."""
        with reaching(self.name):
            return [] if self.here else stamps(Store(str(self.url)), [self.path])

    def unchanged(self, stamp: Sequence[int]) -> AbstractContextManager[None]:
        if not stamp:
            return nullcontext()
        return unchanged(self.name, Store(str(self.url)), [self.path], stamp)


def shared(files: Sequence[File], runtime: Runtime) -> list[File]:
    """Leave the files to this process, unless a task anywhere finds them as they are here."""
    first = files[0]
    small = len(files) == 1 and first.is_local and os.path.getsize(first.path) < SMALL_FILE_BYTES
    stamp = None if small or not all(file.url for file in files) else _look(first)
    here = not stamp or runtime.each("find input", _look, [first]) != [stamp]
    return [dataclasses.replace(file, here=here) for file in files]


def _look(file: File) -> int | None:
    with suppress(Exception):  # Whatever is in the way, reading the file here will report.
        return file.stamp()[0]
    return None


def per_file[Result](
    name: str, question: Callable[[File], Result], files: Sequence[File], runtime: Runtime
) -> list[Result]:
    """Ask something brief of each file: in tasks, if there are several."""
    if len(files) < 2:
        return list(map(question, files))
    return runtime.each(name, question, files, PIECE_BYTES, files[0].here)


def digests(files: Sequence[File], runtime: Runtime) -> list[tuple[int, str]]:
    """Hash each range of each file, and list the hashes with their starts."""
    ranges: list[tuple[File, int, int | None]] = []
    sizes = per_file("measure files", File.seekable_size, files, runtime)
    for file, size in zip(files, sizes, strict=True):
        starts = range(0, size or 1, DIGEST_BYTES)
        ranges += [(file, at, size and min(at + DIGEST_BYTES, size)) for at in starts]
    return runtime.each("fingerprint", _digest, ranges, here=files[0].here)


def _digest(part: tuple[File, int, int | None]) -> tuple[int, str]:
    (file, start, stop), digest = part, xxhash.xxh3_128()
    for chunk in file.chunks(PIECE_BYTES // 2, start, stop, decompress=False):
        digest.update(chunk)
    return start, digest.hexdigest()


def _only_member(archive: zipfile.ZipFile, name: str) -> str:
    members = [x for x in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", x)]
    if len(members) != 1:
        raise unread.ARCHIVE._replace(what=f"an archive of {len(members):,} files").error(name)
    return members[0]


def locate(paths: Sequence[str], options: Options) -> tuple[str, list[File], list[str]]:
    """Return the format, the files in the order that they will be read in, and notes."""
    notes: list[str] = []
    files = _once_each([file for path in paths for file in _expand(path, options, notes)], notes)
    # Whoever names each file and its format has said what to read.
    trusted = options.format and {file.name for file in files} <= set(map(redact, paths))
    if not trusted and (matrices := [file for file in files if beside(file, "barcodes")]):
        return "10x", matrices, []
    formats = {options.format or _format_of(file) for file in files}
    if "parquet" in formats and not trusted:
        unread.refuse_logged_tables(files)
    if len(formats) > 1:
        raise ValueError(
            f"{redact(paths[0])} holds files of several formats ({listing(sorted(formats))}). "
            "Pick some with a pattern such as 'folder/*.parquet'."
        )
    return formats.pop(), files, notes


def _connect(url: str, settings: Mapping[str, Any]) -> tuple[Any, str]:
    if url.startswith(("http://", "https://")):
        from distcluster.storage.web import WebFileSystem

        return WebFileSystem(**settings), url
    for web in re.findall(r"::(https?)://", url):  # A link in a chain is fsspec's own class.
        settings = {**settings, web: {"retries": 0, **settings.get(web, {})}}
    filesystem, path = Patience(FIRST_WAIT).call(url_to_fs, url, **settings)
    filesystem.invalidate_cache()  # s3fs remembers names and sizes for the life of the process.
    if filesystem.async_impl:  # Zarr reads through this twin, which remembers for itself.
        twin = {**filesystem.storage_options, "asynchronous": True}
        type(filesystem)(*filesystem.storage_args, **twin).invalidate_cache()
    return filesystem, path


def _expand(given: str, options: Options, notes: list[str]) -> list[File]:
    shown = redact(given)
    private = bool(options.storage_options) or shown != given
    with reaching(shown):
        filesystem, root = _connect(given, options.storage_options or {})
        local = "file" in filesystem.protocol

        def file(path: str) -> File:
            url = path if local else filesystem.unstrip_protocol(path)
            name = shown if path == root else redact(url)
            return File(name, url if local or not private else None, filesystem, path)

        there = type_at(filesystem, root)
        is_table = options.format in (None, "delta") and there == "directory"
        if there == "file" or _is_zarr(file(root)) or (is_table and _is_delta(file(root))):
            return [file(root)]
        if there == "other":
            raise ValueError(f"{shown} is a pipe or a device. Save what it gives as a file.")
        if there is None and not has_magic(shown):
            filesystem.ls(root)  # To raise what is in the way, which may be a refusal.
            raise FileNotFoundError(errno.ENOENT, shown)
        found, folders = matches(filesystem, root.rstrip("/"))
    if there and (known := [x for x in found if _by_suffix(x)]) and len(known) < len(found):
        others = [os.path.basename(x) for x in found if not _by_suffix(x)]
        notes.append(f"Files of no format that is read were passed over: {listing(others)}.")
        found = known
    if folders:
        names = listing(map(os.path.basename, folders))
        notes.append(f"Folders that match were passed over: {names}. Add /* to read their files.")
    if not found:
        raise ValueError(" ".join([f"No files were found at {shown}.", *notes]))
    return [file(path) for path in found]


def _once_each(files: list[File], notes: list[str]) -> list[File]:
    """Keep a file under its own name rather than a link's, and otherwise where it first comes."""
    if len(files) == 1:
        return files
    places: dict[object, int] = {}
    links = [file.is_local and os.path.realpath(file.path) != file.path for file in files]
    for i in sorted(range(len(files)), key=links.__getitem__):
        with reaching(files[i].name):
            places.setdefault(identity(files[i].filesystem, files[i].path), i)
    kept = set(places.values())
    if repeats := [file.name for i, file in enumerate(files) if i not in kept]:
        notes.append(f"Passed over, so that no file is read twice: {listing(repeats)}.")
    return [files[i] for i in sorted(kept)]


def _stem(name: str) -> str:
    name = name.rstrip("/").lower()
    return os.path.splitext(name)[0] if infer_compression(name) else name


def _by_suffix(name: str) -> str | None:
    _, point, suffix = _stem(name).rpartition(".")
    return next((x for x in FORMATS if point and suffix in FORMATS[x].suffixes.split()), None)


def _is_zarr(file: File) -> bool:
    if _by_suffix(file.name) not in (None, "zarr") and not file.is_local:
        return False  # Spare the requests.
    folder = file.path.rstrip("/")
    return any(type_at(file.filesystem, f"{folder}/{mark}") == "file" for mark in ZARR_MARKS)


def _is_delta(file: File) -> bool:
    return type_at(file.filesystem, f"{file.path.rstrip('/')}/_delta_log") == "directory"


def beside(matrix: File, name: str) -> File | None:
    """The list of this name that Cell Ranger puts beside a matrix, if this is one."""
    if not (found := _MATRIX.search(matrix.path)):
        return None
    for own in (f"{name}.tsv.gz", f"{name}.tsv"):
        if type_at(matrix.filesystem, path := matrix.path[: found.start()] + own):
            shown, url = _MATRIX.sub(own, matrix.name), matrix.url and _MATRIX.sub(own, matrix.url)
            return dataclasses.replace(matrix, name=shown, url=url, path=path)
    return None


def _format_of(file: File) -> str:
    if (file.is_local or not _by_suffix(file.name)) and _is_delta(file):
        return "delta"
    unread.refuse_name(file.name, _stem(file.name))
    if (kind := _by_suffix(file.name)) not in (None, "csv"):
        return str(kind)
    if _is_zarr(file):
        return "zarr"
    with file.stream() as stream:
        start = stream.read(2**14).removeprefix(b"\xef\xbb\xbf")
    for name, known in FORMATS.items():
        if known.start and re.match(known.start, start):
            return name
    if _stem(file.name).endswith(".json") and re.match(rb"\s*\{[^\n]{16000}", start):
        return "jsonl"  # Its first line is too long to see the end of.
    unread.refuse_start(file.name, start)
    # LIBSVM files have no usual suffix. Where the name says otherwise, 12:30 may be a time.
    pairs = rb"[-+.\d]+([ \t]+qid:\d+)?([ \t]+\d+:[-+.\deE]*){%d,}" % (2 if kind else 1)
    line = re.compile(rb"\s*" + pairs + rb"\s*(#|$)")
    return "libsvm" if any(map(line.match, start.splitlines())) else "csv"


def require(module: str, what: str, extra: str = "cubes") -> Any:
    """Import a library that is an extra."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(f"{what} needs {module}: pip install 'distcluster[{extra}]'.") from None
