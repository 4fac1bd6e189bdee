"""Whichever request to a web server fails, the same rows are read."""

import http.server
import itertools
import re
import socket
import threading

import dask
import h5py
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
import zarr

from distcluster.engine.runtime import Runtime
from distcluster.io.source import open_dataset, read
from distcluster.storage.outage import OutageError, Patience

X = np.random.default_rng(0).normal(size=(300, 3)).round(3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["X"] = X


def write_geotiff(path):
    grid = {"crs": "EPSG:4326", "transform": rasterio.Affine.scale(2, -2)}
    with rasterio.open(path, "w", "GTiff", 20, 15, 3, dtype=X.dtype, **grid) as scene:
        scene.write(X.T.reshape(3, 15, 20))


WRITERS = {
    "X.tif": write_geotiff,
    "X.csv": lambda path: FRAME.to_csv(path, index=False),
    "X.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "X.csv.zip": lambda path: FRAME.to_csv(path, index=False),
    "X.parquet": FRAME.to_parquet,
    "X.npy": lambda path: np.save(path, X),
    "X.npz": lambda path: np.savez(path, X),
    "X.h5": write_hdf5,
    "X.zarr": lambda path: zarr.create_array(path, data=X, chunks=(150, 3)),
    "unnamed": lambda path: zarr.create_array(path, data=X, chunks=(150, 3)),
    "cube.zarr": lambda path: xr.Dataset({"X": (("i", "band"), X)}).to_zarr(path, zarr_format=2),
}


class Handler(http.server.BaseHTTPRequestHandler):
    """Fails two requests in a row, since the client itself repeats some once."""

    def do_GET(self):
        server, path = self.server, self.server.folder / self.path.lstrip("/")
        fault = server.fault if next(server.count) - server.failing in (0, 1) else None
        server.faults += fault is not None
        if fault == "drop":
            return
        if isinstance(fault, int) or not path.is_file():
            self.send_error(fault if isinstance(fault, int) else 404)
            return
        body = path.read_bytes()
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            body = body[int(asked[1]) : int(asked[2]) + 1]
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    pause = Patience.pause
    monkeypatch.setattr(Patience, "pause", lambda self, cause: pause(self, cause) / 1000)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.url = tmp_path, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def rows_at(url):
    source = read(url, feature_dims="band" if "cube" in url else None)
    with Runtime() as runtime:
        return open_dataset(source, runtime).rows.whole()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.slow
def test_any_request_may_fail(server, tmp_path, name, caplog):
    WRITERS[name](tmp_path / name)
    faults = itertools.cycle([503, "drop", 429])
    for server.failing in itertools.count(step=7 if name == "X.tif" else 1):  # GDAL asks a lot.
        for server.fault in ("cut", next(faults)):
            server.count, server.faults = itertools.count(), 0
            np.testing.assert_array_equal(rows_at(f"{server.url}/{name}"), X)
        if not server.faults:
            break
    assert server.failing > 1
    assert "fsspec.http" not in {record.name for record in caplog.records}  # It logs whole URLs.


def test_an_archive_on_a_server_is_retried_without_logging_its_url(server, tmp_path, caplog):
    FRAME.to_csv(tmp_path / "X.csv.zip", index=False)
    server.fault, server.failing, server.faults, server.count = 503, 0, 0, itertools.count()
    np.testing.assert_array_equal(rows_at(f"zip://X.csv::{server.url}/X.csv.zip"), X)
    assert server.url not in caplog.text


@pytest.mark.parametrize(("status", "message"), [(404, "does not exist"), (403, "403")])
def test_a_lasting_answer_is_reported_as_it_is(server, status, message):
    server.fault, server.failing, server.faults, server.count = status, 0, 0, itertools.repeat(0)
    with pytest.raises(OSError, match=message):
        rows_at(f"{server.url}/X.csv")


def test_a_server_that_is_down_is_not_taken_for_an_absent_file():
    with socket.socket() as closed, dask.config.set({"distcluster.outage": 0}):
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(OutageError, match=r"X\.csv: .*out of reach"):
            rows_at(f"http://127.0.0.1:{closed.getsockname()[1]}/X.csv")
