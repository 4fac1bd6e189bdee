"""Find communities in a list of edges. The graph is synthetic, with five planted groups."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from distcluster import SpectralClustering, read

rng, nodes, edges = np.random.default_rng(0), 10_000, 100_000
community = np.arange(nodes) // 2000
source = rng.integers(nodes, size=edges)
inside, anywhere = (
    2000 * community[source] + rng.integers(2000, size=edges),
    rng.permutation(source),
)
target = np.where(rng.random(edges) < 0.7, inside, anywhere)

with TemporaryDirectory() as folder:
    path = Path(folder, "edges.csv")
    pd.DataFrame({"source": source, "target": target}).to_csv(path, index=False)

    model = SpectralClustering(5, random_state=0).fit(read(path, graph=True))
    labels = np.asarray(model.labels_)  # One for each node, in the sorted order of their ids.

print(f"A synthetic graph of {nodes:,} nodes and {edges:,} edges")
print(f"Eigenvalues, which drop after the fifth: {model.eigenvalues_[:7].round(2)}")
print(f"ARI against the planted groups: {adjusted_rand_score(community, labels):.3f}")
