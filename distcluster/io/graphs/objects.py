"""Graphs that networkx or igraph holds."""

import dataclasses
from typing import Any

import pyarrow as pa
import scipy.sparse as sp

from distcluster.arrays import is_a
from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.matrices import in_memory
from distcluster.io.dataset import Dataset
from distcluster.io.graphs.edges import matrix_edges
from distcluster.io.ids import ids_of
from distcluster.io.options import Options
from distcluster.storage.rows import MemoryRows

NAME = "The graph"


def open_graph(graph: Any, options: Options, runtime: Runtime) -> Dataset:
    """Nodes keep the graph's own order. An edge weighs its attribute "weight", or else 1."""
    options.allow("a graph in memory")
    if is_a(graph, "networkx", "Graph"):
        import networkx as nx

        nodes, edges = list(graph), graph.number_of_edges()
    else:
        named = "name" in graph.vs.attributes()
        nodes, edges = graph.vs["name"] if named else list(range(graph.vcount())), graph.ecount()
    if not edges:
        raise ValueError(f"{NAME} has no edges.")
    try:
        if is_a(graph, "networkx", "Graph"):
            matrix = nx.to_scipy_sparse_array(graph, dtype=float, format="coo")
        else:
            weights = graph.es["weight"] if graph.is_weighted() else [None] * edges
            values = [1.0 if weight is None else float(weight) for weight in weights]
            ends = tuple(zip(*graph.get_edgelist(), strict=True))
            matrix = sp.coo_array((values, ends), (len(nodes), len(nodes)))
            matrix = matrix if graph.is_directed() else sp.triu(matrix) + sp.tril(matrix, -1).T
    except (TypeError, ValueError) as error:
        raise ValueError(f"{NAME} has a weight that is not a number: {error}.") from None
    matrix = in_memory(matrix if graph.is_directed() else sp.triu(matrix))
    dataset = matrix_edges(MemoryRows(matrix), NAME, runtime).dataset(runtime, in_memory=True)
    whole = all(type(node) is int and abs(node) < 2**63 for node in nodes)
    ids = ids_of("node", pa.array(nodes if whole else list(map(str, nodes))), runtime)
    description = {"format": type(graph).__module__.partition(".")[0]}
    return dataclasses.replace(
        dataset, ids=ids, description={**description, "directed": graph.is_directed()}
    )
