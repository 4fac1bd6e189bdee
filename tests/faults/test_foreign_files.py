"""What a user keeps in our folders outlives all that we do there."""

import contextlib
import os
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

from distcluster import KMeans, cli, load
from distcluster.engine.runtime import Runtime

LINE = "kmeans cube --feature-dims band -k 3 -o run.zarr --quiet"


@pytest.fixture(autouse=True)
def X(tmp_path, monkeypatch, blobs):
    monkeypatch.chdir(tmp_path)
    X = blobs(n=60)[0]
    cube = xr.DataArray(X.reshape(6, 10, 4), {"y": np.arange(6)}, ["y", "x", "band"], "light")
    cube.to_zarr("cube", zarr_format=2)
    return X


def command(line):
    return cli.main(line.split())


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class Belongings:
    """Files, Zarr arrays and links that a user scatters about."""

    def __init__(self):
        self.kept, self.links = {}, []
        KMeans(2).fit(np.eye(3)).save("elsewhere")  # It looks like ours, since it is.
        zarr.save_array("template", np.arange(3))
        self.kept |= contents("elsewhere")

    def fill(self, *roots):
        folders = [Path(x) for root in roots for x, _, _ in os.walk(root)]
        for folder in folders:
            if "mine" in folder.parts or (folder / "mine").exists():
                continue
            shutil.copytree("template", folder / "mine")
            self.kept |= contents(folder / "mine")
            for name in ("2024.csv", ".hidden", "distcluster-notes"):
                (folder / name).write_text(str(folder))
                self.kept[folder / name] = str(folder).encode()
            self.links.append(folder / "link")
            self.links[-1].symlink_to(Path("elsewhere").absolute())

    def check(self):
        assert {path: path.read_bytes() for path in self.kept} == self.kept
        assert all(link.is_symlink() for link in self.links)


@pytest.mark.usefixtures("every_checkpoint")
def test_foreign_files_outlive_runs_failures_resumptions_and_overwrites(cases, dying, scratch):
    mine, case = Belongings(), cases("dense")
    for folder in ("work/claims", "work/scratch", "work/seed", "exports"):
        os.makedirs(folder)
    roots = "work", "exports", "model.zarr", "run.zarr", scratch

    def step():
        mine.check()
        mine.fill(*roots)

    step()
    with dying(lambda _, path: "checkpoints/000000002" in path):
        case.fit(work_dir="work")
    step()
    model = case.model(work_dir="work").fit(da.from_array(case.X))
    np.testing.assert_array_equal(model.labels_, case.labels)
    model.save("model.zarr")
    step()
    next(Path("work").glob("affinity-*/packed/c.1.0")).write_bytes(b"damaged")
    model = case.model(work_dir="work").fit(case.X)
    with dying(lambda number, _: number == 3):
        model.save("model.zarr", overwrite=True)
    step()
    KMeans(2).fit(case.X).save("model.zarr", overwrite=True)
    for work_dir in ("work", None):
        with Runtime(work_dir) as runtime:
            (folder := runtime.folder()).write("0", [b"scratch"])
            step()
        written = Path(folder.url, "0")
        del folder
        assert not written.exists()

    line = f"{LINE} --labels exports/l.csv --report exports/r.html --overwrite"
    for k in (3, 2):
        with contextlib.suppress(pytest.fail.Exception), dying(lambda _, x: "result/map" in x):
            assert command(f"{line} -k {k}") == 130  # The command catches the interruption.
        step()
        assert command(f"{line} -k {k}") == 0
        step()
    load("model.zarr").save("run.zarr", overwrite=True)
    mine.check()
    assert load("run.zarr").n_clusters == 2
    assert not [x for x in contents("run.zarr/work") if x not in mine.kept]
    assert not [x for x in contents("run.zarr/map") if x not in mine.kept]


def put_file(path):
    path.write_text("The only copy.")


def put_array(path):
    zarr.save_array(path, np.arange(3))


def put_model(path):
    KMeans(2).fit(np.eye(3)).save(path)


def put_link(path):
    put_model("elsewhere")
    path.symlink_to(Path("elsewhere").absolute())


@pytest.mark.parametrize(
    ("name", "put"),
    [
        *[("seed", put) for put in (put_file, put_array, put_model, put_link)],
        *[(name, put_file) for name in ("seed/zarr.json", "claims", "scratch")],
    ],
)
def test_a_work_dir_with_one_of_our_names_taken_is_refused(X, name, put):
    (path := Path("work", name)).parent.mkdir(parents=True)
    put(path)
    before = contents()
    with pytest.raises(FileExistsError, match="left alone"):
        KMeans(3, work_dir="work").fit(X)
    assert contents() == before


@pytest.mark.parametrize("put", [put_file, put_array, put_link])
@pytest.mark.parametrize("name", ["distance", "map", "work/result"])
def test_a_run_with_one_of_our_names_taken_is_refused_before_the_fit(X, capsys, name, put):
    KMeans(3).fit(X).save("run.zarr")
    (path := Path("run.zarr", name)).parent.mkdir(exist_ok=True)
    put(path)
    before = contents()
    assert command(f"{LINE} --outputs distance --overwrite") == 1
    assert "left alone" in capsys.readouterr().err
    assert contents() == before


def test_a_part_that_has_become_a_link_is_not_followed(X):
    (model := KMeans(3).fit(X)).save("model.zarr")
    os.rename("model.zarr/model/fitted", "moved")
    os.symlink(os.path.abspath("moved"), "model.zarr/model/fitted")
    before = contents()
    with pytest.raises(FileExistsError, match="model/fitted"):
        model.save("model.zarr", overwrite=True)
    assert contents() == before


def test_a_mount_point_is_written_from_within(X, tmp_path):
    os.makedirs("mounts/run.zarr/lost+found")
    os.symlink("mounts/run.zarr", "run.zarr")
    before = os.stat("mounts").st_mtime_ns, os.stat("run.zarr").st_ino
    for k in (2, 3):
        KMeans(k).fit(X).save("mounts/run.zarr", overwrite=True)
    assert command(f"{LINE} -k 4 --overwrite") == 0
    assert load("run.zarr").n_clusters == 4
    assert (os.stat("mounts").st_mtime_ns, os.stat("run.zarr").st_ino) == before
    assert os.path.isdir("run.zarr/lost+found")
