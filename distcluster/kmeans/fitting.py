"""k-means from start to finish."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.base.em import Data, iterate
from distcluster.base.inputs import Prepared
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.cells import center_grid
from distcluster.kmeans.coreset import affordable, coreset
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.layout import in_telling_columns, search_work, sparse_blocks
from distcluster.kmeans.lloyd import Lloyd, label
from distcluster.kmeans.many import Progress, Rules, many_means
from distcluster.kmeans.search import search
from distcluster.kmeans.seeding import random_rows
from distcluster.simd.casts import working_type
from distcluster.simd.frame import squared_lengths
from distcluster.storage.rows import BLOCKS_TO_SHARE, JoinedRows, MemoryRows, Rows
from distcluster.storage.stage import Stage

ROWS_PER_CENTER, FEWEST_PER_CENTER = 100, 16  # For centres within 1/10 and 1/4 of their spread.
MOST_PER_CENTER = 256  # Rows for many centres. Their means then leave 0.4% more inertia than all.
MOST_SUMS = 2**22  # Values that a block may yield, for the exact steps after a sample: 32 MB.
LEAST_SAMPLE = 16_384  # Searching fewer rows saves no time worth having, if there are many.
SEARCH_PASSES = 48  # About so many go over a sample.
FEWEST_DRAWN = 4096  # A cluster with a hundredth of the rows still has 40.
ROWS_PER_SUM, LONG_BLOCK_VALUES = 8, 2**23  # Sums are then an eighth of a block, up to 32 MB.
MOST_JOINED = 8  # Sparse blocks, which have up to 100 MB of entries together.


@dataclass(frozen=True)
class Seeds:
    points: Array  # (restarts, k, d), the best first


@dataclass(frozen=True)
class Clusters:
    centers: Array  # (k, d)
    labels: Rows
    weights: Array  # (k,)
    inertia: float
    history: list[float]
    reseeded: list[int]
    converged: bool


def in_long_blocks(data: Data, k: int) -> Data:
    """Each block yields sums as large as the centres, so it should have several rows for each."""
    rows = data.rows
    wanted = min(
        ROWS_PER_SUM * k, rows.shape[0] // BLOCKS_TO_SHARE, LONG_BLOCK_VALUES // rows.width
    )
    if rows.sparse:
        wanted = min(-(-rows.shape[0] // sparse_blocks(rows, k)), MOST_JOINED * rows.grid.step)
    joined = round(wanted / rows.grid.step) if rows.sparse else wanted // rows.grid.step
    return data._replace(rows=JoinedRows(rows, joined)) if joined > 1 else data


def sample_size(rows: Rows, k: int, least: int = LEAST_SAMPLE) -> int:
    return affordable(rows, max(least, ROWS_PER_CENTER * k), FEWEST_PER_CENTER * k)


def in_proportion(rows: Rows) -> int:
    """The size of a sample that takes about as long to search as one pass over all rows."""
    if rows.sparse:  # Each says so little that a centre needs many.
        return LEAST_SAMPLE
    return int(np.clip(rows.shape[0] // SEARCH_PASSES, FEWEST_DRAWN, LEAST_SAMPLE))


def sample_for(runtime: Runtime, data: Data, total: float, k: int, seed: int) -> Data:
    """A coreset that is large enough to search for `k` centres on."""
    return coreset(runtime, data, total, sample_size(data.rows, k), k, seed)


def random_starts(
    runtime: Runtime, data: Data, total: float, k: int, restarts: int, seed: int
) -> list[Array]:
    """For each restart, `k` rows that are drawn from one coreset."""
    sample = sample_for(runtime, data, total, k, seed)
    return [random_rows(runtime, sample, k, [seed, 6, i]) for i in range(restarts)]


def seeds(
    runtime: Runtime,
    data: Data,
    total: float,
    k: int,
    restarts: int,
    spherical: bool,
    seed: int,
    agreeing: int | None = None,
    least: int = LEAST_SAMPLE,
) -> Array:
    """Search for centres on one sample of the rows, whose weights sum to `total`.

    It has at `least` so many rows. Restarts end once so many are `agreeing` on the best inertia.
    """

    def build(_: Stage) -> Seeds:
        sample = coreset(runtime, data, total, sample_size(data.rows, k, least), k, seed)
        sample, columns = in_telling_columns(runtime, sample, k)

        def restart(runtime: Runtime, number: int) -> tuple[float, Array]:
            return search(runtime, sample, k, spherical, seed, number)[:2]

        found: list[tuple[float, Array]] = []
        lacking = agreeing or restarts
        while more := range(len(found), min(len(found) + lacking, restarts)):
            found += runtime.loops(
                "search", restart, more, search_work(sample.rows, k), 64 * k * sample.rows.width
            )
            best = min(inertia for inertia, _ in found)
            # Rounding must not decide between equals, or the data's units would.
            excess = [round(inertia / (best or 1.0) - 1, 4) for inertia, _ in found]
            lacking = (agreeing or restarts) - excess.count(min(excess))
        points = np.zeros((len(found), k, data.rows.width))
        points[..., columns] = [found[i][1] for i in np.argsort(excess, kind="stable")]
        return Seeds(points)

    return runtime.stage("seeding", (k, restarts, spherical, seed), Seeds, build).points


def kmeans(runtime: Runtime, data: Data, starts: Sequence[Lloyd], max_iter: int) -> Clusters:
    """Run Lloyd's algorithm on all rows from each start, and label them by the best."""

    def build(stage: Stage) -> Clusters:
        runs = iterate(runtime, data, starts, max_iter, stage)
        best = min(runs, key=lambda run: run.history[-1:])
        labels, weights, costs = label(runtime, data, best, "labels")
        progress = list(best.history), best.history.reseeded, best.converged
        return Clusters(best.model.centers.points, labels, weights, float(costs.sum()), *progress)

    settings: Any = [(s.centers.points, s.spherical, s.least_shift, s.least_gain) for s in starts]
    return runtime.stage("k-means", (settings, max_iter), Clusters, build)


def many_kmeans(
    runtime: Runtime, prepared: Prepared, starts: Sequence[int | Array], rules: Rules, seed: int
) -> Clusters:
    """The whole fit for many centres, from each start: their number, or the centres themselves."""
    data, total, (n, d) = prepared.data, prepared.seen.columns.weight, prepared.data.rows.shape
    k = starts[0] if isinstance(starts[0], int) else len(starts[0])
    sampled = n > 1.5 * (size := MOST_PER_CENTER * k)

    def build(stage: Stage) -> Progress:
        rows = Data(prepared.compact, data.weights)
        rows = coreset(runtime, rows, total, size, k, seed) if sampled else rows
        resumable = stage if len(starts) == 1 else None
        runs = (
            many_means(runtime, rows, _as_start(x, rows.rows), rules, seed + i, resumable)
            for i, x in enumerate(starts)
        )
        return min(runs, key=lambda run: run.history[-1])

    found = runtime.stage("centres", (starts, vars(rules), seed), Progress, build)
    points = runtime.gather(found.centers.map(np.float64, dtype=float))
    progress, passes = _accepted(found), len(found.history)
    del found
    if rules.spherical:
        points /= np.sqrt(squared_lengths(points) + np.finfo(float).tiny)[:, None]
    start = Lloyd(Centers(points), rules.spherical, least_gain=rules.least_gain)
    if sampled and k * d <= MOST_SUMS:
        return kmeans(runtime, in_long_blocks(data, k), [start], rules.max_iter)
    runtime.passes[id(data.rows)] += 2 if sampled else 3 + passes
    return replace(kmeans(runtime, data, [start], 0), **progress)


def _accepted(found: Progress) -> dict[str, Any]:
    """Bold moves can lose for a pass or two. Those count as one step with the pass that gains."""
    history = np.array(found.history)
    gained = np.flatnonzero(history == np.minimum.accumulate(history))
    steps = np.searchsorted(gained, found.reseeded, "right") - 1
    reseeded = np.unique(steps).tolist()
    return {"history": history[gained].tolist(), "reseeded": reseeded, "converged": found.converged}


def _as_start(start: int | Array, rows: Rows) -> int | Rows:
    if isinstance(start, int):
        return start
    return MemoryRows(start.astype(working_type(rows.dtype)), center_grid(*start.shape))
