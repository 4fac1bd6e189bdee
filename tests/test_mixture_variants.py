"""Holes, noise, low ranks and truncation, against their equations in plain NumPy."""

import dask.array
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score as ari

import distcluster
from distcluster import GaussianMixture
from distcluster.mixture import family as families
from distcluster.mixture.kernels import candidates

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:.*too few rows for a"),
]
KINDS = ["full", "tied", "diag", "spherical", "lowrank"]


def known(rng, kind, k, d, apart=2.0, **options):
    roots, loadings = rng.normal(size=(k, d, d)) / d**0.5, None
    full = roots @ roots.mT + 0.3 * np.eye(d)
    variances = rng.uniform(0.5, 2, (k, d))
    given = {"full": full, "tied": full[0], "spherical": variances[:, 0]}.get(kind, variances)
    if kind == "lowrank":
        loadings = rng.normal(size=(k, d, max(1, d // 3)))
    parameters = rng.dirichlet(np.full(k, 20.0)), 5 + apart * rng.normal(size=(k, d)), given
    options = {"covariance_type": kind, "loadings": loadings, "random_state": 0, **options}
    return GaussianMixture.from_parameters(*parameters, **options)


def matrices(model):
    (k, d), given = model.means_.shape, model.covariances_
    if model.covariance_type_ in ("diag", "spherical"):
        return given.reshape(k, -1, 1) * np.eye(d)
    return np.broadcast_to(given, (k, d, d))


def punched(rng, X, rate=0.3):
    holes = rng.random(X.shape) < rate
    holes[np.arange(len(X)), rng.integers(X.shape[1], size=len(X))] = False
    return np.where(holes, np.nan, X)


def conditional(model, X):
    """Log joint densities, and the mean and covariance of each row with its factors."""
    (k, d), rank = model.means_.shape, model._form.rank
    joint = np.empty((len(X), k))
    means, spreads = np.empty((len(X), k, d + rank)), np.empty((len(X), k, d + rank, d + rank))
    for c, (mean, covariance) in enumerate(zip(model.means_, matrices(model), strict=True)):
        if rank:
            loadings, mean = model.loadings_[c], np.r_[mean, np.zeros(rank)]
            covariance = np.block([[covariance, loadings], [loadings.T, np.eye(rank)]])
        for i, row in enumerate(X):
            own = covariance[np.ix_(o := np.flatnonzero(np.isfinite(row)), o)]
            gap, slope = row[o] - mean[o], np.linalg.solve(own, covariance[o]).T
            cost = gap @ np.linalg.solve(own, gap) + np.linalg.slogdet(2 * np.pi * own)[1]
            joint[i, c] = np.log(model.weights_[c]) - cost / 2
            means[i, c], spreads[i, c] = mean + slope @ gap, covariance - slope @ covariance[o]
    if model.noise_weight_:
        widths = np.isfinite(X) @ np.log(np.ptp(model.noise_box_, axis=0))
        joint = np.column_stack([joint, np.log(model.noise_weight_) - widths])
    return joint, means, spreads


def plain_step(model, X, weights, allowed=True):
    """The mean log-likelihood, and then the next weights, means and covariances."""
    (k, d), (joint, rows, spreads) = model.means_.shape, conditional(model, X)
    logs = logsumexp(joint := np.where(allowed, joint, -np.inf), axis=1)
    amounts = (np.exp(joint - logs[:, None]) * weights[:, None])[:, :k]
    totals = amounts.sum(axis=0)
    means = np.einsum("nk,nki->ki", amounts / totals, rows)
    gaps = rows - means
    full = np.einsum("nk,nkij->kij", amounts / totals, spreads + gaps[..., None] * gaps[:, :, None])
    explained = full[:, :d, d:] @ np.linalg.solve(full[:, d:, d:], full[:, d:, :d])
    by_kind = {
        "full": full,
        "tied": np.tile(np.average(full, 0, totals), (k, 1, 1)),
        "spherical": np.trace(full, 0, 1, 2)[:, None, None] / d * np.eye(d),
    }
    factored = explained + (full[:, :d, :d] - explained) * np.eye(d)
    covariances = by_kind.get(model.covariance_type_, factored)
    return np.average(logs, weights=weights), totals / weights.sum(), means[:, :d], covariances


def assert_steps_alike(model, X, weights, tolerance, allowed=True):
    expected = plain_step(model, X.astype(float), weights, allowed)
    model.set_params(max_iter=1, warm_start=True).fit(X, sample_weight=weights)
    found = model.lower_bound_, model.weights_, model.means_, matrices(model)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.float64, 1e-8), pytest.param(np.float32, 2e-3, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(("holes", "noise"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_step_and_all_results_follow_the_equations(kind, dtype, tolerance, holes, noise):
    rng = np.random.default_rng(holes + 2 * noise)
    for k, d in ((1, 1), (3, 5), (2, 21), (17, 3)):
        model = known(rng, kind, k, d, 1.0, missing="marginalize", reg_covar=0, warm_start=True)
        X = model.sample(300)[0].astype(dtype)
        X[:20] = rng.uniform(-3, 13, (20, d))
        X, weights = punched(rng, X, 0.3 * holes), rng.integers(0, 4, 300) / 2
        X[100:200] = np.where(np.isnan(X[100]), np.nan, np.nan_to_num(X[100:200], nan=5))
        model.set_params(noise=bool(noise), max_iter=0).fit(X, sample_weight=weights)

        joint, rows, _ = conditional(model, X.astype(float))
        shares = np.exp(joint - (logs := logsumexp(joint, axis=1))[:, None])
        filled = np.einsum("nk,nki->ni", shares[:, :k], rows[..., :d])
        filled += shares[:, k:] * model.noise_box_.mean(axis=0) if noise else 0
        assert_allclose(model.score_samples(X), logs, rtol=1e-9)
        assert_allclose(model.predict_proba(X), shares, atol=1e-9)
        assert_array_equal(model.predict(X), np.r_[:k, -1][shares.argmax(axis=1)])
        assert_allclose(model.impute(X), np.where(np.isnan(X), filled, X), atol=1e-5)
        assert_steps_alike(model, X, weights, tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_step_is_em_among_the_components_that_rows_keep(kind):
    rng = np.random.default_rng(0)
    model = known(rng, kind, 40, 4, 1.0)
    X, weights, given = model.sample(400)[0], rng.random(400), model._gaussians
    proposed = np.argsort(rng.random((400, 40)))[:, :24].astype(np.int32)
    proposed[:, 5] = -1
    kept, moments = given.truncated_moments(X, weights, proposed)

    joint = np.column_stack([conditional(model, X)[0], np.full(400, -np.inf)])
    offered = -np.sort(-np.take_along_axis(joint, proposed, 1))[:, : candidates.KEPT]
    found = np.take_along_axis(joint, kept, 1)
    assert_array_equal(found[kept >= 0], offered[kept >= 0])
    assert (offered - offered[:, :1])[kept < 0].max(initial=-99) < -candidates.NEGLIGIBLE_NATS

    allowed = (kept[..., None] == np.arange(40)).any(axis=1)
    bound, *expected = plain_step(model, X, weights, allowed)
    assert moments.log_likelihood / weights.sum() == pytest.approx(bound)
    family = families.Family(kind, np.full(4, 1e-12))
    model._keep(kind, family.update(given, moments), [], True)
    for ours, theirs in zip((model.weights_, model.means_, matrices(model)), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-8)


@pytest.fixture
def truncating(monkeypatch):
    monkeypatch.setattr(families, "PAIRS_WORTH", 3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_no_step_lowers_the_objective(truncating, kind, seed):
    rng = np.random.default_rng(seed)
    d, k = rng.integers(2, 9), 60 if seed % 3 == 2 else rng.integers(1, 7)
    X = known(rng, "full", 5, d).sample(1500)[0] * 10 ** rng.uniform(-2, 2, d)
    X = punched(rng, X + rng.standard_t(2, X.shape) * (seed > 2), 0.3 * (seed % 3 == 1))
    options = {"noise": seed % 2 == 1, "missing": "marginalize", "init_params": "random"}
    model = GaussianMixture(k, covariance_type=kind, tol=0, max_iter=25, random_state=0, **options)
    model.fit(X, sample_weight=(weights := rng.integers(0, 3, 1500)))
    assert np.diff(model.history_).min() > -1e-8
    assert model.score(X, sample_weight=weights) > model.lower_bound_ - 1e-8


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_truncated_em_gains_as_much_as_exact_em(monkeypatch, kind):
    rng = np.random.default_rng(0)
    X = known(rng, "diag", 300, 12, 1.2).sample(30_000)[0].astype(np.float32)
    model = GaussianMixture(200, covariance_type=kind, means_init=X[::150], max_iter=0)
    before = model.fit(X).score(X)
    monkeypatch.setattr(families, "PAIRS_WORTH", 10**6)
    exact = model.set_params(max_iter=12).fit(X).score(X)
    monkeypatch.setattr(families, "PAIRS_WORTH", 1)
    assert model.fit(X).score(X) - before > 0.97 * (exact - before)
    assert_allclose(model.score_samples(X[:9]), logsumexp(conditional(model, X[:9])[0], axis=1))


def test_means_are_recovered_when_holes_depend_on_another_column():
    rng = np.random.default_rng(0)
    truth = known(rng, "full", 4, 6, 3.0)
    X = truth.sample(40_000)[0]
    high = X[:, :1] > np.median(X[:, 0])
    holes = np.c_[np.zeros(len(X), bool), rng.random((len(X), 5)) < np.where(high, 0.6, 0.1)]
    model = GaussianMixture(4, missing="marginalize", tol=1e-5, random_state=0)
    model.fit(np.where(holes, np.nan, X))
    gaps = np.abs(model.means_[:, None] - truth.means_).max(axis=2).min(axis=0)
    assert gaps.max() < 0.06  # Four standard errors.


def test_a_row_with_nothing_has_no_label_and_is_imputed_by_the_mean():
    rng = np.random.default_rng(0)
    X = punched(rng, known(rng, "full", 3, 4).sample(600)[0]) * [1, 10, 100, 1000]
    X[7], X[8, 0], X[8, 1] = np.nan, np.inf, 50
    model = GaussianMixture(3, missing="marginalize", standardize=True, random_state=0)
    assert_array_equal(np.flatnonzero(model.fit_predict(X) < 0), [7])
    assert np.isnan(model.score_samples(X)[7])
    filled, seen = model.impute(X), np.isfinite(X)
    assert_array_equal(filled[seen], X[seen])
    assert_allclose(filled[7], model._preparation.undone(model.weights_ @ model.means_))
    assert_allclose(model._preparation.scale, np.nanstd(np.where(seen, X, np.nan), axis=0))
    with pytest.raises(ValueError, match="Column 2 has no values"):
        model.fit(X * [1, 1, np.nan, 1])
    with pytest.raises(ValueError, match="cannot go with pca"):
        model.set_params(pca=2).fit(X)


@pytest.mark.parametrize(("d", "k", "wild"), [(2, 4, False), (8, 10, False), (4, 5, True)])
def test_clutter_is_labelled_as_noise_and_moves_no_component(d, k, wild):
    rng = np.random.default_rng(d)
    X, truth = known(rng, "full", k, d, 40 if d == 2 else 8).sample(8000)
    X = np.vstack([X, rng.uniform(X.min(0), X.max(0), (2000, d))])
    X[-1] *= 1e4 if wild else 1
    model = GaussianMixture(k, noise=True, random_state=0)
    labels = model.fit_predict(X)
    assert ari(truth, labels[:8000]) > 0.98
    assert np.mean(labels[8000:] == -1) > 0.95
    assert model.noise_weight_ == pytest.approx(0.2, abs=0.01)
    assert np.mean(model.sample(5000)[1] == -1) == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [3, "auto"])
def test_bic_finds_the_type_that_made_the_rows(kind, count):
    X = known(np.random.default_rng(1), kind, 3, 12, 4.0).sample(6000)[0]
    options = {"covariance_type": "auto", "rank": 4, "max_clusters": 5, "random_state": 0}
    model = GaussianMixture(count, **options).fit(X)
    assert (model.covariance_type_, model.n_components_) == (kind, 3)
    assert model.covariance_scores_[kind] == pytest.approx(model.bic(X), rel=1e-3)


def test_with_few_rows_a_low_rank_beats_a_full_and_a_diagonal_covariance():
    rng = np.random.default_rng(0)
    X = rng.permutation(known(rng, "lowrank", 2, 60).sample(700)[0])
    fitted = {
        kind: GaussianMixture(2, covariance_type=kind, rank=20, random_state=0).fit(X[:120])
        for kind in ("lowrank", "diag", "full", "auto")
    }
    assert max(("diag", "full", "lowrank"), key=lambda x: fitted[x].score(X[120:])) == "lowrank"
    assert "full" not in fitted["auto"].covariance_scores_
    low = fitted["lowrank"]
    assert_allclose(low.precisions_ @ low.covariances_, [np.eye(60)] * 2, atol=1e-6)
    with pytest.warns(UserWarning, match="Use covariance_type='lowrank'"):
        fitted["full"].fit(X[:100])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [40_000, 200_000])
def test_a_population_of_one_row_in_two_thousand_gets_a_component(kind, n):
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.r_[np.arange(n - n // 2000) % 4, np.full(n // 2000, 4)])
    X = (7 * np.eye(8)[truth] + rng.normal(size=(n, 8))).astype(np.float32)
    labels = GaussianMixture(5, covariance_type=kind, random_state=0).fit_predict(X)
    own = labels == np.bincount(labels[truth == 4]).argmax()
    assert (own & (truth == 4)).sum() > 0.9 * (own | (truth == 4)).sum()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_batches_end_where_a_whole_fit_does(tmp_path, kind, order):
    rng = np.random.default_rng(0)
    X = known(rng, kind, 4, 6, 4.0).sample(12_000)[0]
    X = rng.permutation(X) if order == "shuffled" else X
    model = GaussianMixture(4, covariance_type=kind, rank=2, random_state=0)
    whole = model.fit(X).score(X)
    model = GaussianMixture(**model.get_params())
    for number, batch in enumerate(np.split(X, [*range(1000, 12_000, 1000), 11_999])):
        model.partial_fit(batch)
        if number == 3:
            model.save(tmp_path / "model")
            model = distcluster.load(tmp_path / "model")
    assert model.score(X) > whole - (0.02 if order == "shuffled" else 0.1)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_one_component_from_batches_has_the_moments_of_all_rows(kind):
    rng = np.random.default_rng(0)
    X, weights = np.cumsum(rng.normal(size=(900, 3)), axis=0), rng.random(900)
    model = GaussianMixture(covariance_type=kind, reg_covar=0.5)
    for rows in np.split(np.arange(900), [100, 101, 500]):
        model.partial_fit(X[rows], sample_weight=weights[rows])
    whole = GaussianMixture(covariance_type=kind, reg_covar=0.5).fit(X, sample_weight=weights)
    assert_allclose(model.means_, whole.means_)
    assert_allclose(model.covariances_, whole.covariances_)


@pytest.mark.parametrize("kind", KINDS)
def test_given_parameters_have_scipys_density_and_are_saved(tmp_path, kind):
    model = known(np.random.default_rng(0), kind, 3, 4)
    X, labels = model.sample(20_000)
    assert_allclose(np.cov(X[labels == 0].T), matrices(model)[0], atol=0.08, rtol=0.08)
    parts = zip(model.weights_, model.means_, matrices(model), strict=True)
    density = sum(w * multivariate_normal(m, c).pdf(X) for w, m, c in parts)
    model.save(tmp_path / "model")
    assert_allclose(distcluster.load(tmp_path / "model").score_samples(X), np.log(density))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [0.5, 0.6]}, "sum is 1.1"),
        ({"weights": [1.0]}, r"weights must have shape \(2,\)"),
        ({"means": [0, 1]}, r"means must have shape \(k, d\)"),
        ({"means": [[0, np.nan], [1, 1]]}, "means must not contain NaN"),
        ({"covariances": np.ones(3)}, "covariances must have shape"),
        ({"covariances": np.eye(2)}, "could be diag or tied"),
        ({"covariances": [1, 0]}, r"covariances\[1\] must be positive definite"),
        ({"covariances": [np.eye(2), [[1, 2], [2, 1]]]}, r"\[1\] must be positive definite"),
        ({"covariances": [[[1, 0.5], [0, 1]], np.eye(2)]}, r"\[0\] must be symmetric"),
        ({"covariance_type": "lowrank"}, "needs loadings"),
        ({"standardize": True}, "standardize is fitted"),
    ],
)
def test_wrong_parameters_are_named(change, message):
    given = {"weights": [0.5, 0.5], "means": np.eye(2), "covariances": [1, 1]}
    with pytest.raises(ValueError, match=message):
        GaussianMixture.from_parameters(**given | change)


@pytest.mark.parametrize("kind", ["full", "diag", "lowrank"])
def test_sparse_lazy_and_saved_forms_agree(tmp_path, kind):
    rng = np.random.default_rng(0)
    X = punched(rng, known(rng, kind, 3, 5, 4.0).sample(9000)[0], 0.1)
    options = {"missing": "marginalize", "noise": True, "standardize": True, "random_state": 0}
    model = GaussianMixture(3, covariance_type=kind, **options)
    labels, filled = model.fit_predict(X), model.impute(X)
    model.save(tmp_path / "model")
    loaded, lazy = distcluster.load(tmp_path / "model"), dask.array.from_array(X, (1000, 5))
    assert_array_equal(loaded.predict(sp.csr_array(X)), labels)
    assert_allclose(loaded.impute(lazy).compute(), filled)
    assert ari(model.fit_predict(sp.csr_array(X)), labels) > 0.999
    with dask.config.set(scheduler="synchronous"):
        assert_array_equal(model.set_params(work_dir=tmp_path / "work").fit_predict(lazy), labels)


def test_a_truncated_fit_resumes_to_the_same_result(truncating, monkeypatch, tmp_path):
    X = known(np.random.default_rng(0), "diag", 50, 6).sample(9000)[0]
    model = GaussianMixture(60, covariance_type="diag", max_iter=8, tol=0, random_state=0)
    whole, update, calls = model.fit(X).history_, families.Family.update, []

    def failing(*arguments):
        calls.append(None)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return update(*arguments)

    monkeypatch.setattr(families.Family, "update", failing)
    monkeypatch.setattr("distcluster.storage.stage.MIN_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("distcluster.storage.stage.WORK_PER_CHECKPOINT", 0)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(work_dir=tmp_path).fit(X)
    assert model.fit(X).history_ == whole
    assert len(calls) < 6 + 9
