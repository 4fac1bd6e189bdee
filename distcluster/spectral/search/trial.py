"""A few points whose true neighbours are known, by which an approximate search is set."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import take
from distcluster.simd.frame import squared_distances
from distcluster.spectral.kernels.affinity import Nearest
from distcluster.spectral.search.index import Index
from distcluster.storage.rows import Grid, MemoryRows, Span

RECALL = 0.975  # Above 0.95 by the error of its estimate.
PROBED = 0.91  # From so many, one round of neighbours' neighbours mostly finds enough.
TRIAL_ROWS = 256  # They are searched exactly, which must cost little beside all.
CHEAP = 4e9  # Differences that take about a tenth of a second.


@dataclass(frozen=True)
class Trial:
    numbers: Array
    radii: Array
    """The squared distance of each one's farthest true neighbour."""
    compared: float
    """The points that a query meets, on average, at the reach that was set."""
    probes: int
    """How many of the cells with the nearest centres hold most of their neighbours."""

    def recalled(self, span: Span, squares: Array) -> int:
        """Count the true neighbours among those that a block of points has found."""
        own = (span.start <= self.numbers) & (self.numbers < span.stop)
        return int((squares[self.numbers[own] - span.start] <= self.radii[own, None]).sum())


def calibrated(
    runtime: Runtime, index: Index, count: int, queries: int
) -> tuple[Index, Trial | None]:
    """Set the least reach that gives the recall, unless the exact search costs little more."""
    m, d = index.points.shape
    if len(index.centers) == 1 or d <= 4 or queries * m * d <= CHEAP or m <= count:
        return index, None
    numbers = np.unique(np.linspace(0, m - 1, TRIAL_ROWS + 2, dtype=int)[1:-1])
    rows = take(runtime, index.points, MemoryRows(numbers)).whole()
    kernel = partial(_nearest, rows, count + 1)
    found, squares = runtime.run("recall", kernel, index.points.grid, index.points, merge=_nearer)
    halves = MemoryRows(rows, Grid(len(numbers), TRIAL_ROWS // 2))
    visits = partial(index.ratios, count=count + 1)
    ratios = runtime.run("recall", visits, halves, merge=lambda *x: np.vstack(x))
    cells = np.searchsorted(index.edges, found[:, 1:], "right") - 1
    reach = float(np.quantile(np.minimum(np.take_along_axis(ratios, cells, axis=1), 1), RECALL))
    exact, compared = (((ratios <= r) @ np.diff(index.edges)).mean() for r in (1, reach))
    if exact < 1.5 * compared or exact * queries * d < CHEAP:
        reach, compared = 1.0, exact
    ranks = squared_distances(rows, index.centers).argsort().argsort()
    probes = 1 + int(np.quantile(np.take_along_axis(ranks, cells, axis=1), PROBED, method="higher"))
    trial = Trial(numbers, squares[:, -1] * (1 + 1e-5), compared, probes)
    return replace(index, reach=reach), trial


def _nearest(rows: Block, count: int, span: Span, block: Block) -> tuple[Array, Array]:
    nearest = Nearest(rows, count)
    nearest.show(np.arange(rows.shape[0]), block, span.start)
    return nearest.found, nearest.squares


def _nearer(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    found, squares = map(np.hstack, zip(left, right, strict=True))
    order = np.argsort(squares, kind="stable")[:, : left[0].shape[1]]
    return np.take_along_axis(found, order, axis=1), np.take_along_axis(squares, order, axis=1)
