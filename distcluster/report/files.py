"""Reads a finished run, and writes a page without destroying anything else."""

from __future__ import annotations

import os
from typing import Any

from distcluster.readers.files import reaching, redact
from distcluster.readers.options import flag
from distcluster.storage.record import read_record
from distcluster.storage.store import Store

SIGNATURE = b'<meta name="generator" content="distcluster'


def read_run(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the record of a finished run or a saved model."""
    store, name = Store(path), redact(os.fspath(path))
    with reaching(name):
        record, names = read_record(store) or {}, store.names()
    if "model" in record:
        return record
    if "work" in names:
        raise ValueError(f"{name} has not finished. Run the command that began it again.")
    raise ValueError(f"{name} {'is not a distcluster run' if names else 'does not exist'}.")


def check_page_path(path: str | os.PathLike[str], overwrite: bool, page: bytes = b"") -> None:
    """Only an earlier report may be replaced, and without `overwrite` only by the same `page`."""
    (folder, file), name = _split(path), redact(os.fspath(path))
    if not name.lower().endswith((".html", ".htm")):
        raise ValueError(f"{name} must end in .html.")
    if folder.is_local and not (os.path.isdir(folder.url) and os.access(folder.url, os.W_OK)):
        raise OSError(f"{name} cannot be written: {folder.url} is no writable folder.")
    with reaching(name):
        if not folder.has(file):
            return
        old = folder.read(file).tobytes()
    if SIGNATURE not in old[:1024]:
        raise FileExistsError(f"{name} exists and is not an earlier report. Choose another name.")
    if not overwrite and old != page:
        raise FileExistsError(f"{name} exists. Replace it with {flag('overwrite', True)}.")


def write_page(path: str | os.PathLike[str], overwrite: bool, page: bytes) -> None:
    check_page_path(path, overwrite, page)
    folder, file = _split(path)
    with reaching(redact(os.fspath(path))):
        folder.write(file, [page])


def _split(path: str | os.PathLike[str]) -> tuple[Store, str]:
    folder, _, file = Store(path).url.rpartition("/")
    return Store(folder or "/"), file
