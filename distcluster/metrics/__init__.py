"""Is a clustering good? scikit-learn's scores, on any input, leaving out the label -1."""

from distcluster.metrics.agreement import adjusted_rand_score, normalized_mutual_info_score
from distcluster.metrics.graphs import modularity
from distcluster.metrics.separation import calinski_harabasz_score, davies_bouldin_score
from distcluster.metrics.silhouette import silhouette_score

__all__ = [
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "davies_bouldin_score",
    "modularity",
    "normalized_mutual_info_score",
    "silhouette_score",
]
