"""Writes one small model or run of each kind into `format-N.zip`, for later versions to open.

    python tests/formats/keep.py

Run it when the format's version is raised. The archives of released versions never change.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np

from distcluster import GaussianMixture, KMeans, SpectralClustering, SpectralEmbedding, cli, load
from distcluster.storage.record import FORMAT_VERSION

MODELS = {
    "kmeans": KMeans(3),
    "kmeans-prepared": KMeans(3, standardize=True, pca=3, metric="cosine"),
    "kmeans-auto": KMeans("auto", max_clusters=5),
    **{
        f"gmm-{kind}": GaussianMixture(3, covariance_type=kind)
        for kind in ("full", "tied", "diag", "spherical")
    },
    **{
        f"spectral-{kind}": SpectralClustering(3, affinity=kind)
        for kind in ("rbf", "nearest_neighbors", "landmarks")
    },
    "spectral-gmm": SpectralClustering(3, assign_labels="gmm"),
    "embedding": SpectralEmbedding(2, affinity="rbf"),
}
RUNS = {
    "run-kmeans": "kmeans rows.npy --outputs distance",
    "run-gmm": "gmm rows.npy --outputs probability,log_density",
    "run-spectral": "spectral rows.npy --outputs embedding",
    "run-graph": "spectral edges.csv --graph",
}


def answers(model, new):
    """What a model holds for its training rows, and what it says of new ones."""
    found = {x: getattr(model, x) for x in ("labels_", "embedding_") if hasattr(model, x)}
    if getattr(model, "affinity_", None) != "precomputed":
        methods = ("predict", "transform", "score_samples")
        found |= {x: getattr(model, x)(new) for x in methods if hasattr(model, x)}
    return {name: np.asarray(values) for name, values in found.items()}


def write(folder):
    rng = np.random.default_rng(0)
    groups = np.arange(120) % 3
    X, new = np.split(6 * np.eye(3, 4)[groups] + rng.normal(size=(120, 4)), [90])
    linked = rng.random((90, 90)) < np.where(groups[:90, None] == groups[:90], 0.3, 0.01)
    np.savetxt(folder / "edges.csv", np.argwhere(np.triu(linked, 1)), "%d", ",")
    np.save(folder / "rows.npy", X)
    np.save(folder / "new.npy", new)
    for name, model in MODELS.items():
        model.set_params(random_state=0).fit(X).save(folder / f"{name}.zarr")
        fresh, saved = answers(model, new), answers(load(folder / f"{name}.zarr"), new)
        np.savez(folder / name, **{x: fresh[x] for x in saved})
    with contextlib.chdir(folder):  # A run records its input's path.
        for name, command in RUNS.items():
            assert cli.main(f"{command} -k 3 --seed 0 -o {name}.zarr --quiet".split()) == 0
            np.savez(name, **answers(load(f"{name}.zarr"), new))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        shutil.make_archive(Path(__file__).with_name(f"format-{FORMAT_VERSION}"), "zip", folder)
