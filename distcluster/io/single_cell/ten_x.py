"""What 10x Genomics' Cell Ranger writes: a matrix of genes by cells, and the names of both."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import Records
from distcluster.io.arrays.transposing import from_entries
from distcluster.io.dataset import Dataset
from distcluster.io.files import File, shared
from distcluster.io.graphs.matrix_market import read_entries, read_header
from distcluster.io.locate import beside
from distcluster.io.options import Options, listing
from distcluster.io.single_cell.annotated import with_names
from distcluster.io.tables.pieces import reported
from distcluster.storage.rows import StackedRows

GENES = "Gene Expression"


def open_10x(
    files: list[File], options: Options, runtime: Runtime, fitted: Sequence[str] | None
) -> Dataset:
    options.allow("a 10x matrix")
    (matrix,), header = shared(files, runtime), read_header(files[0], None)
    barcodes, features = _table(matrix, "barcodes"), _table(matrix, "features", "genes")
    if options.graph or header.symmetry != "general" or header.field not in ("integer", "real"):
        raise ValueError(f"{matrix.name} holds no counts of genes in cells.")
    if header.shape != (len(features), len(barcodes)):
        raise ValueError(
            f"{matrix.name} has shape {header.shape}, but the files beside it name "
            f"{len(features):,} genes and {len(barcodes):,} cells."
        )
    kinds = features[2].to_numpy() if features.num_columns > 2 else np.full(len(features), GENES)
    wanted = (kinds == GENES) | (GENES not in kinds)
    symbols = features[min(1, features.num_columns - 1)].to_numpy()[wanted]
    parts = read_entries(matrix, header, None, runtime, np.asarray)
    pairs, values = (StackedRows(x) for x in zip(*parts, strict=True))
    entries = partial(_by_cell, np.where(wanted, np.cumsum(wanted) - 1, -1))
    shape = len(barcodes), len(symbols)
    rows = from_entries(runtime, shape, header.entries, np.float32, entries, pairs, values)
    others = listing(dict.fromkeys(kinds[~wanted].tolist()))
    notes = [f"Left out the features that are no genes: {others}."] if others else []
    dataset = Dataset(rows, rows.grid.sizes, notes=notes)
    return with_names(dataset, barcodes[0].to_numpy(), symbols, fitted, runtime)


def _by_cell(places: Array, pairs: Array, values: Array) -> Records:
    kept = (genes := places[pairs[:, 0]]) >= 0
    return [pairs[:, 1][kept], genes[kept].astype(np.int32), values[kept].astype(np.float32)]


def _table(matrix: File, *names: str) -> Any:
    if not (file := next(filter(None, (beside(matrix, name) for name in names)), None)):
        raise ValueError(f"{matrix.name} has no {names[0]}.tsv beside it.")
    with reported(f"{file.name} cannot be read"), file.stream() as stream:
        return csv.read_csv(
            pa.py_buffer(stream.read()),
            csv.ReadOptions(autogenerate_column_names=True, use_threads=False),
            csv.ParseOptions(delimiter="\t", quote_char=False),
            csv.ConvertOptions(column_types={f"f{i}": pa.string() for i in range(3)}),
        )
