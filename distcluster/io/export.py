"""Writes labels, with ids and other results, to a file that appears whole or not at all."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.in_place import npy_header
from distcluster.io.dataset import Dataset, id_texts
from distcluster.io.files import reaching, redact
from distcluster.io.options import flag
from distcluster.io.spool import in_order
from distcluster.io.tables import cells
from distcluster.storage.rows import Grid, Rows, Span
from distcluster.storage.store import Store

SUFFIXES = (".csv", ".parquet", ".npy")
_FORMULA = r"^'*(\s*[-+=@＋－＝＠]|[\t\r\n])"
_OUR_HEADER = re.compile(
    rb'("([^"]|"")*",)?"label"'
    rb'(,"((distance|probability|log_density|embedding)(_\d+)?|coord_[^"]*)")*\n'
)


def _suffix(path: str | os.PathLike[str]) -> str:
    name = redact(os.fspath(path))
    if (suffix := os.path.splitext(name)[1].lower()) not in SUFFIXES:
        raise ValueError(f"{name} must end in .csv, .parquet or .npy.")
    return suffix


def check_export_path(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Raise now whatever would stop `export`. Only an earlier export can be overwritten."""
    suffix, name, (folder, file) = _suffix(path), os.fspath(path), Store.holding(path)
    if folder.is_local and not os.path.isdir(folder.url):
        raise FileNotFoundError(
            f"{name} cannot be written: the folder {folder.url} does not exist."
        )
    if folder.is_local and not os.access(folder.url, os.W_OK):
        raise PermissionError(f"{name} cannot be written: the folder {folder.url} is read-only.")
    if not folder.has(file):
        return
    with reaching(name):
        target = folder / file
        ours = target.is_file() and _is_export(target.filesystem, target.url, suffix)
    if not ours:
        raise FileExistsError(f"{name} exists and is not an earlier export. Choose another name.")
    if not overwrite:
        raise FileExistsError(f"{name} exists. Replace it with {flag('overwrite', True)}.")


def _is_export(filesystem: Any, path: str, suffix: str) -> bool:
    with filesystem.open(path) as file:
        if suffix == ".csv":
            return _OUR_HEADER.match(file.read(2**20)) is not None
        try:
            if suffix == ".npy":
                dtype = npy_header(file, path)[2]
                return dtype == np.int32 or (dtype.names or ("",))[0] == "label"
            import pyarrow.parquet as pq

            return b"distcluster" in (pq.read_schema(file).metadata or {})
        except ValueError:
            return False


def export(
    path: str | os.PathLike[str], dataset: Dataset, results: Mapping[str, Rows], runtime: Runtime
) -> list[str]:
    """Write `results["label"]` and the other results in input order, and return notes.

    Whatever is at `path` is replaced: `check_export_path` says whether it may be.
    """
    results = {"label": results["label"], **results}
    if wrong := [key for key, rows in results.items() if rows.shape[0] != dataset.n_samples]:
        raise ValueError(
            f"{wrong[0]!r} does not have {dataset.n_samples:,} rows, as the input has."
        )
    write = {".csv": _write_csv, ".parquet": _write_parquet, ".npy": _write_npy}[_suffix(path)]
    folder, file = Store.holding(path)
    with folder.drafting(file) as draft:
        return write(str(draft), dataset, results, runtime)


def _blocks(
    results: Mapping[str, Rows], runtime: Runtime
) -> Iterator[tuple[Span, dict[str, Array]]]:
    def load(span: Span) -> tuple[Span, dict[str, Array]]:
        blocks = {name: rows.block(span) for name, rows in results.items()}
        return span, {**blocks, "label": blocks["label"].astype(np.int32, copy=False)}

    grid = Grid(results["label"].shape[0], min(rows.grid.step for rows in results.values()))
    return in_order(load, grid, runtime)


def _tables(dataset: Dataset, results: Mapping[str, Rows], runtime: Runtime) -> Iterator[Any]:
    for span, blocks in _blocks(results, runtime):
        columns: dict[str, Any] = {}
        for name, block in blocks.items():
            parts = block.reshape(len(block), -1).T
            columns |= (
                {name: block}
                if block.ndim == 1
                else {f"{name}_{i}": x for i, x in enumerate(parts)}
            )
        if (layout := dataset.layout) is not None:
            dims = layout.dims or map(str, range(len(layout.shape)))
            places = np.unravel_index(np.arange(span.start, span.stop), layout.shape)
            for dim, place in zip(dims, places, strict=True):
                values = layout.coords[dim].values[place] if dim in layout.coords else place
                columns[f"coord_{dim}"] = values.astype(str) if values.dtype == object else values
        if (ids := dataset.ids) is not None:
            name = f"input_{ids.name}" if ids.name in columns else ids.name
            columns = {name: ids.read(span.start, span.stop), **columns}
        yield pa.table(columns)


def _escape(text: Any) -> tuple[Any, int]:
    """Put an apostrophe before whatever a spreadsheet would run, and count how often."""
    risky = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, cells.NUMBER)
    )
    if count := pc.sum(risky).as_py() or 0:
        text = pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    return text, count


def _write_csv(
    path: str, dataset: Dataset, results: Mapping[str, Rows], runtime: Runtime
) -> list[str]:
    from pyarrow import csv

    escaped = 0
    with open(path, "wb") as file:
        for i, table in enumerate(_tables(dataset, results, runtime)):
            columns = [_printable(column) for column in table.columns]
            for j, column in enumerate(columns):
                if cells.is_text(column.type):
                    columns[j], count = _escape(column)
                    escaped += count
            names = _escape(pa.array(table.column_names))[0].to_pylist()
            csv.write_csv(pa.table(columns, names), file, csv.WriteOptions(include_header=not i))
    if not escaped:
        return []
    return [
        f"An apostrophe was put before {escaped:,} values that a spreadsheet would run as "
        "formulas. Export to .parquet to keep them exactly."
    ]


def _printable(column: Any) -> Any:
    """CSV has no form for bytes, such as UUIDs, or for nested values."""
    kinds = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    if not (pa.types.is_nested(column.type) or any(test(column.type) for test in kinds)):
        return column
    return pc.if_else(column.is_null(), None, pa.array(id_texts(column), pa.string()))


def _write_parquet(
    path: str, dataset: Dataset, results: Mapping[str, Rows], runtime: Runtime
) -> list[str]:
    import pyarrow.parquet as pq

    first = next(tables := _tables(dataset, results, runtime))
    schema = first.schema.with_metadata({"distcluster": "labels"})
    with open(path, "wb") as file, pq.ParquetWriter(file, schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
    return []


def _write_npy(
    path: str, dataset: Dataset, results: Mapping[str, Rows], runtime: Runtime
) -> list[str]:
    fields = [
        (x, np.int32 if x == "label" else rows.dtype, rows.shape[1:]) for x, rows in results.items()
    ]
    record = np.dtype(fields)
    header = {
        "descr": np.lib.format.dtype_to_descr(record if len(results) > 1 else record["label"]),
        "fortran_order": False,
        "shape": dataset.layout.shape if dataset.layout else (int(dataset.n_samples),),
    }
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for span, blocks in _blocks(results, runtime):
            records = np.empty(span.stop - span.start, record)
            for name, block in blocks.items():
                records[name] = block
            records.tofile(file)
    return (
        ["A .npy file holds no ids. Export to .csv or .parquet to keep them."]
        if dataset.ids
        else []
    )
