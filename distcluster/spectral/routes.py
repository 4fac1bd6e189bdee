"""Decides whether a graph's clusters come from its eigenvectors or from its communities."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from distcluster.arrays import Array
from distcluster.base.em import Data
from distcluster.simd.casts import unit_rows
from distcluster.simd.frame import squared_lengths
from distcluster.spectral.choosing import BULK, by_modularity, is_distinct
from distcluster.spectral.communities.hierarchy import Tree
from distcluster.spectral.communities.partition import Communities, Partition
from distcluster.spectral.embedder import Embedded, Embedder, GraphOfRows
from distcluster.spectral.embedding import CLEAR_GAP, LEAST_SHARE, OUTLIER_ROWS, gap_after
from distcluster.spectral.kernels.communities import NONE
from distcluster.spectral.small_components import Components
from distcluster.spectral.solvers.sketch import sketch
from distcluster.storage.rows import Rows

MOST_EIGENVECTORS = 64  # Their algebra grows as n k², and outgrows the products about here.
SMALL_GRAPH = 256  # Clusters whose own spectrum takes a few milliseconds.
# Gaps there that are worth a quick solve, and a long one. Contracting mostly widens them.
HINT, STRONG_HINT = 2.5, 4.0
FAINT = 1.4  # In flat data, even such a gap says more than modularity does.
FEWEST_TRIED, FEW_NODES = 8, 30_000  # For so many nodes, all 64 take a second or two.
BETTER, AS_GOOD = 0.005, 1.05  # In modularity and in the cut, what two seeds differ by.
FAR_BETTER = 0.05  # Modularity is what the rival aims at, so it always has a little more.
SKETCH_COLUMNS = 16  # About log k vectors set k clusters apart (Macgregor, 2023).


def embed_graph(embedder: Embedder, nodes: GraphOfRows) -> Embedded:
    k = embedder.solver.goal.k
    if embedder.communities and embedder.choose:
        return _chosen(embedder, nodes)
    if embedder.communities and k > MOST_EIGENVECTORS:
        parts = Components.of(embedder.runtime, nodes.graph, nodes.masses, k, True)
        found = _communities(embedder, nodes, parts, k)
        return _partitioned(nodes, parts, found, found.tree_for(k), k)
    embedded = embedder.sparse(nodes)
    settled = gap_after(embedded.spectrum.values, embedded.k) >= CLEAR_GAP or embedded.promoted
    if settled or nodes.flat or nodes.factored or k == 1 or not embedder.communities:
        return embedded
    return replace(embedded, rival=partial(_rival, embedder, nodes, embedded, k))


def _communities(embedder: Embedder, nodes: GraphOfRows, parts: Components, k: int) -> Communities:
    of_rows, least = nodes.points is not None, min(k, parts.census.nodes)
    return Communities.of(
        embedder.runtime, nodes.graph, parts.core, of_rows, embedder.solver.seed, least
    )


def _chosen(embedder: Embedder, nodes: GraphOfRows) -> Embedded:
    """A clear gap wins, unless it leaves distinct communities together in one bulk."""
    # As for so many clusters that a component of a handful of rows is too small to be one.
    many = max(1, int(LEAST_SHARE * nodes.n / OUTLIER_ROWS))
    parts = Components.of(embedder.runtime, nodes.graph, nodes.masses, many, True)
    if not parts.census.entries:
        return embedder.sparse(nodes)
    found = _communities(embedder, nodes, parts, 2)
    (tree, resolution), census = found.natural(), parts.census
    level = tree[tree.best(resolution)]
    distinct = is_distinct(level, census.nodes, census.entries, nodes.dimension)
    # In a graph, what is cut off has no other cluster to be near, so it makes one of its own.
    rest = int(nodes.points is None and census.small_parts > 0 and embedder.most != 2)
    choice = by_modularity(tree, resolution, embedder.most and embedder.most - rest, distinct)
    hierarchy = _placed(embedder, nodes, parts, found.groups.of_node, len(tree.inside)), tree, rest

    values, vectors = found.groups.eigenpairs(tree.cut(SMALL_GRAPH))
    most = min(embedder.most or MOST_EIGENVECTORS, MOST_EIGENVECTORS, census.nodes - 1)

    def hides(k: int) -> bool:
        inner = distinct and choice.chosen > k and not nodes.flat
        return inner and _chance(found.groups.volumes, vectors[:, :k]) > BULK

    hint = HINT if nodes.flat or census.nodes <= FEW_NODES else STRONG_HINT
    hinted = [k for k in range(2, most + 1) if gap_after(values, k) >= hint or k == len(values)]
    if not all(map(hides, hinted)) or nodes.flat or choice.chosen < 2:
        # Contracting flat data can cut across a gap, so a small graph is solved for every tile.
        tiles = FEWEST_TRIED + choice.chosen * (census.nodes <= FEW_NODES)
        tried = max([2, *hinted, min(tiles * nodes.flat, most)])
        embedded = embedder.up_to(tried).sparse(nodes)
        gap = embedded.choice
        assert gap
        faint = nodes.flat and (gap.scores.max() >= FAINT or not distinct)
        stands = not hides(gap.chosen) if gap.clear else faint or choice.chosen < 2
        if stands:
            inner = distinct and choice.chosen > gap.chosen and not nodes.flat
            levels = np.union1d(gap.levels, np.array([choice.chosen] * inner, int))
            return replace(embedded, choice=replace(gap, levels=levels), hierarchy=hierarchy)
        gaps = [gap.chosen, *gap.levels] * gap.clear
        choice = replace(choice, levels=np.setdiff1d([*choice.levels, *gaps], choice.chosen))
    embedded = _partitioned(nodes, parts, found, tree, choice.chosen, rest)
    counts = {x: getattr(choice, x) + rest for x in ("chosen", "candidates", "levels")}
    return replace(embedded, choice=replace(choice, **counts), hierarchy=hierarchy)


def _chance(volumes: Array, vectors: Array) -> float:
    """That two edges' ends share a cluster, if a row's squared length is one over its volume."""
    return float(
        (volumes / squared_lengths(vectors).clip(1 / volumes.sum())).sum() / volumes.sum() ** 2
    )


def _partitioned(
    nodes: GraphOfRows, parts: Components, found: Communities, tree: Tree, k: int, rest: int = 0
) -> Embedded:
    """The embedding is a few steps of the power method, from the small graph's eigenvectors."""
    runtime, partition = found.runtime, found.partition(tree, k)
    start = found.groups.eigenpairs(tree.cut(SMALL_GRAPH))[1][:, :SKETCH_COLUMNS]
    spectrum = sketch(runtime, nodes.graph, parts.core, found.groups.of_node, start)
    rows = parts.placed(runtime, spectrum.vectors.map(unit_rows), nodes.points)
    labels = _placed(found, nodes, parts, partition.labels, partition.count - 1 + rest)
    notes = parts.described("Together, they are the last cluster.") if rest else parts.notes
    partition = Partition(labels, partition.count + rest)
    return Embedded(
        spectrum, rows, Data(rows), k, components=parts, notes=notes, partition=partition
    )


def _placed(
    owner: Embedder | Communities, nodes: GraphOfRows, parts: Components, labels: Rows, spare: int
) -> Rows:
    """A node that was left out takes the label of the nearest other, or else a `spare` one."""
    return parts.placed(owner.runtime, labels, nodes.points).map(partial(_filled, spare))


def _filled(spare: int, labels: Array) -> Array:
    return np.where(labels == NONE, spare, labels)


def _rival(
    embedder: Embedder,
    nodes: GraphOfRows,
    embedded: Embedded,
    k: int,
    label: Callable[[Array], Array],
) -> Partition | None:
    """Without a gap, eigenvectors may have gone to small groups that hang on by a thread.

    Modularity shows that. Among rows it favours even sizes, so there the cut must agree.
    """
    parts = embedded.components
    assert parts
    if not parts.census.entries:
        return None
    found = _communities(embedder, nodes, parts, k)
    labels = embedder.runtime.materialize(embedded.rows.map(label, tail=(), dtype=np.int32))
    other = found.partition(found.tree_for(k), k)
    (level, cut), (rival, rival_cut) = (found.quality(x, k) for x in (labels, other.labels))
    gain = rival.modularity - level.modularity
    better = gain > BETTER and rival_cut < AS_GOOD * cut if found.of_rows else gain > FAR_BETTER
    if not better or other.count < k:
        return None
    return Partition(_placed(embedder, nodes, parts, other.labels, k - 1), k)
