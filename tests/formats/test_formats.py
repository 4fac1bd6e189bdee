"""Models and runs that earlier versions wrote, which `keep.py` has kept."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from keep import answers

from distcluster import KMeans, cli, load
from distcluster.report import report
from distcluster.storage.record import FORMAT_VERSION

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.zip"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda archive: archive.stem)
def kept(request, tmp_path_factory):
    shutil.unpack_archive(request.param, folder := tmp_path_factory.mktemp("kept"))
    return folder


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


def test_each_version_has_an_archive():
    assert {int(x.stem.split("-")[1]) for x in ARCHIVES} == set(range(1, FORMAT_VERSION + 1))


def test_each_kept_model_gives_the_answers_that_it_gave(kept):
    paths = sorted(kept.glob("*.zarr"))
    assert len(paths) >= 16
    for path in paths:
        found = answers(load(path), np.load(kept / "new.npy"))
        with np.load(path.with_suffix(".npz")) as expected:
            for name, values in expected.items():
                np.testing.assert_allclose(found[name], values, 1e-4, 1e-5, err_msg=path.name)


def test_plain_zarr_reads_every_array_of_each_kept_result(kept):
    for path in kept.glob("*.zarr"):
        group = zarr.open_group(path, mode="r")
        members = group.members(max_depth=None)
        arrays = {name: x[...] for name, x in members if isinstance(x, zarr.Array)}
        assert any(name.startswith("model/") for name in arrays)
        with np.load(path.with_suffix(".npz")) as expected:
            if "labels_" in expected:
                np.testing.assert_array_equal(arrays["labels"], expected["labels_"])


def test_a_kept_mixture_gives_its_rows_the_labels_of_its_run(kept):
    labels = zarr.open_array(kept / "run-gmm.zarr/labels", mode="r")[:]
    np.testing.assert_array_equal(load(kept / "run-gmm.zarr").predict(kept / "rows.npy"), labels)


def test_kept_runs_have_their_ids_scores_gaps_and_map(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1-1e226f1.zip"), tmp_path)
    table, numbered = (xr.open_zarr(tmp_path / f"run-{x}.zarr") for x in ("table", "numbered"))
    assert table["id"].values.tolist() == [f"r{i}" for i in range(90)]
    assert numbered["id"].values.tolist() == [str(7 * i) for i in range(90)]
    nodes = np.unique(np.loadtxt(tmp_path / "edges.csv", int, delimiter=","))
    np.testing.assert_array_equal(np.sort(xr.open_zarr(tmp_path / "run-graph.zarr")["id"]), nodes)
    assert np.flatnonzero(table["labels"] == -1).tolist() == [7]
    assert report(tmp_path / "run-table.zarr").summary["scores"]["ari"] == 1
    scene = xr.open_zarr(tmp_path / "run-cube.zarr", group="map")["labels"]
    np.testing.assert_array_equal(scene.values.ravel(), load(tmp_path / "run-cube.zarr").labels_)
    assert (scene["x"][-1], scene["row"][0], scene["epoch"]) == (270, "a", 2020)


def test_replacing_a_kept_result_leaves_nothing_of_it(kept, tmp_path):
    model = KMeans(2, random_state=0).fit(np.load(kept / "rows.npy"))
    model.save(tmp_path / "fresh")
    for path in kept.glob("*.zarr"):
        model.save(copy := shutil.copytree(path, tmp_path / path.name), overwrite=True)
        assert files(copy) == files(tmp_path / "fresh"), path.name


def test_a_model_that_reads_a_kept_run_notices_when_it_is_replaced(kept, tmp_path):
    old = load(path := shutil.copytree(kept / "run-kmeans.zarr", tmp_path / "run.zarr"))
    line = f"kmeans {kept}/rows.npy -k 2 -o {path} --overwrite --quiet"
    assert cli.main(line.split()) == 0
    with pytest.raises(OSError, match="source has changed"):
        old.labels_.compute()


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
