"""k-means with hundreds and thousands of centres, which takes its own short cuts."""

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from distcluster import KMeans
from distcluster.engine.runtime import Runtime
from distcluster.kmeans import fitting as kmeans
from distcluster.kmeans.kernels import centers
from distcluster.kmeans.shortlists import shortlists
from distcluster.storage.rows import MemoryRows


@pytest.mark.parametrize("d", [3, 21, 64])
def test_a_shortlist_has_the_nearest_of_each_hand_and_sums_follow_the_choice(blobs, d):
    X, weights = blobs(2000, d, 50, apart=3)[0], np.linspace(0, 2, 2000)
    points = X[:100] + 0.1
    squares = cdist(X, points, "sqeuclidean")
    with Runtime() as runtime:
        lists = shortlists(runtime, MemoryRows(X), points).whole()
    assert_array_equal(lists.T, [8 * squares[:, i::8].argmin(axis=1) + i for i in range(8)])
    labels, tally = centers.Centers(points).tally_among(X, weights, lists)
    assert_array_equal(labels, squares.argmin(axis=1))
    members = (labels == np.arange(100)[:, None]) * weights
    assert_allclose(tally.costs, members @ squares.min(axis=1))
    assert_allclose(tally.shifts, members @ (X - points[labels]), atol=1e-9)


@pytest.mark.parametrize("kept", [False, True])
def test_the_search_finds_hundreds_of_separate_clusters(blobs, tmp_path, kept):
    X, y = blobs(20_000, 12, 500, apart=20)
    best = sum(((X[y == j] - X[y == j].mean(axis=0)) ** 2).sum() for j in range(500))
    model = KMeans(500, random_state=0, work_dir=tmp_path if kept else None).fit(X)
    assert model.inertia_ <= 1.01 * best
    assert_array_equal(model.labels_, cdist(X, model.cluster_centers_).argmin(axis=1))


def test_hundreds_of_centres_for_a_few_distinct_rows_stop_and_say_why():
    with pytest.warns(ConvergenceWarning, match="Only 5 of the 400"):
        assert KMeans(400, random_state=0).fit(np.tile(np.eye(5), (1000, 1))).inertia_ == 0


@pytest.mark.parametrize(("k", "seed"), [(2048, 0), (2100, 1), (2500, 2)])
def test_bounds_miss_no_centre_however_far_a_few_jump(k, seed):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((k, 48))
    X = points[rng.integers(k, size=500)] + rng.standard_normal((500, 48)) * rng.random((500, 1))
    current, bounds = centers.Centers(points), None
    for jumping in (0, 5, 100, 0, 600, 30, 30):
        points = points + 0.01 * rng.standard_normal(points.shape)
        near = X[rng.integers(len(X), size=jumping)] + 0.4 * rng.standard_normal((jumping, 48))
        points[rng.choice(k, jumping, replace=False)] = near
        current = centers.Centers(points, current)
        bounds = current.tally(X, None, bounds)[1]
        assert_array_equal(bounds.labels, cdist(X, points, "sqeuclidean").argmin(axis=1))
    assert bounds.drift.any()  # Or the bounds were never used.


def test_joined_blocks_keep_lloyd_exact(blobs, monkeypatch):
    monkeypatch.setattr(kmeans, "ROWS_PER_SUM", 1000)
    monkeypatch.setattr(kmeans, "BLOCKS_TO_SHARE", 2)
    X, _ = blobs(20_000, 50, 100, apart=4)
    options = {"init": X[:100], "n_init": 1, "tol": 0, "max_iter": 15}
    ours, theirs = KMeans(100, **options).fit(X), sklearn.cluster.KMeans(100, **options).fit(X)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert (ours.n_iter_, ours.n_passes_) == (theirs.n_iter_, theirs.n_iter_ + 2)
