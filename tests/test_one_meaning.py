"""Rows mean the same in any container, with any preparation, fresh, warm or loaded."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from distcluster import GaussianMixture, KMeans, SpectralClustering, SpectralEmbedding, load, read

CONTAINERS = ["numpy", "sparse", "dask", "zarr", "frame", "parquet", "csv"]


def contained(X, kind, path):
    frame = pd.DataFrame(X).add_prefix("x")
    match kind:
        case "numpy":
            return np.asfortranarray(X)
        case "sparse":
            return sp.csr_array(X)
        case "dask":
            return da.from_array(X, (70, 17)) + 0
        case "zarr":
            config = {"write_empty_chunks": True}
            return zarr.create_array(path.with_suffix(".zarr"), data=X, config=config)
        case "frame":
            return frame
    getattr(frame, f"to_{kind}")(path := path.with_suffix(f".{kind}"), index=False)
    return read(path)


def mostly_zeros(rng, n=240):
    """Three groups, each with six columns of its own, and one column that is far from zero."""
    y = rng.permutation(n) % 3
    X = np.zeros((n, 40))
    X[np.arange(n)[:, None], 6 * y[:, None] + np.arange(6)] = rng.normal(9, 1, (n, 6))
    X[:, -1] = rng.choice([0, 1e3, 1e8]) + rng.normal(size=n)
    return X, y


def answers(model, X, weights):
    methods = ("predict", "transform", "predict_proba", "score_samples")
    found = {x: getattr(model, x)(X) for x in methods if hasattr(model, x)}
    if hasattr(model, "score"):
        found["score"] = model.score(X, sample_weight=weights)
    fitted = ("labels_", "cluster_centers_", "inertia_", "means_", "lower_bound_", "eigenvalues_")
    found |= {x: getattr(model, x) for x in fitted if hasattr(model, x)}
    if "transform" in found and "eigenvalues_" in found:  # Eigenvectors may turn among themselves.
        placed = np.asarray(found["transform"])
        found["transform"] = cdist(placed, placed[:20]) / np.nanmax(np.abs(placed))
    return {name: np.asarray(value) for name, value in found.items()}


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("kind", [KMeans, GaussianMixture, SpectralClustering, SpectralEmbedding])
def test_any_combination_gives_the_answers_of_the_plain_array(kind, seed, tmp_path):
    rng = np.random.default_rng([seed, len(kind.__name__)])
    X, y = mostly_zeros(rng)
    standardize, reduced, gaps, weighted, saved = rng.random(5) < 0.5
    options = {"standardize": standardize, "pca": 4 if reduced else None, "random_state": seed}
    if gaps:
        X[rng.choice(len(X), 5), rng.choice(40, 5)], options["missing"] = np.nan, "skip"
    if kind is GaussianMixture:
        options["covariance_type"] = rng.choice(["full", "tied", "diag", "spherical"]).item()
    if kind is SpectralEmbedding:
        options["gamma"] = 0.005
    weights = rng.integers(4, size=len(X)) if weighted and hasattr(kind, "score") else None
    given = {} if weights is None else {"sample_weight": weights}
    plain = kind(2 if kind is SpectralEmbedding else 3, **options).fit(X, **given)

    model = clone(plain).fit(contained(X, CONTAINERS[seed % 7], tmp_path / "old"), **given)
    if saved:
        model.save(tmp_path / "model")
        model = load(tmp_path / "model")
    found = answers(model, contained(X, rng.choice(CONTAINERS), tmp_path / "new"), weights)

    for name, expected in answers(plain, X, weights).items():
        loose = "eigenvalues_" in found  # Affinities are float32.
        tolerances = (0, 2e-3) if loose else (1e-7, 1e-5)
        assert_allclose(found[name], expected, *tolerances, err_msg=name)
    if "predict" in found:
        complete = np.isfinite(X).all(axis=1)
        assert_array_equal(found["predict"] >= 0, complete)
        assert adjusted_rand_score(y[complete], found["predict"][complete]) == 1


@pytest.mark.parametrize("offset", [1e4, 1e11])
@pytest.mark.parametrize("columns", [40, 3000])
def test_sparse_rows_far_from_zero_have_their_true_distances(offset, columns):
    X = np.pad(mostly_zeros(np.random.default_rng(0))[0], [(0, 0), (0, columns - 40)])
    X[:, 39] += offset
    for fitted_on in (X, sp.csr_array(X)):
        model = KMeans(3, random_state=0).fit(fitted_on)
        expected = cdist(X, model.cluster_centers_)
        assert_allclose(model.transform(sp.csr_array(X)), expected, atol=1e-4)
        assert model.inertia_ == pytest.approx((expected.min(axis=1) ** 2).sum())


def test_standardized_angles_and_starts_are_the_same_for_sparse_rows():
    X = mostly_zeros(np.random.default_rng(1))[0]
    scaled = (X - X.mean(axis=0)) / np.where(X.std(axis=0), X.std(axis=0), 1)
    for metric in ("euclidean", "cosine"):
        model = KMeans(4, init=scaled[:4], max_iter=1, metric=metric)
        expected = clone(model).fit(scaled).cluster_centers_
        found = model.set_params(standardize=True).fit(sp.csr_array(X)).cluster_centers_
        assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("columns", [60, 1500])
def test_principal_components_are_those_of_the_repeated_rows(form, columns):
    rng = np.random.default_rng(2)
    X = np.pad(mostly_zeros(rng)[0], [(0, 0), (0, columns - 40)])
    weights = rng.integers(4, size=len(X))
    X[weights == 0, -1] = 1e4
    repeated = np.repeat(X, weights, axis=0)
    expected = np.linalg.svd(repeated - repeated.mean(axis=0), full_matrices=False)[2][:2].T
    model = KMeans(3, pca=2, random_state=0).fit(form(X), sample_weight=weights)
    assert subspace_angles(model._preparation.components, expected).max() < 1e-6


@pytest.mark.parametrize("pca", [None, 3])
def test_a_prepared_gaussian_has_the_density_and_the_draws_of_its_rows(pca):
    rng = np.random.default_rng(3)
    X = 500 + rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 3)) * [1, 40, 0.01]
    model = GaussianMixture(standardize=True, pca=pca, random_state=0).fit(X)
    covariance = np.cov(X.T, bias=True)
    expected = multivariate_normal(X.mean(axis=0), covariance).logpdf(X)
    assert_allclose(model.score_samples(X), expected, atol=1e-6)
    assert model.lower_bound_ == pytest.approx(expected.mean())
    drawn = model.sample(20_000)[0]
    assert_allclose(drawn.mean(axis=0), X.mean(axis=0), rtol=0.005)
    assert_allclose(drawn.var(axis=0), covariance.diagonal(), rtol=0.05)


@pytest.mark.parametrize("options", [{"standardize": True}, {"pca": 2}])
def test_a_warm_start_keeps_its_units_and_its_columns(blobs, tmp_path, options):
    frame = pd.DataFrame(blobs()[0], columns=list("abcd"))
    GaussianMixture(3, warm_start=True, random_state=0, **options).fit(frame).save(tmp_path / "m")
    model = load(tmp_path / "m")
    before = model.score_samples(frame)
    model.set_params(max_iter=0).fit(7 * frame[list("dcba")][:100])
    assert_allclose(model.score_samples(frame), before)
    with pytest.raises(ValueError, match="warm_start needs the same"):
        model.set_params(standardize=False, pca=None).fit(frame)


def test_a_mixtures_labels_are_kept_when_their_source_goes(blobs, tmp_path):
    X, y = blobs()
    np.save(tmp_path / "X.npy", X)
    labels = GaussianMixture(3, random_state=0).fit_predict(tmp_path / "X.npy")
    (tmp_path / "X.npy").unlink()
    assert adjusted_rand_score(y, labels.compute()) == 1


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_covariances_from_too_few_rows_get_a_warning(blobs, kind):
    with pytest.warns(UserWarning, match="too few rows") as caught:
        GaussianMixture(2, covariance_type=kind, random_state=0).fit(blobs(30, 40, 2)[0])
    assert caught[0].filename == __file__
