"""Writes one small model or run of each kind into `NAME.zip`, for later versions to open.

    python tests/formats/keep.py format-2

Run it when what is stored changes. An archive never changes once it is kept.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

from distcluster import GaussianMixture, KMeans, SpectralClustering, SpectralEmbedding, cli, load

MODELS = {
    "kmeans": KMeans(3),
    "kmeans-prepared": KMeans(3, standardize=True, pca=3, metric="cosine"),
    "kmeans-auto": KMeans("auto", max_clusters=5),
    **{
        f"gmm-{kind}": GaussianMixture(3, covariance_type=kind)
        for kind in ("full", "tied", "diag", "spherical")
    },
    "gmm-standardized": GaussianMixture(3, standardize=True),
    **{
        f"spectral-{kind}": SpectralClustering(3, affinity=kind)
        for kind in ("rbf", "nearest_neighbors", "landmarks")
    },
    "spectral-gmm": SpectralClustering(3, assign_labels="gmm"),
    "embedding": SpectralEmbedding(2, affinity="rbf"),
    "kmeans-dask": KMeans(3),
    "embedding-dask": SpectralEmbedding(2),
    "spectral-sparse": SpectralClustering(3, affinity="nearest_neighbors"),
}
FORMS = {"dask": lambda X: da.from_array(X, 40), "sparse": sp.csr_array}
RUNS = {
    "run-kmeans": "kmeans rows.npy --outputs distance",
    "run-gmm": "gmm rows.npy --outputs probability,log_density",
    "run-spectral": "spectral rows.npy --outputs embedding",
    "run-graph": "spectral edges.csv --graph",
    "run-named-nodes": "spectral names.csv --graph --no-header",
    "run-table": "kmeans table.csv --id-column name --exclude number --truth kind --missing skip",
    "run-numbered": "gmm table.csv --id-column number --missing skip",
    "run-cube": "kmeans cube --feature-dims band",
    "run-sparse": "spectral sparse.npz --affinity nearest_neighbors",
}


def answers(model, new):
    """What a model holds for its training rows, and what it says of new ones."""
    found = {x: getattr(model, x) for x in ("labels_", "embedding_") if hasattr(model, x)}
    if getattr(model, "affinity_", None) != "precomputed":
        # Early archives had a standardized mixture's density in the standardized units.
        methods = ["predict", "predict_proba", "transform"]
        methods += [] if model.standardize else ["score_samples"]
        found |= {x: getattr(model, x)(new) for x in methods if hasattr(model, x)}
    return {name: np.asarray(values) for name, values in found.items()}


def write_inputs():
    rng = np.random.default_rng(0)
    groups = np.arange(120) % 3
    X, new = np.split(6 * np.eye(3, 4)[groups] + rng.normal(size=(120, 4)), [90])
    linked = rng.random((90, 90)) < np.where(groups[:90, None] == groups[:90], 0.3, 0.01)
    np.savetxt("edges.csv", edges := np.argwhere(np.triu(linked, 1)), "%d", ",")
    np.savetxt("names.csv", edges, "node%d", ",")
    np.save("rows.npy", X)
    np.save("new.npy", new)
    sp.save_npz("sparse.npz", sp.csr_array(X))
    table = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.array([*"xyz"])[groups[:90]])
    table.loc[7, "b"] = np.nan
    table.assign(name=[f"r{i}" for i in range(90)], number=7 * table.index).to_csv(
        "table.csv", index=False
    )
    coords = {"y": np.linspace(50, 51, 9), "x": 30 * np.arange(10), "row": ("y", [*"abcdefghi"])}
    cube = xr.DataArray(X.reshape(9, 10, 4), {**coords, "epoch": 2020}, ["y", "x", "band"], "light")
    cube.to_zarr("cube", zarr_format=2)
    return X, new


def write():
    X, new = write_inputs()
    for name, model in MODELS.items():
        form = FORMS.get(name.rpartition("-")[2], np.asarray)
        model.set_params(random_state=0).fit(form(X)).save(f"{name}.zarr")
        fresh, saved = answers(model, new), answers(load(f"{name}.zarr"), new)
        np.savez(name, **{x: fresh[x] for x in saved})
    for name, command in RUNS.items():
        assert cli.main(f"{command} -k 3 --seed 0 -o {name}.zarr --quiet".split()) == 0
        np.savez(name, **answers(load(f"{name}.zarr"), new))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(sys.argv[1])
    # In the folder, because a run records its input's path.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write()
        shutil.make_archive(archive, "zip", folder)
