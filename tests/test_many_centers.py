"""k-means with hundreds and thousands of centres, which takes its own short cuts."""

import os
import re
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import ward
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from distcluster import KMeans
from distcluster.kmeans import fitting as kmeans
from distcluster.kmeans.kernels import centers, sketch
from distcluster.kmeans.kernels.dendrogram import dendrogram
from distcluster.simd.jit import FEATURES

AWKWARD = {
    "plain": lambda X: X,
    "far from zero": lambda X: X + 1e6,
    "tiny": lambda X: X * 1e-25,
    "one huge column": lambda X: X * np.r_[1e5, np.ones(X.shape[1] - 1)],
    "long tails": lambda X: X * np.exp(3 * X[:, :1]),
    "ties": lambda X: np.round(X),
    "float16": lambda X: X.astype(np.float16),
    "int8": lambda X: (20 * X).astype(np.int8),
}


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize(("k", "d", "m"), [(300, 17, 1), (2500, 200, 1), (70, 3, 70), (999, 64, 9)])
def test_bounds_rule_out_no_centre_that_brute_force_finds(monkeypatch, kind, k, d, m):
    monkeypatch.setattr(sketch, "PAIRS_PER_SQUARE", 0)  # Short sketches are tried at once.
    rows = np.random.default_rng(k).standard_normal((k + 700, d)) / (1 + np.arange(d) / 8)
    points, X = np.split(AWKWARD[kind](rows), [k])
    squares = cdist(X.astype(float), points.astype(float), "sqeuclidean")
    labels, found = centers.Centers(points).ranked(X, m)
    assert_array_equal(labels, squares.argsort(kind="stable")[:, :m])
    assert_allclose(found, np.sort(squares)[:, :m], rtol=1e-9)


@pytest.mark.skipif("+avx2" not in FEATURES, reason="needs x86")
@pytest.mark.parametrize(
    ("cpu", "lacking", "code"), [("haswell", "512|vnni", 8), ("ivybridge", "512|vnni|2", 16)]
)
@pytest.mark.slow
def test_bounds_hold_on_older_cpus(cpu, lacking, code):
    features = re.sub(rf"\+(?=avx({lacking}))", "-", ",".join(sorted(FEATURES)))
    check = f"""if True:
        import numpy as np
        from scipy.spatial.distance import cdist
        from distcluster.kmeans.kernels.centers import Centers
        from distcluster.simd.int8 import CODE
        points, X = np.random.default_rng(0).standard_normal((2, 900, 50), np.float32)
        assert (Centers(points).ranked(X, 3)[0] == cdist(X, points).argsort()[:, :3]).all()
        assert CODE is np.int{code}
    """
    env = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    assert subprocess.run([sys.executable, "-c", check], env=env).returncode == 0


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_cell_is_agglomerated_as_scipy_does(form):
    X = np.random.default_rng(0).standard_normal((90, 7))
    heights = dendrogram(form(X), np.ones(90))[1]
    assert_allclose(np.sort(heights)[:-1], ward(X)[:, 2] ** 2 / 2, rtol=1e-4)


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


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.float32])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.slow
def test_labels_and_inertia_are_those_of_the_centres(blobs, dtype, metric):
    X, weights = (8 * blobs(9000, 40, 200, apart=6)[0]).astype(dtype), np.arange(9000) % 3
    model = KMeans(300, metric=metric, random_state=0)
    model.fit(da.from_array(X, (2000, -1)), sample_weight=weights)
    costs = cdist(X, model.cluster_centers_, metric.replace("eu", "sqeu"))
    assert_array_equal(model.labels_, costs.argmin(axis=1))
    assert_array_equal(model.predict(X), costs.argmin(axis=1))
    assert model.inertia_ == pytest.approx(weights @ costs.min(axis=1), rel=1e-5)
    assert model.converged_
    assert model.history_ == sorted(model.history_, reverse=True)


@pytest.mark.parametrize(
    ("n", "d", "k"), [(900, 2, 300), (600, 4, 100), (500, 8, 250), (300, 3, 290), (40, 2, 13)]
)
@pytest.mark.parametrize("form", [np.asarray, lambda X: sp.csr_array(np.pad(X, ((0, 0), (0, 40))))])
def test_few_rows_to_a_cluster_are_as_tight_as_in_scikit_learn(n, d, k, form):
    X = np.random.default_rng(n).standard_normal((n, d))
    theirs = sklearn.cluster.KMeans(k, random_state=0).fit(X)
    assert KMeans(k, random_state=0).fit(form(X)).inertia_ <= 1.005 * theirs.inertia_


@pytest.mark.parametrize("k", [6, 300])
def test_a_small_distant_group_gets_a_centre(blobs, k):
    X = blobs(300_000, 16, 5, apart=10)[0].astype(np.float32)
    X[1000:1150] = X[1000:1150] - X[1000:1150].round() + 20 * np.eye(16)[-1]
    labels = KMeans(k, random_state=0).fit_predict(X)
    assert np.isin(labels, labels[1000:1150]).sum() == 150


@pytest.mark.parametrize(("k", "seed"), [(1000, 0), (2047, 1)])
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
