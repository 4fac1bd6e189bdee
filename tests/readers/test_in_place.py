"""Arrays that are read where they lie: on servers, and while they change."""

import functools
import http.server
import shutil
import threading

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

from distcluster import KMeans


class Unlisted(http.server.SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path):
    handler = functools.partial(Unlisted, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_server_that_lists_nothing(opened, X, tmp_path, site, zarr_format):
    cube, path = xr.Dataset({"x": (("row", "band"), X[:30])}), tmp_path / "c.zarr"
    cube.to_zarr(path, zarr_format=zarr_format, consolidated=True)
    array = zarr.open_array(path / "x")
    array.resize((90, 5))  # The consolidated metadata is now stale, and the last chunk is absent.
    array[30:60], X[60:] = X[30:60], np.nan
    for options in ({}, {"key": "x"}, {"feature_dims": "band"}):
        np.testing.assert_array_equal(opened(f"{site}/c.zarr", **options).rows.whole(), X[:90])
    assert "lacks 1 of its 3 chunks" in opened(f"{site}/c.zarr").notes[0]
    cube.to_zarr(tmp_path / "d.zarr", zarr_format=zarr_format, consolidated=False)
    with pytest.raises(ValueError, match="lists no folders"):
        opened(f"{site}/d.zarr")


def write(path, values):
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset(
                "x", data=values, compression="gzip" if "zip" in path.stem else None
            )
    else:
        layout = {"chunks": (50, 5), "shards": (100, 5) if "shard" in path.stem else None}
        zarr.open_group(path, mode="w").create_array("x", data=values, **layout)


@pytest.mark.parametrize("name", ["x.npy", "x.h5", "zipped.h5", "x.zarr", "shards.zarr"])
@pytest.mark.parametrize("change", ["rewritten", "shortened", "removed"])
def test_lazy_labels_fail_once_their_source_has_changed(X, tmp_path, name, change):
    write(path := tmp_path / name, X[:200])
    model = KMeans(2, random_state=0).fit(X[:200])
    labels = model.predict(path)
    np.testing.assert_array_equal(labels, model.labels_)
    if change == "removed":
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    else:
        write(path, X[200 : 400 if change == "rewritten" else 250])
    with pytest.raises(OSError, match=f"{name} has changed"):
        labels.compute()


def test_rows_that_are_appended_to_zarr_change_no_result(opened, X, tmp_path):
    stored = zarr.create_array(tmp_path / "x", data=X[:100], chunks=(50, 5))
    rows = opened(tmp_path / "x").rows
    stored.append(X[100:200])
    np.testing.assert_array_equal(rows.whole(), X[:100])


def test_a_change_on_a_server_is_seen(opened, X, tmp_path, site):
    stored = zarr.create_array(tmp_path / "x.zarr", data=X[:100], compressors=None)
    rows = opened(f"{site}/x.zarr").rows
    np.testing.assert_array_equal(rows.whole(), X[:100])
    stored[:] = 0
    with pytest.raises(OSError, match="has changed"):
        rows.whole()
