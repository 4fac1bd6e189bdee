"""A cluster that cannot work is made to, or is given up on with the reason."""

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

from distcluster import KMeans

QUIET = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "protocol": "tcp",
    "processes": False,
}


@pytest.fixture
def X(blobs):
    return blobs(9000)[0]


def test_an_adaptive_cluster_is_made_to_start_a_worker(X):
    expected = KMeans(3, random_state=0).fit_predict(X)
    with LocalCluster(n_workers=0, **QUIET) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        np.testing.assert_array_equal(KMeans(3, random_state=0).fit_predict(X), expected)


def test_a_cluster_that_gets_no_worker_is_given_up_on(X):
    with (
        LocalCluster(n_workers=0, **QUIET) as cluster,
        Client(cluster),
        dask.config.set({"distcluster.no-workers": "200ms"}),
        pytest.raises(OSError, match="no workers"),
    ):
        KMeans(3).fit(X)


def test_workers_that_stay_paused_end_the_fit(X, monkeypatch):
    monkeypatch.setattr("distcluster.engine.cluster.STALL_SECONDS", 0.5)
    with (
        LocalCluster(n_workers=1, memory_limit="50MB", **QUIET) as cluster,
        Client(cluster),
        pytest.raises(OSError, match="paused workers that are near their memory limit"),
    ):
        KMeans(3).fit(X)
