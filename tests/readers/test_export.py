import dataclasses
from typing import NamedTuple

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

from distcluster.io.export import check_export_path, export
from distcluster.storage.rows import Grid, MemoryRows

IDS = ["007", "-5", "=1+1", "@x", "'=y", "it's", 'a,"b"', "+1 555"]
LABELS = np.arange(8) % 3 - 1


@pytest.fixture
def dataset(opened):
    return opened(pd.DataFrame({"key": IDS, "a": 1.0}), id_column="key")


@pytest.fixture
def results():
    return {"probability": MemoryRows(np.eye(8, 2)), "label": MemoryRows(LABELS, Grid(8, 3))}


def test_parquet_keeps_ids_exactly(dataset, results, runtime, tmp_path):
    assert export(tmp_path / "l.parquet", dataset, results, runtime) == []
    table = pd.read_parquet(tmp_path / "l.parquet")
    assert list(table) == ["key", "label", "probability_0", "probability_1"]
    assert (table.key.tolist(), table.label.tolist()) == (IDS, LABELS.tolist())
    np.testing.assert_array_equal(table.iloc[:, 2:], np.eye(8, 2))


def test_csv_escapes_formulas_and_nothing_else(dataset, results, runtime, tmp_path):
    (note,) = export(url := f"memory://{tmp_path.name}/l.csv", dataset, results, runtime)
    table = pd.read_csv(url, dtype={"key": str})
    fsspec.filesystem("memory").rm(url)
    assert table.key.tolist() == ["007", "-5", "'=1+1", "'@x", "''=y", "it's", 'a,"b"', "'+1 555"]
    assert table.label.tolist() == LABELS.tolist()
    assert "before 4 values" in note


def test_npy(dataset, results, runtime, tmp_path):
    export(path := tmp_path / "l.npy", dataset, results, runtime)
    np.testing.assert_array_equal(np.load(path)["probability"], np.eye(8, 2))
    export(path, dataset, {"label": results["label"]}, runtime)
    np.testing.assert_array_equal(np.load(path), LABELS.astype(np.int32), strict=True)


def test_a_cube_keeps_its_shape_or_its_coordinates(opened, results, runtime, tmp_path):
    cube = xr.DataArray(np.ones((2, 4, 3)), {"y": [10, 20]}, ("y", "x", "band"))
    dataset, labels = opened(cube, feature_dims="band"), {"label": results["label"]}
    export(tmp_path / "l.npy", dataset, labels, runtime)
    np.testing.assert_array_equal(np.load(tmp_path / "l.npy"), LABELS.reshape(2, 4))
    export(tmp_path / "l.csv", dataset, labels, runtime)
    row = pd.read_csv(tmp_path / "l.csv").iloc[5].to_dict()
    assert row == {"label": LABELS[5], "coord_y": 20, "coord_x": 1}


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npy"])
def test_only_an_earlier_export_is_overwritten(dataset, results, runtime, tmp_path, suffix):
    check_export_path(path := tmp_path / f"l{suffix}")
    export(path, dataset, results, runtime)
    check_export_path(path, overwrite=True)
    with pytest.raises(FileExistsError, match="--overwrite"):
        check_export_path(path)
    path.write_text("x,label\n1,2\n")
    with pytest.raises(FileExistsError, match="not an earlier export"):
        check_export_path(path, overwrite=True)


def test_a_path_that_cannot_work_is_refused_early(tmp_path):
    with pytest.raises(ValueError, match="must end in"):
        check_export_path(tmp_path / "l.xlsx")
    with pytest.raises(FileNotFoundError, match="folder"):
        check_export_path(tmp_path / "absent/l.csv")


def test_a_failure_leaves_nothing(dataset, results, runtime, tmp_path):
    def fail_at_the_end(block):
        if len(block) < 3:
            raise OSError("lost")
        return block

    with pytest.raises(OSError, match="lost"):
        export(
            tmp_path / "l.csv", dataset, {"label": results["label"].map(fail_at_the_end)}, runtime
        )
    assert not list(tmp_path.iterdir())


@pytest.fixture
def keeping(dataset):
    """The dataset with these Arrow arrays as its kept columns."""

    def keeping(**columns):
        return dataclasses.replace(dataset, kept=[Column(*x) for x in columns.items()])

    return keeping


class Column(NamedTuple):
    name: str
    values: pa.Array

    def read(self, start, stop):
        return self.values[start:stop]


@pytest.mark.parametrize("name", ["l.parquet", "l/"])
def test_kept_columns_are_exact_and_give_way_to_ours(keeping, results, runtime, tmp_path, name):
    days, lists = pa.array([None, *range(7)], pa.date32()), pa.array([[1, 2]] * 8)
    dataset = keeping(label=days, input_label=lists, key=pa.array(IDS))
    export(path := f"{tmp_path}/{name}", dataset, results, runtime)
    table = pq.read_table(path)
    assert table.column_names[:4] == ["key", "input_input_label", "input_label", "label"]
    assert [x.combine_chunks() for x in table.columns[1:3]] == [days, lists]


def test_kept_text_stays_text_in_csv(keeping, results, runtime, tmp_path):
    texts = pa.array(IDS)
    dataset = keeping(
        coded=texts.dictionary_encode(),
        viewed=texts.cast(pa.string_view()),
        raw=pa.array([b"\xff"] * 8).dictionary_encode(),
        **{'=a,"b"': pa.array([[1]] * 8)},
    )
    export(path := tmp_path / "l.csv", dataset, results, runtime)
    table = pd.read_csv(path, dtype=str)
    assert table.coded.tolist() == table.viewed.tolist() == table.key.tolist()
    assert table.iloc[0, 3:5].to_dict() == {"raw": "ff", '\'=a,"b"': "[1]"}
    assert check_export_path(path, overwrite=True)
    assert "kept columns" in export(tmp_path / "l.npy", dataset, results, runtime)[0]


@pytest.mark.parametrize("header", ['"x","y","label"', '"x, cm",label', 'x,"y, cm",label'])
def test_another_programs_table_is_no_export_with_kept_columns(text, header):
    with pytest.raises(FileExistsError, match="not an earlier export"):
        check_export_path(text(f"{header}\n1,2,3\n"), overwrite=True)


@pytest.mark.parametrize("read", [pd.read_csv, pd.read_parquet, np.load])
def test_a_file_of_several_passes_is_in_order(opened, runtime, tmp_path, monkeypatch, read):
    monkeypatch.setattr("distcluster.io.export.VALUES_AT_ONCE", 10_000)
    labels = np.arange(20_000)
    path = tmp_path / {pd.read_csv: "l.csv", np.load: "l.npy"}.get(read, "l.parquet")
    export(path, opened(labels[:, None]), {"label": MemoryRows(labels)}, runtime)
    np.testing.assert_array_equal(np.ravel(read(path)), labels)
