"""One seed gives one result, to the bit, however the work is shared out."""

import functools
from concurrent.futures import ProcessPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from distcluster import GaussianMixture, KMeans, SpectralClustering, SpectralEmbedding

# Each input makes three blocks or more, or ten tiles.
CASES = {
    "k-means": (KMeans, "tall", {}),
    "lloyd": (KMeans, "tall", {"init": "random", "n_init": 2, "max_iter": 4}),
    "many centres": (KMeans, "tall", {"n_clusters": 300}),
    "capped": (KMeans, "tall", {"n_clusters": 5, "max_cluster_size": 5500}),
    "sparse cosine": (KMeans, "sparse", {"metric": "cosine"}),
    "prepared": (KMeans, "gaps", {"missing": "skip", "standardize": True, "pca": 3}),
    **{
        kind: (GaussianMixture, "tall", {"covariance_type": kind})
        for kind in ("full", "tied", "diag", "spherical")
    },
    "rbf": (SpectralClustering, "short", {"affinity": "rbf"}),
    "recomputed": (SpectralClustering, "short", {"gamma": 0.1, "store_affinity": False}),
    "function": (SpectralClustering, "short", {"affinity": rbf_kernel}),
    "power": (
        SpectralClustering,
        "short",
        {"gamma": 0.1, "eigen_solver": "power", "n_power_iter": 1},
    ),
    "matrix": (SpectralClustering, "matrix", {"affinity": "precomputed"}),
    "neighbours": (SpectralClustering, "medium", {"n_neighbors": 8}),
    "graph": (SpectralClustering, "graph", {"affinity": "precomputed"}),
    "communities": (SpectralClustering, "graph", {"affinity": "precomputed", "n_clusters": 90}),
    "auto": (SpectralClustering, "medium", {"n_clusters": "auto", "max_clusters": 5}),
    "landmarks": (SpectralClustering, "tall", {"affinity": "landmarks", "n_landmarks": 100}),
    "gmm labels": (SpectralClustering, "medium", {"affinity": "landmarks", "assign_labels": "gmm"}),
    "embedding": (SpectralEmbedding, "short", {"affinity": "rbf"}),
}
RESULTS = ["labels_", "embedding_", "eigenvalues_", "cluster_centers_", "covariances_", "history_"]


@pytest.fixture(scope="module")
def inputs(blobs, planted):
    X = blobs(26_000, apart=5)[0].astype(np.float32)
    return {
        "tall": X,
        "medium": X[:8300, :3],
        "short": X[:1600],
        "sparse": sp.csr_array(X * (X > 0)),
        "gaps": np.where(X > 6, np.nan, X),
        "matrix": rbf_kernel(X[:1600], gamma=0.1),
        "graph": planted(9000)[0],
    }


def results(case, X, **options):
    estimator, _, settings = CASES[case]
    model = estimator(3, random_state=0, **options).set_params(**settings).fit(X)
    found = {name: getattr(model, name) for name in RESULTS if hasattr(model, name)}
    if hasattr(model, "predict") and settings.get("affinity") != "precomputed":
        found["predictions"] = model.predict(X)
    return {name: np.asarray(value) for name, value in found.items()}


@pytest.fixture(scope="module")
def on_one_thread(inputs):
    @functools.cache
    def on_one_thread(case):
        with dask.config.set(scheduler="synchronous"):
            return results(case, inputs[CASES[case][1]])

    return on_one_thread


@pytest.fixture(scope="module")
def on_processes():
    with ProcessPoolExecutor(2) as pool:
        yield functools.partial(dask.config.set, scheduler="processes", pool=pool, num_workers=2)


@pytest.mark.parametrize("way", ["two threads", "little memory", "chunks", "cluster", "processes"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_results_are_those_of_one_thread(inputs, on_one_thread, request, tmp_path, case, way):
    X, expected = inputs[CASES[case][1]], on_one_thread(case)
    options = {"memory_limit": "1MB"} if way == "little memory" else {}
    if way == "chunks":
        X = da.from_array(X, ((1, 0, 700, X.shape[0] - 701), (1, X.shape[1] - 1)), asarray=False)
    if way == "cluster" and not sp.issparse(X):
        X = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(1500, X.shape[1]))
    threads = functools.partial(dask.config.set, scheduler="threads", num_workers=2)
    fixture = {"cluster": "on_cluster", "processes": "on_processes"}.get(way)
    with (request.getfixturevalue(fixture) if fixture else threads)():
        for name, found in results(case, X, **options).items():
            assert_array_equal(found, expected[name], err_msg=name)


@pytest.mark.parametrize(
    "case",
    ["k-means", "many centres", "full", "rbf", "neighbours", "graph", "communities", "landmarks"],
)
def test_loops_that_are_shared_out_give_the_result_of_one_task(
    inputs, on_one_thread, on_cluster, monkeypatch, case
):
    expected = on_one_thread(case)
    monkeypatch.setattr("distcluster.engine.passes.LONG_PASS", 1e6)
    with on_cluster():
        for name, found in results(case, inputs[CASES[case][1]]).items():
            assert_array_equal(found, expected[name], err_msg=name)


def test_a_large_array_in_memory_reaches_workers_with_its_weights(blobs, on_cluster):
    X, _ = blobs(40_000, 16)
    expected = KMeans(3, random_state=0).fit(X, sample_weight=abs(X[:, 0]))
    with on_cluster():
        model = KMeans(3, random_state=0).fit(X, sample_weight=abs(X[:, 0]))
    assert_array_equal(model.labels_, expected.labels_, strict=True)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


def test_a_client_that_is_not_the_default_serves_too(inputs, on_one_thread, on_cluster):
    expected = on_one_thread("k-means")
    with on_cluster(set_as_default=False) as client, dask.config.set(scheduler=client):
        before = client.run_on_scheduler(transitions)
        assert_array_equal(results("k-means", inputs["tall"])["labels_"], expected["labels_"])
        assert client.run_on_scheduler(transitions) > before


def transitions(dask_scheduler):
    return dask_scheduler.transition_counter
