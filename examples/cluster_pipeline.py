"""A dask-ml pipeline on a cluster of worker processes. The blobs are synthetic."""

import numpy as np
from dask_ml.datasets import make_blobs
from dask_ml.decomposition import PCA
from dask_ml.preprocessing import StandardScaler
from distributed import Client, LocalCluster
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from distcluster import KMeans


def main():
    centers = np.random.default_rng(0).uniform(-10, 10, (5, 20))
    X, blob = make_blobs(100_000, 20, centers, chunks=25_000, random_state=0)

    pipeline = make_pipeline(StandardScaler(), PCA(4, random_state=0), KMeans(5, random_state=0))
    labels = pipeline.fit_predict(X)  # A Dask array, in the chunks of X.

    print(f"{len(X):,} synthetic rows, with labels in {labels.npartitions} chunks")
    print(
        f"ARI against the true blobs: {adjusted_rand_score(blob.compute(), labels.compute()):.3f}"
    )


if __name__ == "__main__":  # Worker processes import this file.
    # For a cluster that is already running, use Client(address).
    with LocalCluster(n_workers=2, dashboard_address="127.0.0.1:0") as cluster, Client(cluster):
        main()
