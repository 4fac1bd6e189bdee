"""Refuses, by name, the formats that would otherwise be misread."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from distcluster.io.listing import type_at
from distcluster.io.options import flag


class Unread(NamedTuple):
    what: str
    suffixes: str
    start: bytes | None
    """A pattern for its first bytes."""
    way: str = "Save it as Parquet or CSV."

    def error(self, name: str) -> ValueError:
        return ValueError(f"{name} is {self.what}, which distcluster does not read. {self.way}")


_UNPACK = (
    f"Unpack it, and give the path of what it holds. For an .npz, pass {flag('format', 'npz')}."
)
ARCHIVE = Unread("an archive", "tar tgz 7z rar", rb"PK\x03\x04|.{257}ustar", _UNPACK)
FORMATS = (
    Unread(
        "a JSON document",
        "geojson",
        rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*\[\s*[-\d]',
        "Save it with one object on each line, as pandas's to_json(orient='records', lines=True) "
        "does, or as Parquet.",
    ),
    Unread("a Feather file of version 1", "", rb"FEA1.{0,8}\0", "Save it again with pyarrow."),
    Unread("a zipped Zarr store", "zarr.zip", None, "Unzip it, and give the folder's path."),
    Unread("a workbook", "xlsx xlsm xlsb xls ods", rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}\[Content_T"),
    Unread("an ORC file", "orc", rb"ORC.{0,64}\0"),
    Unread("an Avro file", "avro", rb"Obj\x01"),
    Unread("a database", "sqlite sqlite3 duckdb", rb"SQLite format 3\0|.{8}DUCK.\0"),
    Unread("a pickle", "pkl pickle joblib", rb"\x80[\x02-\x05]"),
    Unread("an ARFF file", "arff", rb"(?i)(\s*%[^\n]*\n)*+\s*@relation\s"),
    Unread("an R, Stata, SAS or SPSS file", "rds rda rdata dta sas7bdat xpt sav", None),
    Unread("HTML or XML", "html htm xml graphml gexf", rb"(?i)\s*<(\?xml|!doctype|html)"),
    Unread(
        "a MATLAB, PyTorch or GRIB file",
        "mat pt pth safetensors grib grib2",
        rb"MATLAB \d\.\d MAT",
        "Load it with its own library, and pass the array or save it as .npy or Zarr.",
    ),
    ARCHIVE,
)
# Their folders also hold the Parquet files of deleted rows, and of writes that were abandoned.
_LOGS = {
    "_delta_log": ("Delta", "the table's own folder"),
    ".hoodie": ("Hudi", "a snapshot that Hudi has read"),
    "metadata": ("Iceberg", "pyiceberg's table.scan().to_arrow()"),
}


def refuse_name(name: str, stem: str) -> None:
    """`stem` is the name without the suffix of a compression."""
    for kind in FORMATS:
        suffixes = tuple(f".{suffix}" for suffix in kind.suffixes.split())
        if stem.lower().endswith(suffixes) or name.lower().endswith(suffixes):
            raise kind.error(name)


def refuse_start(name: str, start: bytes) -> None:
    for kind in FORMATS:
        if kind.start and re.match(kind.start, start, re.DOTALL):
            raise kind.error(name)


def refuse_logged_tables(files: Sequence[Any]) -> None:
    """Look for a table's log in every folder above these Parquet files."""
    above: dict[PurePosixPath, Any] = {}
    for file in (file for file in files if "http" not in file.filesystem.protocol):
        path = os.path.realpath(file.path) if file.is_local else file.path
        for folder in (*PurePosixPath(file.path).parents, *PurePosixPath(path).parents):
            if folder.name and "=" not in folder.name:  # Spare the requests for partitions.
                above.setdefault(folder, file)
    for folder, file in above.items():
        for log, (what, table) in _LOGS.items():
            if log == "metadata" and folder / "data" not in above:
                continue
            if type_at(file.filesystem, path := str(folder / log)) == "directory" and (
                log != "metadata"
                or any(".metadata.json" in x for x in file.filesystem.ls(path, detail=False))
            ):
                raise ValueError(
                    f"{file.name} is part of the {what} table {folder}, whose files may hold rows "
                    f"that were deleted. Pass {table}, or "
                    f"name the table's current files with {flag('format', 'parquet')}."
                )
