import numpy as np
import pytest

from distcluster import load
from distcluster.storage.zarr_rows import DamagedStoreError


def flip(path):
    raw = bytearray(path.read_bytes())
    raw[len(raw) // 2] ^= 1
    path.write_bytes(raw)


HARMS = {
    "deleted": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "emptied": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "flipped": flip,
}


@pytest.mark.slow
def test_damage_to_any_stage_is_rebuilt(case, tmp_path):
    case.fit(work_dir=tmp_path)
    rng = np.random.default_rng(0)
    for harm in HARMS.values():
        for stage in sorted(tmp_path.glob("*-*")):
            harm(rng.choice([stage / "zarr.json", *sorted(stage.rglob("c.*"))]))
        np.testing.assert_array_equal(case.fit(work_dir=tmp_path), case.labels)


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_tile_is_written_again(cases, tmp_path, harm, caplog):
    cases("dense").fit(work_dir=tmp_path)
    (tile,) = tmp_path.glob("affinity-*/packed/c.1.0")
    intact = tile.read_bytes()
    HARMS[harm](tile)
    cases("dense").fit(work_dir=tmp_path)
    assert tile.read_bytes() == intact
    assert str(tile) in caplog.text


@pytest.mark.usefixtures("every_checkpoint")
def test_a_damaged_checkpoint_gives_way_to_the_one_before(cases, dying, tmp_path):
    case = cases("dense")
    with dying(lambda _, path: "checkpoints/000000003" in path):
        case.fit(work_dir=tmp_path)
    (chunk,) = tmp_path.glob("eigenvectors-*/checkpoints/000000002/columns/0/c.0.0")
    flip(chunk)
    np.testing.assert_array_equal(case.fit(work_dir=tmp_path), case.labels)


@pytest.mark.parametrize("harm", HARMS)
def test_damage_to_a_saved_model_is_reported(cases, tmp_path, harm):
    case = cases("kmeans")
    model = case.model().fit(case.X)
    for number, part in enumerate(["labels/c.1", "model/fitted/cluster_centers_/c.0.0"]):
        model.save(path := tmp_path / str(number))
        HARMS[harm](path / part)
        with pytest.raises(DamagedStoreError, match=part):
            load(path)


def test_an_affinity_whose_store_is_gone_does_not_read_as_zeros(cases, tmp_path):
    model = cases("dense").model(work_dir=tmp_path).fit(cases("dense").X)
    next(tmp_path.glob("affinity-*/packed/c.2.0")).unlink()
    with pytest.raises(DamagedStoreError, match="missing"):
        model.affinity_matrix_.sum().compute()
