"""Named values in a Zarr group whose own metadata, written last, is the completion record.

Stages, checkpoints, saved models and the command's results all have this one format.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import xxhash

from distcluster.storage.rows import Grid, MemoryRows, Rows, WritableRows
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DamagedStoreError, StoredRows, write_node, zarr_rows

FORMAT_VERSION = 1

Copier = Callable[[Rows, WritableRows], None]


def copy_serially(source: Rows, target: WritableRows) -> None:
    for span in target.grid:
        target.put(span, source.block(span))


def fingerprint(*parts: Any) -> str:
    """Hash plain values and arrays, the same in every process."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True, default=_digest).encode())


def _digest(value: Any) -> Any:
    if sp.issparse(value):
        return [value.shape, value.data, value.indices.astype(np.int64), np.diff(value.indptr)]
    value = np.asarray(value)
    if value.ndim == 0 or value.dtype.kind in "OU":
        return value.tolist()
    raw = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    return [value.shape, value.dtype.str, xxhash.xxh3_128_hexdigest(raw.data)]


def write_record(store: Store, fields: Mapping[str, Any], copy: Copier = copy_serially) -> None:
    """Store JSON values, arrays, `Rows`, and dicts of these.

    Rows that already lie at their place in `store` are not written again.
    """
    described = _write_fields(store, fields, copy)
    record = {"format": FORMAT_VERSION, "checksum": fingerprint(described), "fields": described}
    write_node(store, "group", attributes={"distcluster": record})


def _write_fields(store: Store, fields: Mapping[str, Any], copy: Copier) -> dict[str, Any]:
    return {name: _write_field(store / name, name, value, copy) for name, value in fields.items()}


def _write_field(store: Store, name: str, value: Any, copy: Copier) -> dict[str, Any]:
    if isinstance(value, Mapping):
        fields = _write_fields(store, value, copy)
        write_node(store, "group", attributes={})
        return {"kind": "group", "fields": fields}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        return {"kind": "text", "value": value.tolist()}
    if not (isinstance(value, Rows | np.ndarray) or sp.issparse(value)):
        return {"kind": "value", "value": json.loads(json.dumps(value, default=_plain))}
    rows = value if isinstance(value, Rows) else MemoryRows(value)
    stored = zarr_rows(store, rows.grid, rows.shape[1:], rows.dtype, rows.sparse)
    if not (isinstance(rows, StoredRows) and rows.store.url == store.url):
        (copy if rows is value else copy_serially)(rows, stored)
    axes = [f"{name}_{axis}" for axis in range(len(rows.shape))]
    stored.publish(["row", *axes[1:]] if rows is value else axes)
    return {
        "kind": "rows" if rows is value else "array",
        "shape": [int(size) for size in rows.shape],
        "step": int(rows.grid.step),
        "dtype": rows.dtype.name,
        "sparse": rows.sparse,
    }


def _plain(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"A {type(value).__name__} cannot be stored without pickle.")
    return value.tolist()


def read_record(store: Store) -> dict[str, Any] | None:
    """Return what `write_record` stored, or None if it never finished. `Rows` stay in the store."""
    try:
        document = json.loads(store.read("zarr.json").tobytes())
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError:
        raise DamagedStoreError(f"{store.url}/zarr.json is cut short or corrupted.") from None
    if (record := document.get("attributes", {}).get("distcluster")) is None:
        return None
    if record.get("format", 0) > FORMAT_VERSION:
        raise ValueError(
            f"{store.url} has format version {record['format']}, but this distcluster reads "
            f"versions up to {FORMAT_VERSION}. Upgrade distcluster."
        )
    if record.get("checksum") != fingerprint(record.get("fields")):
        raise DamagedStoreError(f"{store.url}/zarr.json is corrupted.")
    return _read_fields(store, record["fields"])


def _read_fields(store: Store, fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _read_field(store / name, field) for name, field in fields.items()}


def _read_field(store: Store, field: dict[str, Any]) -> Any:
    match field["kind"]:
        case "group":
            return _read_fields(store, field["fields"])
        case "text":
            return np.array(field["value"], dtype=object)
        case "value":
            return field["value"]
    n, *tail = field["shape"]
    rows = zarr_rows(store, Grid(n, field["step"]), tuple(tail), field["dtype"], field["sparse"])
    if field["kind"] == "rows":
        return rows
    return rows.whole().copy() if n else np.empty(rows.shape, rows.dtype)
