"""Synthetic rings, which spectral clustering separates and k-means cuts across."""

from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

from distcluster import KMeans, SpectralClustering

X, ring = make_circles(500_000, factor=0.5, noise=0.05, random_state=0)

spectral = SpectralClustering(2, random_state=0).fit(X)
kmeans = KMeans(2, random_state=0).fit(X)

print(f"{len(X):,} synthetic points in two rings; the affinity chosen was {spectral.affinity_}")
print(f"ARI of spectral clustering: {adjusted_rand_score(ring, spectral.labels_):.3f}")
print(f"ARI of k-means: {adjusted_rand_score(ring, kmeans.labels_):.3f}")
