import gc
import os
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.spatial.distance import cdist

collect_ignore_glob = ["*conftest.py"]  # As modules with doctests, their names would clash.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever needs worker processes, an S3 server or public data is left to `make test-slow`."""
    needs = {"on_cluster", "cluster", "processes", "endpoint", "bucket", "s3", "data_folder"}
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if needs & {*item.fixturenames, *(x for x in parameters if isinstance(x, str))}:
            item.add_marker("slow")


@pytest.fixture(scope="module", autouse=True)
def _frozen_heap():
    """Modules and compiled code stay for good, and sweeping them takes a second each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def data_folder():
    """Public data sets, which are not part of the repository."""
    folder = Path(os.environ.get("DISTCLUSTER_DATA") or Path(__file__).parents[2] / "shared/data")
    if not folder.is_dir():
        pytest.skip("Set DISTCLUSTER_DATA to the folder of public data sets.")
    return folder


@pytest.fixture(scope="session")
def published(data_folder):
    """Load a labelled set, such as "real/vowel"."""

    def published(name):
        with np.load(data_folder / f"{name}.npz") as arrays:
            return arrays["X" if "X" in arrays else "edges"], arrays["y"]

    return published


@pytest.fixture(scope="session")
def on_cluster():
    """Connect, as a context manager, to two worker processes that all tests share."""
    from distributed import Client, LocalCluster

    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler
    ) as cluster:
        yield partial(Client, cluster)


@pytest.fixture
def scratch(tmp_path):
    """The folder in which temporary stores are made."""
    (folder := tmp_path / "scratch").mkdir()
    with dask.config.set({"temporary-directory": str(folder)}):
        yield folder


@pytest.fixture(scope="session")
def blobs():
    """Unit Gaussians in random order, whose centres are about `apart` from each other."""

    def blobs(n=600, d=4, k=3, apart=12.0, seed=0):
        rng = np.random.default_rng(seed)
        centers = np.eye(k, d) / np.sqrt(2) if k <= d else rng.normal(size=(k, d)) / np.sqrt(2 * d)
        y = rng.permutation(n) % k
        return apart * centers[y] + rng.normal(size=(n, d)), y

    return blobs


@pytest.fixture(scope="session")
def rings():
    """Three rings, of radius 1, 2 and 3."""

    def rings(n=1500, noise=0.05, seed=0):
        rng = np.random.default_rng(seed)
        y, angles = rng.permutation(n) % 3, rng.uniform(0, 2 * np.pi, n)
        X = (1 + y[:, None]) * np.column_stack([np.cos(angles), np.sin(angles)])
        return X + rng.normal(scale=noise, size=X.shape), y

    return rings


@pytest.fixture(scope="session")
def planted():
    """A symmetric graph in which a share `mixing` of the edges ignore the groups."""

    def planted(n=900, k=3, degree=20, mixing=0.1, seed=0):
        rng, m = np.random.default_rng(seed), n * degree // 2
        y, sources = np.arange(n) % k, rng.integers(n, size=m)
        groups = np.where(rng.random(m) < mixing, rng.integers(k, size=m), y[sources])
        targets = k * rng.integers(n // k, size=m) + groups
        W = sp.csr_array(((sources != targets) * 1.0, (sources, targets)), (n, n))
        return ((W + W.T) > 0).astype(np.float64), y

    return planted


@pytest.fixture(scope="session")
def gaussian_affinity():
    """The dense affinity by its formula, with local scales unless `gamma` is given."""

    def gaussian_affinity(X, gamma=None):
        squares = cdist(X, X, "sqeuclidean")
        scales = np.sqrt(np.partition(squares, 7)[:, 7])
        W = np.exp(-squares * (gamma or 1 / np.outer(scales, scales)))
        np.fill_diagonal(W, 0)
        return W

    return gaussian_affinity


@pytest.fixture(scope="session")
def exact_pairs():
    """The `k` largest eigenpairs of D^-½ W D^-½, by a dense solve."""

    def exact_pairs(W, k):
        W = np.asarray(W.toarray() if sp.issparse(W) else W, np.float64)
        scales, n = W.sum(axis=1) ** -0.5, len(W)
        A = scales[:, None] * W * scales
        values, vectors = scipy.linalg.eigh(A, subset_by_index=(n - k, n - 1))
        return values[::-1], vectors[:, ::-1]

    return exact_pairs


@pytest.fixture(scope="session")
def sine():
    """The sine of the largest angle between some vectors and as many of a model's."""

    def sine(model, vectors):
        found = np.asarray(model.eigenvectors_, np.float64)[:, : vectors.shape[1]]
        return np.sin(scipy.linalg.subspace_angles(found, vectors).max())

    return sine
