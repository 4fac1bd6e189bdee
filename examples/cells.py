"""Find cell types in a Zarr store with AnnData's layout. The gene counts are synthetic."""

from tempfile import TemporaryDirectory

import numpy as np
import scipy.sparse as sp
import zarr
from sklearn.metrics import adjusted_rand_score

from distcluster import SpectralClustering, read

rng = np.random.default_rng(0)
cell_type = rng.choice(4, 3000, p=[0.5, 0.3, 0.15, 0.05])
rates = rng.gamma(0.5, 0.4, 400) * np.where(rng.random((4, 400)) < 0.1, 8, 1)  # Marker genes
depths = rng.lognormal(0, 0.3, (3000, 1))
expression = sp.csr_array(np.log1p(rng.poisson(rates[cell_type] * depths), dtype=np.float32))

with TemporaryDirectory(suffix=".zarr") as path:
    # This is how AnnData's write_zarr lays out a sparse X.
    layout = {"encoding-type": "csr_matrix", "shape": expression.shape}
    group = zarr.open_group(path, mode="w").create_group("X", attributes=layout)
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(expression, name))

    model = SpectralClustering(4, pca=20, metric="cosine", random_state=0)
    labels = model.fit_predict(read(path, key="X")).compute()

print(f"{len(labels):,} synthetic cells in clusters of {np.bincount(labels).tolist()}")
print(f"ARI against the true types: {adjusted_rand_score(cell_type, labels):.3f}")
