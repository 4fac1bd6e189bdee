"""Writes labels, with ids and other results, to a folder or to a file that appears whole."""

import hashlib
import itertools
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.in_place import npy_header
from distcluster.io.dataset import Dataset, id_texts
from distcluster.io.export_folder import PartsFolder
from distcluster.io.export_table import PARQUET_MARK, ExportTable, write_parquet
from distcluster.io.files import reaching, redact
from distcluster.io.options import flag
from distcluster.io.scenes import maps
from distcluster.io.tables import cells
from distcluster.storage.ownership import writable_place
from distcluster.storage.rows import Grid, Rows, Span
from distcluster.storage.store import Store

VALUES_AT_ONCE = 2**23  # Of the blocks that wait for their turn in a file: under 100 MB as text.
LONGEST_HEADER = 2**20
_FORMULA = r"^'*(\s*[-+=@＋－＝＠]|[\t\r\n])"
_NAME = rb'"([^"]|"")*",'
# Other programs quote all names, or only those that need it. With kept columns, which could be
# any table's, we quote all but `label`.
_OUR_HEADER = re.compile(
    rb'((%b)?"label"|(%b)*"[^",\r\n]*",(%b)*label)' % (_NAME, _NAME, _NAME)
    + rb'(,"((distance|probability|log_density|embedding)(_\d+)?|coord_[^"]*)")*\n'
)


def is_folder(path: str | os.PathLike[str]) -> bool:
    """Whether a path ends in a slash, or an earlier export made a folder of it."""
    return os.fspath(path).endswith(("/", os.sep)) or PartsFolder(path).listed() is not None


def _suffix(path: str | os.PathLike[str]) -> str:
    name = redact(os.fspath(path))
    if (suffix := os.path.splitext(name)[1].lower()) not in _WRITERS:
        raise ValueError(
            f"{name} must end in .csv, .parquet, .npy, .tif or .nc, or in / for a folder."
        )
    return suffix


def check_export_path(path: str | os.PathLike[str], overwrite: bool = False) -> bool:
    """Raise now whatever would stop `export`, and return whether an earlier export is there."""
    exists = PartsFolder(path).check() if is_folder(path) else _check_file(path)
    if exists and not overwrite:
        raise _exists(path)
    return exists


def check_export_form(path: str | os.PathLike[str], dataset: Dataset) -> None:
    """Raise now if the input has no labels of the kind that this path asks for."""
    if not is_folder(path) and (suffix := _suffix(path)) in _MAPS:
        maps.check_map(suffix, dataset.layout)


def _exists(path: str | os.PathLike[str]) -> FileExistsError:
    return FileExistsError(f"{path} exists. Replace it with {flag('overwrite', True)}.")


def _check_file(path: str | os.PathLike[str]) -> bool:
    suffix, name, (folder, file) = _suffix(path), os.fspath(path), writable_place(path)
    if not folder.has(file):
        return False
    with reaching(name):
        ours = (folder / file).is_file() and _is_export(folder / file, suffix)
    if not ours:
        raise FileExistsError(f"{name} exists and is not an earlier export. Choose another name.")
    return True


def _is_export(target: Store, suffix: str) -> bool:
    with target.filesystem.open(target.url) as file:
        if suffix in _MAPS:
            return maps.is_map(suffix, file)
        if suffix == ".csv":
            return _OUR_HEADER.match(file.read(LONGEST_HEADER)) is not None
        try:
            if suffix == ".npy":
                dtype = npy_header(file, target.url)[2]
                return dtype == np.int32 or (dtype.names or ("",))[0] == "label"
            import pyarrow.parquet as pq

            return PARQUET_MARK in (pq.read_schema(file).metadata or {})
        except ValueError:
            return False


def export(
    path: str | os.PathLike[str],
    dataset: Dataset,
    results: Mapping[str, Rows],
    runtime: Runtime,
    overwrite: bool = True,
) -> list[str]:
    """Write `results["label"]` and the other results in input order, and return notes.

    Without `overwrite`, an earlier export stays, and is an error unless it is just the same.
    """
    check_export_form(path, dataset)
    table = ExportTable(dataset, results)
    must_match = check_export_path(path, overwrite=True) and not overwrite
    if is_folder(path):
        if not must_match:
            PartsFolder(path).write(table, runtime)
        elif not PartsFolder(path).holds(table, runtime):
            raise _exists(path)
        return []
    write, (folder, file) = _WRITERS[_suffix(path)], Store.holding(path)
    if not must_match:
        with folder.drafting(file) as draft:
            return write(draft, table, runtime)
    with tempfile.TemporaryDirectory(prefix="distcluster-") as temporary:
        notes = write(draft := Path(temporary, "draft"), table, runtime)
        if _digest(Store(draft)) != _digest(folder / file):
            raise _exists(path)
    return notes


def _digest(place: Store) -> bytes:
    with reaching(place.url), place.filesystem.open(place.url) as file:
        return hashlib.file_digest(file, "sha256").digest()


def _blocks[Encoded](
    table: ExportTable, encode: Callable[[Span], Encoded], runtime: Runtime
) -> Iterator[Encoded]:
    """Encode all blocks in order, in passes over as many as may wait in memory."""
    at_once = max(1, VALUES_AT_ONCE // (table.grid.step * table.width))
    for spans in itertools.batched(table.grid, at_once, strict=False):
        yield from table.each(runtime, encode, spans)


def _write_csv(path: Path, table: ExportTable, runtime: Runtime) -> list[str]:
    escaped = 0
    with path.open("wb") as file:
        for text, count in _blocks(table, partial(_csv_block, table), runtime):
            file.write(text)
            escaped += count
    note = (
        f"An apostrophe was put before {escaped:,} values that a spreadsheet would run as "
        "formulas. Export to .parquet to keep them exactly."
    )
    return [note] if escaped else []


def _csv_block(table: ExportTable, span: Span) -> tuple[Any, int]:
    from pyarrow import csv

    block, sink = table.block(span), pa.BufferOutputStream()
    if not span.number:
        names = _escape(pa.array(block.column_names))[0].to_pylist()
        quoted = [x if x == "label" and table.kept else f'"{x.replace('"', '""')}"' for x in names]
        sink.write(f"{','.join(quoted)}\n".encode())
    columns, counts = zip(*(_escape(printable_column(x)) for x in block.columns), strict=True)
    csv.write_csv(
        pa.table(list(columns), block.column_names), sink, csv.WriteOptions(include_header=False)
    )
    return sink.getvalue(), sum(counts)


def printable_column(column: Any) -> Any:
    """Spell out what Arrow cannot cast to text: bytes, such as UUIDs, and nested values."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    kind = column.type
    if cells.is_text(kind) or pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return column
    return pc.if_else(column.is_null(), None, pa.array(id_texts(column), pa.string()))


def _escape(column: Any) -> tuple[Any, int]:
    """Put an apostrophe before whatever a spreadsheet would run, and count how often."""
    if not cells.is_text(column.type):
        return column, 0
    risky = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, cells.NUMBER)
    )
    if count := pc.sum(risky).as_py() or 0:
        column = pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column)
    return column, count


def _write_parquet(path: Path, table: ExportTable, runtime: Runtime) -> list[str]:
    write_parquet(path, _blocks(table, table.block, runtime))
    return []


def _write_npy(path: Path, table: ExportTable, runtime: Runtime) -> list[str]:
    fields = {name: (rows.dtype, rows.shape[1:]) for name, rows in table.results.items()}
    record = np.dtype([(name, *x) for name, x in (fields | {"label": (np.int32, ())}).items()])
    descr = np.lib.format.dtype_to_descr(record if len(fields) > 1 else record["label"])
    with path.open("wb") as file:
        header = {"descr": descr, "fortran_order": False, "shape": table.shape}
        np.lib.format.write_array_header_1_0(file, header)
        for records in _blocks(table, partial(_npy_block, table, record), runtime):
            records.tofile(file)
    lost = " or ".join(["ids"] * (table.ids is not None) + ["kept columns"] * bool(table.kept))
    return [f"A .npy file holds no {lost}. Export to .csv or .parquet to keep them."] * bool(lost)


def _npy_block(table: ExportTable, record: np.dtype[Any], span: Span) -> Array:
    return np.rec.fromarrays(list(table.arrays(span).values()), record, span.stop - span.start)


def _write_map(suffix: str, path: Path, table: ExportTable, runtime: Runtime) -> list[str]:
    layout, labels = table.layout, table.results["label"]
    assert layout
    across, lines = math.prod(layout.shape[1:]), maps.slab_lines(layout)

    def slabs() -> maps.Slabs:
        for _, start, stop in Grid(table.grid.n, lines * across):
            parts = [Span(0, *ends) for ends in labels.grid.cut(start, stop)]
            slab = np.concatenate(
                table.each(runtime, partial(_range, labels), parts), dtype=np.int32
            )
            yield start // across, slab.reshape(-1, *layout.shape[1:])

    _MAPS[suffix](path, layout, slabs())
    return ["A map holds only the labels. Export a table for the other outputs."] * (
        len(table.results) > 1
    )


def _range(rows: Rows, span: Span) -> Any:
    return rows.read(span.start, span.stop)


_MAPS = {".tif": maps.write_geotiff, ".tiff": maps.write_geotiff, ".nc": maps.write_netcdf}
_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet, ".npy": _write_npy}
_WRITERS |= {suffix: partial(_write_map, suffix) for suffix in _MAPS}
