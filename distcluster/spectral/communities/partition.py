"""From the groups of a graph to its clusters, of a number that is given or chosen."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.spectral.communities.hierarchy import Groups, Level, Tree, fine_groups, looked_up
from distcluster.spectral.communities.moves import Network, contract, settle, volumes_of
from distcluster.spectral.kernels.communities import NONE
from distcluster.spectral.matrices.dense import inverse_root
from distcluster.spectral.matrices.graph import Graph, product_work
from distcluster.spectral.matrices.sparse import row_sums
from distcluster.storage.rows import Grid, MemoryRows, Rows

# The resolution, over the geometric mean of the densities within and between clusters. A fixed one
# would join the smaller of hundreds of communities. Neighbours form tight groups even in an even
# cloud, so among rows it takes more to show a cluster.
OF_GRAPHS, OF_ROWS = 1.0, 0.5
LEAST_RESOLUTION = 0.5  # With less, a small cluster would be lost in a large one beside it.
PLATEAU = 0.005  # Of modularity. Merges that gain no more join communities by chance edges alone.
FIRM = 0.7  # Groups that hold this share of their clusters' own edges are worth keeping.
FAR_BETTER = 0.02  # In modularity, to be worth the loss of the finer levels.
LAST_SWEEPS = 3  # Later ones move only nodes that are torn between two clusters.
MOVE_WORK = 8  # A sweep takes about as long as a product with so many columns.


@dataclass(frozen=True)
class Partition:
    labels: Rows
    """Of the nodes, from the largest cluster down, and -1 for those that were left out."""
    count: int


@dataclass(frozen=True)
class Communities:
    runtime: Runtime
    network: Network
    seed: int
    of_rows: bool
    least: int = 1
    """The most clusters that will be asked for, beyond those that modularity shows."""

    @classmethod
    def of(
        cls, runtime: Runtime, graph: Graph, core: Rows, of_rows: bool, seed: int, least: int = 1
    ) -> Communities:
        """Of the nodes in the `core`. The weights among rows are too sharp, and are softened."""
        matrix, grid = graph.matrix, graph.matrix.grid
        if of_rows:
            scales = graph.degrees.map(inverse_root)
            matrix = runtime.allocate(grid, matrix.shape[1:], np.float32, sparse=True)
            runtime.run(
                "soften", _softened, graph.matrix, scales, runtime.halo(scales), into=[matrix]
            )
        matrix, degrees = runtime.cached(matrix), runtime.allocate(grid, (), np.float64)
        total = runtime.run("degrees", _degrees, matrix, core, into=[degrees], merge=np.add)
        return cls(
            runtime, Network(matrix, degrees, float(total), graph.entries), seed, of_rows, least
        )

    @property
    def _work(self) -> float:
        return product_work(self.network.entries, MOVE_WORK)

    @cached_property
    def groups(self) -> Groups:
        solve = partial(_groups, self.network, self.of_rows, self.least, self.seed)
        settings = self.least, self.seed, self.network.total
        return self.runtime.stage(
            "groups", settings, Groups, lambda _: self.runtime.loop("groups", solve, self._work)
        )

    def natural(self) -> tuple[Tree, float]:
        """A tree of the groups, and the resolution at which to cut it."""
        return self.runtime.loop("merge groups", partial(_natural, self.groups, self.of_rows))

    def tree_for(self, k: int) -> Tree:
        return self.runtime.loop("merge groups", partial(_tree_for, self.groups, k))

    def partition(self, tree: Tree, k: int) -> Partition:
        """Cut a tree, and let first the groups and then the nodes move."""
        k = min(k, len(self.groups.volumes))
        solve = partial(_partition, self.network, self.groups, tree, k, self.seed)
        return self.runtime.stage(
            "communities", k, Partition, lambda _: self.runtime.loop("moves", solve, self._work)
        )

    def quality(self, labels: Rows, k: int) -> tuple[Level, float]:
        """Of some labels of the nodes: their level, and their normalised cut."""
        inputs = self.network.matrix, self.network.degrees, labels, self.runtime.halo(labels)
        inside, volumes = self.runtime.run("modularity", partial(_sums, k), *inputs, merge=np.add)
        shares, cuts = volumes / self.network.total, 1 - inside / np.maximum(volumes, 1e-300)
        return Level(inside.sum() / self.network.total, shares @ shares), float(cuts.sum())


def _softened(block: Sparse, own: Array, scales: Halo) -> Sparse:
    normalized = np.repeat(own, np.diff(block.indptr)) * scales[block.indices] * block.data
    return sp.csr_array((np.sqrt(normalized), block.indices, block.indptr), block.shape)


def _degrees(block: Sparse, core: Array) -> tuple[Array, float]:
    return (degrees := row_sums(block) * core), degrees.sum()


def _groups(network: Network, of_rows: bool, least: int, seed: int, runtime: Runtime) -> Groups:
    """In a graph's large, loose communities, the first groups are little better than chance.

    Nodes that then move between the merged ones make far better groups.
    """
    groups = fine_groups(runtime, network, least, seed)
    while not of_rows:
        tree, resolution = _natural(groups, of_rows, runtime)
        if groups.level.inside > FIRM * (level := tree[k := tree.best(resolution)]).inside:
            break
        start = runtime.materialize(groups.of_node.map(partial(looked_up, table=tree.cut(k))))
        labels = settle(runtime, network, (start, k), level.resolution, seed)
        labels = settle(runtime, network, (labels, k), 1, seed, 2)  # Or some would stay alone.
        coarser = Groups.of(runtime, *contract(runtime, network, labels))
        if len(coarser.volumes) < least or coarser.level.modularity < level.modularity + FAR_BETTER:
            break
        groups = coarser
    return groups


def _natural(groups: Groups, of_rows: bool, _: Runtime) -> tuple[Tree, float]:
    best = (tree := groups.tree(1))[tree.best(1)]
    resolution = (OF_ROWS if of_rows else OF_GRAPHS) * float(np.prod(best.densities)) ** 0.5
    resolution = max(resolution, LEAST_RESOLUTION)
    if not of_rows and tree[tree.best(best.resolution)].modularity > best.modularity - PLATEAU:
        resolution = max(resolution, best.resolution)
    return groups.tree(resolution), resolution


def _tree_for(groups: Groups, k: int, _: Runtime) -> Tree:
    """The highest resolution that still merges so far gives the most even clusters."""
    tree, resolution = groups.tree(1), 1
    while tree.best(resolution) < k < len(groups.volumes):
        if (finer := groups.tree(resolution := 3 * resolution)).best(resolution) > k:
            break
        tree = finer
    return tree


def _partition(
    network: Network, groups: Groups, tree: Tree, k: int, seed: int, runtime: Runtime
) -> Partition:
    one_block, resolution = Grid(m := len(groups.volumes), m), tree[k].resolution
    links, volumes, cut = (
        MemoryRows(x, one_block) for x in (groups.links, groups.volumes, tree.cut(k))
    )
    small = Network(links, volumes, network.total, groups.links.nnz)
    clusters = runtime.loop("moves", partial(_refined, small, cut, k, resolution, seed)).labels
    labels = groups.of_node.map(partial(looked_up, table=clusters.whole()))
    return _refined(network, labels, k, resolution, seed, runtime)


def _refined(
    network: Network, labels: Rows, k: int, resolution: float, seed: int, runtime: Runtime
) -> Partition:
    start = runtime.materialize(labels, grid=network.matrix.grid)
    labels = settle(runtime, network, (start, k), resolution, seed, LAST_SWEEPS)
    while not (volumes := runtime.gather(volumes_of(runtime, network, labels, k))).all():
        if not (
            emptied := (volumes == 0) & (runtime.gather(volumes_of(runtime, network, start, k)) > 0)
        ).any():
            break
        labels = runtime.materialize(labels.map(partial(_taken_back, emptied), start))
    ranks = np.argsort(np.argsort(-volumes, kind="stable")).astype(np.int32)
    return Partition(runtime.materialize(labels.map(partial(_ranked, ranks), network.degrees)), k)


def _taken_back(emptied: Array, labels: Array, before: Array) -> Array:
    """A cluster that all have left gets its nodes back."""
    return np.where(emptied[before], before, labels)


def _ranked(ranks: Array, labels: Array, degrees: Array) -> Array:
    return np.where(degrees > 0, ranks[labels], NONE)


def _sums(k: int, block: Sparse, degrees: Array, own: Array, labels: Halo) -> Array:
    same = labels[block.indices] == np.repeat(own, np.diff(block.indptr))
    inside = row_sums(sp.csr_array((block.data * same, block.indices, block.indptr), block.shape))
    return np.array(
        [np.bincount(np.maximum(own, 0), x * (degrees > 0), k) for x in (inside, degrees)]
    )
