"""k-means of batches that are each seen once, in any order.

All rows so far are kept as several small clusters for each centre, as in BIRCH (Zhang, 1996).
The centres are found from those afresh, so the first batches have no more say than the last.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array
from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.cells import in_cells, ward_seeds
from distcluster.kmeans.fitting import in_long_blocks
from distcluster.kmeans.kernels.centers import Centers, ClusterSums
from distcluster.kmeans.lloyd import Lloyd
from distcluster.kmeans.search import search
from distcluster.kmeans.seeding import draw
from distcluster.simd.frame import dense
from distcluster.storage.rows import MemoryRows

# Small clusters for each centre. With few columns, the coarser ones left 5% more inertia.
PARTS_PER_CENTER, PARTS_IF_NARROW, NARROW_COLUMNS = 3, 8, 128
FEWEST_PARTS = 96  # Or a handful of centres would have little to choose from.
NEW_SHARE, ROWS_PER_NEW = 0.25, 32  # A batch adds at most this share, and one for so many rows.
DRAWN_PER_NEW = 3  # Of which those are taken that are likeliest to be far from all.
SLACK = 1.5  # They are merged only once there are so many times too many.


class Summary(NamedTuple):
    points: Array  # (m, d)
    weights: Array  # (m,)

    @property
    def data(self) -> Data:
        return Data(MemoryRows(self.points), MemoryRows(self.weights))


class Pending(NamedTuple):
    """The latest batch, and the centres whose numbers the next ones are to keep."""

    batch: Data
    numbered: Array | None


def parts_for(k: int, d: int) -> int:
    return max(k * (PARTS_IF_NARROW if d < NARROW_COLUMNS else PARTS_PER_CENTER), FEWEST_PARTS)


def absorb(runtime: Runtime, summary: Summary, batch: Data, k: int, stream: list[int]) -> Summary:
    """Add small clusters where the batch is least like the earlier ones, and merge the nearest."""
    (n, d), known = batch.rows.shape, summary.points
    size = parts_for(k, d)
    count = max(min(int(NEW_SHARE * size), n // ROWS_PER_NEW + 1), size - len(known))
    drawn = draw(runtime, batch, count * (DRAWN_PER_NEW if len(known) else 1), stream)
    new = np.arange(len(drawn.keys))
    if len(known):
        noise = np.random.default_rng(stream).standard_exponential(len(new))
        new = np.argsort(-Centers(known).nearest(drawn.rows)[1] / noise, kind="stable")[:count]
    points = np.vstack([known, dense(drawn.rows[new])], dtype=float)
    model, batch = Lloyd(Centers(points)), in_long_blocks(batch, len(points))
    sums = runtime.run(
        "absorb",
        model.centers.sums,
        *batch.inputs,
        merge=ClusterSums.merge,
        task_bytes=model.task_bytes,
    )
    weights = sums.weights + np.pad(summary.weights, (0, len(new)))
    used = weights > 0
    points += sums.shifts / np.where(used, weights, 1)[:, None]
    summary = Summary(points[used].astype(batch.rows.dtype), weights[used])
    if len(summary.points) <= SLACK * size:
        return summary
    return runtime.loop("merge", partial(_merged, summary, size))


def _merged(summary: Summary, count: int, runtime: Runtime) -> Summary:
    points, _, weights = ward_seeds(runtime, in_cells(runtime, summary.data, count, 0), count)
    return Summary(points.whole(), weights)


def centers_of(
    summary: Summary, k: int, spherical: bool, earlier: Array | None, seed: int, runtime: Runtime
) -> Summary:
    """`k` centres with their weights. Each keeps the number of an `earlier` one that is near it."""
    found = search(runtime, summary.data, k, spherical, seed, 0)
    order = np.arange(k) if earlier is None else _matched(found.points, earlier)
    return Summary(found.points[order], found.weights[order])


def _matched(points: Array, earlier: Array) -> Array:
    """For each earlier centre, the new one that is nearest of those that have it as their nearest.

    The rest are paired in their order.
    """
    labels, squares = Centers(earlier).nearest(points)
    order, heirs = np.argsort(-squares, kind="stable"), np.full(len(points), -1)
    heirs[labels[order]] = order
    heirs[heirs < 0] = np.setdiff1d(order, heirs)
    return heirs
