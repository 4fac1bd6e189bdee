"""Components too small to be clusters. Left in, each would take an eigenvector of its own."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from distcluster.algorithms.embedding import CLEAR_GAP, OUTLIER_ROWS, gap_after, speck_rows
from distcluster.algorithms.graph import Graph
from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import take
from distcluster.kernels.affinity import Nearest
from distcluster.storage.rows import MemoryRows, Rows, Span


@dataclass(frozen=True)
class Specks:
    components: Array  # (m,) each node's root
    sizes: Array  # (m,) the rows in the component, at its root
    core: Array  # (m,) whether a node is solved for
    promoted: list[int] = field(default_factory=list)
    """The roots of the specks that turned out to be needed as clusters."""

    @classmethod
    def of(cls, graph: Graph, masses: Array, k: int, set_aside: bool) -> Specks:
        sizes = np.bincount(graph.components, masses, len(masses))
        linked = graph.degrees > 0
        # A component is measured against those that are larger, however many smaller there are.
        ranked = -np.sort(-sizes[linked & (sizes > 0)])
        least = speck_rows(np.cumsum(ranked), k)
        large = sizes >= least[ranked < least].min(initial=speck_rows(masses.sum(), k))
        core = linked & large[graph.components]
        # When most rows are in small components and none stand out, those are the structure.
        crumbled = core.sum() < k or (
            masses[core].sum() < masses[linked].sum() / 2 and (large & linked).sum() > k
        )
        return cls(graph.components, sizes, linked if crumbled or not set_aside else core)

    @property
    def parts(self) -> int:
        """The number of components that are solved for."""
        return int(np.count_nonzero(self.sizes[self.core]))

    @property
    def roots(self) -> Array:
        """The specks that are not clusters, the largest first."""
        roots = np.setdiff1d(np.flatnonzero((self.sizes > 0) & ~self.core), self.promoted)
        return roots[np.argsort(-self.sizes[roots], kind="stable")]

    @property
    def notes(self) -> list[str]:
        if not len(roots := self.roots):
            return []
        return [
            f"{round(self.sizes[roots].sum()):,} rows lie in {len(roots):,} tiny components that "
            "are cut off from the rest. They were given labels, but no cluster of their own."
        ]

    def promote(self, values: Array, k: int, alone: bool) -> Specks:
        """Make clusters of the largest specks, if the core's spectrum shows that it lacks k.

        None is needed if the core has a clear gap at k. Otherwise take the fewest that leave it at
        a clear gap or, if it may stand `alone`, as one cluster.
        """
        roots = self.roots[self.sizes[self.roots] > OUTLIER_ROWS]
        for count in range(min(len(roots), k - 1) + 1):
            if alone if count == k - 1 else gap_after(values, k - count) >= CLEAR_GAP:
                return replace(self, promoted=roots[:count].tolist())
        return self

    def placed(self, runtime: Runtime, rows: Rows, points: Rows | None) -> Rows:
        """Give each promoted speck a column, and any other the place of the nearest core point."""
        roots = self.roots
        if self.promoted:
            components = runtime.share(MemoryRows(self.components))
            mark, width = partial(_mark, self.promoted), rows.width + len(self.promoted)
            rows = runtime.materialize(rows.map(mark, components, tail=(width,)))
        if points is None or not len(roots) or not self.core.any():
            return rows
        runtime = runtime.on_client()
        kernel = partial(_nearest_core, take(runtime, points, roots).whole(), self.core)
        _, found = runtime.run("specks", kernel, points.grid, points, merge=_nearer)
        hosts = np.full(len(self.core), -1)
        hosts[roots] = found
        hosts = hosts[self.components]
        return take(runtime, rows, np.where(hosts < 0, np.arange(len(hosts)), hosts))


def _mark(roots: list[int], block: Array, components: Array) -> Array:
    return np.hstack([block, components[:, None] == roots])


def _nearest_core(queries: Block, core: Array, span: Span, block: Block) -> tuple[Array, Array]:
    nearest, members = Nearest(queries, 1), np.flatnonzero(core[span.start : span.stop])
    if len(members):
        nearest.show(np.arange(queries.shape[0]), block[members], 0)
    return nearest.squares[:, 0], span.start + np.append(members, 0)[nearest.found[:, 0]]


def _nearer(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    return np.minimum(left[0], right[0]), np.where(right[0] < left[0], right[1], left[1])
