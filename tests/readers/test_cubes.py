import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr

from distcluster.storage.rows import MemoryRows

VALUES = np.random.default_rng(4).integers(0, 100, (3, 20, 30)).astype(np.int16)
ROWS = VALUES.reshape(3, -1).T


@pytest.fixture
def cube():
    coords = {"band": list("rgb"), "y": np.arange(20) / 2, "x": np.arange(30) + 100}
    return xr.DataArray(VALUES, coords, name="light")


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr("distcluster.io.arrays.cubes.SLAB_VALUES", 700)


@pytest.mark.parametrize("chunks", [None, {"band": 1, "y": 9, "x": 16}])
def test_labels_come_back_as_a_map(opened, runtime, assert_rows, cube, chunks):
    dataset = opened(cube.chunk(chunks) if chunks else cube, feature_dims="band")
    assert_rows(dataset.rows, ROWS)
    labels = dataset.present("label", MemoryRows(ROWS[:, 1]), runtime)
    assert (labels.chunks is None) == (chunks is None)
    xr.testing.assert_equal(labels, cube.sel(band="g", drop=True))
    assert dataset.present("embedding", MemoryRows(ROWS), runtime).shape == (20, 30, 3)


def test_plain_arrays_take_axes(opened, runtime, assert_rows, tmp_path):
    np.save(tmp_path / "c.npy", VALUES)
    np.savez(tmp_path / "c.npz", VALUES)
    zarr.create_array(tmp_path / "c.zarr", data=VALUES, chunks=(1, 9, 16))
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file["c"] = VALUES
    for source in (VALUES, da.from_array(VALUES, 11), *tmp_path.iterdir()):
        dataset = opened(source, feature_dims=0)
        assert_rows(dataset.rows, ROWS)
        labels = dataset.present("label", MemoryRows(ROWS[:, 0]), runtime)
        np.testing.assert_array_equal(labels, VALUES[0])
    assert_rows(opened(VALUES, feature_dims=[1, -1]).rows, VALUES.reshape(3, -1))


def test_variables_are_features_matched_by_name(opened, assert_rows, cube):
    variables = cube.to_dataset("band")
    assert opened(variables).feature_names == list("rgb")
    assert_rows(opened(variables, list("bgr")).rows, ROWS[:, ::-1])


def test_no_data_values_and_scaling_are_decoded(opened, cube, tmp_path):
    packed = cube.assign_attrs(_FillValue=7, scale_factor=0.5).drop_vars("band")
    packed.to_zarr(tmp_path / "c.zarr", zarr_format=2)
    packed.to_netcdf(tmp_path / "c.nc", engine="scipy")
    for source in (packed, *tmp_path.iterdir()):
        rows = opened(source, feature_dims="band").rows.whole()
        np.testing.assert_array_equal(rows, np.where(ROWS == 7, np.nan, ROWS / 2))


def test_bands_are_matched_by_name(opened, assert_rows, cube):
    assert opened(cube, feature_dims="band").feature_names == list("rgb")
    mixed = cube.sel(band=list("gbr")).transpose("y", "band", "x")
    for source in (mixed, mixed.chunk(7)):
        assert_rows(opened(source, list("rgb"), feature_dims="band").rows, ROWS)
        assert_rows(opened(source, list("br"), feature_dims="band").rows, ROWS[:, [2, 0]])
    assert_rows(opened(mixed.to_dataset("band"), list("rgb")).rows, ROWS)
    assert_rows(opened(mixed.isel(y=0).T, list("rgb")).rows, ROWS[:30])
    with pytest.raises(ValueError, match=r"lacks 'nir'.*'g', 'b', 'r'"):
        opened(mixed, ["r", "g", "nir"], feature_dims="band")
    with pytest.raises(ValueError, match="repeated"):
        opened(cube.assign_coords(band=list("rgg")), list("gr"), feature_dims="band")


def test_bands_go_by_position_if_either_side_has_no_names(opened, assert_rows, cube):
    assert_rows(opened(cube.drop_vars("band"), list("bgr"), feature_dims="band").rows, ROWS)
    assert_rows(opened(cube[::-1], feature_dims="band").rows, ROWS[:, ::-1])


def test_several_dimensions_and_variables_are_matched(opened, assert_rows, cube):
    both = xr.Dataset({"day": cube, "night": -cube}).drop_vars("x")
    fitted = opened(both, feature_dims=["band", "x"])
    assert fitted.feature_names[91] == "night: band=r, x=1"
    other = both[["night", "day"]].isel(band=[2, 0, 1]).transpose("x", "y", "band")
    other["height"] = "y", np.ones(20)
    rows = opened(other, fitted.feature_names, feature_dims=["x", "band"]).rows
    assert_rows(rows, fitted.rows.whole())


@pytest.mark.parametrize("dims", [None, "time"])
def test_the_error_lists_the_dimensions(opened, cube, dims):
    with pytest.raises(ValueError, match="'band', 'y', 'x'"):
        opened(cube, feature_dims=dims)


@pytest.mark.parametrize("axis", [0, 1])
def test_either_axis_of_a_sparse_file_can_hold_the_features(opened, tmp_path, axis):
    matrix = sp.random_array((50, 4), density=0.5, format="csr", rng=0)
    sp.save_npz(path := tmp_path / "x.npz", matrix)
    rows = opened(path, feature_dims=axis).rows.whole()
    np.testing.assert_array_equal(rows.toarray(), np.moveaxis(matrix.toarray(), axis, 1))
