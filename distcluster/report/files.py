"""Writes a page without destroying anything else."""

import os

from distcluster.io.files import redact
from distcluster.io.options import flag
from distcluster.storage.ownership import writable_place

SIGNATURE = b'<meta name="generator" content="distcluster'
HEAD_BYTES = 1024  # The signature and the stamp come before the styles.


def check_page_path(
    path: str | os.PathLike[str], overwrite: bool, stamp: str | None = None
) -> bool:
    """Only an earlier report may be replaced. Returns whether the one with `stamp` is there."""
    name = redact(os.fspath(path))
    if not name.lower().endswith((".html", ".htm")):
        raise ValueError(f"{name} must end in .html.")
    folder, file = writable_place(path)
    if not folder.has(file):
        return False
    head = folder.read(file, 0, HEAD_BYTES).tobytes() if (folder / file).is_file() else b""
    if SIGNATURE not in head:
        raise FileExistsError(f"{name} exists and is not an earlier report. Choose another name.")
    same = stamp is not None and stamp.encode() in head
    if not (overwrite or same):
        raise FileExistsError(f"{name} exists. Replace it with {flag('overwrite', True)}.")
    return same
