"""A folder of files, on a disk or behind a URL."""

import contextlib
import errno
import os
import re
import shutil
import uuid
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from fsspec.core import url_to_fs

from distcluster.arrays import Array
from distcluster.storage.outage import OutageError, patiently

_OWNERS: weakref.WeakValueDictionary[str, _Owner] = weakref.WeakValueDictionary()
_SECRET = re.compile(r"://[^/]*:[^/]*@|\?[^/]*=")


class Store:
    """A folder whose files appear whole or not at all.

    Only the URL is pickled, so each process finds its own credentials in its environment.
    """

    def __init__(self, url: str | os.PathLike[str], owners: tuple[_Owner, ...] = ()) -> None:
        url = os.fspath(url).removeprefix("file://")
        self.is_local = "://" not in url
        if not self.is_local and _SECRET.search(url):
            raise ValueError(
                "A URL to store work or results at must not hold a password or a signature, since "
                "it is sent to workers and logged. Put credentials in each process's environment."
            )
        self.url = os.path.abspath(os.path.expanduser(url)) if self.is_local else url.rstrip("/")
        self._owners = owners

    def disposable(self) -> Store:
        """The same folder, to be removed once the result and its children are unreachable."""
        return Store(self.url, (*self._owners, _Owner(self.url)))

    def __truediv__(self, name: str | int) -> Store:
        return Store(f"{self.url}/{name}", self._owners)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.url, [owner.url for owner in self._owners])

    def __repr__(self) -> str:
        return f"Store({self.url!r})"

    @property
    def filesystem(self) -> Any:
        # Other processes write here too, so a remembered listing would be wrong.
        options: dict[str, Any] = {"use_listings_cache": False}
        if self.url.startswith("s3://"):
            options["max_concurrency"] = 1  # Or else s3fs asks for each chunk's size first.
        return url_to_fs(self.url, **options)[0]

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

    def read(self, name: str, start: int = 0, size: int | None = None) -> Array:
        """Return a file's bytes, or `size` of them. Raises `FileNotFoundError`."""
        path = f"{self.url}/{name}"
        if self.is_local:
            return np.fromfile(path, np.uint8, -1 if size is None else size, offset=start)
        end = None if size is None else start + size
        return np.frombuffer(self._call("cat_file", path, start=start or None, end=end), np.uint8)

    def write(self, name: str, parts: Sequence[Any]) -> None:
        """Replace a file with the concatenated buffers, in one step."""
        if not self.is_local:
            try:
                self._call("pipe_file", f"{self.url}/{name}", b"".join(parts))
            except FileNotFoundError:
                raise FileNotFoundError(f"The bucket of {self.url} does not exist.") from None
            return
        path = Path(self.url, name)
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.writelines(parts)
            draft.replace(path)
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

    def expect(self, name: str) -> None:
        """Have the operating system start reading a file that will be needed soon."""
        if self.is_local:
            read_ahead(f"{self.url}/{name}")

    def has(self, name: str) -> bool:
        return bool(self._call("exists", f"{self.url}/{name}"))

    def names(self) -> list[str]:
        """List what lies directly in this folder."""
        try:
            paths = self._call("ls", self.url, detail=False)
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def exists(self) -> bool:
        """Whether anything but an empty folder is here."""
        return bool(self.names())

    def move_to(self, target: Store) -> None:
        """Move a folder or a single file."""
        if self.is_local:
            os.replace(self.url, target.url)
            return
        # An object store copies file by file, so the record that marks completion goes last.
        root = self.filesystem._strip_protocol(self.url)
        names = [path.removeprefix(root) for path in self._call("find", root)]
        for last in (False, True):
            if batch := [name for name in names if (name == "/zarr.json") == last]:
                self._call("copy", *([x.url + name for name in batch] for x in (self, target)))
        self.remove()

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("rm", self.url, recursive=True)

    def discard(self) -> None:
        """Remove what no longer matters, if that can be done at once. Later runs sweep too."""
        with contextlib.suppress(Exception):
            self.filesystem.rm(self.url, recursive=True)

    def used_bytes(self) -> int:
        return int(self._call("du", self.url)) if self.names() else 0

    def free_bytes(self) -> float:
        """Room left on the disk; an object store has no limit that can be asked for."""
        if not self.is_local:
            return np.inf
        path = Path(self.url)
        return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


class _Owner:
    """Removes a folder when it is collected, or when the interpreter exits."""

    def __init__(self, url: str) -> None:
        self.url = url
        _OWNERS[url] = self
        weakref.finalize(self, _remove, url, os.getpid())


def _remove(url: str, pid: int) -> None:
    if os.getpid() == pid:  # A forked child inherits the finalizer but does not own the folder.
        Store(url).discard()


def _reopen(url: str, owners: list[str]) -> Store:
    # A copy made in the owning process keeps the folder alive, as the original does.
    return Store(url, tuple(filter(None, map(_OWNERS.get, owners))))


def read_ahead(path: str, start: int = 0, size: int = 0) -> None:
    """Have the operating system start reading part of a file, or all of it."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            stop = start + (size or os.fstat(file.fileno()).st_size)
            for at in range(start, stop, 2**20):  # Linux cuts a longer request short.
                os.posix_fadvise(file.fileno(), at, min(2**20, stop - at), os.POSIX_FADV_WILLNEED)
