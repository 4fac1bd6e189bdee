"""A folder of files, on a disk or behind a URL."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from glob import has_magic
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from distcluster.arrays import Array
from distcluster.storage.outage import OutageError, patiently

REQUESTS_AT_ONCE = 8  # A small request spends its time waiting. botocore keeps 10 connections.
DRAFT = r"\.distcluster\.[0-9a-f]{32}"
"""The name of a file while it is being written."""
_SCRATCH_FILE = re.compile(
    rf"client|worker|([0-9a-f]{{32}}/)*({DRAFT}|(\d+\.\w+/)?({DRAFT}|zarr\.json|c(\.\d+)+)"
    r"|\d+(\.\d+)*(\.(data|indices|indptr|parquet))?)"
)
"""The files of a disposable folder. `write` allows no others, and `discard` leaves others."""
_OWNERS: weakref.WeakValueDictionary[str, _Owner] = weakref.WeakValueDictionary()
_SECRET = re.compile(r"://[^/]*:[^/]*@|\?[^/]*=")


class Store:
    """A folder whose files appear whole or not at all. Its path is never taken for a pattern.

    Only the URL is pickled, so each process finds its own credentials in its environment.
    """

    def __init__(self, url: str | os.PathLike[str], owners: tuple[_Owner, ...] = ()) -> None:
        url = os.fspath(url).removeprefix("file://").removeprefix("local://")
        self.is_local = "://" not in url
        if not self.is_local and _SECRET.search(url):
            raise ValueError(
                "A URL to store work or results at must not hold a password or a signature, since "
                "it is sent to workers and logged. Put credentials in each process's environment."
            )
        self.url = os.path.abspath(os.path.expanduser(url)) if self.is_local else url.rstrip("/")
        self._owners = owners

    @classmethod
    def holding(cls, path: str | os.PathLike[str]) -> tuple[Store, str]:
        """The folder and the name of a single file, or of the one that it links to."""
        file = cls(path)
        url = os.path.realpath(file.url) if file.is_local else file.url
        folder, _, name = url.rpartition("/")
        return cls(folder or "/"), name

    def disposable(self) -> Store:
        """The same folder, to be discarded once the result and its children are unreachable."""
        return Store(self.url, (*self._owners, _Owner(self.url)))

    def __truediv__(self, name: str | int) -> Store:
        return Store(f"{self.url}/{name}", self._owners)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.url,)

    def __repr__(self) -> str:
        return f"Store({self.url!r})"

    @property
    def filesystem(self) -> Any:
        if self.url.startswith(("http://", "https://")):
            from distcluster.storage.web import WebFileSystem

            return WebFileSystem()
        # Not `url_to_fs`, which reads "::" as a chain of file systems.
        protocol = "file" if self.is_local else self.url.partition("://")[0]
        kind = fsspec.get_filesystem_class(protocol)
        options = kind._get_kwargs_from_urls(self.url)
        if "s3" in kind.protocol:
            options["max_concurrency"] = 1  # Or else s3fs asks for each chunk's size first.
        # Other processes write here too, so a remembered listing would be wrong.
        return kind(**options, use_listings_cache=False)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Ask the file system, which raises only `OSError`, and only after any brief outage."""
        try:
            return patiently(getattr(self.filesystem, method), *arguments, **options)
        except FileNotFoundError, OutageError, ImportError:
            raise
        except Exception as error:
            if self.is_local:
                raise
            raise OSError(f"{self.url} cannot be used: {error}") from error

    def each[Item, Answer](
        self, request: Callable[[Item], Answer], items: Iterable[Item]
    ) -> list[Answer]:
        """Make many small requests, several at a time if they cross a network."""
        return list(map(request, items)) if self.is_local else _at_once(request, items)

    def read(self, name: str, start: int = 0, size: int | None = None) -> Array:
        """Return a file's bytes, or `size` of them. A negative `start` counts from the end."""
        path = f"{self.url}/{name}"
        if self.is_local:
            start = start if start >= 0 else max(0, os.path.getsize(path) + start)
            return np.fromfile(path, np.uint8, -1 if size is None else size, offset=start)
        end = None if size is None else start + size
        return np.frombuffer(self._call("cat_file", path, start=start or None, end=end), np.uint8)

    def get(self, name: str) -> bytes | None:
        """Return a small file's bytes, or None if there is no such file."""
        try:
            return self.read(name).tobytes()
        except FileNotFoundError, NotADirectoryError:
            return None

    def write(self, name: str, parts: Sequence[Any]) -> None:
        """Replace a file with the concatenated buffers, in one step. A power cut may undo it."""
        if self._owners:
            path = f"{self.url}/{name}".removeprefix(f"{self._owners[0].url}/")
            assert _SCRATCH_FILE.fullmatch(path), f"`discard` would leave {path} behind."
        self._put(name, parts, durable=False)

    def commit(self, name: str, content: bytes) -> None:
        """Replace a file in one step, and have it on the disk before it appears."""
        self._put(name, [content], durable=True)

    def _put(self, name: str, parts: Sequence[Any], durable: bool) -> None:
        if self.is_local:
            with self.drafting(name, durable) as draft, draft.open("wb") as file:
                file.writelines(parts)
        else:
            self._upload("pipe_file", f"{self.url}/{name}", b"".join(parts))

    def _upload(self, method: str, *arguments: Any) -> None:
        try:
            self._call(method, *arguments)
        except FileNotFoundError:
            raise FileNotFoundError(f"The bucket of {self.url} does not exist.") from None

    @contextlib.contextmanager
    def drafting(self, name: str, durable: bool = True) -> Iterator[Path]:
        """Give a local path to write a file at, which then takes the place of `name`."""
        if not self.is_local:  # An object store shows nothing until an upload is complete.
            with tempfile.TemporaryDirectory(prefix="distcluster-") as folder:
                yield (draft := Path(folder, "draft"))
                self._upload("put_file", str(draft), f"{self.url}/{name}")
            return
        path = Path(self.url, name)
        draft = path.with_name(f".distcluster.{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            if durable:
                _sync(draft)
            draft.replace(path)
            if durable:
                _sync_folders(path.parents)
        except BaseException as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(
                    error.errno,
                    f"The disk that holds {self.url} is full. Make room, or put work_dir (for the "
                    "command, -o) on a larger disk, and run again: finished work is kept",
                ) from None
            raise

    def sync(self, names: Iterable[str]) -> None:
        """Put this folder and these files on the disk, whichever process wrote them."""
        if self.is_local:
            paths = [Path(self.url, name) for name in names]
            _at_once(_sync, paths)  # Together they share the journal's commits.
            _sync_folders({Path(self.url), *(x for path in paths for x in path.parents)})

    def copy_to(self, target: Store, names: Collection[str]) -> None:
        """Give files a second, durable name on the same file system. A disk links them."""

        def copy(name: str) -> None:
            old, new = f"{self.url}/{name}", f"{target.url}/{name}"
            if not self.is_local:
                self._call("cp_file", old, new)
                return
            Path(new).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(old, new)
            except OSError:  # Such as FAT, or a mounted bucket.
                with target.drafting(name) as draft:
                    shutil.copyfile(old, draft)

        self.each(copy, names)
        target.sync(names)

    def has(self, name: str) -> bool:
        return bool(self._call("exists", f"{self.url}/{name}"))

    def names(self) -> list[str]:
        """List what lies directly in this folder."""
        try:
            return sorted(os.listdir(self.url) if self.is_local else self._list("ls"))
        except FileNotFoundError, NotADirectoryError:
            return []

    def files(self, links: bool = False) -> Iterator[str]:
        """List the files at any depth. Links are not followed, and are left out unless wanted."""
        return _walk(self.url, "", links) if self.is_local else iter(self._list("find"))

    def _list(self, method: str) -> set[str]:
        root = self.filesystem._strip_protocol(self.url) + "/"
        try:
            paths = self._call(method, self.url, detail=False)
        except FileNotFoundError:
            return set()
        # An empty key that ends in a slash only marks a folder.
        paths = [x for x in paths if x.startswith(root) and (method == "ls" or x[-1] != "/")]
        return {path.removeprefix(root).rstrip("/") for path in paths} - {""}

    def is_link(self) -> bool:
        return self.is_local and os.path.islink(self.url)

    def is_file(self) -> bool:
        """Whether something other than a folder is here. A link is, even one to a folder."""
        return self.is_link() or bool(self._call("isfile", self.url))

    def exists(self) -> bool:
        """Whether anything but empty folders is here."""
        return any(self.files(links=True)) or self.is_file()

    def remove(self, names: Collection[str]) -> None:
        """Remove these files, and the folders within this one that they leave empty."""
        paths = [f"{self.url}/{name}" for name in names]
        if paths and self.filesystem.async_impl and not any(map(has_magic, paths)):
            with contextlib.suppress(FileNotFoundError):
                self._call("rm", paths)  # Many in each request, but it would expand patterns.
        else:
            for path in paths:  # Not on threads, which a finalizer cannot start.
                with contextlib.suppress(FileNotFoundError):
                    self._call("rm_file", path)
        for folder in sorted({x for name in names for x in Path(name).parents[:-1]}, reverse=True):
            (self / str(folder)).remove_if_empty()

    def remove_if_empty(self) -> None:
        if self.is_local:
            with contextlib.suppress(OSError):
                os.rmdir(self.url)

    def clear(self, ours: Callable[[list[str]], list[str]]) -> None:
        """Remove those of the files that are `ours`, and the folder too if they were all."""
        if self.is_link():
            return
        self.remove(ours(sorted(self.files())))
        if self.is_local and not self.exists():
            for folder, _, _ in os.walk(self.url, topdown=False):
                Store(folder).remove_if_empty()

    def discard(self) -> None:
        """Clear a scratch folder, if that can be done at once. Later runs sweep too."""
        with contextlib.suppress(Exception):
            if self.is_local or self.filesystem.exists(self.url):  # Do not wait out an outage.
                self.clear(lambda names: list(filter(_SCRATCH_FILE.fullmatch, names)))

    def used_bytes(self) -> int:
        return int(self._call("du", self.url)) if self.names() else 0

    def free_bytes(self) -> float:
        """Room left on the disk; an object store has no limit that can be asked for."""
        if not self.is_local:
            return np.inf
        path = Path(self.url)
        return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


class _Owner:
    """Discards a folder when it is collected, or when the interpreter exits."""

    def __init__(self, url: str) -> None:
        self.url = url
        _OWNERS[url] = self
        weakref.finalize(self, _discard, url, os.getpid())


def _discard(url: str, pid: int) -> None:
    if os.getpid() == pid:  # A forked child inherits the finalizer but does not own the folder.
        Store(url).discard()


def _reopen(url: str) -> Store:
    # A copy that reaches the owning process keeps the folder alive, wherever it has been.
    folders = itertools.accumulate(url.split("/"), "{}/{}".format)
    return Store(url, tuple(filter(None, map(_OWNERS.get, folders))))


def _at_once[Item, Answer](
    request: Callable[[Item], Answer], items: Iterable[Item]
) -> list[Answer]:
    items = list(items)
    if len(items) < 2:
        return list(map(request, items))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, items))


def _walk(folder: str, prefix: str, links: bool) -> Iterator[str]:
    try:
        entries = list(os.scandir(folder))
    except FileNotFoundError, NotADirectoryError, PermissionError:  # Such as a disk's lost+found.
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", links)
        elif links or entry.is_file(follow_symlinks=False):
            yield prefix + entry.name


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EROFS):
            raise  # Those say that this file system has no such thing.
    finally:
        os.close(descriptor)


def _sync_folders(folders: Iterable[Path]) -> None:
    """Any folder above a file may be new. One that cannot be opened is not of our making."""
    for folder in folders:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            _sync(folder)


def read_ahead(path: str, start: int = 0, size: int = 0) -> None:
    """Have the operating system start reading part of a file, or all of it."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            stop = start + (size or os.fstat(file.fileno()).st_size)
            for at in range(start, stop, 2**20):  # Linux cuts a longer request short.
                os.posix_fadvise(file.fileno(), at, min(2**20, stop - at), os.POSIX_FADV_WILLNEED)
