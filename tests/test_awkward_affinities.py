"""Affinities that are easily taken for something that they are not."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel

from distcluster import SpectralClustering


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine"])
@pytest.mark.parametrize("form", ["dense", "sparse", "function"])
def test_distances_are_refused(blobs, metric, form):
    X, y = blobs(700)
    X = X[np.argsort(y)]
    affinity = partial(cdist, metric=metric)
    if form != "function":
        X, affinity = (sp.csr_array if form == "sparse" else np.abs)(affinity(X, X)), "precomputed"
    with pytest.raises(ValueError, match="look like distances"):
        SpectralClustering(3, affinity=affinity).fit(X)


@pytest.mark.parametrize("gamma", [1e-4, 1e-2, 0.3])
def test_affinities_without_a_diagonal_are_not_taken_for_distances(blobs, gamma):
    X, y = blobs()
    W = rbf_kernel(X, gamma=gamma) - np.eye(len(X))
    model = SpectralClustering(3, affinity="precomputed", random_state=0)
    assert adjusted_rand_score(y, model.fit_predict(W.clip(0))) == 1


@pytest.mark.parametrize("size", [2, 5])
def test_communities_are_found_among_any_number_of_tiny_components(planted, size):
    W, y = planted(600)
    tiny = sp.kron(sp.eye(30_000), 1 - np.eye(size))
    model = SpectralClustering(3, affinity="precomputed", random_state=0)
    assert adjusted_rand_score(y, model.fit_predict(sp.block_diag([W, tiny], "csr"))[:600]) == 1


def test_every_tiny_group_takes_the_label_of_the_nearest_large_one():
    rng, sides = np.random.default_rng(0), np.arange(2500) % 2
    angles = rng.uniform(0, 2 * np.pi, len(sides))
    around = rng.uniform(50, 200, (len(sides), 1)) * np.c_[np.cos(angles), np.sin(angles)]
    tiny = np.repeat(around + 2000 * sides[:, None], 7, axis=0)
    y = np.r_[np.arange(4000) % 2, np.repeat(sides, 7)]
    X = np.r_[rng.normal(size=(4000, 2)) + 2000 * y[:4000, None], rng.normal(tiny, 0.003)]
    labels = SpectralClustering(2, n_neighbors=6, random_state=0).fit_predict(X)
    assert adjusted_rand_score(y, labels) == 1


def test_a_function_that_changes_for_one_pair_of_rows_is_not_reused(blobs, tmp_path):
    X, links = np.c_[blobs(1600, apart=6)[0], np.arange(1600)], {}

    def affinity(a, b):
        W = rbf_kernel(a[:, :-1], b[:, :-1], 0.2)
        for (i, j), weight in links.items():
            W += weight * np.outer(a[:, -1] == i, b[:, -1] == j)
        return W

    model = SpectralClustering(3, affinity=affinity, random_state=0, work_dir=tmp_path)
    before = model.fit(X).eigenvalues_
    links |= {(600, 1100): 500.0, (1100, 600): 500.0}
    fresh = SpectralClustering(3, affinity=affinity, random_state=0).fit(X).eigenvalues_
    np.testing.assert_array_equal(model.fit(X).eigenvalues_, fresh)
    assert not np.allclose(before, fresh)


@pytest.mark.parametrize("options", [{"n_clusters": 3, "n_components": 6}, {"max_clusters": 3}])
def test_the_warning_about_components_has_the_number_that_was_asked_for(blobs, options):
    model = SpectralClustering(**{"n_clusters": "auto", **options}, random_state=0)
    with pytest.warns(UserWarning, match="5 separate components, more than the 3 asked for"):
        model.fit(blobs(d=5, k=5, apart=40)[0])
