"""Named values in a Zarr group whose own metadata, written last, is the completion record.

Stages, checkpoints, saved models and the command's results all have this one format.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import xxhash

from distcluster.storage.ownership import NODE_FILE, require_own
from distcluster.storage.rows import Grid, MemoryRows, Rows, WritableRows
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import (
    DamagedStoreError,
    StoredRows,
    node_text,
    write_node,
    zarr_rows,
)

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

    Rows that already lie at their place in `store` are not written again. Everything is on the
    disk before the record is.
    """
    described = _write_fields(store, fields, copy)
    record = {"format": FORMAT_VERSION, "checksum": fingerprint(described), "fields": described}
    store.sync(filter(NODE_FILE.fullmatch, store.files()))
    store.commit("zarr.json", node_text("group", attributes={"distcluster": record}))


def _write_fields(store: Store, fields: Mapping[str, Any], copy: Copier) -> dict[str, Any]:
    for name in fields.keys() & store.names():
        require_own(store / name)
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
    if isinstance(rows, StoredRows) and rows.store.url == store.url:
        stored = rows
    else:
        (copy if rows is value else copy_serially)(rows, stored)
    stored.checksums = stored.read_checksums()
    axes = [f"{name}_{axis}" for axis in range(len(rows.shape))]
    stored.publish(["row", *axes[1:]] if rows is value else axes)
    return {
        "kind": "rows" if rows is value else "array",
        "shape": [int(size) for size in rows.shape],
        "step": int(rows.grid.step),
        "dtype": rows.dtype.name,
        "sparse": rows.sparse,
        "checksums": stored.checksums,
    }


def _plain(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"A {type(value).__name__} cannot be stored without pickle.")
    return value.tolist()


def read_record(store: Store) -> dict[str, Any] | None:
    """Return what `write_record` stored, or None if it never finished. `Rows` stay in the store."""
    text = store.get("zarr.json")
    fields = None if text is None else parse_record(store, text)
    return None if fields is None else _read_field(store, {"kind": "group", "fields": fields})


def parse_record(store: Store, text: bytes) -> dict[str, Any] | None:
    """Check the text of a store's `zarr.json`, and return the description of its fields."""
    try:
        document = json.loads(text)
    except ValueError:
        raise DamagedStoreError(f"{store.url}/zarr.json is cut short or corrupted.") from None
    match document:
        case {"attributes": {"distcluster": dict(record)}}:
            pass
        case _:
            return None
    if record.get("format", 0) > FORMAT_VERSION:
        raise ValueError(
            f"{store.url} has format version {record['format']}, but this distcluster reads "
            f"versions up to {FORMAT_VERSION}. Upgrade distcluster."
        )
    if record.get("checksum") != fingerprint(record.get("fields")):
        raise DamagedStoreError(f"{store.url}/zarr.json is corrupted.")
    return dict(record["fields"])


def files_of(store: Store, fields: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """The names of the files that a record with these fields stands for."""
    yield f"{prefix}zarr.json"
    for name, field in fields.items():
        if field["kind"] == "group":
            yield from files_of(store, field["fields"], f"{prefix}{name}/")
        elif "shape" in field:
            rows = _stored_rows(store, field)
            for file in ("zarr.json", *(x for span in rows.grid for x in rows.files(span))):
                yield f"{prefix}{name}/{file}"


def _stored_rows(store: Store, field: dict[str, Any]) -> StoredRows:
    n, *tail = field["shape"]
    return zarr_rows(store, Grid(n, field["step"]), tuple(tail), field["dtype"], field["sparse"])


def _read_field(store: Store, field: dict[str, Any]) -> Any:
    match field["kind"]:
        case "group":
            return {name: _read_field(store / name, x) for name, x in field["fields"].items()}
        case "text":
            return np.array(field["value"], dtype=object)
        case "value":
            return field["value"]
    rows = _stored_rows(store, field)
    rows.checksums = field.get("checksums") or rows.read_checksums()  # Early records have none.
    if field["kind"] == "rows":
        return rows
    return rows.whole().copy() if rows.grid.n else np.empty(rows.shape, rows.dtype)
