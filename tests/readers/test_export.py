import fsspec
import numpy as np
import pandas as pd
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
