"""LIBSVM files, which scikit-learn parses a piece at a time."""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from distcluster.arrays import Block
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.io.files import File
from distcluster.io.keeping import small_bytes
from distcluster.io.options import Options, flag
from distcluster.io.parsed import Parsed
from distcluster.io.tables.pieces import convert_pieces
from distcluster.io.tables.text import Lines, line_pieces
from distcluster.io.tables.truth import Classes, join_truth, keep_classes
from distcluster.storage.rows import MemoryRows, Rows, StackedRows, grid_for

BYTES_PER_VALUE = 16
BYTES_PER_NAME = 100
DENSE_FROM = 0.5  # The share of values present at which dense rows take about as little room.


def _parse(piece: Lines, lines: list[bytes], first: int = 0) -> Any:
    """Return the rows and the labels of a piece's lines, of which these begin at line `first`."""
    try:
        return load_svmlight_file(io.BytesIO(b"\n".join(lines)), zero_based=True)
    except (ValueError, OverflowError) as error:
        problem = str(error)
    piece.decode()
    if half := len(lines) // 2:  # Bisect, since scikit-learn does not say where.
        _parse(piece, lines[:half], first)
        _parse(piece, lines[half:], first + half)
    raise ValueError(
        f"{piece.place(first)} is not 'label index:value ...' with rising indices ({problem}). "
        f"Correct it, or give the file's {flag('format')}."
    )


class _Part(NamedTuple):
    file: str
    rows: Rows
    first: int
    last: int
    values: int
    classes: Classes | None


def _keep(truth: bool, keep: Keeper, lines: Lines) -> _Part | None:
    block, labels = _parse(lines, lines.text.splitlines())
    if not len(labels):
        return None
    ends = int(block.indices.min(initial=1)), int(block.indices.max(initial=1))
    classes = keep_classes(pa.array(labels), keep) if truth else None
    return _Part(lines.file.name, keep(sp.csr_array(block)), *ends, block.nnz, classes)


def parse_libsvm(
    files: Sequence[File], options: Options, runtime: Runtime, fitted_names: Sequence[str] | None
) -> Parsed:
    """Features are named by their indices, so that a later file lines up whichever it uses."""
    options.allow("a LIBSVM file", "truth", "encoding")
    if options.graph or options.truth not in (None, "label"):
        raise ValueError(f"A LIBSVM file holds features, and a label for {flag('truth', 'label')}.")
    pieces = line_pieces(files, options.encoding, runtime)
    _, parts = convert_pieces(pieces, partial(_keep, bool(options.truth)), runtime)
    if not parts:
        raise ValueError(f"{files[0].name} has no rows.")
    lengths = dict.fromkeys([file.name for file in files], 0)
    for part in parts:
        lengths[part.file] += part.rows.shape[0]
    first, last = min(x.first for x in parts), max(x.last for x in parts)
    first, last = _span(first, last, fitted_names, files[0].name)
    width, n, values = last - first + 1, sum(lengths.values()), sum(x.values for x in parts)
    runtime.budget.require(BYTES_PER_NAME * width, f"{width:,} features", "Renumber the features")
    blocks = [x.rows.map(partial(_shifted, first, width), tail=(width,)) for x in parts]
    rows: Rows = StackedRows(blocks, grid_for((n, width), values))
    if values >= DENSE_FROM * n * width:
        rows = rows.map(sp.csr_array.toarray, sparse=False, grid=grid_for((n, width)))
    if all(x.rows.in_memory for x in parts) and BYTES_PER_VALUE * values <= small_bytes(runtime):
        rows = MemoryRows(rows.whole())
    else:
        rows = runtime.materialize(rows, "rows")
    return Parsed(
        rows,
        feature_names=[str(index) for index in range(first, last + 1)],
        **join_truth([part.classes for part in parts if part.classes], runtime),
        lengths=list(lengths.values()),
        description={
            "left_out": [["label", "the truth" if options.truth else "the LIBSVM label"]],
            "truth": options.truth,
        },
    )


def _span(first: int, last: int, fitted_names: Sequence[str] | None, name: str) -> tuple[int, int]:
    """The first and last index, which are the model's if there is one."""
    if not fitted_names:
        return first, last
    start = int(fitted_names[0]) if fitted_names[0] in ("0", "1") else first
    if first < start or last >= start + len(fitted_names):
        raise ValueError(
            f"{name} has features {first} to {last}, but the model has {start} to "
            f"{start + len(fitted_names) - 1}."
        )
    return start, start + len(fitted_names) - 1


def _shifted(first: int, width: int, block: Block) -> Block:
    return sp.csr_array((block.data, block.indices - first, block.indptr), (block.shape[0], width))
