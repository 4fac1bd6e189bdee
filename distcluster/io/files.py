"""An input's files, which any process can open, with errors that hold no secrets."""

import dataclasses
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
from typing import IO, Any

import xxhash
from fsspec.compression import compr
from fsspec.core import url_to_fs
from fsspec.utils import infer_compression

from distcluster.engine.runtime import Runtime
from distcluster.io import unread
from distcluster.io.arrays.stamps import stamps, unchanged
from distcluster.io.listing import FIRST_WAIT
from distcluster.storage.outage import OutageError, Patience, PatientFile, patiently
from distcluster.storage.store import Store

PIECE_BYTES = 2**23  # Parsing this much takes far longer than starting a task, and little memory.
DIGEST_BYTES = 2**26  # Hashing is some ten times as quick as parsing.
SMALL_FILE_BYTES = 2**20  # Choosing the columns reads this much in any case.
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
        return self.connection or connect(str(self.url), {})[0]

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


def connect(url: str, settings: Mapping[str, Any]) -> tuple[Any, str]:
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


def require(module: str, what: str, extra: str = "cubes") -> Any:
    """Import a library that is an extra."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(f"{what} needs {module}: pip install 'distcluster[{extra}]'.") from None
