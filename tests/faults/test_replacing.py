"""A result that is replaced: what a crash leaves, and what those who read the old one see."""

import errno
import os
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from distcluster import KMeans, SpectralClustering, cli, load
from distcluster.engine.runtime import Runtime
from distcluster.report import report


@pytest.fixture
def X(blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X := blobs(n=90)[0])
    return X


def files(folder):
    return {path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file()}


def no_links(*_):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("link", [os.link, no_links])
@pytest.mark.slow
def test_a_crash_at_any_moment_of_an_overwrite_leaves_a_whole_model(X, monkeypatch, link):
    old, new = (KMeans(k, random_state=0).fit(X) for k in (2, 3))
    old.save("model")
    crashes = []

    def copying_first(change):
        def watched(*arguments):
            crashes.append(shutil.copytree("model", f"crash{len(crashes)}"))
            change(*arguments)

        return watched

    with monkeypatch.context() as patch:
        for name, change in {"link": link, "replace": os.replace, "remove": os.remove}.items():
            patch.setattr(os, name, copying_first(change))
        new.save("model", overwrite=True)
    found = []
    for folder in crashes:
        found.append((model := load(folder)).n_clusters)
        assert_array_equal(model.labels_, {2: old, 3: new}[model.n_clusters].labels_)
        new.save(folder, overwrite=True)
        assert {x for x in files(folder) if x.parts[0] != "work"} == files("model")
    assert found == sorted(found)
    assert set(found) == {2, 3}


def test_the_command_completes_an_overwrite_that_was_cut_off(X, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    line = ["kmeans", "X.npy", "-o", "run", "-k"]
    assert cli.main([*line, "2"]) == 0
    with monkeypatch.context() as patch:
        patch.setattr(os, "link", stop)
        assert cli.main([*line, "3", "--overwrite"]) == 130
    assert len(set(load("run").labels_.compute())) == 3
    assert cli.main([*line, "3", "--json"]) == 0
    assert "already finished" in capsys.readouterr().out
    assert sorted(os.listdir("run")) == ["labels", "model", "report", "zarr.json"]


@pytest.fixture
def synced(monkeypatch):
    """The inodes that were synced, and each file that appeared before those beside it were."""
    inodes, early = set(), []

    def watched(move):
        def watch(source, target):
            target = Path(target)
            if target.name == "zarr.json" and b'"distcluster"' in Path(source).read_bytes():
                parts = [x for x in target.parent.iterdir() if x.is_dir() and x.name != "work"]
                needed = [Path(source), *parts, *(x for part in parts for x in part.rglob("*"))]
                early.extend(x for x in needed if x.stat().st_ino not in inodes)
            elif target.suffix in (".csv", ".html") and os.stat(source).st_ino not in inodes:
                early.append(target)
            move(source, target)

        return watch

    def forget(path, remove=os.remove):
        if (status := os.stat(path)).st_nlink == 1:  # Its inode may be used again.
            inodes.discard(status.st_ino)
        remove(path)

    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "remove", forget)
    for name in ("replace", "link"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    return inodes, early


@pytest.mark.usefixtures("every_checkpoint")
def test_data_reach_the_disk_before_the_record_that_vouches_for_them(X, cases, on_cluster, synced):
    with on_cluster():
        cases("kmeans").model(work_dir="work", max_iter=3).fit(X.repeat(100, 0)).save("model")
    line = "kmeans X.npy -k 3 -o run --labels l.csv --report r.html"
    assert cli.main(line.split()) == 0
    inodes, early = synced
    assert not early
    assert {os.stat(x).st_ino for x in (".", "model", "model/zarr.json", "run/zarr.json")} <= inodes


def test_scratch_is_never_synced(X, synced):
    SpectralClustering(3, affinity="rbf").fit(da.from_array(X))
    with Runtime("work") as runtime:
        runtime.folder().write("0", [b"scratch"])
    assert not synced[0]


@pytest.mark.parametrize("fate", ["overwritten", "removed"])
def test_a_loaded_result_says_that_its_source_has_changed(X, on_cluster, fate):
    line = "spectral X.npy -k 3 -o run --seed 0 --outputs embedding --overwrite"
    assert cli.main(line.split()) == 0
    model, page = load("run"), report("run")
    if fate == "removed":
        shutil.rmtree("run")
    else:
        np.save("X.npy", np.roll(X, 1, axis=0))
        assert cli.main(line.split()) == 0
    for result in (model.labels_, model.embedding_):
        with pytest.raises(OSError, match="source has changed"):
            result.compute()
        with on_cluster(), pytest.raises(OSError, match="source has changed"):
            result.compute()
    assert all(isinstance(x, np.ndarray) for x in leaves(page._profile) if hasattr(x, "shape"))


def leaves(value):
    return [x for part in value.values() for x in leaves(part)] if type(value) is dict else [value]


def test_a_loaded_model_never_predicts_from_a_later_ones_rows(X):
    model = SpectralClustering(3, affinity="nearest_neighbors", n_neighbors=40, random_state=0)
    model.fit(X).save("model")
    loaded = load("model")
    model.fit(-X).save("model", overwrite=True)
    with pytest.raises(OSError, match="source has changed"):
        loaded.predict(X)


def test_a_result_that_is_written_again_as_it_was_is_kept(X):
    (model := KMeans(3).fit(da.from_array(X))).save("model")
    (loaded := load("model")).save("model", overwrite=True)
    assert_array_equal(loaded.labels_, model.labels_)


def test_a_model_says_that_its_stage_was_replaced(X):
    first = KMeans(3, work_dir="first").fit(da.from_array(X))
    KMeans(2, work_dir="second").fit(X)
    (old,), (new,) = (Path(x).glob("k-means-*") for x in ("first", "second"))
    shutil.rmtree(old)
    new.rename(old)
    with pytest.raises(OSError, match="source has changed"):
        first.labels_.compute()
