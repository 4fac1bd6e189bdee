"""Components too small to be clusters. Left in, each would take an eigenvector of its own."""

import operator
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import reduce_at, take
from distcluster.spectral.embedding import CLEAR_GAP, OUTLIER_ROWS, gap_after, least_rows
from distcluster.spectral.kernels.affinity import Nearest
from distcluster.spectral.matrices.graph import Graph
from distcluster.storage.rows import MemoryRows, Rows, Span, constant


class Census(NamedTuple):
    """Of the core, which is solved for, and of the small components around it."""

    nodes: int
    entries: int
    rows: float
    parts: int
    small_rows: float
    small_parts: int
    largest: list[tuple[float, int]]
    """The size and the root of a few small ones, the largest first."""


@dataclass(frozen=True)
class Components:
    roots: Rows
    """The root of each node's component."""
    core: Rows
    """Whether each node is solved for."""
    too_small: float
    """The most rows that a component outside the core has."""
    census: Census
    promoted: list[tuple[float, int]] = field(default_factory=list)
    """The small ones that turned out to be needed as clusters."""

    @classmethod
    def of(
        cls, runtime: Runtime, graph: Graph, masses: Rows, k: int, set_aside: bool
    ) -> Components:
        grid, roots = graph.matrix.grid, graph.components
        sizes = reduce_at(runtime, "sizes", np.add, constant(0, grid), _pair, roots, masses)

        def beyond(too_small: float) -> Components:
            core, kernel = runtime.allocate(grid, (), bool), partial(_census, too_small, k)
            inputs = grid, roots, masses, graph.degrees, graph.counts, runtime.halo(sizes)
            census = runtime.run("core", kernel, *inputs, into=[core], merge=partial(_both, k))
            return cls(roots, core, too_small, census)

        # A component is measured against those that are larger, however many smaller there are.
        found = runtime.run("sizes", _count_sizes, sizes, graph.degrees, merge=operator.add)
        ranked, counts = np.array(sorted(found.items(), reverse=True)).reshape(-1, 2).T
        small = ranked[ranked < least_rows(np.cumsum(ranked * counts), k)]
        if set_aside and len(small):
            census = (components := beyond(float(small[0]))).census
            # When most rows are in small components and none stand out, those are the structure.
            if census.nodes >= k and (census.parts <= k or census.rows >= ranked @ counts / 2):
                return components
        return beyond(0.0)

    @property
    def notes(self) -> list[str]:
        return self.described("They were given labels, but no cluster of their own.")

    def described(self, fate: str) -> list[str]:
        rows = self.census.small_rows - sum(size for size, _ in self.promoted)
        if not (parts := self.census.small_parts - len(self.promoted)):
            return []
        return [
            f"{round(rows):,} rows lie in {parts:,} tiny components that are cut off from the "
            f"rest. {fate}"
        ]

    def promote(self, values: Array, k: int, alone: bool) -> Components:
        """Make clusters of the largest small ones, if the core's spectrum shows that it lacks k.

        None is needed if the core has a clear gap at k. Otherwise take the fewest that leave it at
        a clear gap or, if it may stand `alone`, as one cluster.
        """
        candidates = [x for x in self.census.largest if x[0] > OUTLIER_ROWS]
        for count in range(min(len(candidates), k - 1) + 1):
            if alone if count == k - 1 else gap_after(values, k - count) >= CLEAR_GAP:
                return replace(self, promoted=candidates[:count])
        return self

    def placed(self, runtime: Runtime, rows: Rows, points: Rows | None) -> Rows:
        """Give each promoted one a column, and any other the place of the nearest core point."""
        if promoted := [root for _, root in self.promoted]:
            mark, width = partial(_mark, promoted), rows.width + len(promoted)
            rows = runtime.materialize(rows.map(mark, self.roots, tail=(width,)))
        if points is None or not self.notes or not self.census.nodes:
            return rows
        grid = self.core.grid
        found = runtime.run("small", _small_roots, grid, self.roots, self.core, merge=np.append)
        if not len(roots := np.setdiff1d(found, promoted)):
            return rows
        kernel = partial(_nearest_core, runtime.cached(take(runtime, points, MemoryRows(roots))))
        _, hosts = runtime.run("small", kernel, points.grid, points, self.core, merge=_nearer)
        index = runtime.allocate(grid, (), np.int64)
        runtime.run("small", partial(_hosted, roots, hosts), grid, self.roots, into=[index])
        return take(runtime, rows, index)


def _pair(roots: Array, masses: Array) -> tuple[Array, Array]:
    return roots, masses.astype(np.float64)


def _count_sizes(sizes: Array, degrees: Array) -> Counter[float]:
    """There are at most √(2n) different sizes."""
    values, counts = np.unique(sizes[(sizes > 0) & (degrees > 0)], return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def _census(
    too_small: float,
    k: int,
    span: Span,
    roots: Array,
    masses: Array,
    degrees: Array,
    counts: Array,
    by_root: Halo,
) -> tuple[Array, Census]:
    sizes = by_root[roots]
    core, first = (degrees > 0) & (sizes > too_small), roots == np.arange(span.start, span.stop)
    small = np.flatnonzero(first & ~core & (sizes > 0))
    largest = small[np.argsort(-sizes[small], kind="stable")[:k]]
    of_core = core.sum(), counts[core].sum(), masses[core].sum(), (first & core).sum()
    listed = list(zip(sizes[largest].tolist(), roots[largest].tolist(), strict=True))
    return core, Census._make([*of_core, sizes[small].sum(), len(small), listed])


def _both(k: int, left: Census, right: Census) -> Census:
    pooled = Census._make(map(operator.add, left, right, strict=True))
    return pooled._replace(largest=sorted(pooled.largest, key=lambda x: -x[0])[:k])


def _mark(promoted: list[int], block: Array, roots: Array) -> Array:
    return np.hstack([block, roots[:, None] == promoted])


def _small_roots(span: Span, roots: Array, core: Array) -> Array:
    return roots[~core & (roots == np.arange(span.start, span.stop))]


def _nearest_core(queries: Rows, span: Span, block: Block, core: Array) -> tuple[Array, Array]:
    nearest, members = Nearest(queries.whole(), 1), np.flatnonzero(core)
    if len(members):
        nearest.show(np.arange(queries.shape[0]), block[members], 0)
    return nearest.squares[:, 0], span.start + np.append(members, 0)[nearest.found[:, 0]]


def _nearer(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    return np.minimum(left[0], right[0]), np.where(right[0] < left[0], right[1], left[1])


def _hosted(small: Array, hosts: Array, span: Span, roots: Array) -> Array:
    places = np.minimum(np.searchsorted(small, roots), len(small) - 1)
    return np.where(small[places] == roots, hosts[places], np.arange(span.start, span.stop))
