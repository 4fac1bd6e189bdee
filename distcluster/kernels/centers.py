"""A set of centres, and what a block of rows says about it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.kernels.assign import WIDE, Scratch, Search, assign_dense, assign_sparse
from distcluster.kernels.frame import Frame, padded
from distcluster.kernels.jit import frozen
from distcluster.kernels.panels import aligned, expanded, rounding
from distcluster.kernels.simd import LANES

_UNWEIGHTED = frozen(np.empty(0))
_NO_BOUNDS = np.empty(0, np.float32)
_NO_DRIFT = np.zeros(LANES, np.float32)
_NO_SUMS = np.empty((0, 2))


class Tally(NamedTuple):
    """All that the M-step needs to know about the rows of each centre."""

    weights: Array  # (k,)
    costs: Array  # (k,) weighted squared distances
    shifts: Array  # (k, d) weighted sums of rows less their centre, so no offset can swamp them
    checksum: int  # Of the labels, to tell when none has changed.

    def merge(self, other: Tally) -> Tally:
        checksum = (self.checksum * 1_000_033 + other.checksum) % 2**53
        sums = self.weights + other.weights, self.costs + other.costs, self.shifts + other.shifts
        return Tally(*sums, checksum)


@dataclass
class Bounds:
    """What one block remembers from its last E-step, to skip work in the next."""

    labels: Array
    lower: Array
    drift: Array
    points: Array  # The centres of that step, and their layout.
    order: Array
    scale: float

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes + self.lower.nbytes


class Centers:
    """Points (k, d) in float64. Those `like` earlier ones keep their layout, and so its bounds."""

    def __init__(self, points: Array, like: Centers | None = None) -> None:
        self.points = np.asarray(points, np.float64)
        self._layout: tuple[Frame, Array] | None = like._layout if like else None
        self._drifts: dict[int, tuple[Array, Array]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"points": self.points, "_layout": self._layout, "_drifts": {}}

    def layout(self) -> tuple[Frame, Array]:
        """The frame of the float32 search, and the order of the centres in its panels."""
        if not self._layout or np.abs(self._layout[0].apply(self.points)).max() > 2.0**40:
            self._layout = Frame.around(self.points), _by_proximity(self.points)
        return self._layout

    def nearest(self, block: Block) -> tuple[Array, Array]:
        """Map rows (b, d) to labels (b,) and squared distances (b,)."""
        labels = np.empty(block.shape[0], np.int32)
        distances, _ = self._assign(block, _UNWEIGHTED, labels, None, False, _NO_SUMS, _NO_SUMS)
        return labels, distances

    def tally(
        self, block: Block, weights: Array | None, hint: Bounds | None
    ) -> tuple[Tally, Bounds]:
        """Assign rows (b, d) with weights (b,). The `hint` from an earlier call is used up."""
        (k, d), b, sparse = self.points.shape, block.shape[0], sp.issparse(block)
        order, scale = (
            (_NO_BOUNDS, np.nan) if sparse else (self._search.center_at, self._search.scale)
        )
        warm = hint is not None and hint.scale == scale and np.array_equal(hint.order, order)
        if hint and warm:
            hint.drift = np.nextafter(
                hint.drift + self._drift_from(hint.points), np.float32(np.inf)
            )
            hint.points = self.points
        else:
            lower = np.zeros(0 if sparse else b * self._search.groups + LANES, np.float32)
            hint = Bounds(np.empty(b, np.int32), lower, _NO_DRIFT, self.points, order, scale)
        shifts = np.zeros((k, d)) if sparse else aligned(self._search.centers.shape, np.float64)
        totals = np.zeros((k, 2))
        weights = _UNWEIGHTED if weights is None else frozen(weights, np.float64)
        _, checksum = self._assign(block, weights, hint.labels, hint, warm, shifts, totals)
        if sparse:
            shifts -= totals[:, :1] * self.points
        return Tally(totals[:, 0], totals[:, 1], shifts[:, :d], checksum % 2**53), hint

    def _assign(
        self,
        block: Block,
        weights: Array,
        labels: Array,
        hint: Bounds | None,
        warm: bool,
        *sums: Array,
    ) -> tuple[Array, int]:
        distances = np.empty(len(labels))
        if sp.issparse(block):
            transposed, norms = self._transposed
            parts = frozen(block.data), frozen(block.indices), frozen(block.indptr)
            scores = np.empty(len(norms))
            arguments = weights, transposed, norms, scores, labels, distances
            return distances, assign_sparse(*parts, *arguments, *sums)
        search = self._search
        bounds = (hint.lower, hint.drift) if hint else (_NO_BOUNDS, _NO_DRIFT)
        return distances, assign_dense(
            frozen(block),
            weights,
            search,
            _scratch(search),
            warm,
            labels,
            *bounds,
            distances,
            *sums,
        )

    @cached_property
    def _search(self) -> Search:
        frame, order = self.layout()
        k, d = self.points.shape
        panels = expanded(frame.apply(self.points[order]))
        # Bounds take no more than half the memory of the rows that they are for.
        span = LANES * -(-len(panels) // min(LANES, max(1, d // 2)))
        group_of = np.empty(k, np.int64)
        group_of[order] = np.arange(k) // span
        centers, origin = padded(self.points), padded(frame.origin)
        return Search(
            centers, origin, frame.scale, panels, order, group_of, -(-k // span), span, rounding(d)
        )

    @cached_property
    def _transposed(self) -> tuple[Array, Array]:
        norms = np.full(-(-len(self.points) // WIDE) * WIDE, np.inf)
        norms[: len(self.points)] = np.einsum("ij,ij->i", self.points, self.points)
        return padded(self.points.T), norms

    def _drift_from(self, points: Array) -> Array:
        """How far each group's fastest centre has come."""
        if id(points) not in self._drifts:  # Most blocks ask about the same earlier centres.
            search, gaps = self._search, self.points - points
            moves = np.sqrt(np.einsum("ij,ij->i", gaps, gaps))[search.center_at] * search.scale
            drift = np.zeros(LANES, np.float32)
            drift[: search.groups] = np.maximum.reduceat(moves, range(0, len(moves), search.span))
            self._drifts[id(points)] = points, drift
        return self._drifts[id(points)][1]


def _scratch(search: Search) -> Scratch:
    slots = LANES * len(search.panels)
    t = min(240, max(48, 2**18 // slots))
    rows, scores = np.empty((t, len(search.origin)), np.float32), aligned((t, slots), np.float32)
    lists = np.empty((3, t + 1), np.int64)
    return Scratch(rows, scores, np.empty(t), lists[0, :t], *lists[1:], np.empty(LANES, np.float32))


def _by_proximity(points: Array) -> Array:
    """Order points so that each run of 16 lies close together, by halving along the widest axis."""
    if len(points) <= LANES:
        return np.arange(len(points))
    centered = points - points.mean(axis=0)
    centered /= np.abs(centered).max() or 1.0
    along = centered @ centered[np.einsum("ij,ij->i", centered, centered).argmax()]
    for _ in range(3):
        along = centered @ (along @ centered)
    order = np.argsort(along, kind="stable")
    halves = np.split(order, [LANES * -(-len(points) // (2 * LANES))])
    return np.concatenate([half[_by_proximity(points[half])] for half in halves])
