"""A set of centres, and what a block of rows says about it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import xxhash

from distcluster.arrays import Array, Block, aligned
from distcluster.kmeans.kernels import narrow, wide
from distcluster.kmeans.kernels.assign import assign_among, assign_dense, assign_sparse
from distcluster.simd import LANES
from distcluster.simd.exact import HUGE, SLACK, WIDE
from distcluster.simd.frame import Frame, padded, squared_lengths
from distcluster.simd.jit import frozen

WIDE_COLUMNS, WIDE_VALUES = 48, 2048  # From here on, the products outweigh the work on each row.
MANY, ONE_FAST_IN = 2048, 10  # With so many centres, a group always has some that move far.

_UNWEIGHTED = frozen(np.empty(0))
_NO_SUMS = np.empty((0, 2))


class ClusterSums(NamedTuple):
    """All that the M-step needs to know about the rows of each centre."""

    weights: Array  # (k,)
    costs: Array  # (k,) weighted squared distances
    shifts: Array  # (k, d) weighted sums of rows less their centre, so no offset can swamp them
    checksum: int  # Of the labels, to tell when none has changed.

    @classmethod
    def of(cls, labels: Array, totals: Array, shifts: Array) -> ClusterSums:
        checksum = xxhash.xxh3_64_intdigest(labels.data) % 2**53
        return cls(totals[:, 0], totals[:, 1], shifts, checksum)

    def merge(self, other: ClusterSums) -> ClusterSums:
        checksum = (self.checksum * 1_000_033 + other.checksum) % 2**53
        sums = self.weights + other.weights, self.costs + other.costs, self.shifts + other.shifts
        return ClusterSums(*sums, checksum)


@dataclass
class Bounds:
    """What one block remembers from its last E-step, to skip work in the next."""

    labels: Array
    squares: Array
    lower: Array = field(default_factory=lambda: np.empty(0, np.float32))
    drift: Array = field(default_factory=lambda: np.zeros((2, LANES), np.float32))
    centers: Centers | None = None

    @classmethod
    def empty(cls, b: int) -> Bounds:
        return cls(np.zeros(b, np.int32), np.empty(b + WIDE))

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes + self.squares.nbytes + self.lower.nbytes


class Moves(NamedTuple):
    """How far centres have come, which is how much their groups' bounds wear out.

    Among many centres each group has a few fast ones. Those are left out, and measured instead.
    """

    lengths: Array  # (16,) the longest move in each group
    fast: tuple[Centers, Array] | None = None  # With their labels (16, f).


class Centers:
    """Points (k, d) in float64. Those `like` earlier ones keep their layout, and so its bounds."""

    def __init__(self, points: Array, like: Centers | None = None) -> None:
        self.points = np.asarray(points, np.float64)
        self._layout: tuple[Frame, Array] | None = like._layout if like else None
        self._steps: dict[int, tuple[Centers, Moves | None]] = {}

    def __getstate__(self) -> dict[str, Any]:
        # The layout is settled before it travels, so that a worker's bounds serve the next centres.
        return {"points": self.points, "_layout": self.layout(), "_steps": {}}

    def layout(self) -> tuple[Frame, Array]:
        """The frame of the search, and the order of the centres in it."""
        if not self._layout or np.abs(self._layout[0].apply(self.points)).max() > 2.0**40:
            order = (
                np.arange(len(self.points))
                if _is_narrow(self.points)
                else by_proximity(self.points)
            )
            self._layout = Frame.around(self.points), order
        return self._layout

    def nearest(self, block: Block) -> tuple[Array, Array]:
        """Map rows (b, d) to labels (b,) and squared distances (b,)."""
        found = Bounds.empty(block.shape[0])
        self._assign(block, _UNWEIGHTED, found, False, _NO_SUMS, _NO_SUMS)
        return found.labels, found.squares[:-WIDE]

    def tally(
        self, block: Block, weights: Array | None, hint: Bounds | None
    ) -> tuple[ClusterSums, Bounds]:
        """Assign rows (b, d) with weights (b,). The `hint` from an earlier call is used up."""
        (k, d), b, sparse = self.points.shape, block.shape[0], sp.issparse(block)
        step = self._step_from(hint.centers) if hint and hint.centers else None
        if hint and step:
            drift = np.stack([hint.drift[0] + step.lengths, step.lengths])
            hint.drift = np.nextafter(drift, np.float32(np.inf))
            if step.fast:
                centers, labels = step.fast
                centers._lower_bounds(block, hint, labels)
        else:
            hint = Bounds.empty(b)
            hint.lower = np.zeros(0 if sparse else b * self._search.groups + LANES, np.float32)
        shifts = np.zeros((k, d)) if sparse else aligned(self._search.centers.shape, np.float64)
        totals = np.zeros((k, 2))
        weights = _UNWEIGHTED if weights is None else frozen(weights, np.float64)
        self._assign(block, weights, hint, step is not None, shifts, totals)
        if sparse:
            shifts -= totals[:, :1] * self.points
        else:
            hint.centers = self._bare
        return ClusterSums.of(hint.labels, totals, shifts[:, :d]), hint

    def tally_among(
        self, block: Array, weights: Array | None, lists: Array
    ) -> tuple[Array, ClusterSums]:
        """Assign each row (b, d) to about the nearest of the centres in its own list (b, c)."""
        centers, _, rounded = self._in_float32
        labels, room = np.empty(len(block), np.int32), aligned((1, rounded.shape[1]), np.float32)
        shifts, totals = aligned(centers.shape, np.float64), np.zeros((len(centers), 2))
        weights = _UNWEIGHTED if weights is None else frozen(weights, np.float64)
        inputs = frozen(block), weights, frozen(lists, np.int32)
        assign_among(*inputs, *self._in_float32, room, labels, shifts, totals)
        return labels, ClusterSums.of(labels, totals, shifts[:, : block.shape[1]])

    def _assign(
        self, block: Block, weights: Array, state: Bounds, warm: bool, shifts: Array, totals: Array
    ) -> None:
        results = state.labels.view(np.uint32), state.squares  # Unsigned, to index faster.
        if sp.issparse(block):
            transposed, norms = self._transposed
            parts = frozen(block.data), frozen(block.indices), frozen(block.indptr)
            assign_sparse(
                *parts, weights, transposed, norms, np.empty(len(norms)), *results, shifts, totals
            )
        else:
            search = self._search, self._search.scratch(), warm
            assign_dense(
                frozen(block), weights, *search, *results, state.lower, state.drift, shifts, totals
            )

    def _lower_bounds(self, block: Array, bounds: Bounds, labels: Array) -> None:
        """Make each group's bounds hold for these centres too, whose `labels` are (16, f)."""
        b, found = len(block), Bounds.empty(len(block))
        found.lower, found.drift = np.zeros((b + 1) * LANES, np.float32), bounds.drift
        self._assign(block, _UNWEIGHTED, found, False, _NO_SUMS, _NO_SUMS)
        new, old = (x.lower[:-LANES].reshape(b, -1) for x in (found, bounds))
        # A search leaves the nearest out of its bounds, which is right only if it is the row's own.
        rows = np.flatnonzero(labels.take(found.labels) != bounds.labels)
        groups = found.labels[rows] // labels.shape[1]
        distances = np.sqrt(found.squares[rows]) * self._search.scale
        new[rows, groups] = np.minimum(distances + bounds.drift[0, groups], HUGE) * SLACK
        np.minimum(old, new[:, : old.shape[1]], out=old)

    @cached_property
    def _bare(self) -> Centers:
        """These centres without their caches, which would chain all iterations together."""
        return Centers(self.points, self)

    @cached_property
    def _search(self) -> narrow.Search | wide.Search:
        frame, order = self.layout()
        if _is_narrow(self.points):
            return narrow.Search.of(self.points, frame, order)
        return wide.Search.of(self.points, frame, order)

    @cached_property
    def _in_float32(self) -> tuple[Array, tuple[Array, float], Array]:
        frame = Frame.around(self.points)  # `layout` would also sort them, which is slow.
        rounded = padded(frame.to_float32(self.points), LANES, np.float32)
        return padded(self.points), (padded(frame.origin), frame.scale), rounded

    @cached_property
    def _transposed(self) -> tuple[Array, Array]:
        norms = np.full(-(-len(self.points) // WIDE) * WIDE, np.inf)
        norms[: len(self.points)] = np.einsum("ij,ij->i", self.points, self.points)
        return padded(self.points.T), norms

    def _step_from(self, earlier: Centers) -> Moves | None:
        """None if the layout has changed."""
        if id(earlier) not in self._steps:  # Most blocks ask about the same earlier centres.
            search, (frame, order) = self._search, earlier.layout()
            same = frame.scale == search.scale and np.array_equal(order, search.center_at)
            self._steps[id(earlier)] = earlier, self._step(earlier.points) if same else None
        return self._steps[id(earlier)][1]

    def _step(self, earlier: Array) -> Moves:
        (frame, order), span = self.layout(), self._search.span
        moves = np.sqrt(squared_lengths(self.points - earlier)) * frame.scale
        groups = np.resize(order, (LANES, span))  # The last may be short, or missing.
        if len(order) < MANY or _is_narrow(self.points):
            return Moves(moves[groups].max(axis=1).astype(np.float32))
        ranked = np.take_along_axis(groups, np.argsort(-moves[groups], kind="stable"), axis=1)
        fast = ranked[:, : LANES * max(1, span // (LANES * ONE_FAST_IN))]
        centers = Centers(self.points[fast.ravel()])
        centers._layout = frame, np.arange(fast.size)
        return Moves(moves[ranked[:, fast.shape[1]]].astype(np.float32), (centers, fast))


def _is_narrow(points: Array) -> bool:
    return points.shape[1] < WIDE_COLUMNS or points.size < WIDE_VALUES


def by_proximity(points: Array) -> Array:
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
    return np.concatenate([half[by_proximity(points[half])] for half in halves])
