import contextlib
import functools
import itertools

import numpy as np
import pytest

from distcluster import GaussianMixture, KMeans, SpectralClustering
from distcluster.storage import stage
from distcluster.storage.store import Store

CASES = {
    "kmeans": (KMeans, 9000, {"init": "random", "n_init": 2, "tol": 0}),
    "many": (KMeans, 9000, {"n_clusters": 260}),
    "gmm": (GaussianMixture, 9000, {"tol": 1e-6}),
    "dense": (SpectralClustering, 1100, {"affinity": "rbf"}),
    "power": (
        SpectralClustering,
        1100,
        {"affinity": "rbf", "eigen_solver": "power", "n_power_iter": 2},
    ),
    "neighbors": (SpectralClustering, 2000, {"affinity": "nearest_neighbors"}),
    "communities": (SpectralClustering, 2000, {"n_clusters": "auto"}),
    "landmarks": (SpectralClustering, 9000, {"affinity": "landmarks", "n_landmarks": 100}),
}


class Case:
    """Clusters that overlap, so that the least slip moves some rows across a border."""

    def __init__(self, name):
        self.kind, n, self.options = CASES[name]
        rng = np.random.default_rng(n)
        self.X = rng.choice(1.2 * rng.normal(size=(4, 5)), n) + rng.normal(size=(n, 5))
        self.labels = self.fit()

    def model(self, **options):
        return self.kind(4, random_state=1).set_params(**self.options | options)

    def fit(self, **options):
        return self.model(**options).fit_predict(self.X)


@pytest.fixture(scope="session")
def cases():
    return functools.cache(Case)


@pytest.fixture(params=CASES)
def case(request, cases):
    return cases(request.param)


@pytest.fixture
def every_checkpoint(monkeypatch):
    monkeypatch.setattr(stage, "MIN_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(stage, "WORK_PER_CHECKPOINT", 0)


@pytest.fixture
def dying(monkeypatch):
    """Within this, a run dies at its first write for which `is_time(number, path)`."""

    @contextlib.contextmanager
    def dying(is_time):
        write, numbers, dead = Store.write, itertools.count(), []

        def mortal(store, name, parts):
            if dead or is_time(next(numbers), f"{store.url}/{name}"):
                dead.append(name)
                raise KeyboardInterrupt
            write(store, name, parts)

        with monkeypatch.context() as patch:
            patch.setattr(Store, "write", mortal)
            with pytest.raises(KeyboardInterrupt):
                yield

    return dying
