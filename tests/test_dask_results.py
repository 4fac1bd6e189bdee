"""Dask inputs and results under a scheduler of its own process, and with query planning."""

import gc
import subprocess
import sys
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, Event

from distcluster import KMeans
from distcluster.engine.runtime import Runtime
from distcluster.engine.views import as_dask
from distcluster.io.source import open_dataset

VALUES = np.random.default_rng(0).normal(size=(9000, 5))

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    file = tmp_path_factory.mktemp("cluster") / "scheduler.json"
    common = ["--host=127.0.0.1", f"--scheduler-file={file}", "--no-dashboard"]
    common.append("--dashboard-address=127.0.0.1:0")
    roles = ["scheduler", "--port=0"], ["worker", "--nthreads=1", "--no-nanny"]
    processes = [subprocess.Popen([sys.executable, "-m", "dask", *x, *common]) for x in roles]
    try:
        with Client(scheduler_file=str(file), timeout=120) as client:
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def computed():
    """Rows that lie in a temporary store, as the workers wrote them."""
    with Runtime(memory_limit="1MB") as runtime:
        return open_dataset(da.from_array(VALUES, (4000, 5)) + 0, runtime).rows


def test_chunks_that_workers_wrote_last_as_long_as_their_rows(client, scratch):
    rows = computed()
    gc.collect()
    np.testing.assert_array_equal(rows.whole(), VALUES)


@pytest.mark.parametrize("submit", ["persist", "compute"])
def test_a_store_lasts_just_as_long_as_the_scheduler_needs_it(client, scratch, submit):
    result, go = as_dask("rows", computed())[::-1], Event(f"go-{submit}")
    busy = client.submit(go.wait, pure=False)  # The only thread is taken until the array has gone.
    result = getattr(client, submit)(result)
    gc.collect()
    go.set()
    assert busy.result()
    np.testing.assert_array_equal(result.result() if submit == "compute" else result, VALUES[::-1])
    del result
    gc.collect()
    for _ in range(200):
        if not any(scratch.iterdir()):
            break
        time.sleep(0.1)
    assert not any(scratch.iterdir())


def test_query_planning(tmp_path):
    program = """
import dask
dask.config.set({"array.query-planning": True})
import dask.array as da, numpy as np, pytest
from distcluster import KMeans, read

np.save("x.npy", X := np.arange(600.0).reshape(200, 3))
model, lazy = KMeans(2, random_state=0).fit(X), da.from_array(X, (70, 2)) + 0
expected = model.labels_
for source in ("x.npy", lazy):
    assert (model.fit(source).labels_.compute() == expected).all()
    assert (model.predict(source).compute() == expected).all()
    assert model.transform(source).compute().shape == (200, 2)
with pytest.raises(ValueError, match="query-planning"):
    model.fit(read(lazy, feature_dims=1))
"""
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()


def test_a_model_with_stored_labels_can_be_mapped_over_a_dask_frame(blobs):
    X = blobs()[0]
    model = KMeans(3, random_state=0).fit(da.from_array(X, 200))
    frame = dd.from_array(X, 200)
    labelled = frame.map_partitions(lambda x: x.assign(label=model.predict(x.to_numpy())))
    np.testing.assert_array_equal(labelled["label"].compute(), model.labels_)
