"""Reads a finished run, and writes a page without destroying anything else."""

import os
from typing import Any

from distcluster.io.files import reaching, redact
from distcluster.io.options import flag
from distcluster.storage.result import Result
from distcluster.storage.store import Store

SIGNATURE = b'<meta name="generator" content="distcluster'
HEAD_BYTES = 1024  # The signature and the stamp come before the styles.


def read_run(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the record of a finished run or a saved model."""
    store, name = Store(path), redact(os.fspath(path))
    with reaching(name):
        record, names = Result(store).read() or {}, store.names()
    if "model" in record:
        return record
    if "work" in names:
        raise ValueError(f"{name} has not finished. Run the command that began it again.")
    raise ValueError(f"{name} {'is not a distcluster run' if names else 'does not exist'}.")


def check_page_path(
    path: str | os.PathLike[str], overwrite: bool, stamp: str | None = None
) -> bool:
    """Only an earlier report may be replaced. Returns whether the one with `stamp` is there."""
    (folder, file), name = Store.holding(path), redact(os.fspath(path))
    if not name.lower().endswith((".html", ".htm")):
        raise ValueError(f"{name} must end in .html.")
    if folder.is_local and not (os.path.isdir(folder.url) and os.access(folder.url, os.W_OK)):
        raise OSError(f"{name} cannot be written: {folder.url} is no writable folder.")
    if not folder.has(file):
        return False
    head = folder.read(file, 0, HEAD_BYTES).tobytes() if (folder / file).is_file() else b""
    if SIGNATURE not in head:
        raise FileExistsError(f"{name} exists and is not an earlier report. Choose another name.")
    same = stamp is not None and stamp.encode() in head
    if not (overwrite or same):
        raise FileExistsError(f"{name} exists. Replace it with {flag('overwrite', True)}.")
    return same
