"""The compiled runs on a sample, and the short cuts for a few rows."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from distcluster import GaussianMixture, KMeans
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.kernels.hartigan import Entries
from distcluster.kmeans.kernels.packed import Packed
from distcluster.simd.columns import all_finite


def topics(rng, n, d, k):
    """Each row has 8 of its topic's 20 words, and 20 of any."""
    y = rng.permutation(n) % k
    words = np.hstack(
        [20 * y[:, None] + rng.integers(20, size=(n, 8)), rng.integers(d, size=(n, 20))]
    )
    counts = sp.csr_array(
        (np.ones(words.size), (np.repeat(np.arange(n), 28), words.ravel())), (n, d)
    )
    return normalize(counts[:, rng.permutation(d)].sorted_indices()), y


@pytest.mark.parametrize("seed", range(6))
def test_a_packed_run_is_lloyds_algorithm(seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers([200, 1, 2], [900, 20, 12])
    X, weights = 1e4 + rng.normal(size=(n, d)) * 10 ** rng.uniform(-3, 3), rng.lognormal(size=n)
    sample = Packed.of(X, weights, False)
    start = sample.seeds(k, rng)
    points, totals, costs, labels, _ = sample.settle(start, 500, 1e-15)
    expected = sklearn.cluster.KMeans(k, init=start, tol=0).fit(X, sample_weight=weights)
    assert_array_equal(labels, expected.labels_)
    assert_allclose(points, expected.cluster_centers_)
    assert_allclose(totals, np.bincount(labels, weights))
    assert costs.sum() == pytest.approx(expected.inertia_)


@pytest.mark.parametrize("scale", [1e-40, 1, 1e40])
@pytest.mark.parametrize("k", [3, 19])
def test_no_move_of_one_sparse_row_gains_after_hartigans_run(k, scale):
    rng = np.random.default_rng(k)
    X, weights = topics(rng, 300, 500, k)[0], rng.integers(4, size=300) * 1e3
    rows = X.toarray()
    points, totals, costs, labels, _ = Entries.of(X * scale, weights).settle(
        rows[:k] * scale, 99, 0
    )

    means = np.array([np.average(rows, 0, weights * (labels == c)) for c in range(k)])
    assert_allclose(points / scale, means, atol=1e-5)
    squares, own, w = (
        cdist(rows, means, "sqeuclidean"),
        np.eye(k, dtype=bool)[labels],
        weights[:, None],
    )
    assert costs.sum() / scale**2 == pytest.approx(weights @ squares[own], rel=1e-4)
    movable = (weights > 0) & (totals[labels] > weights)
    joining = np.where(own, np.inf, squares * totals / (totals + w)).min(axis=1)[movable]
    leaving = (squares[own] * totals[labels])[movable] / (totals[labels] - weights)[movable]
    assert np.all(leaving < joining + 1e-4)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_topics_are_found_among_many_rare_words(metric):
    X, y = topics(np.random.default_rng(0), 3000, 20_000, 12)
    model = KMeans(12, metric=metric, random_state=0).fit(X)
    assert adjusted_rand_score(y, model.labels_) > 0.99
    assert_array_equal(model.predict(X), model.labels_)


def test_a_far_group_in_columns_of_its_own_gets_a_centre():
    X, y = topics(np.random.default_rng(0), 30_000, 5000, 4)
    X = sp.block_diag([X, np.full((3, 2), 100.0)], "csr")
    labels = KMeans(5, random_state=0).fit(X).labels_
    assert adjusted_rand_score([*y, 4, 4, 4], labels) > 0.99
    assert np.count_nonzero(labels == labels[-1]) == 3


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
@pytest.mark.parametrize("count", [1, 400])
def test_sparse_rows_go_to_the_nearer_of_centres_that_float32_takes_for_one(count, scale):
    rng = np.random.default_rng(0)
    X = topics(rng, 400, 900, 5)[0][:count]
    points = np.tile(rng.random((7, 900)) / 30, (3, 1)) + 1e-10 * rng.normal(size=(21, 900))
    expected = cdist(X.toarray(), points).argmin(axis=1)
    assert_array_equal(Centers(points * scale).labels(X * scale), expected)


@pytest.mark.parametrize("kind", [KMeans, GaussianMixture])
def test_a_few_rows_get_the_results_that_they_have_among_many(blobs, kind):
    X = blobs(3000)[0] * [1, 10, 100, 1000]
    model = kind(3, standardize=True, pca=3, random_state=0).fit(X)
    for name in ("predict", "transform", "predict_proba", "score_samples"):
        if method := getattr(model, name, None):
            few, many = method(X[:2]), method(X)[:2]
            assert few.dtype == many.dtype
            assert_allclose(few, many, atol=1e-12)
    with pytest.raises(ValueError, match="3 features"):
        model.predict(X[:1, :3])
    with pytest.raises(ValueError, match="missing value"):
        model.predict(X[:1] * np.nan)


def test_a_mixture_follows_attributes_that_are_changed_in_place(blobs):
    model = GaussianMixture(1).fit(X := blobs()[0])
    model.score_samples(X[:1])
    model.covariances_ *= 4
    model.means_[0, 0] += 1
    expected = multivariate_normal(model.means_[0], model.covariances_[0]).logpdf(X[:3])
    assert_allclose(model.score_samples(X[:3]), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("d", "k"), [(1, 2), (7, 33), (64, 70), (65, 5)])
def test_transform_gives_every_distance(d, k, dtype):
    X = (1e3 + np.random.default_rng(d).normal(size=(5000, d))).astype(dtype)
    model = KMeans(k, max_iter=1, random_state=0).fit(X[:500])
    expected = cdist(X, model.cluster_centers_)
    assert_allclose(model.transform(X), expected, 1e-6, 1e-6)
    assert_array_equal(model.predict(X), expected.argmin(axis=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_value_that_is_not_finite_is_seen_at_any_place(dtype):
    values = np.full(37, np.finfo(dtype).max)
    assert all_finite(values)
    for place, bad in itertools.product(range(37), (np.nan, np.inf, -np.inf)):
        assert not all_finite(np.where(np.arange(37) == place, bad, values))


def test_a_sparse_row_with_repeated_entries_is_their_sum():
    model = KMeans(2, init=[[0, 0], [4, 0]]).fit([[0, 0], [4, 0]])
    row = sp.csr_matrix(([1.5, 1.5], [0, 0], [0, 2]), (1, 2))
    assert_allclose(model.transform(row), [[3, 1]])
    assert row.nnz == 2
