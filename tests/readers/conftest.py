import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from distcluster.engine.runtime import Runtime
from distcluster.io.source import open_dataset, read
from distcluster.storage.rows import MemoryRows


@pytest.fixture
def runtime():
    with Runtime() as runtime:
        yield runtime


@pytest.fixture
def tight(monkeypatch):
    """A runtime in which all but a few kB go to the store."""
    monkeypatch.setattr("distcluster.engine.runtime.PIECES_BY_VALUE_BYTES", 0)
    with Runtime(memory_limit="1MB") as runtime:
        yield runtime


@pytest.fixture
def opened(runtime):
    def opened(source, names=None, **options):
        return open_dataset(read(source, **options), runtime, names)

    return opened


@pytest.fixture
def text(tmp_path):
    def text(content, name="table.csv", encoding="utf-8"):
        (path := tmp_path / name).write_bytes(content.encode(encoding))
        return path

    return text


@pytest.fixture(params=["pandas", "arrow", "polars", "dask", "parquet", "csv"])
def as_input(request, tmp_path):
    """Turn a pandas frame into each kind of table."""

    def as_input(frame):
        if request.param in ("parquet", "csv"):
            getattr(frame, f"to_{request.param}")(path := tmp_path / f"t.{request.param}")
            return path
        if request.param == "dask":
            return dd.from_pandas(frame, npartitions=3, sort=False)
        if request.param == "polars":
            return pl.from_pandas(frame)
        return pa.table(frame) if request.param == "arrow" else frame

    return as_input


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("distcluster.io.tables.text.PIECE_BYTES", 2000)
    monkeypatch.setattr("distcluster.io.tables.parquet.PIECE_BYTES", 2000)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("distcluster.storage.rows.MAX_BLOCK_ROWS", 1024)


@pytest.fixture
def X():
    """Rows that make three blocks."""
    return np.random.default_rng(0).normal(size=(9000, 5)).astype(np.float32)


@pytest.fixture
def assert_rows():
    """Check rows block by block, backwards and whole, against the same values in memory."""

    def assert_rows(rows, expected):
        expected = MemoryRows(expected)
        assert (rows.shape, rows.dtype) == (expected.shape, expected.dtype)
        assert (rows.grid, rows.sparse) == (expected.grid, expected.sparse)
        for span in rows.grid:
            rows.expect(span)
        ranges = [span[1:] for span in rows.grid]
        for start, stop in [*ranges, *ranges[::-1], (0, rows.shape[0]), (1, 2)]:
            got, wanted = rows.read(start, stop), expected.read(start, stop)
            if rows.sparse:
                assert got.has_canonical_format
                got, wanted = got.toarray(), wanted.toarray()
            np.testing.assert_array_equal(got, wanted, strict=True)

    return assert_rows
