"""Cluster scikit-learn's handwritten digits through the exact affinity matrix, stored in Zarr."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import normalized_mutual_info_score as nmi

from distcluster import KMeans, SpectralClustering

X, digit = load_digits(return_X_y=True)
model = SpectralClustering(10, affinity="rbf", random_state=0).fit(X)
W = model.affinity_matrix_

print(f"Data      {len(X):,} handwritten digits of {X.shape[1]} pixels")
print(f"Affinity  {len(W):,} x {len(W):,} in Zarr, read as {W.npartitions} Dask blocks")
print(f"Solver    {model.n_passes_} passes, estimated error {model.history_[-1]:.1g}")

print("\ncluster  rows  commonest digit")
for cluster in range(10):
    counts = np.bincount(digit[model.labels_ == cluster])
    print(f"{cluster:7}  {counts.sum():4}  {counts.argmax()} ({counts.max() / counts.sum():.0%})")

print("\nAgreement with the true digits, as NMI from 0 to 1")
print(f"  spectral: {nmi(digit, model.labels_):.2f}")
print(f"  k-means:  {nmi(digit, KMeans(10, random_state=0).fit_predict(X)):.2f}")
