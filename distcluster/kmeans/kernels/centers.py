"""A set of centres, and what a block of rows says about it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import xxhash

from distcluster.arrays import Array, Block, aligned
from distcluster.kmeans.kernels import narrow, sparse, wide
from distcluster.kmeans.kernels.assign import add_up, assign_dense, by_brute_force
from distcluster.kmeans.kernels.sketch import Ranking
from distcluster.simd import LANES
from distcluster.simd.casts import widen
from distcluster.simd.exact import WIDE
from distcluster.simd.frame import Frame, squared_distances, squared_lengths, whole_vectors
from distcluster.simd.jit import frozen

WIDE_COLUMNS, WIDE_VALUES = 48, 2048  # From here on, the products outweigh the work on each row.
# With so many centres, and columns, 8-bit scores save more than rounding a row costs.
RANKED_CENTERS, RANKED_COLUMNS = 256, 16
FEW_PRODUCTS = 2**17  # They take less time than preparing a search, as do those of one row.
COLUMNS_PER_ENTRY = 8  # With more, picking out the columns in use takes less than laying out all.
MOST_CODES = 2**16  # Columns, whose 8-bit products must fit int32.
UNBOUNDED_CENTERS = 2048  # Each group then has some that move far, and wear its bounds out.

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
    totals: Array = field(default_factory=lambda: _NO_SUMS)
    """The weight and the cost (k, 2) of each of those centres."""

    @classmethod
    def empty(cls, b: int) -> Bounds:
        return cls(np.zeros(b, np.int32), np.empty(b + WIDE))

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes + self.squares.nbytes + self.lower.nbytes + self.totals.nbytes


class Centers:
    """Points (k, d) in float64. Those `like` earlier ones keep their layout, and so its bounds."""

    def __init__(self, points: Array, like: Centers | None = None) -> None:
        self.points = np.asarray(points, np.float64)
        self._layout: tuple[Frame, Array] | None = like._layout if like else None
        self._steps: dict[int, tuple[Centers, Array | None]] = {}

    def __getstate__(self) -> dict[str, Any]:
        # The layout is settled before it travels, so that a worker's bounds serve the next centres.
        layout = None if self._is_ranked(UNBOUNDED_CENTERS) else self.layout()
        return {"points": self.points, "_layout": layout, "_steps": {}}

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

    def labels(self, block: Block) -> Array:
        """Map rows (b, d) to their nearest centres (b,)."""
        if not sp.issparse(block):
            return self.nearest(block, measured=False)[0]
        if block.nnz * COLUMNS_PER_ENTRY < block.shape[1]:
            return sparse.few_labels(self.points, block)
        return self._for_sparse.labels(block)

    def nearest(self, block: Block, measured: bool = True) -> tuple[Array, Array]:
        """Map rows (b, d) to labels (b,) and, if they are to be `measured`, squared distances."""
        if sp.issparse(block):
            return (labels := self.labels(block)), self._for_sparse.squares(block, labels)
        if len(block) == 1 or len(block) * self.points.size <= FEW_PRODUCTS:
            labels, squares = np.empty(len(block), np.int32), np.empty(len(block))
            centers = frozen(whole_vectors(self.points))
            by_brute_force(frozen(widen(block)), centers, labels, squares)
            return labels, squares
        if self._is_ranked(RANKED_CENTERS):
            labels, squares = self.ranked(block, 1)
            return labels[:, 0], squares[:, 0]
        found = Bounds.empty(block.shape[0])
        found.squares = found.squares if measured else np.empty(0)
        self._assign(block, _UNWEIGHTED, found, False, _NO_SUMS, _NO_SUMS)
        return found.labels, found.squares[:-WIDE]

    def ranked(self, block: Block, count: int) -> tuple[Array, Array]:
        """Map rows (b, d) to their nearest centres and squared distances (b, count), in order."""
        if not sp.issparse(block) and block.shape[1] <= MOST_CODES:
            return self._ranking(block, count)
        found, step = [], max(1, 2**21 // len(self.points))
        for start in range(0, block.shape[0], step):
            squares = squared_distances(block[start : start + step], self.points)
            labels = np.argsort(squares, kind="stable")[:, :count]
            found.append((labels.astype(np.int32), np.take_along_axis(squares, labels, axis=1)))
        return np.concatenate([x for x, _ in found]), np.concatenate([x for _, x in found])

    def sums(self, block: Block, weights: Array | None = None) -> ClusterSums:
        """As `tally`, for rows that will not come again."""
        if sp.issparse(block) or not self._is_ranked(RANKED_CENTERS):
            return self.tally(block, weights, None)[0]
        labels, centers = self.nearest(block)[0], self._ranking.screen.centers
        shifts, totals = np.zeros(centers.shape), np.zeros((len(centers), 2))
        weights = _UNWEIGHTED if weights is None else frozen(weights, np.float64)
        add_up(frozen(block), weights, centers, labels, shifts, totals)
        return ClusterSums.of(labels, totals, shifts[:, : block.shape[1]])

    def tally(
        self, block: Block, weights: Array | None, hint: Bounds | None
    ) -> tuple[ClusterSums, Bounds]:
        """Assign rows (b, d) with weights (b,). The `hint` from an earlier call is used up."""
        (k, d), b = self.points.shape, block.shape[0]
        if self._is_ranked(UNBOUNDED_CENTERS) and not sp.issparse(block):
            return self.sums(block, weights), Bounds.empty(0)
        weights = _UNWEIGHTED if weights is None else frozen(weights, np.float64)
        if sp.issparse(block):
            totals, shifts = self._for_sparse.sums(block, weights, labels := self.labels(block))
            found = Bounds(labels, np.empty(0), centers=self._bare, totals=totals)
            return ClusterSums.of(labels, totals, shifts), found
        totals = np.zeros((k, 2))
        moves = self._moves_from(hint.centers) if hint and hint.centers else None
        if hint and moves is not None:
            drift = np.stack([hint.drift[0] + moves, moves])
            hint.drift = np.nextafter(drift, np.float32(np.inf))
        else:
            hint = Bounds.empty(b)
            hint.lower = np.zeros(b * self._search.groups + LANES, np.float32)
        shifts = aligned(self._search.centers.shape, np.float64)
        self._assign(block, weights, hint, moves is not None, shifts, totals)
        hint.centers, hint.totals = self._bare, totals
        return ClusterSums.of(hint.labels, totals, shifts[:, :d]), hint

    def _is_ranked(self, least: int) -> bool:
        return len(self.points) >= least and RANKED_COLUMNS <= self.points.shape[1] <= MOST_CODES

    def _assign(
        self, block: Block, weights: Array, state: Bounds, warm: bool, shifts: Array, totals: Array
    ) -> None:
        results = state.labels.view(np.uint32), state.squares  # Unsigned, to index faster.
        search, bounds = (self._search, self._search.scratch(), warm), (state.lower, state.drift)
        assign_dense(frozen(widen(block)), weights, *search, *results, *bounds, shifts, totals)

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
    def _ranking(self) -> Ranking:
        return Ranking(self.points)

    @cached_property
    def _for_sparse(self) -> sparse.Search:
        return sparse.Search.of(self.points)

    def _moves_from(self, earlier: Centers) -> Array | None:
        """The longest move (16,) in each group, which wears its bounds. None for a new layout."""
        if id(earlier) not in self._steps:  # Most blocks ask about the same earlier centres.
            search, (frame, order), longest = self._search, earlier.layout(), None
            if frame.scale == search.scale and np.array_equal(order, search.center_at):
                moves = np.sqrt(squared_lengths(self.points - earlier.points)) * frame.scale
                groups = np.resize(order, (LANES, search.span))  # The last may be short or missing.
                longest = moves[groups].max(axis=1).astype(np.float32)
            self._steps[id(earlier)] = earlier, longest
        return self._steps[id(earlier)][1]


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
