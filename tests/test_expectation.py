"""The compiled E-step against plain NumPy and SciPy, on shapes that leave vectors part empty."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from distcluster.mixture.kernels import expectation
from distcluster.mixture.kernels.gaussians import Gaussians


def random_mixture(rng, kind, k, d):
    roots = rng.normal(size=(1 if kind == "tied" else k, d, d))
    matrices = roots @ roots.transpose(0, 2, 1) / d + np.eye(d)
    masked = {"diag": matrices, "spherical": matrices[:, :1, :1]}
    matrices = masked[kind] * np.eye(d) if kind in masked else matrices
    stored = np.einsum("kii->ki", matrices) if kind in masked else matrices
    model = Gaussians(rng.dirichlet(np.full(k, 5.0)), 3 + rng.normal(size=(k, d)), stored)
    return model, np.broadcast_to(matrices, (k, d, d))


def plain_moments(model, kind, X, amounts):
    gaps = X - model.means[:, None]
    second = np.einsum("bk,kbi,kbj->kij", amounts, gaps, gaps, optimize=True)
    by_kind = {"full": second, "tied": second.sum(axis=0)[None], "diag": second.diagonal(0, 1, 2)}
    by_kind["spherical"] = by_kind["diag"].mean(axis=1)
    return amounts.sum(axis=0), np.einsum("bk,kbi->ki", amounts, gaps), by_kind[kind]


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-4), (np.float64, 1e-10)])
def test_moments_and_responsibilities_match_their_definitions(monkeypatch, kind, dtype, tolerance):
    monkeypatch.setattr(expectation, "TILE_VALUES", 0)  # Tiles of 256 rows.
    rng = np.random.default_rng(0)
    for _ in range(25):
        b, k, d = rng.choice([1, 15, 81, 256, 700]), rng.integers(2, 20), rng.integers(1, 36)
        model, matrices = random_mixture(rng, kind, k, d)
        X, weights = (3 + rng.normal(size=(b, d))).astype(dtype), rng.integers(0, 4, b) / 2
        densities = map(multivariate_normal, model.means, matrices, strict=True)
        joint = np.log(model.weights) + np.column_stack([x.logpdf(X) for x in densities])
        logs, labels = logsumexp(joint, axis=1), rng.integers(k, size=b)
        shares, block = np.exp(joint - logs[:, None]), sp.csr_array(X) if rng.integers(2) else X

        for found, right in zip(model.shares_and_logs(block), (shares, logs), strict=True):
            np.testing.assert_allclose(found, right, atol=tolerance)
        for given, amounts in ((None, shares), (labels, np.eye(k)[labels])):
            moments = model.moments(block, weights, given, spheres := kind == "spherical")
            if spheres:
                moments = moments._replace(second=moments.second.mean(axis=1))
            expected = plain_moments(model, kind, X, amounts * weights[:, None])
            for found, right in zip(moments[:3], expected, strict=True):
                np.testing.assert_allclose(found, right, atol=tolerance * b)
        likelihood = model.moments(block, None, spheres=spheres).log_likelihood
        assert likelihood == pytest.approx(logs.sum(), rel=tolerance)


@pytest.mark.parametrize(("kind", "k", "d"), [("full", 64, 128), ("tied", 1024, 4)])
def test_prediction_makes_no_room_for_moments(kind, k, d):
    model, _ = random_mixture(np.random.default_rng(0), kind, k, d)
    model.posterior(None, X := np.zeros((8, d)))  # Compiles, and factors the covariances.
    tracemalloc.start()
    try:
        model.posterior(None, X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**21  # The moments would take 8 MB.


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_row_of_no_weight_adds_nothing_though_its_square_overflows(kind):
    rng = np.random.default_rng(0)
    model, X = random_mixture(rng, kind, 5, 3)[0], np.float32(3 + rng.normal(size=(40, 3)))
    X[0], weights = 1e25, np.r_[0.0, np.ones(39)]
    found, right = (
        model.moments(X[i:], weights[i:], spheres=kind == "spherical") for i in range(2)
    )
    for a, b in zip(found, right, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3)


@pytest.mark.parametrize("stray", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_collapsed_component_keeps_float64_among_float32_rows(form, stray):
    rng = np.random.default_rng(0)
    for _ in range(10):
        k, d = rng.integers(4, 9), rng.integers(4, 20)
        model, X = random_mixture(rng, "full", k, d)[0], np.float32(3 + rng.normal(size=(500, d)))
        own, weights = X[:3].astype(np.float64), rng.integers(1, 4, 500) / 2
        shares = np.r_[0.006, np.full(k - 1, 0.994 / (k - 1))]
        model.means[0], model.covariances[0] = own.mean(0), np.cov(own.T) + 1e-7 * np.eye(d)
        if stray:  # Far along a direction in which only the collapsed component is wide.
            model.covariances[0, 0, 0], X[3] = 1e4, own.mean(0) + 1e4 * np.eye(d)[0]
        model = Gaussians(shares, model.means, model.covariances)
        assert model._collapsed is not None

        found, right = model.moments(form(X), weights), model.moments(np.float64(X), weights)
        assert right.weights[0] == pytest.approx(weights[: 3 + stray].sum(), rel=1e-3)
        for a, b in zip(found[:3], right[:3], strict=True):
            np.testing.assert_allclose(a[0], b[0], rtol=1e-11, atol=1e-11)
            np.testing.assert_allclose(a, b, atol=0.02)
        assert found.log_likelihood == pytest.approx(right.log_likelihood, rel=1e-6)
