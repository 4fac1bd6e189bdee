"""LIBSVM files, which scikit-learn parses a piece at a time."""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_svmlight_file

from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.io.blocks import CsrRows
from distcluster.io.files import File
from distcluster.io.options import Options, flag
from distcluster.io.parsed import Parsed
from distcluster.io.spool import Spool, keep, settle
from distcluster.io.tables.features import TruthSpool
from distcluster.io.tables.text import Lines, read_lines
from distcluster.storage.rows import Rows

BYTES_PER_NAME = 100
DENSE_FROM = 0.5  # The share of values present at which dense rows take about as little room.


def _parse(lines: list[bytes]) -> tuple[Block, Array]:
    rows, labels = load_svmlight_file(io.BytesIO(b"\n".join(lines)), zero_based=True)
    return rows, labels


def _load(piece: Lines) -> tuple[Block, Array]:
    lines = piece.text.splitlines()
    try:
        return _parse(lines)
    except ValueError, OverflowError:
        piece.decode()
    first, last = 0, len(lines)
    while True:  # Bisect, since scikit-learn does not say where.
        middle = (first + last + 1) // 2
        try:
            _parse(lines[first:middle])
        except (ValueError, OverflowError) as error:
            if middle == first + 1:
                raise ValueError(
                    f"{piece.place(first)} is not 'label index:value ...' with rising indices "
                    f"({error}). Correct it, or give the file's {flag('format')}."
                ) from None
            last = middle
        else:
            first = middle


def parse_libsvm(
    files: Sequence[File], options: Options, runtime: Runtime, fitted_names: Sequence[str] | None
) -> Parsed:
    """Features are named by their indices, so that a later file lines up whichever it uses."""
    options.allow("a LIBSVM file", "truth", "encoding")
    if options.graph or options.truth not in (None, "label"):
        raise ValueError(f"A LIBSVM file holds features, and a label for {flag('truth', 'label')}.")
    data, indices = Spool(runtime, "data", (), float), Spool(runtime, "indices", (), np.int32)
    indptr, truth = Spool(runtime, "indptr", (), np.int64), TruthSpool(runtime)
    indptr.append(np.zeros(1, np.int64))
    first, last, lengths = 1, 1, dict.fromkeys([file.name for file in files], 0)
    for piece in (piece for file in files for piece in read_lines(file, options.encoding)):
        block, labels = _load(piece)
        lengths[piece.file.name] += len(labels)
        first, last = block.indices.min(initial=first), block.indices.max(initial=last)
        indptr.append(data.n + block.indptr[1:].astype(np.int64))
        data.append(block.data)
        indices.append(block.indices)
        if options.truth:
            truth.append(pa.array(labels))
    if indptr.n == 1:
        raise ValueError(f"{files[0].name} has no rows.")
    first, last = _span(int(first), int(last), fitted_names, files[0].name)
    width, n = last - first + 1, indptr.n - 1
    runtime.budget.require(BYTES_PER_NAME * width, f"{width:,} features", "Renumber the features")
    columns = indices.finish().map(partial(_shift, first))
    parts: dict[str, Any] = {"data": data.finish(), "indices": columns, "indptr": indptr.finish()}
    rows: Rows | dict[str, Any] = {**parts, "width": width}
    if data.n >= DENSE_FROM * n * width:
        sparse = CsrRows(**parts, width=width)
        rows = settle(keep(sparse.map(_dense, sparse=False), runtime), runtime)
    return Parsed(
        rows,
        feature_names=[str(index) for index in range(first, last + 1)],
        truth=truth.codes.finish() if options.truth else None,
        classes=list(truth.classes) if options.truth else None,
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


def _shift(by: int, indices: Array) -> Array:
    return indices - by


def _dense(block: Block) -> Array:
    return np.asarray(block.toarray())
