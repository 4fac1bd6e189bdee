"""The small graph of a network's groups, and the coarser levels that merging them gives."""

import heapq
import operator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from distcluster.arrays import Array, Sparse
from distcluster.engine.runtime import Runtime
from distcluster.spectral.communities.moves import Network, contract, settle
from distcluster.spectral.kernels.communities import NONE, agglomerate
from distcluster.spectral.matrices.sparse import entries_of
from distcluster.storage.rows import Rows, Span, stack

# Groups are never split, so they must be finer than any cluster. At a resolution under the nodes to
# this power, small communities swallow each other, and at more, large ones take long to form.
FINE_POWER = 1 / 3
MOST_GROUPS = 2**15  # Merging so many takes a fraction of a second.
MOST_LINKS = 32  # For each group. Its weaker ties are those that it has with any other, by chance.
FEW_LINKS = 2**19  # So many are all kept.


class Level(NamedTuple):
    """Shares of the network's total weight."""

    inside: float
    """That which lies within clusters."""
    chance: float
    """That which would, if the edges were shuffled."""

    @property
    def modularity(self) -> float:
        return self.inside - self.chance

    @property
    def densities(self) -> tuple[float, float]:
        """Within clusters and between them, over that of chance."""
        return self.inside / self.chance, max(1 - self.inside, 1e-9) / max(1 - self.chance, 1e-9)

    @property
    def resolution(self) -> float:
        """That at which modularity is this level's likelihood (Newman, 2016)."""
        within, between = self.densities
        return (
            (within - between) / float(np.log(within / between)) if within > 1.01 * between else 1
        )


@dataclass(frozen=True)
class Tree:
    """The order in which m groups merge into one. Its other arrays go by k - 1."""

    pairs: Array  # (m - 1, 2)
    inside: Array
    chance: Array

    def __getitem__(self, k: int) -> Level:
        return Level(float(self.inside[k - 1]), float(self.chance[k - 1]))

    def best(self, resolution: float) -> int:
        """The k that has the most modularity."""
        return 1 + int(np.argmax(self.inside - resolution * self.chance))

    def cut(self, k: int) -> Array:
        """Each group's cluster when there are `k`."""
        pairs = self.pairs[: max((m := len(self.inside)) - k, 0)]
        joined = sp.csr_array((np.ones(len(pairs)), pairs.T), (m, m))
        return np.asarray(connected_components(joined)[1], np.int32)


@dataclass(frozen=True)
class Groups:
    of_node: Rows
    """-1 for a node that is in none."""
    links: Sparse
    """(m, m) the strongest ties, and on the diagonal, the weight within each."""
    volumes: Array

    @classmethod
    def of(cls, runtime: Runtime, of_node: Rows, small: Network) -> Groups:
        kernel, grid = (
            partial(_strongest, max(MOST_LINKS, FEW_LINKS // small.matrix.shape[0])),
            small.matrix.grid,
        )
        links = stack(runtime.run("links", kernel, grid, small.matrix, merge=operator.add))
        return cls(of_node, links.maximum(links.T), runtime.gather(small.degrees))

    @property
    def level(self) -> Level:
        shares = self.volumes / self.volumes.sum()
        return Level(float(self.links.trace() / self.volumes.sum()), float(shares @ shares))

    def tree(self, resolution: float) -> Tree:
        """Merge the pairs whose ties most exceed chance, over the roots of their volumes."""
        shares = self.volumes / (total := self.volumes.sum())
        merges = agglomerate(self.links / total, shares, resolution)
        pairs, products = (
            np.column_stack([merges.kept, merges.gone]).tolist(),
            merges.products.tolist(),
        )
        roots = np.setdiff1d(np.arange(len(shares)), merges.gone)
        apart = sorted(zip(merges.shares[roots].tolist(), roots.tolist(), strict=True))
        while len(apart) > 1:  # What no edge joins is merged from the smallest up.
            (first, a), (second, b) = heapq.heappop(apart), heapq.heappop(apart)
            heapq.heappush(apart, (first + second, a))
            pairs.append([a, b])
            products.append(first * second)
        ties = np.pad(merges.ties, (0, len(pairs) - len(merges.ties)))
        inside = np.cumsum([self.level.inside, *2 * ties])
        chance = np.cumsum([self.level.chance, *2 * np.array(products)])
        return Tree(np.array(pairs, np.int32).reshape(-1, 2), inside[::-1], chance[::-1])

    def eigenpairs(self, clusters: Array) -> tuple[Array, Array]:
        """The network's, among vectors that are constant on some clusters, the largest first.

        The vectors are given for each group, and without the roots of the degrees.
        """
        members = sp.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
        ties, volumes = (members @ self.links @ members.T).toarray(), members @ self.volumes
        ties += np.outer(lost := np.maximum(volumes - ties.sum(axis=1), 0), lost) / (
            lost.sum() or 1
        )
        values, vectors = np.linalg.eigh(ties / np.sqrt(np.outer(volumes, volumes)))
        return values[::-1], (vectors[:, ::-1] / np.sqrt(volumes)[:, None])[clusters]


def fine_groups(runtime: Runtime, network: Network, least: int, seed: int) -> Groups:
    """Contract a network to a few thousand groups, and to no fewer than `least` if it can."""
    resolution = network.matrix.shape[0] ** FINE_POWER
    most = max(MOST_GROUPS, 4 * least)
    while True:
        groups, small = contract(runtime, network, settle(runtime, network, None, resolution, seed))
        if small.matrix.shape[0] >= least or resolution > 1e3 * network.entries:
            break
        resolution *= 8
    # Only as much less resolution as it takes, or small clusters would be lost in each other.
    resolution = float(most)
    while small.matrix.shape[0] > most and (resolution := resolution / 4) >= 1:
        coarser, small = contract(runtime, small, settle(runtime, small, None, resolution, seed))
        before, groups = groups, runtime.allocate(groups.grid, (), np.int32)
        runtime.run("contract", looked_up, before, runtime.halo(coarser), into=[groups])
    return Groups.of(runtime, groups, small)


def looked_up(labels: Array, table: Array) -> Array:
    return np.where(labels == NONE, NONE, table[np.maximum(labels, 0)])


def _strongest(count: int, span: Span, block: Sparse) -> list[Sparse]:
    if np.diff(block.indptr).max() <= count:
        return [block]
    rows, columns, values = entries_of(span, block)
    # Positive floats are in the order of their bits.
    heavier = ~np.where(rows == columns, np.float32(np.inf), values).view(np.uint32)
    order = np.argsort(rows.astype(np.int64) << 32 | heavier, kind="stable")
    kept = order[np.arange(len(rows)) - block.indptr[rows - span.start] < count]
    return [sp.csr_array((values[kept], (rows[kept] - span.start, columns[kept])), block.shape)]
