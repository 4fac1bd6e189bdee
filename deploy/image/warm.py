"""Compiles the kernels for each kind of input, by fitting a little of it."""

import itertools
import warnings

import numpy as np
import scipy.sparse as sp

from distcluster import GaussianMixture, KMeans, SpectralClustering


def main():
    warnings.simplefilter("ignore")  # Noise has no clusters, and the estimators say so.
    rng = np.random.default_rng(0)
    for dtype, width in itertools.product((np.float32, np.float64), (3, 20, 200)):
        X = rng.normal(size=(1200, width)).astype(dtype)
        models = [
            KMeans(3),
            KMeans(40),
            KMeans(256),
            *(GaussianMixture(3, covariance_type=x) for x in ("full", "tied", "diag", "spherical")),
        ]
        models += [
            SpectralClustering(3, affinity=x, max_iter=3)
            for x in ("rbf", "nearest_neighbors", "landmarks")
        ]
        for model in models:
            model.fit(X).predict(X)
        for model in (models[0], *models[-2:]):
            model.fit(sp.csr_array(X)).predict(sp.csr_array(X))
    SpectralClustering("auto", max_iter=3).fit(rng.normal(size=(20_000, 50)))
    graph = sp.random_array((1200, 1200), density=0.01, format="csr", rng=rng)
    for k in (3, "auto"):
        SpectralClustering(k, affinity="precomputed", max_iter=3).fit(graph + graph.T)


if __name__ == "__main__":
    main()
