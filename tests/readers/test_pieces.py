"""Tables are cut into pieces that tasks read, and that changes no row."""

import csv
import gzip
import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distcluster import KMeans
from distcluster.engine.runtime import Runtime
from distcluster.io.locate import locate
from distcluster.io.options import Options
from distcluster.io.source import open_dataset, read
from distcluster.io.tables.delimited import delimited_table
from distcluster.io.tables.in_place import TableRows

pytestmark = pytest.mark.usefixtures("small_pieces")
NAMES = list("abcde")


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_quoted_cell_is_never_cut_even_if_it_looks_like_rows(runtime, tmp_path, name, end):
    notes = ["plain"] * 1500
    notes[400::70] = [f'say ""x"",{end}' + f"7,8,word{end}" * n for n in range(0, 800, 50)]
    notes = [f'"{note}"' if end in note else note for note in notes]
    notes[430::140] = ['a 5" nail'] * 8
    content = end.join(["x,y,note", *(f"{i / 2},1.5,{x}" for i, x in enumerate(notes))]).encode()
    (path := tmp_path / name).write_bytes(gzip.compress(content) if "gz" in name else content)
    dataset = open_dataset(read(path, keep_columns="note"), runtime)
    assert dataset.rows.whole()[:, 0].tolist() == [i / 2 for i in range(1500)]
    expected = [row[2] for row in csv.reader(io.StringIO(content.decode(), newline=""))][1:]
    assert dataset.kept[0].read(0, 1500).to_pylist() == expected
    pieces = delimited_table(locate([str(path)], Options())[1], Options(), runtime).pieces(
        [], ["x"]
    )
    assert len(pieces) == 1 if "gz" in name else len(pieces) > 2
    copies = pickle.loads(pickle.dumps(pieces))
    assert sum(len(batch) for piece in copies for batch in piece.batches()) == 1500


@pytest.fixture
def parquet(X, tmp_path, monkeypatch):
    monkeypatch.setattr("distcluster.io.files.SMALL_FILE_BYTES", 0)

    def parquet(group_rows=3500, **more):
        table = pa.table(dict(zip(NAMES, X.T, strict=True)) | more)
        pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=group_rows)
        return path

    return parquet


@pytest.mark.parametrize("group_rows", [20, 3500, 9000])
def test_parquet_is_read_in_place(opened, parquet, X, assert_rows, group_rows):
    rows = opened(parquet(group_rows)).rows
    assert isinstance(rows, TableRows)
    assert_rows(pickle.loads(pickle.dumps(rows)), X)


def test_a_fit_in_place_gives_the_labels_of_the_array(parquet, X, monkeypatch):
    monkeypatch.setattr("distcluster.io.tables.parquet._batch_rows", lambda *_: 5000)
    fits = [KMeans(3, random_state=0).fit(source) for source in (parquet(9000), X)]
    np.testing.assert_array_equal(*(np.asarray(fit.labels_) for fit in fits))


def test_consecutive_blocks_decode_a_row_group_once(opened, parquet, monkeypatch):
    rows, decode, calls = opened(parquet(9000)).rows, pq.ParquetFile.iter_batches, []
    monkeypatch.setattr(
        pq.ParquetFile, "iter_batches", lambda *x, **y: calls.append(1) or decode(*x, **y)
    )
    assert [len(rows.block(span)) for span in rows.grid] == [4096, 4096, 808]
    assert len(calls) == 1


def test_parquet_that_changes_is_not_read_on(opened, parquet):
    rows = opened(parquet()).rows
    parquet(100)
    with pytest.raises(OSError, match="has changed"):
        rows.whole()


def test_a_fault_met_in_place_is_given_its_row(opened, parquet, monkeypatch):
    monkeypatch.setattr("distcluster.io.tables.parquet.SAMPLE_ROWS", 100)
    rows = opened(parquet(v=[[0.5] * (2 + (i == 8000)) for i in range(9000)])).rows
    with pytest.raises(ValueError, match=r"t\.parquet, row 8,001: column 'v' has a list of 3"):
        rows.whole()


def test_empty_rows_are_found_in_place(opened, parquet, X):
    X[[7, 8000]], X[9, 0] = np.nan, np.nan
    assert np.flatnonzero(opened(parquet()).empty.whole()).tolist() == [7, 8000]


def test_a_resumed_run_has_its_columns_and_no_copy_of_the_rows(parquet, X, tmp_path):
    path = parquet(name=[f"n{i}" for i in range(9000)], kind=["x", "y", None] * 3000)
    source = read(path, truth="kind", keep_columns=["name", "a"], filters=[("a", ">", 0)])
    passing = np.flatnonzero(X[:, 0] > 0)
    for _ in range(2):
        with Runtime(tmp_path / "work") as runtime:
            found = open_dataset(source, runtime)
            np.testing.assert_array_equal(found.rows.whole(), X[passing])
            name, a = (x.read(0, len(x)).to_pylist() for x in found.kept)
            assert (name, a) == ([f"n{i}" for i in passing], X[passing, 0].tolist())
            truth = [[*found.classes, None][code] for code in found.truth.whole()]
            assert truth == [["x", "y", None][i % 3] for i in passing]
    assert not list((tmp_path / "work").glob("read_input*/rows/c.*"))


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {"x": np.arange(600) / 4, "n": rng.integers(0, 9, 600)}
    return pd.DataFrame(
        columns | {"lang": rng.choice(["de", "en", "a/b"], 600), "year": [2020, 2021] * 300}
    )


@pytest.mark.parametrize(
    "filters",
    [
        [("lang", "!=", "de")],
        [("lang", "=", "a/b"), ("x", ">=", 100), ("year", "<", 2021)],
        [[("n", "in", {1, 2})], [("year", "==", 2020), ("lang", "not in", ["en"])]],
    ],
)
@pytest.mark.parametrize("kind", ["parquet", "csv", "hive", "hive csv", "pandas"])
def test_filters_take_the_rows_that_pyarrow_takes(opened, frame, tmp_path, kind, filters):
    import pyarrow.dataset as ds

    table, source = pa.table(frame), frame if kind == "pandas" else tmp_path / "lake"
    if kind != "pandas":
        ds.write_dataset(
            table,
            source,
            format="csv" if "csv" in kind else "parquet",
            partitioning=["lang", "year"] if "hive" in kind else None,
            partitioning_flavor="hive" if "hive" in kind else None,
            max_rows_per_group=40,
        )
    found = opened(source, filters=filters, id_column="lang", keep_columns="year")
    assert found.feature_names == (["x", "n"] if "hive" in kind else ["x", "n", "year"])
    ids, years = (x.read(0, len(x)).to_pylist() for x in (found.ids, *found.kept))
    got = zip(*found.rows.whole().T[:2], ids, map(int, years), strict=True)
    expected = table.filter(pq.filters_to_expression(filters))
    assert sorted(got) == [tuple(row.values()) for row in expected.to_pylist()]


@pytest.mark.parametrize("operator", ["==", ">=", "<=", "in"])
@pytest.mark.parametrize("price", [0.1, 0.3])
def test_a_row_group_of_decimals_is_not_ruled_out_by_rounding(opened, tmp_path, operator, price):
    prices = pa.array([Decimal("0.10"), Decimal("0.30")], pa.decimal128(9, 2))
    table = pa.table({"x": [1.5, 2.5], "price": prices})
    pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=1)
    filters = [("price", operator, [price] if operator == "in" else price)]
    found, expected = (opened(source, filters=filters).rows.whole() for source in (path, table))
    np.testing.assert_array_equal(found, expected)


def test_what_the_filters_rule_out_is_not_read(opened, frame, tmp_path, monkeypatch):
    frame.to_parquet(tmp_path, partition_cols=["year"], row_group_size=50)
    next(tmp_path.glob("year=2020/*")).write_bytes(b"damaged")
    decode, groups = pq.ParquetFile.iter_batches, set()

    def watched(self, step, numbers=None, *more, **options):
        groups.update(numbers or ())
        return decode(self, step, numbers, *more, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", watched)
    found = opened(tmp_path, filters=[("year", ">", 2020), ("x", ">", 149)], columns=["x", "year"])
    assert (found.rows.whole().tolist(), groups) == ([[149.25, 2021], [149.75, 2021]], {5})


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ([("x", ">", 1000)], "No row of .* passes"),
        ([("year", ">", 3000)], "No row of .* passes"),
        ([("lang", "=", "e")], "No row of .* passes"),
        ([("tongue", "=", "en")], "no column 'tongue'"),
        ([("x", "~", 1)], "The operators are"),
        ([("lang", "in", "en")], "with a list of values"),
        ("x > 1", "takes a list of"),
        ([("x", ">", "many")], "compares column 'x', of type double, with 'many'"),
        ([("lang", ">", 1)], "compares numbers, but column 'lang' holds"),
    ],
)
def test_bad_filters(opened, frame, tmp_path, filters, message):
    frame.to_parquet(tmp_path, partition_cols=["year"])
    with pytest.raises(ValueError, match=message):
        opened(tmp_path, filters=filters)
