"""Models and runs that earlier versions wrote, which `keep.py` has kept."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from keep import answers

from distcluster import cli, load
from distcluster.storage.record import FORMAT_VERSION


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def kept(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), folder)
    return folder


def test_each_kept_model_gives_the_answers_that_it_gave(kept):
    paths = sorted(kept.glob("*.zarr"))
    assert len(paths) >= 16
    for path in paths:
        found = answers(load(path), np.load(kept / "new.npy"))
        with np.load(path.with_suffix(".npz")) as expected:
            for name, values in expected.items():
                np.testing.assert_allclose(found[name], values, 1e-4, 1e-5, err_msg=path.name)


def test_plain_zarr_reads_each_kept_run(kept):
    for path in kept.glob("run-*.zarr"):
        with np.load(path.with_suffix(".npz")) as expected:
            labels = zarr.open_group(path, mode="r")["labels"][:]
            if "labels_" in expected:
                np.testing.assert_array_equal(labels, expected["labels_"])
            else:  # A mixture has no such attribute.
                np.testing.assert_array_equal(labels, load(path).predict(kept / "rows.npy"))


def test_the_command_reports_on_each_kept_run(kept, tmp_path):
    for path in kept.glob("run-*.zarr"):
        assert cli.main(["report", str(path), "-o", str(tmp_path / f"{path.stem}.html")]) == 0


def test_a_later_format_is_refused_with_the_way_out(kept, tmp_path):
    record = shutil.copytree(kept / "kmeans.zarr", tmp_path / "later.zarr") / "zarr.json"
    document = json.loads(record.read_text())
    document["attributes"]["distcluster"]["format"] = FORMAT_VERSION + 1
    record.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="Upgrade distcluster"):
        load(record.parent)
