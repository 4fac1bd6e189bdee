"""Spectral clustering without k, and with hundreds of clusters."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_mutual_info_score as ami
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks.generators import Densities, Spirals
from distcluster import SpectralClustering, load
from distcluster.engine.runtime import Runtime
from distcluster.spectral.communities import hierarchy
from distcluster.spectral.communities.moves import Network
from distcluster.spectral.kernels.communities import move_nodes
from distcluster.spectral.search import descent
from distcluster.spectral.search.index import build_index
from distcluster.spectral.search.trial import calibrated
from distcluster.storage.rows import MemoryRows


def fit(X, k="auto", **options):
    affinity = "precomputed" if sp.issparse(X) and X.shape[0] == X.shape[1] else "auto"
    return SpectralClustering(k, **{"affinity": affinity, "random_state": 0, **options}).fit(X)


def modularity(W, labels, resolution=1.0):
    W = W.toarray()
    excess = W - resolution * np.outer(W.sum(axis=1), W.sum(axis=1)) / W.sum()
    return excess[labels[:, None] == labels].sum() / W.sum()


def random_graph(seed, n=60):
    W = sp.random_array((n, n), density=0.06, rng=seed) + sp.eye_array(n, k=1) / 8
    return sp.csr_array(W + W.T, dtype=np.float32)


@pytest.mark.parametrize("seed", range(10))
def test_a_node_moves_where_modularity_gains_most(seed):
    W, labels = random_graph(seed), np.random.default_rng(seed).integers(6, size=60, dtype=np.int32)
    degrees = W.sum(axis=1).astype(float)
    known = labels[W.indices], labels, degrees, np.bincount(labels, degrees, 60)
    moved = move_nodes(W, 0, *known, 2 / W.sum(), np.arange(60))
    for i in range(60):
        options = [np.where(np.arange(60) == i, x, labels) for x in labels[[i, *W[[i]].indices]]]
        labels = max(options, key=lambda x: modularity(W, x, 2))
    assert_array_equal(moved, labels)


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_makes_the_greediest_merges_and_knows_each_levels_modularity(seed):
    W = random_graph(seed, 40)
    tree = hierarchy.Groups(None, W, W.sum(axis=1).astype(float)).tree(1.5)
    for k in range(40, 1, -1):
        members = np.eye(k)[labels := tree.cut(k)]
        assert tree[k].modularity == pytest.approx(modularity(W, labels), abs=1e-6)
        ties = members.T @ W @ members / W.sum()
        chance = np.outer(ties.sum(axis=0), ties.sum(axis=0))
        strengths = np.where(np.triu(ties, 1) > 0, (ties - 1.5 * chance) / np.sqrt(chance), -np.inf)
        assert set(labels[tree.pairs[40 - k]]) == set(divmod(strengths.argmax(), k))


def test_groups_are_contracted_again_while_there_are_too_many(planted, monkeypatch):
    monkeypatch.setattr(hierarchy, "MOST_GROUPS", 64)
    W = sp.diags_array([1.0, 1.0], offsets=[1, -1], shape=(9000, 9000), format="csr", dtype="f4")
    with Runtime() as runtime:
        network = Network(MemoryRows(W), MemoryRows(W.sum(axis=1).astype(float)), W.sum(), W.nnz)
        found = hierarchy.fine_groups(runtime, network, 2, 0)
    members = sp.csr_array((np.ones(9000), (np.arange(9000), found.of_node.whole())))
    assert len(found.volumes) < 1500  # The first moves leave 3 or 4 nodes to a group.
    assert_allclose(found.links.toarray(), (members.T @ W @ members).toarray())


@pytest.mark.parametrize("k", ["auto", 300])
@pytest.mark.parametrize("mixing", [0.2, 0.45])
def test_hundreds_of_communities_are_found(planted, k, mixing):
    W, y = planted(18_000, 300, mixing=mixing)
    model = fit(W, k)
    assert ari(y, model.labels_) > 0.99
    assert model.n_clusters_ == model.labels_.max() + 1 == pytest.approx(300, abs=2)
    assert model.embedding_.shape == (18_000, 16)


@pytest.mark.parametrize("k", [65, 200, 899])
def test_any_number_that_is_given_is_met(planted, blobs, k):
    for X in (planted()[0], blobs(900)[0]):
        assert_array_equal(np.unique(fit(X, k).labels_), np.arange(k))


def test_max_clusters_bounds_the_choice(planted):
    model = fit(planted(6000, 100, mixing=0.3)[0], max_clusters=30)
    assert 2 <= model.n_clusters_ == model.labels_.max() + 1 <= 30


def test_tiny_components_share_the_last_cluster(planted):
    W, y = planted(6000, 100, mixing=0.3)
    model = fit(sp.block_diag([W, *[1 - np.eye(3)] * 40, sp.csr_array((7, 7))], format="csr"))
    assert (model.labels_[6000:] == model.n_clusters_ - 1).all()
    assert ari(np.append(y, [100] * 127), model.labels_) > 0.99
    assert "127 rows lie in 47 tiny components" in " ".join(model.notes_)
    assert ari(model.labels_at(model.n_clusters_), model.labels_) > 0.98


def test_dangling_cliques_do_not_take_the_clusters_of_a_graph_with_hubs():
    rng = np.random.default_rng(0)
    y, pull = np.arange(4000) % 4, rng.pareto(1.5, 1000) + 1
    a, b = 4 * rng.choice(1000, (2, 30_000), p=pull / pull.sum()) + rng.integers(4, size=30_000)
    b = np.where(rng.random(30_000) < 0.3, b // 4 * 4 + rng.integers(4, size=30_000), b)
    core = sp.csr_array((np.ones(30_000), (a, b)), (4000, 4000)).sign()
    W = sp.block_diag([core, *[1 - np.eye(30)] * 12], format="lil")
    W[4000 + 30 * np.arange(12), np.arange(12)] = 1
    assert ami(y, fit(W.tocsr(), 4).labels_[:4000]) > 0.8


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X, y, fit(X)


def test_digits_need_no_k_and_have_other_levels(digits):
    _, y, model = digits
    assert ami(y, model.labels_) > 0.87
    assert model.selection_["clear"]
    assert min(model.selection_["levels"]) < model.n_clusters_ < max(model.selection_["levels"])
    coarse, fine = model.labels_at(4), model.labels_at(40)
    assert len(set(coarse)) == 4
    assert len(set(fine)) == len(set(zip(coarse, fine, strict=True))) == 40
    with pytest.raises(ValueError, match="n_clusters must be 1 to"):
        model.labels_at(5000)


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "landmarks"])
@pytest.mark.parametrize("k", ["auto", 80])
def test_new_rows_get_their_neighbours_label_also_after_saving(digits, tmp_path, affinity, k):
    X = digits[0].copy()
    X[5] = np.nan
    model = fit(da.from_array(X, (500, -1)), k, affinity=affinity, missing="skip", pca=30)
    model.save(tmp_path / "model")
    for copy in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X), model.labels_)
        assert np.mean(copy.predict(X + 0.05) == model.labels_) > 0.95
    if k == "auto":
        assert model.labels_at(7)[5] == -1
    with pytest.raises(ValueError, match="not saved"):
        load(tmp_path / "model").labels_at(3)


@pytest.mark.parametrize("kind", [2, 8, 50, "graph"])
def test_data_without_structure_says_so(planted, kind):
    rng = np.random.default_rng(0)
    model = fit(planted(3000, mixing=1)[0] if kind == "graph" else rng.normal(size=(3000, kind)))
    assert not model.selection_["clear"]
    assert "no clear cluster structure" in " ".join(model.notes_)


@pytest.mark.parametrize("k", ["auto", 6])
def test_rare_types_keep_their_own_clusters(k):
    rng = np.random.default_rng(3)
    y = np.repeat(np.arange(6), [4000, 3000, 2000, 70, 45, 30])
    labels = fit(6 * np.eye(6, 30)[y] + rng.normal(size=(len(y), 30)), k).labels_
    assert len({np.bincount(labels[y == j]).argmax() for j in range(6)}) == 6
    assert ari(y, labels) > 0.98


@pytest.mark.parametrize(
    ("shape", "rows"),
    [
        (Spirals(3, 2), 900),
        (Spirals(2, 2), 300),
        (Densities(2, 3, 40), 900),
        (Densities(8, 2, 9), 900),
    ],
    ids=str,
)
def test_thin_and_uneven_shapes_are_told_apart(shape, rows):
    X, y = shape.draw(np.random.default_rng(0), rows)
    assert ari(y, fit(X, shape.k).labels_) > 0.97


def test_a_small_sparse_cluster_does_not_cling_to_a_dense_one():
    y = np.repeat([0, 1, 2], [3000, 200, 200])
    X = np.random.default_rng(0).normal(size=(3400, 2)) * np.array([1, 50, 50])[y, None]
    X[:, 0] += np.array([0, 130, 380])[y]
    assert ari(y, fit(X, 3).labels_) > 0.98


@pytest.mark.parametrize("dimension", [10, 40])
def test_descent_finds_the_neighbours_that_brute_force_does(monkeypatch, dimension):
    monkeypatch.setattr(descent, "ROUNDS_COST", -2000)
    monkeypatch.setattr(descent, "MOST_PROBES", 3)
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(12_000, dimension))
        @ np.linalg.qr(rng.normal(size=(40, 40)))[0][:dimension]
    )
    with Runtime() as runtime:
        index = build_index(runtime, MemoryRows(X.astype(np.float32)), 20)[0]
        index, trial = calibrated(runtime, index, 20, 10**6)
        found, squares = (x.whole()[::40] for x in descent.all_neighbors(runtime, index, 20, trial))
        true = cdist((points := index.points.whole())[::40], points, "sqeuclidean")
    assert_allclose(squares, np.take_along_axis(true, found, axis=1), rtol=1e-4)
    assert (np.diff(np.sort(found)) > 0).all()
    assert (true.argsort()[:, 1:21, None] == found[:, None]).any(axis=2).mean() > 0.94
