"""Find communities in a networkx graph: Knuth's of the characters of Les Misérables.

Needs networkx. For a list of edges, pass read("edges.csv", graph=True).
"""

import networkx as nx
import pandas as pd

from distcluster import SpectralClustering
from distcluster.metrics import modularity

graph = nx.les_miserables_graph()
labels = SpectralClustering("auto", random_state=0).fit_predict(graph)  # In the order of its nodes.

for label, members in pd.Series(list(graph)).groupby(labels):
    print(f"Community {label} has {', '.join(members.head(4))}, of {len(members)}")
print(f"Modularity: {modularity(graph, labels):.2f}")
