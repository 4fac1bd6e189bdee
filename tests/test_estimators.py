"""What all estimators promise alike."""

import dask.array as da
import dask_ml.model_selection
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.model_selection
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from distcluster import GaussianMixture, KMeans, SpectralClustering, SpectralEmbedding, load

MODELS = {
    "k-means": KMeans(3),
    "mixture": GaussianMixture(3),
    "neighbours": SpectralClustering(3),
    "rbf": SpectralClustering(3, affinity="rbf", assign_labels="gmm"),
    "landmarks": SpectralClustering(3, affinity="landmarks", n_landmarks=100),
    "embedding": SpectralEmbedding(2),
}
METHODS = ["predict", "transform", "predict_proba", "score_samples"]


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param]).set_params(random_state=0)


@pytest.fixture
def X(blobs):
    return blobs(apart=5)[0]


def per_row(model, X):
    """All that a fitted model says about each of its rows."""
    fitted = {x: getattr(model, x) for x in ("labels_", "embedding_") if hasattr(model, x)}
    return fitted | {x: getattr(model, x)(X) for x in METHODS if hasattr(model, x)}


WEIGHTS = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")],
    "Random starts differ between weighted and repeated rows, as in scikit-learn's own KMeans.",
)
SPARSE = dict.fromkeys(
    ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
    "The check takes whatever has predict_proba for a classifier, and reads tags that it lacks.",
)
EXEMPT = {KMeans: WEIGHTS, GaussianMixture: WEIGHTS | SPARSE}


@pytest.mark.filterwarnings("ignore::UserWarning")  # The checks' random rows have no clusters.
@pytest.mark.parametrize("kind", [KMeans, GaussianMixture, SpectralClustering, SpectralEmbedding])
def test_scikit_learns_checks_pass(kind):
    exempt = EXEMPT.get(kind, {})
    checks = check_estimator(kind(2), expected_failed_checks=exempt, on_fail=None, on_skip=None)
    failed = {x["check_name"]: x["exception"] for x in checks if x["status"] in ("failed", "xfail")}
    assert not {name: error for name, error in failed.items() if name not in exempt}


@pytest.mark.parametrize("library", [sklearn, dask_ml], ids=["scikit-learn", "dask-ml"])
@pytest.mark.parametrize("kind", [KMeans, GaussianMixture, SpectralClustering])
def test_a_search_over_a_pipeline_finds_k(blobs, kind, library):
    X, y = blobs(300, 3, apart=7)
    pipeline = make_pipeline(StandardScaler(), kind(random_state=0))
    name = f"{pipeline.steps[1][0]}__n_{'components' if kind is GaussianMixture else 'clusters'}"
    search = library.model_selection.GridSearchCV(
        pipeline, {name: [1, 3, 5]}, scoring="adjusted_rand_score", cv=2, error_score="raise"
    )
    assert search.fit(X, y).best_params_ == {name: 3}
    assert ari(y, search.predict(X)) > 0.97


def test_a_search_fits_inside_a_clusters_own_tasks(blobs, on_cluster):
    X, y = blobs(9000)
    search = dask_ml.model_selection.GridSearchCV(
        KMeans(random_state=0), {"n_clusters": [2, 3]}, scoring="adjusted_rand_score", cv=2
    )
    with on_cluster():
        assert ari(y, search.fit(da.from_array(X, 3000), y).predict(X)) == 1


def test_an_embedding_feeds_a_pipeline_with_named_columns(rings):
    X, y = rings()
    pipeline = make_pipeline(SpectralEmbedding(2, random_state=0), KMeans(3, random_state=0))
    assert ari(y, pipeline.set_output(transform="pandas").fit_predict(X)) == 1
    assert list(pipeline[1].feature_names_in_) == ["spectralembedding0", "spectralembedding1"]


def test_results_are_numpy_or_else_lazy_in_the_inputs_chunks(model, X):
    chunked = da.from_array(X, ((100, 0, 1, 499), 2))
    expected = per_row(model.fit(X), X)
    for name, result in per_row(model.fit(chunked), chunked).items():
        assert (type(expected[name]), result.chunks[0]) == (np.ndarray, chunked.chunks[0])
        assert_allclose(result.compute(), expected[name], atol=1e-6, strict=True)


def test_unknown_chunk_sizes_give_the_result_of_numpy(model, X):
    chunked = da.from_array(X, (100, 4))
    expected = per_row(model.fit(X[X[:, 3] > 0]), X)
    for name, result in per_row(model.fit(chunked[chunked[:, 3] > 0]), X).items():
        assert_array_equal(np.asarray(result), expected[name])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: da.from_array(X, (1000, 4))])
def test_skipping_missing_values_equals_fitting_the_clean_rows(model, blobs, form):
    X, _ = blobs(9000, apart=5)
    X[500:8192, 1], X[0, 2], X[-1, 2] = np.nan, np.inf, -np.inf  # One block has no clean row.
    clean = np.isfinite(X).all(axis=1)
    expected = per_row(model.fit(form(X[clean])), form(X[clean]))
    model.set_params(missing="skip").fit(form(X))
    assert any("7,694 rows" in x and "column 1 in 7,692, column 2 in 2" in x for x in model.notes_)
    for name, result in per_row(model, form(X)).items():
        result = np.asarray(result)
        assert_allclose(result[clean], np.asarray(expected[name]), atol=1e-6)
        assert_array_equal(result[~clean], -1 if result.dtype.kind == "i" else np.nan)


@pytest.mark.parametrize("name", ["k-means", "mixture"])
def test_skipped_rows_take_their_weights_with_them(X, name):
    model, weights = clone(MODELS[name]).set_params(random_state=0), X[:, 0] ** 2
    expected = model.fit(X[9:], sample_weight=weights[9:]).score(X[9:], None, weights[9:])
    X[:9, 1] = np.nan
    model.set_params(missing="skip").fit(X, sample_weight=weights)
    assert model.score(X, None, weights) == pytest.approx(expected)


def test_missing_values_are_counted_and_located(model, X):
    table = pd.DataFrame(X, columns=list("abcd"))
    model.fit(table)
    table.loc[[7, 500], "c"] = np.nan, np.inf
    for method in (model.fit, getattr(model, "predict", None) or model.transform):
        with pytest.raises(
            ValueError, match=r"2 missing .* row 8, column 'c'; The table, row 501.*'skip'"
        ):
            method(table)


@pytest.mark.parametrize(("standardize", "pca"), [(True, None), (False, 3), (True, 3)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("n", "d"), [(4099, 8), (30, 50)], ids=["short last block", "wide"])
def test_preparation_matches_scikit_learns(blobs, form, standardize, pca, n, d):
    X = blobs(n, d, apart=30)[0] * np.linspace(1, 2, d) + 5
    X[:, -1] = 0.1
    steps = [StandardScaler()] * standardize + [PCA(pca, svd_solver="full")] * bool(pca)
    expected = make_pipeline(*steps, KMeans(3, random_state=0)).fit(X)
    model = KMeans(3, standardize=standardize, pca=pca, random_state=0).fit(form(X))
    new = X[:9] + 1
    for rows in (new, form(new)):
        assert_allclose(model.transform(rows), expected.transform(new), rtol=1e-6)


def test_standardizing_undoes_units_even_in_float32_far_from_zero(model, X):
    X = np.round(8 * X) / 8
    moved = ((X + 2**20) * [1, 2**12, 2**-9, 1]).astype(np.float32)
    expected = per_row(model.set_params(standardize=True).fit(X.astype(np.float32)), X)
    name = "predict" if "predict" in expected else "transform"
    assert_allclose(getattr(model.fit(moved), name)(moved), expected[name], atol=1e-4)


def test_a_column_that_swamps_the_others_is_named(X):
    table = pd.DataFrame(X * [1, 1, 100, 1], columns=list("abcd"))
    assert any("'c'" in note and "standardize" in note for note in KMeans(3).fit(table).notes_)
    assert not any("variance" in note for note in KMeans(3, standardize=True).fit(table).notes_)


@pytest.mark.parametrize("form", ["table", "dask", "sparse"])
def test_a_loaded_model_says_what_the_saved_one_did(model, X, tmp_path, form):
    X[3, 0] = np.nan
    forms = {"table": pd.DataFrame(X, columns=list("abcd")), "dask": da.from_array(X, 250)}
    X = forms.get(form, sp.csr_array(X))
    model.set_params(missing="skip", standardize=True, pca=3 if form == "table" else None)
    model.fit(X).save(tmp_path / "model.zarr")
    loaded, expected = load(tmp_path / "model.zarr"), per_row(model, X)
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    assert (loaded.history_, loaded.converged_) == (model.history_, model.converged_)
    for name, result in per_row(loaded, X).items():
        assert_array_equal(np.asarray(result), np.asarray(expected[name]), strict=True)
    if "labels_" in expected:
        labels = zarr.open_group(tmp_path / "model.zarr", mode="r")["labels"]
        assert_array_equal(labels[:], np.asarray(model.labels_))


def test_a_model_can_replace_the_one_it_was_loaded_from(model, X, tmp_path):
    model.fit(X).save(path := tmp_path / "model.zarr")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        model.save(path)
    load(path).save(path, overwrite=True)
    expected = per_row(model, X)
    for name, result in per_row(load(path), X).items():
        assert_array_equal(result, expected[name])
    assert list(tmp_path.iterdir()) == [path]


def test_saving_never_replaces_anything_else(X, tmp_path):
    (tmp_path / "thesis.txt").write_text("kept")
    for path in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(FileExistsError, match="no saved model"):
            KMeans(3).fit(X).save(path, overwrite=True)
    assert (tmp_path / "thesis.txt").read_text() == "kept"


def test_what_cannot_be_saved_or_loaded_is_refused(X, tmp_path):
    with pytest.raises(ValueError, match="function cannot be saved"):
        SpectralClustering(3, affinity=rbf_kernel).fit(X).save(tmp_path / "model.zarr")
    with pytest.raises(NotFittedError):
        KMeans().save(tmp_path / "model.zarr")
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "model.zarr")
    assert not list(tmp_path.iterdir())
    zarr.open_group(tmp_path)
    with pytest.raises(ValueError, match="not a distcluster model"):
        load(tmp_path)


def test_numpy_numbers_serve_as_parameters(model, X, tmp_path):
    expected = model.set_params(pca=3).fit(X).history_
    counts = {x: y for x, y in model.get_params().items() if type(y) is int}
    model.set_params(**{x: np.min_scalar_type(y).type(y) for x, y in counts.items()})
    model.set_params(work_dir=tmp_path / "work").fit(X).save(tmp_path / "model.zarr")
    assert load(tmp_path / "model.zarr").history_ == expected


def test_a_fit_is_silent_and_leaves_its_input_and_the_global_seed_alone(model, X, capfd):
    before, state = X.copy(), np.random.get_state()[1].copy()
    model.set_params(standardize=True).fit(X)
    assert capfd.readouterr() == ("", "")
    assert_array_equal(X, before)
    assert_array_equal(np.random.get_state()[1], state)


def test_a_failed_fit_leaves_the_last_one_in_place(model, X):
    expected = per_row(model.set_params(standardize=True).fit(X), X)
    with pytest.raises(ValueError, match="n_samples=2 should be >="):
        model.fit(X[:2, :3])
    for name, result in per_row(model, X).items():
        assert_array_equal(result, expected[name])


def test_impossible_shapes_are_refused(model, X):
    with pytest.raises(ValueError, match=r"no rows|0 sample"):
        model.fit(X[:0])
    with pytest.raises(ValueError, match=r"3 features, but .* expecting 4"):
        per_row(model.fit(X), X[:, :3])


@pytest.mark.parametrize("kind", [KMeans, GaussianMixture])
@pytest.mark.parametrize(
    "weights", [np.ones(599), np.ones((600, 2)), np.zeros(600), np.arange(-1, 599), [np.nan] * 600]
)
def test_impossible_weights_are_refused(X, kind, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        kind(3).fit(X, sample_weight=weights)


@pytest.mark.parametrize("kind", [KMeans, GaussianMixture, SpectralClustering, SpectralEmbedding])
@pytest.mark.parametrize(
    "value", [-1, np.nan, "nonsense", object()], ids=["-1", "nan", "text", "object"]
)
def test_every_parameter_is_checked_and_named(X, kind, value):
    for name in kind().get_params():
        if (name, value) != ("work_dir", "nonsense"):
            with pytest.raises(ValueError, match=name):
                kind(**{name: value}).fit(X)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KMeans(2.5), "n_clusters must be an integer"),
        (KMeans(2, init=np.zeros((3, 4))), r"init must have shape \(2, 4\)"),
        (KMeans(2, init=np.full((2, 4), np.nan)), "init must not contain NaN"),
        (KMeans(pca=5), "pca=5 is more than"),
        (GaussianMixture(2, weights_init=[0.9, 0.9]), "sum to 1"),
        (GaussianMixture(precisions_init=-np.eye(4)[None]), "positive definite"),
        (SpectralClustering(n_power_iter=2), "eigen_solver='power'"),
        (SpectralClustering(affinity="precomputed", standardize=True), "not to an affinity"),
    ],
)
def test_parameters_that_do_not_fit_are_explained(X, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)


def test_covariances_that_cannot_fit_in_memory_are_refused_at_once():
    with pytest.raises(ValueError, match=r"100,000 columns would need .*'diag'"):
        GaussianMixture(8).fit(sp.eye_array(20, 100_000, format="csr"))
