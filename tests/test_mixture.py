import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, xlogy
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari

from distcluster import GaussianMixture
from distcluster.mixture import merging
from distcluster.mixture import starts as mixture_search
from distcluster.mixture.family import Family

PARAMETERS = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]


@pytest.fixture(params=["full", "tied", "diag", "spherical"])
def kind(request):
    return request.param


def start(X, k, kind):
    d = X.shape[1]
    full = np.tile(np.eye(d), (k, 1, 1))
    precisions = {"full": full, "tied": full[0], "diag": np.ones((k, d)), "spherical": np.ones(k)}
    return {
        "n_components": k,
        "covariance_type": kind,
        "weights_init": np.full(k, 1 / k),
        "means_init": X[:k].astype(np.float64),
        "precisions_init": precisions[kind],
    }


def matrices(model):
    (k, d), given = model.means_.shape, model.covariances_
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(given, (k, d, d))
    return given.reshape(k, -1, 1) * np.eye(d)


def log_joint(model, X):
    parts = zip(model.weights_, model.means_, matrices(model), strict=True)
    return np.column_stack([np.log(w) + multivariate_normal(m, c).logpdf(X) for w, m, c in parts])


def assert_same_mixture(ours, theirs, atol=1e-9):
    for name in PARAMETERS:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=atol, err_msg=name)


@pytest.mark.parametrize(("d", "k"), [(1, 2), (3, 1), (5, 4), (19, 9)])
def test_em_matches_scikit_learn_from_the_same_start(blobs, kind, d, k):
    X, _ = blobs(5000, d, k, apart=4)
    options = {**start(X, k, kind), "reg_covar": 1e-4, "init_params": "random", "tol": 5e-3}
    ours = GaussianMixture(**options).fit(X)
    theirs = sklearn.mixture.GaussianMixture(**options).fit(X)
    assert_same_mixture(ours, theirs)
    assert (ours.n_iter_, ours.lower_bound_) == (theirs.n_iter_, pytest.approx(theirs.lower_bound_))
    assert ours.n_passes_ == ours.n_iter_ + 1
    for method in ["predict", "predict_proba", "score_samples", "score", "bic", "aic"]:
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-8)


@pytest.mark.parametrize("form", [np.float32, np.float16, np.int16, sp.csr_array])
def test_other_types_give_the_result_of_float64(blobs, kind, form):
    X = np.round(3 * blobs(5000, apart=5)[0])
    fits = [GaussianMixture(**start(X, 3, kind)).fit(rows) for rows in (X, form(X))]
    assert_same_mixture(*fits, atol=1e-4)


def test_integer_weights_equal_repeated_rows(blobs, kind):
    X, _ = blobs(5000, apart=4)
    weights = np.random.default_rng(0).integers(4, size=len(X))
    repeats = X.repeat(weights, axis=0)
    weighted = GaussianMixture(**start(X, 3, kind)).fit(X, sample_weight=weights)
    repeated = GaussianMixture(**start(X, 3, kind)).fit(repeats)
    assert_same_mixture(weighted, repeated)
    assert_allclose(weighted.history_, repeated.history_)
    assert weighted.bic(X, weights) == pytest.approx(repeated.bic(repeats))


def test_rows_without_weight_change_nothing(blobs, kind):
    X, y = blobs()
    X[:50], weights = 1e12, np.arange(len(X)) >= 50
    model = GaussianMixture(3, covariance_type=kind, random_state=0)
    expected = model.fit(X[50:]).lower_bound_
    assert ari(y[50:], model.fit_predict(X, sample_weight=weights)[50:]) == 1
    assert model.lower_bound_ == pytest.approx(expected)


@pytest.mark.parametrize(("shift", "unit"), [(2**20, 1), (0, 1e-20), (0, 1e20)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shifts_and_units_change_no_label(blobs, kind, dtype, shift, unit):
    X = np.round(8 * blobs(2000, apart=5)[0]) / 8  # Every shifted value is exact.
    model = GaussianMixture(3, covariance_type=kind, tol=1e-5, random_state=0)
    expected, level = model.fit_predict(X.astype(dtype)), model.lower_bound_
    assert_array_equal(model.fit_predict(((X + shift) * unit).astype(dtype)), expected)
    assert model.lower_bound_ == pytest.approx(level - 4 * np.log(unit), abs=1e-4)


def test_the_floor_follows_each_columns_scale(blobs):
    X = blobs(k=1)[0] * [1e-9, 1, 1e3, 1e9]
    assert_allclose(GaussianMixture().fit(X).covariances_[0], np.cov(X.T, bias=True), rtol=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_likelihood_never_falls(kind, seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers([40, 1, 2], [6000, 12, 9])
    X = rng.standard_t(rng.choice([2, 30]), (n, d))
    X[: n // 5] = 3 + X[: n // 5] * rng.choice([0, 1e-5, 1e-2])  # One cluster is tight.
    X[:, -1] = X[:, 0] if seed % 4 == 0 else X[:, -1]
    X = (X * 10 ** rng.uniform(-3, 3, d) + rng.choice([0, 100])).astype(rng.choice(["f4", "f8"]))
    weights = [None, rng.integers(3, size=n), rng.lognormal(0, 3, n)][seed % 3]
    model = GaussianMixture(k, covariance_type=kind, tol=0, max_iter=25, random_state=seed)
    with pytest.warns(ConvergenceWarning, match="did not converge in 25"):
        model.fit(da.from_array(X, (rng.integers(n // 9, n), d)), sample_weight=weights)
    single = X.dtype == np.float32
    assert np.diff(model.history_).min() > -(1e-5 if single else 1e-8)
    # `score` is always in float64, so it does not share the rounding of a float32 history.
    assert model.score(X, sample_weight=weights) > model.history_[-1] - (1e-4 if single else 1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_jensens_bound_is_tight_after_an_e_step(blobs, kind, seed):
    X, rng = blobs(800, apart=3, seed=seed)[0], np.random.default_rng(seed)
    weights = rng.random(len(X))
    model = GaussianMixture(3, covariance_type=kind, warm_start=True, random_state=seed)
    joint, Q = log_joint(model.fit(X, sample_weight=weights), X), model.predict_proba(X)

    def bound(Q):
        return np.average((Q * joint - xlogy(Q, Q)).sum(axis=1), weights=weights)

    assert bound(Q) == pytest.approx(np.average(logsumexp(joint, axis=1), weights=weights), 1e-12)
    assert bound(Q) == pytest.approx(model.fit(X, sample_weight=weights).history_[0], 1e-12)
    assert bound(0.99 * Q + 0.01 * rng.dirichlet(np.ones(3), len(X))) < bound(Q)


@pytest.mark.parametrize("reg_covar", ["auto", 0, 1e-6])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("identical", [200, 600])
def test_collapsing_components_never_abort_a_fit(blobs, kind, identical, dtype, reg_covar):
    X, _ = blobs()
    X[:identical] = 50
    X = np.column_stack([X, X[:, 0], np.full(len(X), 7)]).astype(dtype)
    model = GaussianMixture(5, covariance_type=kind, reg_covar=reg_covar, random_state=0).fit(X)
    np.linalg.cholesky(matrices(model))
    assert np.isfinite(model.score_samples(X)).all()
    collapsed = np.isclose(model.means_, X[0]).all(axis=1)
    assert model.weights_[collapsed].sum() == pytest.approx(identical / len(X))


def test_a_component_that_owns_nothing_does_no_harm(blobs, kind):
    X, _ = blobs(k=1)
    options = start(X, 2, kind)
    options["means_init"][1] = 1e4
    model = GaussianMixture(**options).fit(X)
    assert model.score(X) == pytest.approx(GaussianMixture(covariance_type=kind).fit(X).score(X))


@pytest.mark.filterwarnings("ignore:.*too few rows for a")
def test_wide_rows_far_from_every_component_have_probabilities(blobs, kind):
    X, y = blobs(300, 800, 2, apart=60)
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    new = np.vstack([X[:3] + 1e6, np.full(800, -3e38)]).astype(np.float32)
    assert ari(y, model.predict(X)) == 1
    assert np.isfinite(model.score_samples(new)).all()
    assert_allclose(model.predict_proba(new).sum(axis=1), 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rare_far_off_cluster_does_not_blur_the_others(blobs, kind, dtype):
    X, y = blobs(40_000)
    X[:30], y[:30] = X[:30] + 1e6, 3
    model = GaussianMixture(4, covariance_type=kind, random_state=0)
    assert ari(y, model.fit_predict(X.astype(dtype))) == 1
    assert_allclose(matrices(model)[model.weights_.argmax()], np.eye(4), atol=0.06)


def test_warm_start_continues_the_last_fit(blobs, kind):
    X, _ = blobs(apart=3)
    options = {"covariance_type": kind, "tol": 0, "random_state": 0}
    halves = GaussianMixture(3, max_iter=4, warm_start=True, **options)
    with pytest.warns(ConvergenceWarning):
        fits = halves.fit(X).fit(X), GaussianMixture(3, max_iter=8, **options).fit(X)
    assert_same_mixture(*fits)


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
def test_restarts_share_passes_and_find_the_clusters(blobs, init):
    X, y = blobs(3000)
    model = GaussianMixture(3, n_init=10, init_params=init, max_iter=15, random_state=0)
    assert ari(y, model.fit_predict(X)) == 1
    assert model.n_passes_ <= 15 + 4


def test_samples_follow_the_fitted_mixture(blobs, kind):
    X = blobs()[0] @ np.triu(np.ones((4, 4)))
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    drawn, labels = model.sample(60_000)
    assert_allclose(np.bincount(labels) / len(labels), model.weights_, atol=0.01)
    for j, covariance in enumerate(matrices(model)):
        assert_allclose(drawn[labels == j].mean(axis=0), model.means_[j], atol=0.06)
        assert_allclose(np.cov(drawn[labels == j].T), covariance, atol=0.15)


def bar_and_pair(n, seed):
    """A long bar, on which k-means spends two of three centres, and two small round clusters."""
    rng, shares = np.random.default_rng(seed), [0.9, 0.05, 0.05]
    y = rng.choice(3, n, p=shares)
    means = np.array([[0, 0, 0], [0, 30, 4], [0, 30, -4]])
    spreads = np.array([[6, 2, 2], [1, 1, 1], [1, 1, 1]])
    X = means[y] + spreads[y] * rng.standard_normal((n, 3))
    parts = zip(shares, means, spreads, strict=True)
    logs = [np.log(w) + multivariate_normal(m, s**2).logpdf(X) for w, m, s in parts]
    return X, y, logsumexp(logs, axis=0).mean()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n", "unit"), [(100_000, 1), (900_000, 1e-6)])
def test_many_rows_reach_the_true_mixture_in_few_passes(seed, n, unit):
    X, y, truth = bar_and_pair(n, seed)
    model = GaussianMixture(3, random_state=seed).fit(np.float32(X * unit))
    assert model.lower_bound_ + 3 * np.log(unit) > truth - 1e-3
    assert ari(y, model.predict(X * unit)) > 0.98
    assert model.n_iter_ <= 4


def test_a_start_from_a_sample_keeps_a_rare_cluster_and_resumes(blobs, kind, tmp_path):
    X, y = blobs(70_000)
    X[:30], y[:30] = X[:30] + 1e4, 3
    X = sp.csr_array(X * [1, 1, 1, 20])
    model = GaussianMixture(4, covariance_type=kind, n_init=2, random_state=0, work_dir=tmp_path)
    first, means = model.fit_predict(X), model.means_
    assert_array_equal(first == first[0], y == 3)
    assert_array_equal(model.fit(X).means_, means)
    assert model.n_passes_ == 1


def test_a_merges_loss_is_the_likelihood_of_the_merged_mixture_less_the_whole(blobs):
    X, weights = blobs(700, apart=3)[0], np.linspace(0, 2, 700)
    model, partners = GaussianMixture(4, random_state=0).fit(X), np.array([2, 0, 3, 1])
    joined = merging._joined(model._gaussians, partners, Family("full", np.zeros(X.shape[1])))
    losses = merging._losses(model._gaussians, joined, partners, X, weights)
    joint = log_joint(model, X)
    for one, pair in enumerate(zip(range(4), partners, strict=True)):
        w, means, covariances = (x[list(pair)] for x in model._gaussians.state().values())
        mean = w @ means / w.sum()
        second = np.tensordot(w / w.sum(), covariances + means[:, None] * means[..., None], 1)
        merged = np.log(w.sum()) + multivariate_normal(mean, second - np.outer(mean, mean)).logpdf(
            X
        )
        after = logsumexp(np.column_stack([np.delete(joint, pair, axis=1), merged]), axis=1)
        assert losses[one] == pytest.approx(weights @ (logsumexp(joint, axis=1) - after))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.filterwarnings("ignore:.*too few rows for a")
def test_splits_and_merges_survive_awkward_rows(monkeypatch, seed):
    monkeypatch.setattr(mixture_search, "sample_size", lambda rows, k: 200)
    monkeypatch.setattr(mixture_search, "AT_ONCE", 0)
    rng = np.random.default_rng(seed)
    n, d, k = 20_000, seed % 4 + 1, rng.integers(1, 8)
    X = rng.standard_t(2, (n, d)) if seed % 2 else rng.integers(2, size=(n, d))
    X[: n // 4], X[:, -1] = 3, X[:, 0]
    X = (X * 10 ** rng.uniform(-3, 3, d) + 100).astype(rng.choice(["f4", "f8"]))
    weights = [None, np.arange(n) >= n - 3, rng.lognormal(0, 4, n)][seed % 3]
    model = GaussianMixture(k, random_state=seed).fit(X, sample_weight=weights)
    single = GaussianMixture(1).fit(X, sample_weight=weights)
    assert (len(model.weights_), model.weights_.sum()) == (k, pytest.approx(1))
    assert np.diff(model.history_).min() > -1e-5
    assert model.lower_bound_ > single.lower_bound_ - 1e-3
