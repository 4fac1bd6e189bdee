from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_mutual_info_score, normalized_mutual_info_score
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics.pairwise import rbf_kernel

from distcluster import SpectralClustering, read

seeded = partial(SpectralClustering, random_state=0)
nmi = partial(normalized_mutual_info_score, average_method="max")


@pytest.fixture(params=["rbf", "nearest_neighbors", "landmarks"])
def spectral(request):
    return partial(seeded, affinity=request.param)


@pytest.fixture(params=["dense", "sparse"])
def cluster_graph(request):
    def cluster_graph(W, k):
        W = sp.csr_array(W)
        return seeded(k, affinity="precomputed").fit(
            W if request.param == "sparse" else W.toarray()
        )

    return cluster_graph


@pytest.mark.parametrize("assign_labels", ["kmeans", "gmm"])
def test_rings_are_found_and_new_rows_join_them(spectral, rings, assign_labels):
    (X, y), (new, new_y) = rings(), rings(seed=1)
    model = spectral(3, assign_labels=assign_labels).fit(X)
    assert ari([*y, *new_y], [*model.labels_, *model.predict(new)]) == 1
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(model.transform(X), model.embedding_, atol=1e-5)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1e-3), (0, 1e3), (1e7, 1), (0, 1e-100)])
def test_shifts_and_units_change_no_label(spectral, blobs, shift, unit):
    X, _ = blobs(900, apart=5)
    assert_array_equal(spectral(3).fit_predict(X * unit + shift), spectral(3).fit_predict(X))


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors", "landmarks", rbf_kernel])
def test_a_new_rows_label_does_not_depend_on_its_batch(blobs, affinity):
    X, _ = blobs(4000, apart=4)
    model, new = seeded(3, affinity=affinity).fit(X[:2000]), X[2000:]
    labels, places = model.predict(new), model.transform(new)
    assert_array_equal([model.predict(row[None])[0] for row in new[:30]], labels[:30])
    assert_array_equal(model.predict(np.vstack([1e6 * new[:9], new[::-1]]))[9:], labels[::-1])
    assert_allclose(model.transform(new[7:90]), places[7:90], atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_cosine_finds_topics_in_counts_of_any_length(spectral, form):
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    X = rng.poisson(rng.dirichlet(np.full(200, 0.1), 3)[y] * rng.integers(20, 2000, (900, 1)))
    X[0] = 0
    model = spectral(3, metric="cosine").fit(form(X[:600]))
    assert ari(y[1:], [*model.labels_[1:], *model.predict(form(X[600:]))]) == 1
    assert_array_equal(model.predict(sp.csr_array(X[600:])), model.predict(X[600:]))
    assert np.isfinite(model.embedding_).all()


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2"])
def test_narrow_types_give_the_labels_of_float64(spectral, blobs, dtype):
    X = np.round(100 + 9 * blobs(apart=5)[0])
    assert_array_equal(spectral(3).fit_predict(X.astype(dtype)), spectral(3).fit_predict(X))


@pytest.mark.parametrize(("n", "picked"), [(3000, "nearest_neighbors"), (400_000, "landmarks")])
def test_auto_picks_by_size_and_says_what(rings, n, picked):
    X, y = rings(n, noise=0.1)
    model = seeded(3).fit(X)
    assert model.affinity_ == picked
    assert ari(y, model.labels_) >= 0.99


def test_auto_takes_gamma_to_mean_the_dense_kernel(blobs):
    assert seeded(3, gamma=0.1).fit(blobs()[0]).affinity_ == "rbf"


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "landmarks"])
@pytest.mark.parametrize("size", [40, 400])
def test_a_small_far_off_cluster_is_found_when_there_is_one_to_spare(blobs, affinity, size):
    X, y = blobs(12_000, 3)
    X[:size], y[:size] = 300 + blobs(size, 3, 1)[0], 3
    assert ari(y, seeded(4, affinity=affinity, n_landmarks=300).fit_predict(X)) == 1


@pytest.mark.parametrize("shape", ["rings", "blobs"])
@pytest.mark.parametrize(("distance", "group"), [(50, 1), (1e6, 1), (1e20, 1), (50, 3), (50, 9)])
@pytest.mark.slow
def test_far_outliers_do_not_use_up_clusters(spectral, request, shape, distance, group):
    (X, y), rng = request.getfixturevalue(shape)(1500), np.random.default_rng(0)
    far = distance * rng.normal(size=(4, X.shape[1])).repeat(group, axis=0)
    labels = spectral(3).fit_predict(np.vstack([X, far + 0.01 * rng.normal(size=far.shape)]))
    assert ari(y, labels[: len(y)]) > 0.99


def test_rows_with_no_affinity_are_noted_and_use_up_no_cluster(blobs):
    X, y = blobs()
    model = seeded(3, gamma=0.2).fit(np.vstack([X, 1e3 * np.eye(4)]))
    assert ari(y, model.labels_[:-4]) == 1
    assert any("4 of 604 rows have no affinity" in note for note in model.notes_)


def test_a_kernel_that_links_nothing_is_explained(blobs):
    with pytest.raises(ValueError, match="No row has any affinity"):
        seeded(3, gamma=1e9).fit(blobs()[0])


@pytest.mark.parametrize("repeats", ["all", "a few"])
def test_duplicates_share_a_label_and_split_no_cluster(spectral, blobs, repeats):
    X, y = blobs(150 if repeats == "all" else 900)
    copies = np.where(np.arange(len(X)) < (150 if repeats == "all" else 6), 12, 1)
    copies[0] = 300
    assert ari(y.repeat(copies), spectral(3).fit_predict(X.repeat(copies, axis=0))) == 1


@pytest.mark.parametrize("distinct", [2, 3, 6])
def test_as_many_clusters_as_distinct_rows(spectral, distinct):
    y = np.arange(600) % distinct
    assert ari(y, spectral(distinct).fit_predict(np.eye(distinct)[y] * (1 + y[:, None]))) == 1


@pytest.mark.parametrize("distinct", [1, 4])
def test_fewer_distinct_rows_than_clusters_are_explained(spectral, blobs, distinct):
    y = np.arange(600) % distinct
    with pytest.warns((ConvergenceWarning, UserWarning)) as caught:
        labels = spectral(7).fit_predict(blobs(4)[0][y])
    assert any("distinct rows" in str(warning.message) for warning in caught)
    assert ari(y, labels) == 1


def test_more_components_than_clusters_are_explained_and_none_is_split(spectral, blobs):
    X, y = blobs(1200, 6, 6, apart=200)
    with pytest.warns(UserWarning, match="6 separate components|tied"):
        labels = spectral(3).fit_predict(X)
    assert (len(set(labels)), len(set(zip(y, labels, strict=True)))) == (3, 6)


def test_isolated_nodes_and_specks_use_up_no_cluster(planted, cluster_graph):
    W, y = planted()
    model = cluster_graph(sp.block_diag([W, np.zeros((5, 5)), *[np.ones((3, 3))] * 4]), 3)
    assert ari(y, model.labels_[: len(y)]) == 1
    assert model.notes_


def test_a_graph_with_many_specks_keeps_its_communities(planted, cluster_graph):
    W, y = planted()
    model = cluster_graph(sp.block_diag([W, *[np.ones((2, 2))] * 30]), 3)
    assert ari(y, model.labels_[: len(y)]) == 1


def test_dangling_chains_do_not_take_a_sparse_graphs_clusters(planted):
    W, y = planted(mixing=0.3)
    chains = 900 + np.arange(40).reshape(4, 10)
    links = np.column_stack([np.column_stack([range(4), chains[:, :-1]]).ravel(), chains.ravel()])
    edges = np.vstack([np.column_stack(W.nonzero()), links])
    assert ari(y, seeded(3).fit_predict(read(edges, graph=True))[:900]) > 0.98


@pytest.mark.parametrize("n", [120, 900])
def test_a_nearly_bipartite_graph_splits_into_communities_not_sides(planted, cluster_graph, n):
    W, y = planted(n, 2)
    doubled = sp.block_array([[0.01 * W, W], [W, None]])
    assert ari([*y, *y], cluster_graph(doubled, 2).labels_) == 1


@pytest.mark.parametrize("n", [60, 600])
def test_no_gap_at_k_is_explained(cluster_graph, n):
    cycle = sum(np.roll(np.eye(n), step, axis=1) for step in range(1, n // 10))
    with pytest.warns(UserWarning, match="Eigenvalues 2 and 3 are tied"):
        cluster_graph(cycle + cycle.T, 2)


def test_a_graph_cannot_place_new_rows(planted, cluster_graph):
    W, _ = planted()
    with pytest.raises(ValueError, match="no features"):
        cluster_graph(W, 3).predict(W)


def test_a_planted_partition_of_many_groups_is_recovered(planted):
    W, y = planted(20_000, 20, mixing=0.3)
    assert ari(y, seeded(20, affinity="precomputed").fit_predict(W)) > 0.99


@pytest.mark.filterwarnings("ignore:.*(are tied|separate components):UserWarning")
def test_quality_on_the_suite_of_shapes(data_folder, published):
    scores = []
    for path in sorted(data_folder.glob("suite/*.npz")):
        X, y = published(f"suite/{path.stem}")
        scores.append(ari(y[y >= 0], seeded(y.max() + 1).fit_predict(X)[y >= 0]))
    assert np.mean(scores) >= 0.86


@pytest.mark.parametrize(("name", "least", "seeds"), [("pendigits", 0.85, 5), ("letter", 0.43, 1)])
def test_quality_on_real_data(published, name, least, seeds):
    X, y = published(f"real/{name}")
    # On PenDigits a seed finds either of two optima of nearly equal inertia, so the mean counts.
    models = (seeded(y.max() + 1).set_params(random_state=seed) for seed in range(seeds))
    assert np.mean([nmi(y, model.fit_predict(X)) for model in models]) >= least


def test_predict_scores_as_well_as_the_fit(published):
    X, y = published("real/pendigits")
    model = seeded(10).fit(X[::2])
    assert nmi(y[1::2], model.predict(X[1::2])) >= nmi(y[::2], model.labels_) - 0.02


def test_quality_on_real_graphs(data_folder, published):
    scores = []
    for path in sorted(data_folder.glob("graphs/*.npz")):
        edges, y = published(f"graphs/{path.stem}")
        W = sp.csr_array((np.ones(len(edges)), edges.T), (len(y), len(y)))
        labels = seeded(y.max() + 1, affinity="precomputed").fit_predict(W)
        scores.append(adjusted_mutual_info_score(y[y >= 0], labels[y >= 0]))
    assert np.mean(scores) >= 0.53
