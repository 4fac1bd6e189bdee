"""How well labels follow the edges of a graph."""

from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.halo import Halo
from distcluster.metrics.labels import labelled


def modularity(graph: Any, labels: Any, *, resolution: float = 1.0) -> float:
    """Return the share of the edges' weight that lies inside clusters, less that by chance.

    `graph` is a networkx or igraph object, an adjacency matrix or a list of edges. Only an object
    can be directed, and each row of a list is an edge. Nodes with the label -1 are left out.

    Examples
    --------
    >>> modularity([[0, 1], [2, 3]], [0, 0, 1, 1])
    0.5
    """
    with labelled(graph, labels, graph=True) as (runtime, dataset, found):
        assert dataset.edges
        # A whole matrix has each edge twice, but each loop once.
        loops = 2.0 if dataset.description.get("symmetry") == "general" else 1.0
        kernel, weights = partial(_sums, len(found.sizes), loops), dataset.edges.weights
        inputs: list[Any] = [
            dataset.edges.pairs,
            runtime.halo(found.rows),
            *filter(None, [weights]),
        ]
        inside, leaving, arriving = runtime.run("modularity", kernel, *inputs, merge=np.add)
    if not (total := leaving.sum()):
        raise ValueError("No edge with any weight joins two labelled nodes.")
    if not dataset.description.get("directed"):
        leaving = arriving = (leaving + arriving) / 2
    return float(inside.sum() / total - resolution * leaving @ arriving / total**2)


def _sums(k: int, loops: float, pairs: Array, labels: Halo, weights: Array | float = 1.0) -> Array:
    left, right = labels[pairs].T
    weights = (
        np.where(pairs[:, 0] == pairs[:, 1], loops, 1.0) * weights * (np.minimum(left, right) >= 0)
    )
    parts = (left, weights * (left == right)), (left, weights), (right, weights)
    return np.stack([np.bincount(ends + 1, own, k + 1)[1:] for ends, own in parts])
