"""An affinity that was given as a graph."""

from collections.abc import Callable
from dataclasses import replace

from distcluster.spectral.embedder import Embedded, Embedder, GraphOfRows
from distcluster.spectral.matrices.graph import Graph
from distcluster.spectral.routes import embed_graph
from distcluster.storage.rows import constant


def given_graph(embedder: Embedder, build: Callable[[], Graph]) -> Embedded:
    graph = embedder.runtime.stage("affinity", "graph", Graph, lambda _: build())
    if not graph.entries:
        raise ValueError("No row has any affinity to another: the graph has no edges.")
    grid = graph.matrix.grid
    embedded = embed_graph(embedder, GraphOfRows(graph, constant(1, grid), grid.n))
    return replace(embedded, affinity=graph.matrix)
