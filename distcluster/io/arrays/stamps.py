"""Tells whether files that are read in place are still those that were opened."""

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from distcluster.storage.outage import patiently
from distcluster.storage.store import Store

ABSENT = 0
LOCAL = Store("/")
_VERSIONS = ("ETag", "etag", "Last-Modified", "mtime", "created")


def stamps(store: Store, paths: Sequence[str]) -> list[int]:
    """Return 32 bits for each file of a store that change when it does, or `ABSENT`."""
    if store.is_local:
        return list(map(_local_stamp, paths))
    return store.each(partial(patiently, _remote_stamp, store.filesystem), paths)


def stamps_under(store: Store, folder: str, paths: Sequence[str]) -> list[int]:
    """As `stamps`, for all the files of a folder. S3 lists a thousand in one request."""
    if not store.is_local and "s3" in store.filesystem.protocol:
        with suppress(PermissionError):
            found = patiently(store.filesystem.find, folder, detail=True)
            return [_stamp_of(found[path]) if path in found else ABSENT for path in paths]
    return stamps(store, paths)


@contextmanager
def unchanged(
    name: str, store: Store, paths: Sequence[str], expected: Sequence[int]
) -> Iterator[None]:
    """Check files after reading them, also if that failed: a change may be the cause."""
    try:
        yield
    finally:
        if stamps(store, paths) != list(expected):
            raise OSError(
                f"{name} has changed or was removed since it was opened, or this machine has other "
                "data at that path. It is read in place, so it must stay as it is until the fit "
                "has ended and lazy results are computed."
            ) from None


def _local_stamp(path: str) -> int:
    try:
        status = os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return ABSENT
    return _stamp_of({"size": status.st_size, "mtime": status.st_mtime_ns})


def _remote_stamp(filesystem: Any, path: str) -> int:
    try:
        return _stamp_of(filesystem.info(path))
    except FileNotFoundError as error:
        # fsspec calls any failure of a web server a missing file.
        cause = error.__cause__ if "http" in filesystem.protocol else None
        gone = isinstance(cause, FileNotFoundError) or getattr(cause, "status", 0) == 404
        if cause and not gone:
            raise cause from None
        return ABSENT


def _stamp_of(info: Mapping[str, Any]) -> int:
    version = next((info[key] for key in _VERSIONS if key in info), None)
    return zlib.crc32(f"{info['size']} {version}".encode()) or 1
