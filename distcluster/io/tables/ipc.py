"""Arrow's own files, also called Feather, and its streams."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from distcluster.engine.runtime import Runtime
from distcluster.io.files import PIECE_BYTES, File, per_file
from distcluster.io.tables.columns import SAMPLE_ROWS, Table, check_names, saved_index, units_of
from distcluster.io.tables.pieces import UNKNOWN_SIZE, Piece, reported
from distcluster.io.tables.streams import batch_rows


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with ExitStack() as stack, reported(f"{file.name} cannot be read as Arrow"):
        source = stack.enter_context(pa.OSFile(file.path) if file.is_local else file.open())
        has_footer = source.read(6) == b"ARROW1"
        source.seek(0)
        reader = pa.ipc.open_file if has_footer else pa.ipc.open_stream
        yield reader(source, options=pa.ipc.IpcReadOptions(use_threads=False))


def _batches(file: File, numbers: range | None) -> Iterator[Any]:
    with _opened(file) as reader:
        for batch in reader if numbers is None else map(reader.get_batch, numbers):
            batch.validate(full=True)  # Arrow's kernels trust the offsets.
            yield pa.table(batch)


def _contents(file: File) -> tuple[Any, list[range | None], int]:
    """The schema, the runs of batches that can be read apart, and the size of each."""
    with _opened(file) as reader:
        if not (count := getattr(reader, "num_record_batches", None)):
            return reader.schema, [None] * (count is None), UNKNOWN_SIZE
        each = max(1, (file.seekable_size() or 0) // count)
        step = max(1, PIECE_BYTES // each)
        runs = (range(at, min(at + step, count)) for at in range(0, count, step))
        return reader.schema, list(runs), step * each


def _load(file: File, numbers: range | None, names: list[str], step: int) -> Iterator[Any]:
    for batch in _batches(file, numbers):
        yield from (batch.select(names).slice(at, step) for at in range(0, len(batch), step))


def ipc_table(files: Sequence[File], runtime: Runtime) -> Table:
    found = per_file("read footers", _contents, files, runtime)
    check_names((schema := found[0][0]).names, files[0].name)
    for file, (own, _, _) in zip(files, found, strict=True):
        if sorted(own.names) != sorted(schema.names):
            raise ValueError(f"{file.name} has other columns than {files[0].name}.")
    runs = [(x, run, size) for x, (_, its, size) in zip(files, found, strict=True) for run in its]
    parts, count = [schema.empty_table()], 0
    for batch in (batch for file, run, _ in runs for batch in _batches(file, run)):
        parts.append(batch.select(schema.names).slice(0, SAMPLE_ROWS - count))
        if (count := count + len(batch)) >= SAMPLE_ROWS:
            break
    with reported(f"The columns of {files[0].name} and the later files differ"):
        sample = pa.concat_tables(parts, promote_options="permissive")

    def pieces(numeric: Sequence[str], written: Sequence[str]) -> list[Piece]:
        names = list(dict.fromkeys([*numeric, *written])) or schema.names[:1]
        load = partial(_load, names=names, step=batch_rows(sample.select(names)))
        return [Piece(x.name, partial(load, x, run), x.here, size) for x, run, size in runs]

    named = [file.name for file in files]
    return Table(
        named[0], sample, pieces, index=saved_index(schema), files=named, units=units_of(schema)
    )
