"""Find cell types among 700 blood cells, from 10x Genomics, as scanpy carries them.

Needs scanpy. The known types are those of Zheng et al. (2017).
"""

import scanpy as sc

from distcluster import SpectralClustering, describe, read
from distcluster.metrics import normalized_mutual_info_score

cells = sc.datasets.pbmc68k_reduced()
model = SpectralClustering("auto", random_state=0)
cells.obs["cluster"] = model.fit_predict(read(cells, key="obsm/X_pca"))

means = describe(cells, cells.obs["cluster"])["mean"]
for cluster, genes in means.iterrows():
    print(f"Cluster {cluster} is marked by {', '.join(genes.nlargest(4).index)}")
score = normalized_mutual_info_score(cells.obs["bulk_labels"], cells.obs["cluster"])
print(f"NMI against the known types: {score:.2f}")
