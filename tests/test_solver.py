import itertools
import math
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.manifold
from numpy.testing import assert_allclose
from scipy.sparse.linalg import eigsh
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

from distcluster import SpectralClustering, SpectralEmbedding

plain = partial(SpectralClustering, embedding="plain", random_state=0)
paper = partial(plain, affinity="rbf", eigen_solver="power")


def normalized(W):
    scales = sp.diags_array(W.astype(np.float64).sum(axis=1) ** -0.5)
    return scales @ W @ scales


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors", "landmarks", "precomputed"])
@pytest.mark.parametrize(("n", "tol"), [(150, 1e-3), (1200, "auto"), (1200, 1e-4)])
def test_each_operator_gives_the_pairs_of_eigh(blobs, planted, exact_pairs, sine, affinity, n, tol):
    X = planted(n, mixing=0.3)[0] if affinity == "precomputed" else blobs(n, apart=4)[0]
    model = plain(3, affinity=affinity, eigen_tol=tol).fit(X)
    W = model.affinity_matrix_.compute().astype(np.float64)
    if affinity == "landmarks":
        vectors, roots, _ = np.linalg.svd(W.toarray(), full_matrices=False)
        values, A = roots**2, W @ W.T
    else:
        (values, vectors), A = exact_pairs(W, 4), normalized(W)
    assert model.converged_
    assert sine(model, vectors[:, :3]) <= (0.01 if tol == "auto" else tol)
    assert_allclose(model.eigenvalues_[:3], values[:3], atol=1e-5)
    assert model.eigengap_ == pytest.approx(values[2] / values[3], rel=0.02)
    found = model.eigenvectors_[:, :3]
    assert_allclose(found.T @ found, np.eye(3), atol=1e-4)
    scaled = normalize if affinity == "landmarks" else np.asarray  # Its rows lack a density factor.
    assert_allclose(scaled(model.embedding_), scaled(found), atol=1e-5)
    residuals = np.linalg.norm(A @ found - found * model.eigenvalues_[:3], axis=0)
    if affinity == "landmarks":  # Those of the m × m problem bound them.
        assert (residuals <= model.residuals_[:3] / model.eigenvalues_[:3] ** 0.5 + 1e-5).all()
    else:
        assert_allclose(model.residuals_[:3], residuals, rtol=0.1, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "passes"), [("satimage", 12), ("segment", 16), ("vehicle", 12), ("vowel", 12)]
)
def test_the_papers_data_take_few_passes(published, gaussian_affinity, sine, name, passes):
    X, y = published(f"real/{name}")
    k = y.max() + 1
    model = SpectralClustering(k, affinity="rbf", random_state=0).fit(X)
    _, vectors = eigsh(
        normalized(gaussian_affinity(X)), k, which="LA", v0=np.ones(len(X)), tol=1e-8
    )
    assert sine(model, vectors) <= 0.01
    assert model.n_passes_ <= passes


def test_a_tiny_gap_still_gives_the_exact_subspace(rings, sine):
    X, y = rings(20_000, noise=0.13)
    model = SpectralClustering(3, affinity="nearest_neighbors", random_state=0).fit(X)
    A = normalized(model.affinity_matrix_.compute())
    values, vectors = eigsh(A.tocsc(), 4, sigma=1 + 1e-6, v0=np.ones(len(X)))
    assert 0 < 1 - values[2] < 1 - values[0] < 1e-3
    assert sine(model, vectors[:, 1:]) <= 0.01
    assert ari(y, model.labels_) > 0.99


def test_a_gap_too_fine_for_float32_is_resolved_in_a_roomy_spectrum(planted, exact_pairs, sine):
    """Four groups in a row, whose links are so weak that their eigenvalues are 1e-6 apart."""
    W = sp.block_diag([planted(300, mixing=0.9, seed=seed)[0] for seed in range(4)], format="lil")
    for at, weight in ((300, 0.02), (600, 0.002), (900, 0.02)):
        W[at - 1, at] = W[at, at - 1] = weight
    values, vectors = exact_pairs(W := sp.csr_array(W), 5)
    assert values[1] - values[2] < 2e-5 < 0.1 < 1 - values[4]
    assert sine(plain(2, affinity="precomputed").fit(W), vectors[:, :2]) <= 0.01


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors"])
def test_a_solve_that_has_not_converged_says_so(rings, affinity):
    with pytest.warns(ConvergenceWarning, match=r"not converged after \d+ passes"):
        model = plain(3, affinity=affinity, max_iter=2).fit(rings(noise=0.2)[0])
    assert (model.converged_, len(model.history_)) == (False, 2)


@pytest.mark.parametrize("p", [0, 1, 4])
def test_the_power_method_multiplies_2p_plus_1_times(blobs, gaussian_affinity, sine, p):
    X, _ = blobs(700, apart=4)
    before, after = (paper(3, n_power_iter=q).fit(X) for q in (p, p + 1))
    A = normalized(gaussian_affinity(X))
    assert sine(after, A @ (A @ before.eigenvectors_)) < 1e-4
    assert before.n_passes_ == 2 * p + 2  # The last gives the residuals.


@pytest.mark.parametrize(
    ("epsilon", "delta", "seed"), [(0.5, 0.1, 0), (0.1, 0.1, 1), (1e-3, 0.01, 2)]
)
def test_the_papers_p_meets_its_bound(blobs, gaussian_affinity, exact_pairs, epsilon, delta, seed):
    X, _ = blobs(n := 600, apart=7, seed=seed)
    values, Y = exact_pairs(gaussian_affinity(X), 4)
    p = math.log(4 * n * math.sqrt(3) / (epsilon * delta)) / (2 * math.log(values[2] / values[3]))
    model = paper(3, epsilon=epsilon, delta=delta, random_state=seed).fit(X)
    assert math.ceil(p) <= len(model.history_) // 2 <= 1.05 * p + 1
    found = model.embedding_.astype(np.float64)
    assert np.linalg.norm(Y[:, :3] @ Y[:, :3].T - found @ found.T) <= epsilon


def costs(Y, partitions):
    members = partitions[:, None] == np.arange(partitions.max() + 1)[:, None]
    explained = ((members @ Y) ** 2).sum(axis=2) / np.maximum(members.sum(axis=2), 1)
    return (Y**2).sum() - explained.sum(axis=1)


@pytest.mark.parametrize(("n", "k"), [(14, 2), (10, 3)])
@pytest.mark.parametrize("seed", range(4))
def test_k_means_cost_is_within_the_theorems_factor_of_the_optimum(blobs, exact_pairs, n, k, seed):
    X, epsilon = blobs(n, 3, k, apart=5, seed=seed)[0], 0.1
    W = rbf_kernel(X, gamma=0.1) - np.eye(n)
    values, vectors = exact_pairs(W, n)
    Y = vectors[:, np.argsort(-abs(values))[:k]]  # The theorem is about singular vectors.
    optimum = costs(Y, np.array(list(itertools.product(range(k), repeat=n)))).min()
    labels = paper(k, gamma=0.1, epsilon=epsilon, random_state=seed).fit_predict(X)
    assert costs(Y, labels[None])[0] <= (1 + 4 * epsilon) * optimum + 4 * epsilon**2


def test_the_papers_p_allows_for_large_negative_eigenvalues(exact_pairs):
    """The bound is in singular values, and here the third is that of the last eigenvalue."""
    side, group = np.arange(80) % 2, np.arange(80) // 40
    W = (group[:, None] == group) * (0.1 + (side[:, None] != side)) + 0.001
    np.fill_diagonal(W, 0)
    Y = exact_pairs(W, 2)[1]
    found = paper(2, affinity="precomputed").fit(W).embedding_
    assert np.linalg.norm(Y @ Y.T - found @ found.T) <= 0.1


def test_an_impractical_p_is_refused_with_its_value(rings):
    with pytest.raises(ValueError, match=r"asks for p = \d+,\d+"):
        paper(3, affinity="nearest_neighbors").fit(rings(6000)[0])


@pytest.mark.parametrize("given", ["rows", "dense", "sparse"])
@pytest.mark.parametrize("n", [120, 900])
def test_spectral_embedding_has_scikit_learns_coordinates(given, n):
    X = np.random.default_rng(0).random((n, 2)) * [5, 2]
    W = rbf_kernel(X, gamma=2)
    W *= 1e-3 * (given == "sparse") < W
    rows = {"rows": X, "dense": W, "sparse": sp.csr_array(W)}[given]
    options = {"affinity": "rbf", "gamma": 2} if given == "rows" else {"affinity": "precomputed"}
    ours = SpectralEmbedding(3, eigen_tol=1e-4, random_state=0, **options).fit_transform(rows)
    theirs = sklearn.manifold.SpectralEmbedding(3, random_state=0, **options).fit_transform(rows)
    assert_allclose(ours, theirs, atol=1e-3 * abs(theirs).max())


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors", "landmarks"])
def test_spectral_embedding_unrolls_a_spiral_and_places_new_rows(affinity):
    rng = np.random.default_rng(0)
    t = np.linspace(3, 12, 1600)
    X = t[:, None] * np.column_stack([np.cos(t), np.sin(t)]) + rng.normal(0, 0.2, (len(t), 2))
    model = SpectralEmbedding(1, affinity=affinity, random_state=0).fit(X[::2])
    assert abs(np.corrcoef(model.embedding_[:, 0], t[::2])[0, 1]) > 0.9
    assert_allclose(model.transform(X[::2]), model.embedding_, atol=1e-6)
    assert np.corrcoef(model.transform(X[1::2])[:, 0], model.embedding_[:, 0])[0, 1] > 0.99
