"""Lloyd's algorithm, as a model for the EM loop."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.base.em import Data, Restart, Update
from distcluster.engine.memory import Memo
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.kernels.centers import Centers, ClusterSums
from distcluster.simd.casts import unit_rows
from distcluster.simd.frame import dense, squared_lengths
from distcluster.storage.rows import Rows

Far = list[tuple[float, int, float, Array]]
"""Rows, each after its squared distance, its label and its weight."""


@dataclass(frozen=True)
class Lloyd:
    """Centres, which have converged when no label changes or either threshold is met."""

    centers: Centers
    spherical: bool = False
    """Keep centres at unit length, for cosine distance."""
    least_shift: float = 0.0
    """The sum of the squares of the centres' moves."""
    least_gain: float = 0.0
    """The share of the inertia that an M-step removes."""
    checksum: int = -1

    def at(self, points: Array) -> Lloyd:
        return replace(self, centers=Centers(self._allowed(points)), checksum=-1)

    @property
    def task_bytes(self) -> int:
        return 8 * self.centers.points.nbytes

    def expect(self, memo: Memo, block: Block, weights: Array | None) -> ClusterSums:
        sums, bounds = self.centers.tally(block, weights, memo.take())
        memo.keep(bounds, bounds.nbytes)
        return sums

    def maximize(self, summary: ClusterSums, runtime: Runtime, data: Data) -> Update:
        old, (weights, costs, shifts, checksum) = self.centers.points, summary
        inertia = float(costs.sum())
        moved: dict[int, Array] = {}
        if not weights.all() and inertia:
            weights, shifts, moved = self._reseed(weights.copy(), shifts.copy(), runtime, data)
        points = shifts / np.where(weights > 0, weights, 1.0)[:, None]
        points += old
        for empty, row in moved.items():
            points[empty] = row
        points = self._allowed(points)
        moves = squared_lengths(points - old)
        stalled = weights @ moves < self.least_gain * inertia
        if stalled and self.checksum >= 0 and not moved:
            return Update(self, inertia, True)  # Its labels are known, and a move would need more.
        converged = stalled or checksum == self.checksum or moves.sum() <= self.least_shift
        model = replace(self, centers=Centers(points, self.centers), checksum=checksum)
        return Update(model, inertia, bool(converged) and not moved, bool(moved))

    def state(self) -> dict[str, Any]:
        return {"points": self.centers.points, "checksum": self.checksum}

    def restored(self, state: dict[str, Any]) -> Lloyd:
        return replace(self, centers=Centers(state["points"]), checksum=state["checksum"])

    def _allowed(self, points: Array) -> Array:
        return unit_rows(np.asarray(points, np.float64)) if self.spherical else points

    def _reseed(
        self, weights: Array, shifts: Array, runtime: Runtime, data: Data
    ) -> tuple[Array, Array, dict[int, Array]]:
        """Give each empty cluster one of the rows that are farthest from their centres."""
        empties, moved = np.flatnonzero(weights == 0).tolist(), {}
        kernel, merge = (
            partial(_farthest, self.centers, len(empties)),
            partial(_farthest_of_both, len(empties)),
        )
        farthest = runtime.run("re-seed", kernel, *data.inputs, merge=merge)
        for empty, (distance, label, weight, row) in zip(empties, farthest, strict=False):
            # A row at its centre, but for the rounding of a mean, has nothing to offer.
            if distance > 1e-28 * (row @ row):
                moved[empty] = row
                if weight < weights[label] * (1 - 1e-9):
                    weights[label] -= weight
                    shifts[label] -= weight * (row - self.centers.points[label])
        return weights, shifts, moved


def _farthest(centers: Centers, count: int, block: Block, weights: Array | None = None) -> Far:
    labels, distances = centers.nearest(block)
    weights = np.ones(len(labels)) if weights is None else weights
    distances[weights == 0] = 0
    chosen = np.argsort(-distances, kind="stable")[:count]
    rows = dense(block[chosen]).astype(np.float64)
    # Sparse rows' distances are expanded squares, which do not come to zero at a centre.
    exact = squared_lengths(rows - centers.points[labels[chosen]]) * (weights[chosen] > 0)
    return list(zip(exact, labels[chosen], weights[chosen], rows, strict=True))


def _farthest_of_both(count: int, left: Far, right: Far) -> Far:
    return sorted(left + right, key=operator.itemgetter(0), reverse=True)[:count]


def label(
    runtime: Runtime, data: Data, run: Restart[Lloyd], name: str | None = None
) -> tuple[Rows, Array, Array]:
    """Assign every row to a run's final centres. Also returns their weights and their costs."""
    labels, model = runtime.allocate(data.rows.grid, (), np.int32, name), run.model
    kernel = partial(_label, model.centers)
    weights, costs = runtime.run(
        "labels",
        kernel,
        run.memo,
        *data.inputs,
        into=[labels],
        merge=np.add,
        task_bytes=model.task_bytes * bool(run.history),
    )
    return labels, weights, costs


def _label(
    centers: Centers, memo: Memo, block: Block, weights: Array | None = None
) -> tuple[Array, Array]:
    if (hint := memo.take()) and hint.centers:
        if not np.array_equal(hint.centers.points, centers.points):
            hint = centers.tally(block, weights, hint)[1]
        return hint.labels, hint.totals.T
    (labels, squares), k = centers.nearest(block), len(centers.points)
    costs = squares if weights is None else weights * squares
    return labels, np.stack([np.bincount(labels, weights, k), np.bincount(labels, costs, k)])
