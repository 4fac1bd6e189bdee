"""Delta tables, in the order in which their own library lists their rows."""

import dataclasses
from collections.abc import Iterable
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from distcluster.io.files import File, require
from distcluster.io.options import flag
from distcluster.io.tables.columns import SAMPLE_ROWS, Table
from distcluster.io.tables.filters import Partitions
from distcluster.io.tables.pieces import reported
from distcluster.io.tables.streams import scanned_table

PLAIN_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
"""With any other, such as deletion vectors, the Parquet files are not just what the table has."""
ORDER = f"Rows come as deltalake lists them, newest first. Match labels by {flag('id_column')}."


def open_log(folder: File) -> Any:
    deltalake = require("deltalake", "A Delta table", "delta")
    if folder.url is None:
        raise ValueError(f"To read {folder.name}, put its credentials in the environment.")
    with reported(f"{folder.name} cannot be read as a Delta table", Exception):
        return deltalake.DeltaTable(folder.url)


def plain_files(folder: File, log: Any) -> tuple[list[File], Partitions] | None:
    """The current Parquet files and their partitions, if those alone say all."""
    protocol = log.protocol()
    if protocol.min_reader_version == 2 or set(protocol.reader_features or ()) - PLAIN_FEATURES:
        return None
    actions, keys = pa.table(log.get_add_actions(flatten=True)), log.metadata().partition_columns
    if not (paths := [unquote(path) for path in actions["path"].to_pylist()]):
        raise ValueError(f"{folder.name} has no rows.")
    if any(path.startswith("/") or ":/" in path for path in paths):  # As a shallow clone has.
        return None
    roots = [str(x).rstrip("/") for x in (folder.name, folder.url, folder.path)]
    files = [
        dataclasses.replace(folder, name=name, url=url, path=path)
        for name, url, path in ((f"{root}/{path}" for root in roots) for path in paths)
    ]
    values = pa.table({key: actions[f"partition.{key}"] for key in keys}).to_pylist()
    return files, {file.name: its for file, its in zip(files, values, strict=False)}


def scanned(folder: File, log: Any) -> Table:
    with reported(f"{folder.name} cannot be read as a Delta table", Exception):
        reader, batches = pa.RecordBatchReader.from_stream(_scan(log, None)), list[Any]()
        while sum(map(len, batches)) < SAMPLE_ROWS and (batch := next(reader, None)) is not None:
            batches.append(batch)
    sample = pa.Table.from_batches(batches, reader.schema).slice(0, SAMPLE_ROWS)
    table = scanned_table(folder.name, "delta", sample, [(partial(_scan, log), True)])
    return dataclasses.replace(table, partitions=log.metadata().partition_columns)


def _scan(log: Any, names: list[str] | None, step: int = 0) -> Iterable[Any]:
    in_order = {"datafusion.execution.target_partitions": "1"}
    return log.scan(names, session_config=in_order)  # type: ignore[no-any-return]
