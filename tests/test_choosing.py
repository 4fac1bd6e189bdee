import numpy as np
import pytest
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics import pairwise_distances, silhouette_score

from distcluster import GaussianMixture, KMeans, SpectralClustering, load
from distcluster.kmeans.choosing import silhouette

METHODS = pytest.mark.parametrize("method", [KMeans, GaussianMixture, SpectralClustering])


def grid_blobs(k, d, seed=0):
    rng = np.random.default_rng([seed, k])
    places = np.column_stack(np.divmod(rng.permutation(25)[:k], 5)) * 14.0
    y = rng.integers(k, size=100 * k)
    return np.pad(places, [(0, 0), (0, d - 2)])[y] + rng.normal(size=(len(y), d)), y


@METHODS
@pytest.mark.parametrize(("k", "d"), [(2, 2), (3, 6), (7, 2), (12, 4), (20, 3)])
def test_auto_finds_well_separated_blobs(method, k, d):
    X, y = grid_blobs(k, d)
    model = method("auto", random_state=0)
    assert ari(y, model.fit_predict(X)) > 0.999
    assert model.selection_["chosen"] == k


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "landmarks"])
def test_auto_finds_rings(affinity):
    X, y = make_circles(3000, factor=0.4, noise=0.05, random_state=0)
    model = SpectralClustering("auto", affinity=affinity, random_state=0).fit(X)
    assert (model.n_clusters_, ari(y, model.labels_)) == (2, 1)


@pytest.mark.parametrize("method", [KMeans, SpectralClustering])
def test_auto_says_so_when_nothing_stands_out(method):
    model = method("auto", random_state=0).fit(np.random.default_rng(0).normal(size=(1500, 6)))
    assert not model.selection_["clear"]
    assert any("stands out" in note for note in model.notes_)


def test_the_chosen_mixtures_score_is_its_bic():
    X, _ = grid_blobs(4, 3)
    model = GaussianMixture("auto", max_clusters=8, random_state=0).fit(X)
    assert model.selection_["scores"].min() == pytest.approx(model.bic(X), rel=1e-6)


def test_mixtures_are_found_whatever_each_columns_units():
    X, y = grid_blobs(5, 2)
    for k in ("auto", 5):
        assert ari(y, GaussianMixture(k, random_state=0).fit_predict(X * [1e-3, 1e3])) == 1


@pytest.mark.parametrize("seed", range(3))
def test_the_silhouette_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    X, labels = rng.normal(size=(60, 3)), np.append(rng.integers(4, size=59), 9)
    ours = silhouette(pairwise_distances(X), labels, np.ones(60))
    assert ours == pytest.approx(silhouette_score(X, labels))


@METHODS
def test_the_evidence_is_saved(method, tmp_path):
    model = method("auto", max_clusters=6, random_state=0).fit(grid_blobs(3, 2)[0])
    model.save(tmp_path / "model.zarr")
    np.testing.assert_equal(load(tmp_path / "model.zarr").selection_, model.selection_)


def test_no_number_stands_out_where_another_far_from_it_scores_as_well():
    """Two groups of three clusters each, placed so that both levels have the same silhouette."""
    rng = np.random.default_rng(0)
    y = np.arange(600) % 6
    X = 10 * np.eye(6)[y] + 0.6 * rng.normal(size=(600, 6))
    X = np.column_stack([X, 70 * (y < 3)])
    assert abs(silhouette_score(X, y) - silhouette_score(X, y < 3)) < 0.02
    assert not KMeans("auto", random_state=0).fit(X).selection_["clear"]
