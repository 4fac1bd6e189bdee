"""From the groups of a graph to its clusters, of a number that is given or chosen."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.spectral.communities.hierarchy import Groups, Level, Tree, fine_groups, looked_up
from distcluster.spectral.communities.moves import Network, settle, volumes_of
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
    least: int = 1
    """The most clusters that will be asked for, beyond those that modularity shows."""

    @classmethod
    def of(
        cls, runtime: Runtime, graph: Graph, core: Rows, soften: bool, seed: int, least: int = 1
    ) -> Communities:
        """Of the nodes in the `core`. Sharp weights, which suit eigenvectors, need to `soften`."""
        matrix, grid = graph.matrix, graph.matrix.grid
        if soften:
            scales = graph.degrees.map(inverse_root)
            matrix = runtime.allocate(grid, matrix.shape[1:], np.float32, sparse=True)
            runtime.run(
                "soften", _softened, graph.matrix, scales, runtime.halo(scales), into=[matrix]
            )
        matrix, degrees = runtime.cached(matrix), runtime.allocate(grid, (), np.float64)
        total = runtime.run("degrees", _degrees, matrix, core, into=[degrees], merge=np.add)
        return cls(runtime, Network(matrix, degrees, float(total), graph.entries), seed, least)

    @property
    def _work(self) -> float:
        return product_work(self.network.entries, MOVE_WORK)

    @cached_property
    def groups(self) -> Groups:
        solve = partial(fine_groups, network=self.network, least=self.least, seed=self.seed)
        settings = self.least, self.seed, self.network.total
        return self.runtime.stage(
            "groups", settings, Groups, lambda _: self.runtime.loop("groups", solve, self._work)
        )

    def natural(self, of_rows: bool) -> tuple[Tree, float]:
        """A tree of the groups, and the resolution at which to cut it."""
        return self.runtime.loop(
            "merge groups", partial(_natural, self.groups, OF_ROWS if of_rows else OF_GRAPHS)
        )

    def tree_for(self, k: int) -> Tree:
        return self.runtime.loop("merge groups", partial(_tree_for, self.groups, k))

    def partition(self, tree: Tree, k: int) -> Partition:
        """Cut a tree, and let first the groups and then the nodes move."""
        k = min(k, len(self.groups.volumes))
        solve = partial(_partition, self.network, self.groups, tree, k, self.seed)
        return self.runtime.stage(
            "communities", k, Partition, lambda _: self.runtime.loop("moves", solve, self._work)
        )

    def refined(self, labels: Rows, k: int) -> Partition:
        resolution = self.quality(labels, k)[0].resolution
        solve = partial(_refined, self.network, labels, k, resolution, self.seed)
        return self.runtime.loop("moves", solve, self._work)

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


def _natural(groups: Groups, share: float, _: Runtime) -> tuple[Tree, float]:
    within, between = (tree := groups.tree(1))[tree.best(1)].densities
    resolution = max(share * (within * between) ** 0.5, LEAST_RESOLUTION)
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
    volumes = runtime.gather(volumes_of(runtime, network, labels, k))
    if not volumes.all():  # A cluster that all have left gets its nodes back.
        labels = labels.map(partial(_unless_emptied, volumes), start)
    ranks = np.argsort(np.argsort(-volumes, kind="stable")).astype(np.int32)
    return Partition(runtime.materialize(labels.map(partial(_ranked, ranks), network.degrees)), k)


def _unless_emptied(volumes: Array, labels: Array, before: Array) -> Array:
    return np.where(volumes[before] > 0, labels, before)


def _ranked(ranks: Array, labels: Array, degrees: Array) -> Array:
    return np.where(degrees > 0, ranks[labels], NONE)


def _sums(k: int, block: Sparse, degrees: Array, own: Array, labels: Halo) -> Array:
    same = labels[block.indices] == np.repeat(own, np.diff(block.indptr))
    inside = row_sums(sp.csr_array((block.data * same, block.indices, block.indptr), block.shape))
    return np.array(
        [np.bincount(np.maximum(own, 0), x * (degrees > 0), k) for x in (inside, degrees)]
    )
