import gc
import pickle
import time

import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

from distcluster import GaussianMixture, KMeans, SpectralClustering

AFFINITIES = ["rbf", "nearest_neighbors", "landmarks"]
MODELS = {
    "k-means": KMeans(3),
    "mixture": GaussianMixture(3),
    **{affinity: SpectralClustering(3, affinity=affinity) for affinity in AFFINITIES},
}
SPECTRAL_CHANGES = [
    {"n_clusters": 2},
    {"embedding": "plain"},
    {"n_components": 2},
    {"eigen_tol": 1e-4},
    {"eigen_solver": "power", "n_power_iter": 1},
    {"assign_labels": "gmm"},
]
CHANGES = {
    "k-means": [{"n_clusters": 4}, {"init": "random"}, {"metric": "cosine"}, {"pca": 2}],
    "mixture": [{"covariance_type": "diag"}, {"reg_covar": 0.5}, {"tol": 1e-7}, {"n_init": 3}],
    "rbf": [*SPECTRAL_CHANGES, {"gamma": 0.1}, {"standardize": True}],
    "nearest_neighbors": [*SPECTRAL_CHANGES, {"n_neighbors": 8}],
    "landmarks": [*SPECTRAL_CHANGES, {"n_landmarks": 50}],
}


@pytest.fixture
def X(blobs):
    return blobs(apart=4)[0]


def assert_as_if_fresh(model, X, **arguments):
    fresh = clone(model).set_params(work_dir=None).fit(X, **arguments)
    assert_array_equal(model.fit_predict(X, **arguments), fresh.fit_predict(X, **arguments))
    assert model.history_ == fresh.history_


def files(folder):
    gc.collect()
    return {path: path.stat().st_mtime_ns for path in folder.rglob("c.*")}


@pytest.mark.parametrize("name", MODELS)
def test_the_same_fit_reuses_its_stages_and_its_seed(X, tmp_path, name):
    first = clone(MODELS[name]).set_params(work_dir=tmp_path).fit(X)
    stages = {path: files(path) for path in tmp_path.glob("*-*")}
    second = clone(first).fit(da.from_array(X, 77))
    assert any(stages.values())
    assert {path: files(path) for path in tmp_path.glob("*-*")} == stages
    assert (second.seed_, second.history_) == (first.seed_, first.history_)
    assert_array_equal(second.predict(X), first.predict(X))


@pytest.mark.parametrize("affinity", AFFINITIES)
def test_another_k_and_seed_reuse_the_affinity(X, tmp_path, affinity):
    for k in (2, 3):
        SpectralClustering(k, affinity=affinity, random_state=k, work_dir=tmp_path).fit(X)
    assert len(list(tmp_path.glob("affinity-*"))) == 1


@pytest.mark.parametrize(
    ("name", "change"), [(name, x) for name in MODELS for x in CHANGES[name]], ids=str
)
@pytest.mark.slow
def test_a_changed_setting_never_gets_a_stale_result(X, tmp_path, name, change):
    model = clone(MODELS[name]).set_params(work_dir=tmp_path, random_state=0).fit(X)
    assert_as_if_fresh(model.set_params(**change), X)


@pytest.mark.parametrize("name", MODELS)
def test_data_changed_in_place_never_get_a_stale_result(X, tmp_path, name):
    stored = zarr.create_array(tmp_path / "X.zarr", data=X)
    model = clone(MODELS[name]).set_params(work_dir=tmp_path / "work", random_state=0).fit(stored)
    stored[-1] = -X[-1]
    assert_as_if_fresh(model, stored)


@pytest.mark.parametrize("name", ["k-means", "mixture"])
def test_changed_weights_never_get_a_stale_result(X, tmp_path, name):
    model = clone(MODELS[name]).set_params(work_dir=tmp_path, random_state=0)
    assert_as_if_fresh(model.fit(X, sample_weight=X[:, 0] ** 2), X, sample_weight=X[:, 1] ** 2)


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_a_changed_matrix_never_gets_a_stale_result(planted, tmp_path, form):
    old, new = (W if form == "sparse" else W.toarray() for W, _ in (planted(), planted(seed=1)))
    model = SpectralClustering(3, affinity="precomputed", random_state=0, work_dir=tmp_path)
    assert_as_if_fresh(model.fit(old), new)


def test_a_changed_function_never_gets_a_stale_result(X, tmp_path):
    model = SpectralClustering(3, random_state=0, work_dir=tmp_path)
    for gamma in (0.1, 0.3):
        model.set_params(affinity=lambda a, b, gamma=gamma: rbf_kernel(a, b, gamma))
        assert_as_if_fresh(model, X)


@pytest.mark.parametrize("name", ["k-means", "mixture"])
def test_a_small_fit_leaves_nothing_behind(X, scratch, name):
    model = clone(MODELS[name]).fit(X)
    assert model.converged_
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("affinity", AFFINITIES)
@pytest.mark.parametrize("reader", ["matrix", "labels", "predictions"])
def test_a_temporary_store_lives_exactly_as_long_as_its_readers(blobs, scratch, affinity, reader):
    X = da.from_array(blobs(1500, apart=5)[0], 400)
    model = SpectralClustering(3, affinity=affinity, memory_limit="1MB", random_state=0).fit(X)
    views = {"matrix": model.affinity_matrix_[:9], "labels": model.labels_}
    view = (views | {"predictions": model.predict(X)})[reader]
    expected = view.compute()
    del model, views
    gc.collect()
    assert abs(view.compute() - expected).max() == 0
    del view
    gc.collect()
    assert not list(scratch.iterdir())


def test_a_failed_fit_leaves_nothing_behind(X, scratch):
    W = rbf_kernel(X)
    W[-1, -2] = -1
    with pytest.raises(ValueError, match="never negative"):
        SpectralClustering(3, affinity="precomputed").fit(W)
    for _ in range(50):  # One of Dask's threads may not yet have let go of its last task.
        gc.collect()
        if not any(scratch.iterdir()):
            break
        time.sleep(0.1)
    assert not list(scratch.iterdir())


def test_a_refit_frees_the_last_affinity_without_waiting_for_the_collector(X, scratch):
    model = SpectralClustering(3, affinity="rbf", random_state=0)
    gc.disable()
    try:
        model.fit(X).fit(X).fit(X)
        assert len(list(scratch.iterdir())) == 1
    finally:
        gc.enable()


@pytest.mark.parametrize("affinity", AFFINITIES)
@pytest.mark.parametrize("memory_limit", [None, "1MB"])
def test_a_pickled_model_predicts_after_the_original_is_gone(blobs, affinity, memory_limit):
    X, _ = blobs(3000 if memory_limit else 600, apart=5)
    model = SpectralClustering(3, affinity=affinity, memory_limit=memory_limit, random_state=0)
    labels, pickled = np.array(model.fit_predict(X)), pickle.dumps(model)
    del model
    gc.collect()
    assert_array_equal(pickle.loads(pickled).predict(X), labels)
