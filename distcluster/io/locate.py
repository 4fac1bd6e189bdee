"""Finds the files that a path, folder, pattern or URL stands for, and their format."""

import dataclasses
import errno
import os
import re
from collections.abc import Sequence
from glob import has_magic

from fsspec.utils import infer_compression

from distcluster.io import unread
from distcluster.io.files import File, connect, reaching, redact
from distcluster.io.formats import FORMATS
from distcluster.io.listing import identity, matches, type_at
from distcluster.io.options import Options, listing

ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_MATRIX = re.compile(r"matrix\.mtx(\.gz)?$")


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


def _expand(given: str, options: Options, notes: list[str]) -> list[File]:
    shown = redact(given)
    private = bool(options.storage_options) or shown != given
    with reaching(shown):
        filesystem, root = connect(given, options.storage_options or {})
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
