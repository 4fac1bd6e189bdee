"""Fill values and chunks that were never written do not become data."""

import pickle

import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr

from distcluster import KMeans, read
from distcluster.io.source import open_dataset

COUNTS = np.arange(1, 121, dtype=np.int16).reshape(40, 3)
GAPPED = np.where(np.arange(40)[:, None] // 10 == 2, np.nan, COUNTS)
ZEROED = np.nan_to_num(GAPPED)


def unfinished(array):
    array[:20], array[30:] = COUNTS[:20], COUNTS[30:]
    return array


def unfinished_zarr(store, dtype="i2", **layout):
    layout = {"shape": (40, 3), "chunks": (10, 3), "dtype": dtype, **layout}
    return unfinished(zarr.create_array(store, **layout))


@pytest.fixture
def values(opened):
    return lambda source, **options: opened(source, **options).rows.whole()


@pytest.mark.parametrize("name", ["2.zarr", "3.zarr", "x.nc"])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_attributes_are_applied_on_every_path(values, tmp_path, name, dtype):
    attributes = {"_FillValue": 7, "scale_factor": 0.5, "add_offset": 3.0}
    cube, path = xr.DataArray(COUNTS.astype(dtype), attrs=attributes, name="x"), tmp_path / name
    if name == "x.nc":
        cube.to_netcdf(path)
    else:
        cube.to_zarr(path, zarr_format=int(name[0]), consolidated=False)
    plain = read(path, format="hdf5" if name == "x.nc" else None)
    for source in (cube, plain, read(plain, feature_dims=1), read(path, feature_dims="dim_1")):
        np.testing.assert_array_equal(values(source), np.where(COUNTS == 7, np.nan, COUNTS / 2 + 3))


def test_odd_attributes(values):
    stored = zarr.create_array({}, data=np.float32([[-9999.9, 1, 2, 3]]))
    stored.attrs.update({"_FillValue": "-9999.9", "missing_value": [1, 2]})
    np.testing.assert_array_equal(values(stored), [[np.nan, np.nan, np.nan, 3]])
    stored = zarr.create_array({}, data=np.int8([[-1, -2, 3]]))
    stored.attrs.update({"_FillValue": -1, "_Unsigned": "true", "missing_value": "n/a"})
    np.testing.assert_array_equal(values(stored), [[np.nan, 254, 3]])
    stored.attrs["scale_factor"] = [1, 2, 3]
    with pytest.raises(ValueError, match="scale_factor must be one number"):
        values(stored)


def test_a_dask_view_is_not_scaled(values):
    stored = zarr.create_array({}, data=COUNTS, attributes={"_FillValue": 7, "scale_factor": 2})
    for options in ({}, {"feature_dims": 1}):
        found = values(da.from_zarr(stored), **options)
        np.testing.assert_array_equal(found, np.where(COUNTS == 7, np.nan, COUNTS))


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize(("dtype", "scale"), [("f4", None), ("i2", None), ("i2", 0.5)])
def test_unwritten_netcdf_cells_are_missing(values, tmp_path, form, dtype, scale):
    with netCDF4.Dataset(path := tmp_path / "x.nc", "w", format=form) as file:
        dims = [file.createDimension(*x) for x in (("row", 40), ("band", 3))]
        variable = file.createVariable("x", dtype, dims)
        variable.setncatts({"scale_factor": scale} if scale else {})
        variable[:20], variable[30:] = COUNTS[:20], COUNTS[30:]
    sources = [read(path, feature_dims="band"), xr.load_dataarray(path)]
    for source in sources + [read(path, format="hdf5")] * (form == "NETCDF4"):
        np.testing.assert_array_equal(values(source), GAPPED)


@pytest.mark.parametrize(
    "layout", [{"chunks": (10, 2)}, {"chunks": (5, 3), "compression": "gzip"}, {"fillvalue": -1}]
)
def test_unwritten_hdf5_storage_is_missing(values, tmp_path, layout):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        dataset = unfinished(file.create_dataset("x", (40, 3), "i2", **layout))
        np.testing.assert_array_equal(values(dataset), GAPPED)
        stored = dataset[:]
        file.create_dataset("untouched", (4, 3), "f4")
    for options in ({}, {"feature_dims": 1}):
        np.testing.assert_array_equal(values(path, key="x", **options), GAPPED)
        np.testing.assert_array_equal(values(path, key="x", fill_absent=True, **options), stored)
        assert np.isnan(values(path, key="untouched", **options)).all()


def test_a_virtual_dataset_needs_its_sources(values, tmp_path):
    layout = h5py.VirtualLayout((40, 3), "i2")
    for i in range(4):
        with h5py.File(tmp_path / f"{i}.h5", "w") as file:
            file["x"] = COUNTS[10 * i : 10 * i + 10]
        layout[10 * i : 10 * i + 10] = h5py.VirtualSource(f"{i}.h5", "x", (10, 3))
    with h5py.File(path := tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    np.testing.assert_array_equal(values(path), COUNTS)
    (tmp_path / "2.h5").unlink()
    with pytest.raises(ValueError, match=r"2\.h5 is missing.*--fill-absent"):
        values(path)
    np.testing.assert_array_equal(values(path, fill_absent=True), ZEROED)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"compressors": None},
        {"zarr_format": 2},
        {
            "zarr_format": 2,
            "order": "F",
            "fill_value": None,
            "config": {"write_empty_chunks": True},
        },
        {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
        {"shards": (10, 3), "chunks": (5, 3)},
        {"shards": (30, 6), "compressors": None},
        {"shards": {"shape": (40, 3), "index_location": "start"}},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
def test_absent_zarr_chunks_are_missing(opened, values, tmp_path, layout, dtype):
    unfinished_zarr(tmp_path / "x", dtype, **layout)
    for source in (tmp_path / "x", unfinished_zarr({}, dtype, **layout)):
        dataset = opened(source)
        assert "([20:" in dataset.notes[0]
        assert "--fill-absent" in dataset.notes[0]
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(dataset.rows)).whole(), GAPPED)
        np.testing.assert_array_equal(values(source, fill_absent=True), ZEROED)


def test_absent_chunks_are_found_in_nested_shards(values):
    inner = zarr.codecs.ShardingCodec(chunk_shape=(10, 3))
    nested = {"shards": (40, 3), "chunks": (20, 3), "serializer": inner, "compressors": None}
    np.testing.assert_array_equal(values(unfinished_zarr({}, **nested)), GAPPED)


def test_absent_chunks_are_found_in_shards_of_unequal_sizes(opened):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        dataset = opened(unfinished_zarr({}, shards=[[10, 30], [3]]))
    assert "1 of its 4 chunks ([20:30, 0:3])" in dataset.notes[0]
    np.testing.assert_array_equal(dataset.rows.whole(), GAPPED)


def test_a_netcdf_file_that_is_cut_short_is_refused(values, tmp_path):
    xr.DataArray(ZEROED).to_netcdf(path := tmp_path / "x.nc", format="NETCDF3_CLASSIC")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="cut short"):
        values(path, feature_dims=1)


def test_stored_zeros_are_data(opened):
    stored = zarr.create_array({}, data=ZEROED, chunks=(10, 3), config={"write_empty_chunks": True})
    assert opened(stored).notes == []
    np.testing.assert_array_equal(opened(stored).rows.whole(), ZEROED)


def test_chunks_that_are_copied_keep_their_gaps(tight, X, tmp_path):
    X[:, 1] = 0
    zarr.create_array(tmp_path / "x", data=X, chunks=(9000, 1))
    found = open_dataset(tmp_path / "x", tight).rows.whole()
    np.testing.assert_array_equal(found, np.where(X == 0, np.nan, X))


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_absent_chunks_are_missing_through_dask_and_xarray(values, tmp_path, dtype):
    zarr.open_group(path := tmp_path / "g.zarr")
    stored = unfinished_zarr(path / "x", dtype, dimension_names=["row", "band"])
    view = da.from_zarr(stored)
    cubes = [xr.open_zarr(path, consolidated=False, chunks=x)["x"] for x in (None, {})]
    sources = [view, view.T.rechunk(7).T * 1, da.from_zarr(stored, inline_array=True), *cubes]
    sources += [read(x, feature_dims=1) for x in (view, path)] + [read(path, feature_dims="band")]
    for source in sources:
        np.testing.assert_array_equal(values(source), GAPPED)
        np.testing.assert_array_equal(values(source, fill_absent=True), ZEROED)
    np.testing.assert_array_equal(values(view[:20]), COUNTS[:20])
    with pytest.raises(ValueError, match=r"--fill-absent.*cannot be followed"):
        values(view > 5)


def test_rows_of_absent_chunks_are_skipped_or_refused(tmp_path):
    view = da.from_zarr(unfinished_zarr(tmp_path / "x"))
    model = KMeans(2, missing="skip", random_state=0).fit(tmp_path / "x")
    for labels in (model.labels_, *map(model.predict, (tmp_path / "x", view, view[:, :] + 0))):
        np.testing.assert_array_equal(labels == -1, np.isnan(GAPPED[:, 0]))
    with pytest.raises(ValueError, match=r"missing='skip'.*\[20:30, 0:3\].*--fill-absent"):
        model.set_params(missing="error").predict(view).compute()
    with pytest.raises(ValueError, match=r"graph cannot have missing values.*--fill-absent"):
        model.fit(read(tmp_path / "x", graph=True))


@pytest.mark.parametrize("lost", [None, "data/c/7", "indices/c/7", "indptr/c/0", "indptr/c/10"])
def test_a_csr_group_may_lack_only_chunks_of_zeros(values, tmp_path, lost):
    dense = COUNTS * 1.0
    dense[:6], dense[6:16, 1:] = 0, 0  # The first chunk of indptr and of indices is all zeros.
    dense[:6] = COUNTS[:6] * (lost == "indptr/c/0")
    matrix, group = sp.csr_array(dense), zarr.open_group(tmp_path / "g")
    group.attrs.update({"encoding-type": "csr_matrix", "shape": dense.shape})
    for part in ("data", "indices", "indptr"):
        group.create_array(part, data=getattr(matrix, part), chunks=(4,))
    if lost is None:
        np.testing.assert_array_equal(values(group).toarray(), dense)
        return
    (tmp_path / "g" / lost).unlink()
    if lost.startswith("data"):
        assert np.isnan(values(group).data).sum() == 4
        return
    with pytest.raises(ValueError, match="damaged"):
        values(group)
