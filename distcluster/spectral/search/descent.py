"""The nearest neighbours of all of an index's own points.

Where many cells hold some of a point's neighbours, it searches only a few. It then tries its
neighbours' neighbours, in rounds, until a trial shows the recall (Dong et al., 2011). That costs
about the same for each point however many there are.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import Records, shuffle
from distcluster.simd import LANES
from distcluster.simd.jit import frozen
from distcluster.spectral.kernels import descent
from distcluster.spectral.kernels.affinity import empty_lists
from distcluster.spectral.search.index import Index
from distcluster.spectral.search.trial import Trial
from distcluster.storage.rows import Grid, Rows, Span

QUERY_VALUES = 2**22  # 16 MB of queries for a task.
PAIRS_AT_ONCE = 2**23  # 64 MB, of which a third is touched.
MOST_PROBES = 16  # At first. More cost as much as further rounds.
ROUNDS_COST = 2000  # Points of whole cells that take as long to compare as those rounds.
RECALL = 0.96  # Above 0.95 by the error of its estimate.
# A round starts from so many of a point's neighbours, and of those whose neighbour it is.
PIVOTS, ASKERS = 12, 8
LEAST_GAIN = 0.15  # Of the neighbours that are missing. With less, more cells would do better.


def all_neighbors(
    runtime: Runtime, index: Index, count: int, trial: Trial | None
) -> tuple[Rows, Rows]:
    """For each point, its `count` nearest others and their squared distances."""
    points = runtime.cached(index.points)
    index, m, width = (
        replace(index, points=points),
        points.shape[0],
        1 if points.sparse else points.width,
    )
    # A task packs each cell that it visits, so it should bring many queries. But a run that is
    # killed loses a block for each thread, so a long one has more of them.
    shared = max(1024, min(4096, -(-m // 16)), -(-m // 32))
    grid, count = Grid(m, min(shared, 2**16, max(256, QUERY_VALUES // width))), min(count, m - 1)
    probes, cell = min(trial.probes if trial else 1, MOST_PROBES), m / len(index.centers)
    while trial and width >= LANES and trial.compared > probes * cell + ROUNDS_COST:
        if found := _by_descent(runtime, index, grid, count, probes, trial):
            return found
        probes *= 4
    return _searched(runtime, index, grid, count, None)


def _searched(
    runtime: Runtime, index: Index, grid: Grid, count: int, probes: int | None
) -> tuple[Rows, Rows]:
    found = runtime.allocate(grid, (count,), np.int32, f"neighbors{probes or ''}")
    squares = runtime.allocate(grid, (count,), np.float32, f"squares{probes or ''}")
    kernel = partial(_others, index, count, probes)
    runtime.run("neighbours", kernel, index.points, into=[found, squares], task_bytes=50e6)
    return found, squares


def _others(index: Index, count: int, probes: int | None, block: Block) -> tuple[Array, Array]:
    found, squares = (
        index.probe(block, count + 1, probes) if probes else index.query(block, count + 1)
    )
    return found[:, 1:], squares[:, 1:]  # Points are distinct, so each is its own nearest.


def _by_descent(
    runtime: Runtime, index: Index, grid: Grid, count: int, probes: int, trial: Trial
) -> tuple[Rows, Rows] | None:
    """None if the rounds stall, as on noise, where a neighbour's neighbours are no nearer."""
    (found, squares), missing = _searched(runtime, index, grid, count, probes), 1.0
    while True:
        recalled = runtime.run("recall", trial.recalled, grid, squares, merge=np.add)
        before, missing = missing, 1 - recalled / count / len(trial.numbers)
        if missing <= 1 - RECALL:
            return found, squares
        if missing > before * (1 - LEAST_GAIN):
            return None
        asked = shuffle(runtime, "askers", _ask, grid, found, squares, targets=grid)
        rings = runtime.allocate(grid, (count + ASKERS,), np.int32)
        runtime.run("askers", _rings, grid, found, asked, into=[rings])
        inputs = grid, index.points, found, squares, rings, runtime.halo(rings)
        found, squares = (runtime.allocate(grid, (count,), x.dtype) for x in (found, squares))
        kernel = partial(_improved, index.points)
        runtime.run("neighbours", kernel, *inputs, into=[found, squares], task_bytes=80e6)


def _ask(span: Span, found: Array, squares: Array) -> Records:
    own = np.arange(span.start, span.stop, dtype=np.int32)
    return [found.ravel(), own.repeat(found.shape[1]), squares.ravel()]


def _rings(span: Span, found: Array, asked: Records) -> Array:
    """The nearest of the points that have each as a neighbour but are not its own, and those."""
    (places, askers, squares), lists = asked, empty_lists(len(found), ASKERS)
    lists[1][:] = np.arange(span.start, span.stop)[:, None]
    descent.nearest_askers(
        frozen(found), places - span.start, frozen(askers), frozen(squares), lists
    )
    return np.hstack([lists[1][:, :ASKERS], found])


def _improved(
    points: Rows, span: Span, block: Array, found: Array, squares: Array, own: Array, rings: Halo
) -> tuple[Array, Array]:
    (b, count), pivots = found.shape, own[:, : ASKERS + PIVOTS]
    best, nearest, _ = empty_lists(b, count)
    best[:, :count], nearest[:, :count], each = squares, found, pivots.shape[1] * (own.shape[1] + 1)
    around, (pairs, ordered) = (
        frozen(rings.holding(pivots)),
        np.empty((2, PAIRS_AT_ONCE + each, 2), np.int32),
    )
    for _, start, stop in Grid(b, max(1, PAIRS_AT_ONCE // each)):
        known = frozen(found[start:stop]), frozen(pivots[start:stop]), around
        listed = descent.list_pairs(
            span.start + start, *known, np.zeros(len(around), np.int32), pairs
        )
        edges = np.zeros(len(points.grid) + 2, int)
        descent.by_block(pairs[:listed], points.grid.step, edges, ordered)
        rows, part = frozen(block[start:stop]), (best[start:stop], nearest[start:stop], count)
        for source in map(points.grid.span, np.flatnonzero(np.diff(edges[:-1])).tolist()):
            some = ordered[edges[source.number] : edges[source.number + 1]]
            descent.try_pairs(rows, frozen(points.block(source)), source.start, some, part)
    return nearest[:, :count], best[:, :count]
