import errno
import itertools
from pathlib import Path

import dask
import numpy as np
import pytest

from distcluster.spectral.matrices.tiles import GaussianTiles
from distcluster.storage.store import Store

pytestmark = pytest.mark.usefixtures("every_checkpoint")


@pytest.mark.slow
def test_a_run_that_dies_at_any_write_resumes_to_the_same_labels(
    case, dying, tmp_path, monkeypatch
):
    writes, write = [], Store.write
    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", lambda *x: writes.append(write(*x)))
        np.testing.assert_array_equal(case.fit(work_dir=tmp_path / "unbroken"), case.labels)
    for moment in np.linspace(2, len(writes) - 1, 3, dtype=int):
        work_dir = tmp_path / str(moment)
        with dying(lambda number, _, moment=moment: number == moment):
            case.fit(work_dir=work_dir)
        with dask.config.set(num_workers=1 + moment % 3):
            resumed = case.fit(work_dir=work_dir, memory_limit="3MB")
        np.testing.assert_array_equal(resumed, case.labels)


@pytest.mark.parametrize("name", ["kmeans", "gmm"])
def test_a_resumed_loop_repeats_only_its_last_iteration(cases, dying, tmp_path, name):
    case = cases(name)
    unbroken = case.model().fit(case.X)
    with dying(lambda _, path: "checkpoints/000000005" in path):
        case.fit(work_dir=tmp_path)
    resumed = case.model(work_dir=tmp_path).fit(case.X)
    assert resumed.history_ == unbroken.history_
    assert resumed.n_passes_ <= unbroken.n_passes_ - 5


def test_finished_tiles_are_not_computed_again(cases, dying, tmp_path, monkeypatch):
    case, filled, fill = cases("dense"), [], GaussianTiles.fill
    monkeypatch.setattr(GaussianTiles, "fill", lambda *x: filled.append(fill(*x)))

    def calls(**options):
        filled.clear()
        case.fit(**options)
        return len(filled)

    with dask.config.set(scheduler="sync"):
        unbroken = calls(work_dir=tmp_path / "unbroken")
        tiles = itertools.count()
        with dying(lambda _, path: "packed/c." in path and next(tiles) == 4):
            calls(work_dir=tmp_path / "broken")
        assert calls(work_dir=tmp_path / "broken") == unbroken - 4


def test_a_model_whose_saving_was_cut_off_does_not_load(cases, dying, tmp_path):
    model = cases("kmeans").model().fit(cases("kmeans").X)
    with dying(lambda number, _: number == 4):
        model.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_stops_the_run_and_keeps_its_work(cases, tmp_path, monkeypatch):
    case, open_file = cases("dense"), Path.open

    def full(path, *arguments):
        return open_file(Path("/dev/full") if "checkpoints" in path.parts else path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        with pytest.raises(OSError, match="is full") as raised:
            case.fit(work_dir=tmp_path)
    assert raised.value.errno == errno.ENOSPC
    (record,) = tmp_path.glob("affinity-*/zarr.json")
    written = record.stat().st_ino
    np.testing.assert_array_equal(case.fit(work_dir=tmp_path), case.labels)
    assert record.stat().st_ino == written
