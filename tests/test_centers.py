"""What people do next with the centres of k-means."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import is_valid_linkage, ward
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from distcluster import GaussianMixture, KMeans, load

FORMS = {
    "array": lambda X: X,
    "sparse": sp.csr_array,
    "dask": lambda X: da.from_array(X, (777, -1)),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


@pytest.fixture(scope="module")
def X():
    """Uneven groups, and so many zeros that sparse rows stay sparse."""
    rng = np.random.default_rng(0)
    groups = rng.choice(12, 9000, p=np.arange(1, 13) ** 2 / 650)
    X = 3 * rng.standard_normal((12, 6))[groups] + rng.standard_normal((9000, 6))
    return np.pad(X, ((0, 0), (0, 26)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_nearest_clusters_and_representatives_are_those_of_sorting(X, form, metric):
    model = KMeans(20, metric=metric, random_state=0).fit(X)
    distances = cdist(X, model.cluster_centers_, metric)
    labels, found = model.nearest_clusters(form(X), 3)
    assert_array_equal(labels, distances.argsort()[:, :3])
    assert_allclose(found, np.sort(distances)[:, :3], atol=1e-7)
    for j, rows in enumerate(model.representatives(form(X), 400)):
        own = np.flatnonzero(model.labels_ == j)
        nearest = own[distances[own, j].argsort()][:400]
        assert_array_equal(rows, np.pad(nearest, (0, 400 - len(nearest)), constant_values=-1))


def test_skipped_rows_are_near_nothing_and_keep_their_numbers(X):
    gaps = np.where(np.arange(9000)[:, None] % 7, X, np.nan)
    model = KMeans(5, missing="skip", standardize=True, pca=4, random_state=0).fit(gaps)
    labels, distances = model.nearest_clusters(gaps, 2)
    assert (labels[::7] == -1).all()
    assert np.isnan(distances[::7]).all()
    assert_allclose(distances, np.sort(model.transform(gaps))[:, :2], atol=1e-7)
    assert_array_equal(model.representatives(gaps, 1)[:, 0], np.nanargmin(model.transform(gaps), 0))


@pytest.mark.parametrize("m", [0, 6, 1.5, None])
def test_a_count_that_cannot_be_is_refused(X, m):
    with pytest.raises(ValueError, match="m must be an integer from 1 to 5"):
        KMeans(5).fit(X[:99]).nearest_clusters(X, m)


@pytest.mark.parametrize("k", [2, 30, 1100])
def test_linkage_continues_wards_tree_of_rows_that_lie_on_the_centres(tmp_path, k):
    rng = np.random.default_rng(k)
    points, counts = rng.standard_normal((k, 5)), rng.integers(1, 4, k)
    KMeans(k, init=points).fit(points, sample_weight=counts).save(tmp_path / "model")
    tree = load(tmp_path / "model").linkage()
    assert is_valid_linkage(tree)
    assert tree[-1, 3] == k
    assert_allclose(tree[:, 2], ward(points.repeat(counts, axis=0))[1 - k :, 2], rtol=1e-6)
    unweighted = KMeans(k, init=points).fit(points).linkage()
    assert_allclose(unweighted, ward(points), rtol=1e-6)


@pytest.mark.parametrize("k", [20, 300])
def test_no_cluster_passes_its_cap_and_that_costs_little(X, form, k):
    most, weights = 3 * len(X) // (2 * k), 1 + np.arange(len(X)) % 2
    free = KMeans(k, random_state=0).fit(X, sample_weight=weights)
    model = KMeans(k, max_cluster_size=most, random_state=0).fit(form(X), sample_weight=weights)
    labels = np.asarray(model.labels_)
    assert np.bincount(labels).max() <= most < np.bincount(free.labels_).max()
    inertia = weights @ ((X - model.cluster_centers_[labels]) ** 2).sum(axis=1)
    assert model.inertia_ == pytest.approx(inertia)
    assert inertia < 1.1 * free.inertia_


def test_a_cap_with_no_room_to_spare_comes_near_the_best_assignment(X):
    model = KMeans(10, max_cluster_size=60, random_state=0).fit(X[:600])
    costs = cdist(X[:600], model.cluster_centers_, "sqeuclidean").repeat(60, axis=1)
    assert (np.bincount(model.labels_) == 60).all()
    assert model.inertia_ < 1.15 * costs[linear_sum_assignment(costs)].sum()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_equal_rows_are_shared_out_under_a_cap():
    labels = KMeans(50, max_cluster_size=20, random_state=0).fit_predict(np.ones((1000, 3)))
    assert (np.bincount(labels) == 20).all()


def test_a_cap_that_cannot_be_met_is_refused_with_the_numbers(X):
    with pytest.raises(ValueError, match=r"hold 8,000, but there are 9,000.* 1,125.* 9\."):
        KMeans(8, max_cluster_size=1000).fit(X)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize(("k", "metric"), [(12, "euclidean"), (40, "cosine"), (260, "euclidean")])
@pytest.mark.slow
def test_batches_in_any_order_end_near_a_full_fit(X, form, order, k, metric):
    full = KMeans(k, metric=metric, random_state=0).fit(X)
    model = KMeans(k, metric=metric, random_state=0)
    for batch in np.array_split(X[X[:, 0].argsort()] if order == "sorted" else X, 10):
        model.partial_fit(form(batch))
    assert -model.score(X) < (1.05 if k < 100 else 1.1) * full.inertia_
    assert_array_equal(model.labels_, model.predict(batch))
    assert model.inertia_ == pytest.approx(-model.score(batch))


@pytest.mark.parametrize("way", ["look", "pickle", "save"])
def test_a_stream_carries_on_after_a_break_with_the_same_numbers(X, tmp_path, way):
    model, batch = KMeans(12, standardize=True, random_state=0), X[:4500].copy()
    model.partial_fit(batch)
    batch[:] = 0  # As a reader does that fills one buffer.
    if way == "save":
        model.save(tmp_path / "model")
        model = load(tmp_path / "model")
    model = pickle.loads(pickle.dumps(model)) if way == "pickle" else model
    before = model.labels_
    assert np.mean(model.partial_fit(X[4500:]).predict(X[:4500]) == before) > 0.8
    assert model._cluster_weights.sum() == pytest.approx(9000)


def test_a_later_batch_may_be_one_weighted_row_and_may_follow_a_fit():
    model = KMeans(2, random_state=0).fit([[0.0], [2], [100], [102]])
    low = model.predict([[0]])[0]
    model.partial_fit([[4.0]], sample_weight=[4])
    assert_allclose(model.cluster_centers_[[low, 1 - low], 0], [3, 101])
    assert_allclose(np.sort(model.fit([[1.0], [5]]).cluster_centers_, axis=0), [[1], [5]])


def test_a_bad_batch_is_refused_and_loses_nothing(X):
    model, twin = (KMeans(5, random_state=0).partial_fit(X[:500]) for _ in range(2))
    for bad, reason in [(X[:9, :3], "features"), (X[:9] * np.nan, "NaN")]:
        with pytest.raises(ValueError, match=reason):
            model.partial_fit(bad)
    assert_array_equal(model.cluster_centers_, twin.cluster_centers_)
    with pytest.raises(ValueError, match="n_clusters=5, so n_clusters=6"):
        model.set_params(n_clusters=6).partial_fit(X)


@pytest.mark.parametrize("k", [12, 300])
def test_a_start_from_a_saved_model_keeps_its_numbers_columns_and_units(X, tmp_path, k):
    frame = pd.DataFrame(X[:, :6] * [1, 10, 100, 1, 1, 1], columns=list("abcdef"))
    first = KMeans(k, standardize=True, random_state=0).fit(frame[:6000])
    first.save(tmp_path / "january")
    second = KMeans(k, standardize=True, init=tmp_path / "january").fit(frame[3000:])
    assert np.mean(second.labels_ == first.predict(frame[3000:])) > 0.6
    assert second.inertia_ < -first.score(frame[3000:])
    with pytest.raises(ValueError, match="standardize=True"):
        KMeans(k, init=tmp_path / "january").fit(frame)


def test_a_start_that_is_no_k_means_is_refused(X, tmp_path):
    GaussianMixture(2).fit(X[:99, :3]).save(tmp_path / "mixture")
    for name, reason in [("mixture", "not a KMeans"), ("absent", "there is none at")]:
        with pytest.raises(ValueError, match=reason):
            KMeans(2, init=str(tmp_path / name)).fit(X)
