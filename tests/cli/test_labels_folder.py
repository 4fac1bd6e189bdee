import os
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import zarr

from distcluster.io import export_folder

FIT = "kmeans rows.parquet -k 3 -o run.zarr --seed 0 --id-column key"
PREDICT = "predict run.zarr few.parquet --id-column key"


@pytest.fixture(autouse=True)
def rows(tmp_path, blobs):
    """Enough rows for three parts, and a few of them in a file of their own."""
    frame = pd.DataFrame(blobs(n=10_000, d=3)[0], columns=["a", "b", "c"])
    frame["key"] = [f"r{i}" for i in range(len(frame))]
    frame.to_parquet(tmp_path / "rows.parquet")
    frame[:50].to_parquet(tmp_path / "few.parquet")
    return frame


def contents(folder="out"):
    return {x.name: (x.read_bytes(), x.stat().st_mtime_ns) for x in Path(folder).iterdir()}


def assert_exported(rows, folder="out"):
    table = pyarrow.dataset.dataset(folder).to_table().to_pandas()
    assert table.key.tolist() == rows.key.tolist()
    np.testing.assert_array_equal(table.label, zarr.open_array("run.zarr/labels")[: len(rows)])
    assert Path(folder, "_SUCCESS").exists()


@pytest.mark.parametrize("where", ["threads", "processes", "cluster"])
def test_parts_are_in_input_order(summary_of, rows, request, where):
    cluster = where == "cluster" and request.getfixturevalue("on_cluster")
    with cluster() if cluster else dask.config.set(scheduler=where):
        summary_of(f"{FIT} --labels lake/out/ --outputs distance")
    assert_exported(rows, "lake/out")
    assert len(list(Path("lake/out").glob("part-*.parquet"))) == 3
    assert list(pd.read_parquet("lake/out")) == ["key", "label", "distance"]
    assert pl.read_parquet("lake/out").shape == (len(rows), 3)
    assert zarr.open_array("run.zarr/id")[:].tolist() == rows.key.tolist()


def test_the_same_command_changes_nothing_and_another_needs_overwrite(summary_of, refusal, rows):
    summary_of(f"{FIT} --labels out/")
    before = contents()
    summary_of(f"{FIT} --labels out/")
    summary_of("predict run.zarr rows.parquet --id-column key --labels out")
    assert "--overwrite" in refusal(f"{PREDICT} --labels out/")
    assert "--overwrite" in refusal(f"{FIT} --labels out/ --outputs distance")
    assert contents() == before

    Path("out/_notes.txt").write_text("mine")
    summary_of(f"{PREDICT} --labels out --overwrite")
    assert_exported(rows[:50])
    assert Path("out/_notes.txt").read_text() == "mine"


def test_an_unfinished_folder_cannot_be_read_and_is_redone(summary_of, refusal, rows, monkeypatch):
    summary_of(f"{FIT} --labels out/")
    encode = export_folder._encode

    def fail_late(table, part, path):
        if part.number == 2:
            raise OSError("lost")
        encode(table, part, path)

    with monkeypatch.context() as patch:
        patch.setattr(export_folder, "_encode", fail_late)
        assert "lost" in refusal(f"{FIT} --labels out/ --overwrite")
    assert not Path("out/_SUCCESS").exists()
    with pytest.raises(pa.ArrowInvalid, match="UNFINISHED"):
        pd.read_parquet("out")
    summary_of(f"{FIT} --labels out/")
    assert_exported(rows)


def test_other_files_are_refused_before_the_work(summary_of, refusal):
    os.mkdir("theirs")
    Path("theirs/part-000000.parquet").write_text("mine")
    assert "not an earlier export" in refusal(f"{FIT} --labels theirs/ --overwrite")
    assert "overlaps the input" in refusal(f"{FIT} --labels ./ --overwrite")
    assert "--work-dir" in refusal(f"{FIT} --labels out/ --work-dir out/work")
    assert not Path("run.zarr").exists()

    summary_of(FIT)
    summary_of(f"{PREDICT} --labels out/")
    Path("out/part-000001.parquet").write_text("mine")
    assert "did not write it" in refusal(f"{FIT} --labels out/ --overwrite")
    assert Path("out/part-000001.parquet").read_text() == "mine"


def test_columns_can_be_kept_without_a_new_fit(summary_of, refusal, rows):
    rows.assign(day=pd.Timestamp("2020-01-02")).to_parquet("rows.parquet")
    assert "--labels" in refusal(f"{FIT} --keep-columns day")
    summary_of(FIT)
    assert summary_of(f"{FIT} --labels out/ --keep-columns day,b")["status"] == "already finished"
    assert_exported(rows)
    kept = pd.read_parquet("out")[["day", "b"]]
    pd.testing.assert_frame_equal(kept, pd.read_parquet("rows.parquet")[["day", "b"]])
