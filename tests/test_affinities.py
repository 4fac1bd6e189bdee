import os
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from distcluster import SpectralClustering, read

fit = partial(SpectralClustering, 3, random_state=0)


@pytest.fixture(scope="module")
def X(blobs):
    """Rows for three tiles a side, of which the last is not full."""
    return blobs(1111, 5, apart=6)[0]


def assert_affinity(model, expected):
    matrix = model.affinity_matrix_
    assert (matrix.numblocks, matrix.dtype) == ((3, 3), np.float32)
    values = matrix.compute()
    assert_allclose(values, expected * (1 - np.eye(len(expected))), rtol=1e-4, atol=1e-12)
    assert_array_equal(values, values.T)


@pytest.mark.parametrize("gamma", [None, 0.2])
@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: X + 1e9])
def test_dense_affinity_follows_its_formula(X, gaussian_affinity, gamma, store, form):
    model = fit(affinity="rbf", gamma=gamma, store_affinity=store).fit(form(X))
    assert_affinity(model, rbf_kernel(X, gamma=gamma) if gamma else gaussian_affinity(X))


def test_cosine_affinity_is_that_of_unit_rows(X, gaussian_affinity):
    assert_affinity(fit(affinity="rbf", metric="cosine").fit(X), gaussian_affinity(normalize(X)))


@pytest.mark.parametrize("store", [True, False])
def test_a_function_gives_the_affinity(X, store):
    model = fit(affinity=laplacian_kernel, store_affinity=store).fit(X)
    assert_affinity(model, laplacian_kernel(X))


@pytest.mark.parametrize("form", ["numpy", "zarr", "path", "dask", "integers"])
@pytest.mark.parametrize("store", [True, False])
def test_a_precomputed_affinity_is_taken_as_it_is(X, tmp_path, form, store):
    W = np.round(200 * rbf_kernel(X, gamma=0.1))
    stored = zarr.create_array(tmp_path / "W.zarr", data=W, chunks=(300, 700))
    given = {"numpy": W, "zarr": stored, "path": tmp_path / "W.zarr", "integers": W.astype("u1")}
    given["dask"] = da.from_array(W, (250, 400))
    assert_affinity(fit(affinity="precomputed", store_affinity=store).fit(given[form]), W)


def test_copies_of_a_row_take_their_scale_from_distinct_rows(X):
    rows = np.vstack([X, X[[0] * 3], X[[1] * 10]])
    squares = cdist(rows, rows, "sqeuclidean")
    scales = np.sqrt(np.sort(squares)[:, 7])
    scales[scales == 0] = np.sort(cdist(X[1:2], X)[0])[7]
    assert_affinity(fit(affinity="rbf").fit(rows), np.exp(-squares / np.outer(scales, scales)))


def test_plain_zarr_opens_the_stored_triangle(X, gaussian_affinity, tmp_path):
    model = fit(affinity="rbf", work_dir=tmp_path).fit(X)
    (folder,) = tmp_path.glob("affinity-*")
    packed, side = zarr.open_group(folder, mode="r")["packed"], model.affinity_matrix_.chunksize[0]
    W = np.pad(gaussian_affinity(X), (0, 3 * side - len(X))).reshape(3, side, 3, side)
    assert packed.chunks == (side, side)
    tiles = [W[i, :, j] for j in range(3) for i in range(j + 1)]
    assert_allclose(packed[:], np.vstack(tiles), rtol=1e-4, atol=1e-12)


def test_an_affinity_too_large_for_the_disk_is_refused_before_any_writing(X, tmp_path, monkeypatch):
    monkeypatch.setattr("distcluster.storage.store.Store.free_bytes", lambda _: 1e6)
    with pytest.raises(
        ValueError, match=r"1,111 × 1,111 .* 3\.\d+ MiB .*landmarks.*store_affinity"
    ):
        fit(affinity="rbf", work_dir=tmp_path).fit(X)
    assert not [name for _, _, names in os.walk(tmp_path) for name in names]
    fit(affinity="rbf", work_dir=tmp_path, store_affinity=False).fit(X)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 1e6


def recall(W, X, count):
    chosen = np.arange(0, X.shape[0], 7)
    search = NearestNeighbors(n_neighbors=count + 1, algorithm="brute").fit(X)
    nearest = search.kneighbors(X[chosen], return_distance=False)[:, 1:]
    return np.mean(W[chosen.repeat(count), nearest.ravel()] > 0)


@pytest.mark.parametrize(("d", "form"), [(3, np.asarray), (20, np.asarray), (3, sp.csr_array)])
def test_the_neighbour_graph_is_exact_where_that_is_cheap(blobs, d, form):
    X, _ = blobs(5000, d, apart=6)
    W = fit(affinity="nearest_neighbors", n_neighbors=10).fit(form(X)).affinity_matrix_.compute()
    expected = NearestNeighbors(n_neighbors=10).fit(X).kneighbors_graph()
    assert ((W > 0) != (expected + expected.T > 0)).nnz == 0
    assert abs(W - W.T).max() == 0


def test_the_approximate_search_has_a_recall_of_95_percent(blobs, monkeypatch):
    monkeypatch.setattr("distcluster.spectral.search.trial.CHEAP", 0)
    X, _ = blobs(16_000, 12, apart=6)
    W = fit(affinity="nearest_neighbors", n_neighbors=10).fit(X).affinity_matrix_.compute()
    assert 0.95 <= recall(W, X, 10) < 1


def test_landmarks_give_a_sparse_factor(blobs):
    model = fit(affinity="landmarks", n_landmarks=200).fit(blobs(9000, apart=6)[0])
    factor = model.affinity_matrix_.compute()
    assert factor.shape == (9000, pytest.approx(200, abs=30))
    assert np.diff(factor.indptr).max() <= 5


@pytest.mark.parametrize("form", ["csr", "coo_matrix", "dask", "array", "text", "parquet"])
def test_repeats_add_up_and_the_heavier_direction_counts(planted, tmp_path, form):
    W, y = planted()
    rng = np.random.default_rng(0)
    pairs = np.column_stack(W.nonzero())[rng.integers(W.nnz, size=W.nnz)]
    pairs = np.vstack([pairs, [[5, 5]]])
    weights = rng.integers(1, 4, len(pairs))
    listed = sp.coo_matrix((weights, pairs.T), W.shape)
    table = pd.DataFrame({"source": pairs[:, 0], "target": pairs[:, 1], "weight": weights})
    table.to_csv(tmp_path / "edges.csv", index=False)
    table.to_parquet(tmp_path / "edges.parquet")
    given = {
        "csr": sp.csr_array(listed),
        "coo_matrix": listed,
        "dask": da.from_array(listed.tocsr(), (200, 350), asarray=False),
        "array": read(table.to_numpy(), graph=True),
        "text": read(tmp_path / "edges.csv", graph=True),
        "parquet": read(tmp_path / "edges.parquet", graph=True),
    }
    model = fit(affinity="precomputed").fit(given[form])
    expected = np.maximum(listed.toarray(), listed.toarray().T) * (1 - np.eye(len(y)))
    assert_array_equal(model.affinity_matrix_.compute().toarray(), expected)
    assert ari(y, np.asarray(model.labels_)) == 1


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_an_impossible_affinity_is_named(X, form, value):
    W = rbf_kernel(X)
    W[3, 900] = W[900, 3] = value
    with pytest.raises(ValueError, match=r"never negative.* entry \((3, 900|900, 3)\)"):
        fit(affinity="precomputed").fit(form(W))


def test_an_asymmetric_dense_affinity_is_refused(X):
    W = rbf_kernel(X)
    W[900, 3] += 0.5
    with pytest.raises(ValueError, match=r"symmetric, but entry \(3, 900\)"):
        fit(affinity="precomputed").fit(W)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_an_affinity_that_is_not_square_is_refused(X, form):
    with pytest.raises(ValueError, match="square, but this one is 1,111 × 5"):
        fit(affinity="precomputed").fit(form(abs(X)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: a @ b.T, "never negative"),
        (lambda a, b: np.ones(len(a)), "returned shape"),
        (lambda a, b: rbf_kernel(a, b + 1), "symmetric"),
    ],
)
def test_a_function_that_is_no_affinity_is_refused(X, function, message):
    with pytest.raises(ValueError, match=message):
        fit(affinity=function).fit(X)
