"""Lists the files in a folder or under a pattern, the same way on a disk and in an object store."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from distcluster.storage.outage import Patience, patiently

FIRST_WAIT = 10  # Seconds. No work is at stake yet, and the host's name may be misspelt.
_HIDDEN = re.compile(r"\.|_[^=]*$")  # As in Spark, `_day=1` is a partition.
_FOLDER_MARKERS = ("/", "_$folder$")  # The empty keys of S3's console, and of Hadoop.


def type_at(filesystem: Any, path: str) -> str | None:
    """Return "file", "directory" or "other", or None if nothing can be seen there.

    fsspec's `isfile` and `isdir` take any failure for a no.
    """
    try:
        return str(Patience(FIRST_WAIT).call(filesystem.info, path)["type"])
    except FileNotFoundError, NotADirectoryError, PermissionError:
        return None


def matches(filesystem: Any, pattern: str) -> tuple[list[str], list[str]]:
    """Return the files that match, in natural order, and the folders that do.

    A name that begins with `.` or `_` is matched only by a part of the pattern that does too.
    """
    base, parts = pattern, list[str]()
    while glob.has_magic(base) and type_at(filesystem, base) != "directory":
        base, _, part = base.rpartition("/")
        parts.insert(0, part)
    parts = parts or ["**"]
    if "file" in filesystem.protocol:
        found = {path: os.path.isdir(path) for path in _walk(base or "/", parts, ())}
    else:
        entries = patiently(filesystem.glob, "/".join([glob.escape(base), *parts]), detail=True)
        found = {
            path: entry["type"] == "directory"
            for path, entry in entries.items()
            if not path.endswith(_FOLDER_MARKERS)
            and not any(_is_hidden(name, parts) for name in path[len(base) :].split("/"))
        }
    paths = sorted(found, key=_natural)
    return [x for x in paths if not found[x]], [x for x in paths if found[x] and parts[-1] != "**"]


def _is_hidden(name: str, parts: Sequence[str]) -> bool:
    asked = (part.startswith((".", "_")) and fnmatchcase(name, part) for part in parts)
    return _HIDDEN.match(name) is not None and not any(asked)


def _walk(path: str, parts: Sequence[str], above: tuple[Path, ...]) -> Iterator[str]:
    """Match on a disk. Unlike fsspec, follow links, and fail at a folder that cannot be read."""
    if not parts or not os.path.isdir(path):
        if list(parts) in ([], ["**"]):
            yield path
        return
    real = Path(path).resolve()
    if any(folder.is_relative_to(real) for folder in above):  # A link back up would never end.
        return
    part, *rest = parts
    if part == "**" and rest:
        yield from _walk(path, rest, above)
    if part != "**" and os.path.lexists(os.path.join(path, part)):
        names = [part]
    else:
        names = [x for x in os.listdir(path) if fnmatchcase(x, part) and not _is_hidden(x, [part])]
    for name in names:
        yield from _walk(os.path.join(path, name), parts if part == "**" else rest, (*above, real))


def _natural(path: str) -> tuple[list[Any], str]:
    """Sorts `part.2` before `part.10`, as Dask wrote them."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split("([0-9]+)", path))], path


def identity(filesystem: Any, path: str) -> object:
    """What is the same for all the names of one file."""
    if "file" not in filesystem.protocol:
        return filesystem, path
    status = os.stat(path)
    # Some mounted object stores give every file the same inode.
    return (status.st_dev, status.st_ino) if status.st_nlink > 1 else os.path.realpath(path)
