"""Checks that each estimator of the installed package finds three plain clusters."""

import platform

from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from distcluster import GaussianMixture, KMeans, SpectralClustering, SpectralEmbedding

X, truth = make_blobs(900, centers=[[0, 0], [7, 0], [0, 7]], random_state=0)
embedded = SpectralEmbedding(2, random_state=0).fit_transform(X)
found = {
    estimator.__name__: estimator(3, random_state=0).fit_predict(X)
    for estimator in (KMeans, GaussianMixture, SpectralClustering)
}
found["SpectralEmbedding"] = cluster.KMeans(3, n_init=10, random_state=0).fit_predict(embedded)
for name, labels in found.items():
    agreement = adjusted_rand_score(truth, labels)
    print(f"{name} on Python {platform.python_version()}: adjusted Rand index {agreement:.3f}")
    assert agreement > 0.99
