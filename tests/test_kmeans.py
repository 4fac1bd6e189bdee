import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.preprocessing import normalize

from distcluster import KMeans


def assert_describes_all_rows(model, X, weights=None):
    squares = cdist(X, model.cluster_centers_, "sqeuclidean")
    assert_array_equal(model.labels_, squares.argmin(axis=1))
    costs = squares.min(axis=1) * (1 if weights is None else weights)
    assert model.inertia_ == pytest.approx(costs.sum(), rel=1e-10)


@pytest.mark.parametrize(("d", "k"), [(1, 3), (3, 5), (8, 16), (21, 40), (130, 17), (5, 300)])
@pytest.mark.parametrize("tol", [0, 1e-3])
def test_lloyd_matches_scikit_learn_from_the_same_start(blobs, d, k, tol):
    X, _ = blobs(9000, d, k, apart=4)
    options = {"init": X[:k], "n_init": 1, "tol": tol, "max_iter": 25}
    ours, theirs = KMeans(k, **options).fit(X), sklearn.cluster.KMeans(k, **options).fit(X)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert (ours.inertia_, ours.n_iter_) == (pytest.approx(theirs.inertia_), theirs.n_iter_)
    new, weights = X[:200] + 0.5, np.arange(200.0)
    assert_array_equal(ours.predict(new), theirs.predict(new))
    assert_allclose(ours.transform(new), theirs.transform(new), atol=1e-7)
    assert ours.score(new, None, weights) == pytest.approx(theirs.score(new, None, weights))


@pytest.mark.parametrize("form", [np.asarray, lambda w: da.from_array(w, 777)], ids=["np", "dask"])
def test_integer_weights_equal_repeated_rows(blobs, form):
    X, _ = blobs(5000, apart=3)
    weights = np.random.default_rng(0).integers(4, size=len(X))
    weighted = KMeans(6, init=X[:6]).fit(X, sample_weight=form(weights))
    repeated = KMeans(6, init=X[:6]).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-11)
    assert_allclose(weighted.history_, repeated.history_, rtol=1e-11)


@pytest.mark.parametrize("n", [500, 40_000])
def test_rows_without_weight_draw_no_centre(blobs, n):
    X, y = blobs(n)
    X[:50], weights = 1e12, np.arange(n) >= 50
    model = KMeans(3, random_state=0).fit(X, sample_weight=weights)
    assert ari(y[50:], model.labels_[50:]) == 1
    assert_describes_all_rows(model, X, weights)


@pytest.mark.parametrize("seed", range(3))
def test_default_fit_describes_all_rows_and_is_as_good_as_scikit_learns(blobs, seed):
    X, _ = blobs(40_000, 6, 20, apart=10, seed=seed)
    model = KMeans(20, random_state=seed).fit(X)
    assert_describes_all_rows(model, X)
    assert model.converged_
    assert model.inertia_ <= 1.005 * sklearn.cluster.KMeans(20, random_state=seed).fit(X).inertia_


def test_rows_sorted_by_cluster_are_as_good_as_shuffled(blobs):
    X, y = blobs(60_000, 12, 12)
    labels = KMeans(12, random_state=0).fit_predict(da.from_array(X[np.argsort(y)], (2000, 12)))
    assert ari(np.sort(y), labels.compute()) == 1


@pytest.mark.parametrize("seed", range(4))
def test_rare_far_off_clusters_are_found(blobs, seed):
    X, y = blobs(150_000, seed=seed)
    for label, rows, offset in [(3, slice(7, 10), 3e3), (4, slice(90_000, 90_001), -1e7)]:
        X[rows], y[rows] = X[rows] + offset, label
    assert ari(y, KMeans(5, random_state=seed).fit_predict(X.astype(np.float32))) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_long_sorted_input_saves_a_pass_and_misses_no_cluster(blobs, monkeypatch, seed):
    monkeypatch.setattr("distcluster.storage.rows.MAX_BLOCK_ROWS", 256)
    X, y = blobs(150_000, seed=seed)
    X, y = X[np.argsort(y)], np.sort(y)
    # Neither group has a row in the blocks that the first round reads.
    for label, rows, offset in [(3, slice(300, 900), 50), (4, slice(1500, 1502), -1e5)]:
        X[rows], y[rows] = X[rows] + offset, label
    model = KMeans(5, random_state=seed).fit(X)
    assert ari(y, model.labels_) == 1
    assert model.n_passes_ - model.n_iter_ == 3


@pytest.mark.parametrize(("k", "unit"), [(2, 1.0), (64, 1.0), (8, 1e-9), (8, 1e9)])
def test_seeding_passes_depend_on_neither_k_nor_units(blobs, k, unit):
    model = KMeans(k, random_state=0).fit(unit * blobs(30_000)[0])
    assert model.n_passes_ - model.n_iter_ == 4  # One to check, two to sample, one to label.


def test_restarts_share_passes_and_the_best_is_kept(blobs):
    X, _ = blobs(5000, 8, 8)
    starts = [X[:8], 12 * np.eye(8) / np.sqrt(2), X[8:16], X[16:24]]
    alone = [KMeans(8, init=start).fit(X) for start in starts]
    model = KMeans(8, init=lambda *_, **__: starts.pop(), n_init=4).fit(X)
    assert model.inertia_ == pytest.approx(min(run.inertia_ for run in alone))
    assert model.n_passes_ <= max(run.n_passes_ for run in alone) + 2


@pytest.mark.parametrize("init", ["k-means||", "random"])
@pytest.mark.parametrize(("shift", "unit"), [(2**20, 1), (0, 1e-25), (0, 1e25), (-(2**19), 2**-9)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shifts_and_units_change_no_label(blobs, dtype, shift, unit, init):
    X = blobs(3000, 3, 6, apart=5)[0]
    X = np.round(8 * X) / 8 if shift else X  # Every shifted value is exact.
    moved = ((X + shift) * unit).astype(dtype)
    model = KMeans(6, init=init, random_state=0)
    expected = model.fit_predict(X.astype(dtype))
    assert_array_equal(model.fit_predict(moved), expected)
    assert_array_equal(model.predict(moved), expected)


@pytest.mark.parametrize("seed", range(20))
def test_inertia_never_rises_between_reseedings(seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers([60, 1, 2], [9000, 20, 40])
    X = rng.standard_t(rng.choice([1, 3, 30]), (n, d)) * 10 ** rng.uniform(-4, 4, d)
    X = (X + rng.choice([0, 1e3])).astype(rng.choice(["f4", "f8"]))
    weights = [None, rng.integers(3, size=n), rng.lognormal(0, 4, n)][seed % 3]
    options = {
        "init": "random" if seed % 2 else "k-means||",
        "metric": "cosine" if seed % 5 == 4 else "euclidean",
    }
    model = KMeans(k, n_init=1, tol=0, max_iter=30, random_state=seed, **options)
    model.fit(da.from_array(X, (rng.integers(n // 9, n), d)), sample_weight=weights)
    steps = np.array([*model.history_, model.inertia_])
    rises = np.flatnonzero(steps[1:] > steps[:-1] * (1 + 1e-9))
    assert set(rises) <= set(model.history_.reseeded)


def test_empty_clusters_are_reseeded_inside_the_data(blobs):
    X, _ = blobs(5000)
    model = KMeans(5, init=np.vstack([X[:2], np.full((3, 4), 1e6)])).fit(X)
    assert model.history_.reseeded[0] == 0
    assert len(np.unique(model.labels_)) == 5
    assert np.all((X.min() <= model.cluster_centers_) & (model.cluster_centers_ <= X.max()))
    assert_describes_all_rows(model, X)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("init", ["k-means||", "random"])
@pytest.mark.parametrize("copies", [10, 8000])
def test_fewer_distinct_rows_than_clusters_stop_quickly_and_say_why(blobs, copies, init, form):
    X = np.tile(blobs(4)[0], (copies, 1))
    with pytest.warns(ConvergenceWarning, match="Only 4 of the 7 .* distinct rows"):
        model = KMeans(7, init=init, n_init=2, max_iter=20, random_state=0).fit(form(X))
    assert model.inertia_ == pytest.approx(0, abs=1e-8)
    assert model.n_iter_ <= 5


def test_as_many_clusters_as_rows(blobs):
    model = KMeans(40, random_state=0).fit(blobs(40)[0])
    assert (sorted(model.labels_), model.inertia_) == (list(range(40)), 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_matrix, sp.coo_array])
def test_sparse_rows_give_the_dense_result(blobs, form, metric):
    X = blobs(5000, 30, 5, apart=6)[0]
    X *= X > 0.8
    X[:, 0] += 0.1
    dense, sparse = (KMeans(5, init=X[:5], metric=metric).fit(rows) for rows in (X, form(X)))
    assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, atol=1e-10)
    assert_array_equal(sparse.labels_, dense.labels_)
    assert_allclose(sparse.transform(form(X)), dense.transform(X), atol=1e-9)


def test_a_small_sparse_fit_needs_no_disk(tmp_path):
    X = sp.random_array((200, 5000), density=0.01, format="csr", rng=0)
    (tmp_path / "file").touch()
    with dask.config.set({"temporary-directory": str(tmp_path / "file")}):
        assert_describes_all_rows(KMeans(3, random_state=0).fit(X), X.toarray())


def test_sparse_rows_stay_sparse():
    n, d, rng = 30_000, 300_000, np.random.default_rng(0)  # 72 GB if dense.
    y = np.arange(n) % 3
    columns = np.column_stack([y, y + 3, rng.integers(6, d, n)]).ravel()
    X = sp.csr_array((np.ones(3 * n), columns, 3 * np.arange(n + 1)), (n, d))
    assert ari(y, KMeans(3, random_state=0).fit_predict(X)) == 1


def test_cosine_ignores_length_and_reports_cosine_distances(blobs):
    X, y = blobs(3000, apart=20)
    X *= np.random.default_rng(0).lognormal(0, 5, (len(X), 1))
    model = KMeans(3, metric="cosine", random_state=0).fit(X)
    means = [normalize(X)[model.labels_ == j].sum(axis=0) for j in range(3)]
    distances = cdist(X, model.cluster_centers_, "cosine")
    assert ari(y, model.labels_) == 1
    assert_allclose(model.cluster_centers_, normalize(means), atol=1e-12)
    assert_allclose(model.transform(X), distances, atol=1e-12)
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())
    assert model.score(X) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("seed", range(3))
def test_zero_rows_under_cosine_take_no_cluster_and_give_no_nan(blobs, form, seed):
    X, y = blobs(apart=20)
    X[:250] = 0
    model = KMeans(3, metric="cosine", random_state=seed).fit(form(X))
    assert ari(y[250:], model.labels_[250:]) == 1
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert_array_equal(model.predict(form(X)), model.labels_)
    assert np.isfinite(model.transform(form(X))).all()


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("?", 0, 2), ("u1", 0, 256), ("i2", -30_000, 30_000), ("i4", 2**30, 2**30 + 99),
     ("i8", 2**40, 2**40 + 99), ("f2", 0, 60_000), ("f4", 10**6, 10**6 + 99), (">f8", 0, 99)],
)  # fmt: skip
def test_narrow_types_give_the_result_of_float64(dtype, low, high):
    X = np.random.default_rng(0).integers(low, high, (5000, 9)).astype(dtype)
    model = KMeans(5, init=X[:5], max_iter=10)
    expected = model.fit(X.astype(np.float64)).cluster_centers_
    assert_allclose(model.fit(X).cluster_centers_, expected, rtol=1e-12)
    assert_describes_all_rows(model, X.astype(np.float64))


def lattice(rng, d):
    return rng.integers(4, size=(5000, d)) * 1.0


def duplicates(rng, d):
    return rng.normal(size=(400, d))[rng.integers(400, size=5000)]


def far_off(rng, d):
    return rng.normal(size=(5000, d)) + rng.choice([0, 1e5, -3e6], (5000, 1))


def sentinels(rng, d):
    values = rng.choice([-9999, 1e20, -3.4e38], (5000, d))
    return np.where(rng.random((5000, d)) < 0.001, values, rng.normal(size=(5000, d)))


@pytest.mark.parametrize("kind", [lattice, duplicates, far_off, sentinels])
@pytest.mark.parametrize(("d", "k"), [(5, 7), (12, 70), (33, 290)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_labels_are_exact_with_and_without_bounds(kind, d, k, dtype, monkeypatch):
    X = kind(np.random.default_rng(0), d).astype(dtype)
    start = np.random.default_rng(1).permutation(np.unique(X, axis=0))[:k]
    bounded = KMeans(k, init=start, tol=0, max_iter=8).fit(X)
    monkeypatch.setattr("distcluster.engine.memory.Memo.take", lambda _: None)
    plain = KMeans(k, init=start, tol=0, max_iter=8).fit(X)
    assert_array_equal(bounded.labels_, plain.labels_)
    assert_array_equal(bounded.cluster_centers_, plain.cluster_centers_)
    assert_array_equal(bounded.predict(X), bounded.labels_)
    squares = cdist(X, bounded.cluster_centers_, "sqeuclidean")
    assert_allclose(squares[np.arange(len(X)), bounded.labels_], squares.min(axis=1), rtol=1e-13)


def test_a_tie_goes_to_the_first_centre():
    rng = np.random.default_rng(0)
    centers = rng.permutation(np.unique(2 * lattice(rng, 3), axis=0))
    X = rng.integers(7, size=(2000, 3))
    model = KMeans(len(centers), init=centers).fit(centers)
    assert_array_equal(model.predict(X), cdist(X, centers, "sqeuclidean").argmin(axis=1))


def test_transform_keeps_its_digits_in_a_far_off_cluster(blobs):
    X, _ = blobs()
    X[:200] += 1e9
    model = KMeans(6, random_state=0).fit(X)
    assert_allclose(model.transform(X), cdist(X, model.cluster_centers_), rtol=1e-6)
