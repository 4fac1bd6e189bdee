"""Places new rows in an embedding. A row's place depends on that row alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block, Sparse, index_type
from distcluster.simd.casts import unit_rows
from distcluster.simd.frame import Frame, dense, squared_lengths
from distcluster.spectral.matrices.sparse import block_product, row_sums
from distcluster.spectral.matrices.tiles import affinities
from distcluster.spectral.search.index import Index
from distcluster.storage.rows import MemoryRows, Rows

ATTACHED = 5  # As in Huang et al. (2020).
SHARPNESS = 3.0  # The last of them counts a twentieth of the first.


def frame_of(spaced: Block, variance: float) -> Frame:
    """Centre dense rows and give the typical row unit length, so that their units drop out."""
    sparse = sp.issparse(spaced)
    origin = np.zeros(spaced.shape[1]) if sparse else Frame.around(spaced).origin
    squares = squared_lengths(spaced if sparse else spaced - origin)
    typical = np.median(squares[squares > 0]) if squares.any() else variance
    return Frame(origin, float(typical or 1.0) ** -0.5)


def framed(frame: Frame, sparse: bool, block: Block) -> Block:
    """Rows as float32 points in a frame, in the form that an index holds."""
    if sparse:
        return (sp.csr_array(block, dtype=np.float64) * frame.scale).astype(np.float32)
    return frame.to_float32(dense(block))


def attach(index: Index, points: Block, copy_twins: bool = False) -> tuple[Sparse, Array]:
    """Share each point (b, d) among its nearest in the index: (b, m), and the mean distance (b,).

    With `copy_twins`, a point that is in the index goes wholly to itself.
    """
    found, squares = index.query(points, ATTACHED)
    (b, count), columns = found.shape, squares.T.copy()  # Long rows suit NumPy.
    shares = columns - columns[0]
    shares *= -SHARPNESS / np.maximum(shares[-1], np.float32(1e-30))
    np.exp(shares, out=shares)
    if copy_twins:
        shares[1:] *= columns[0] > 1e-9 * columns[-1]
    shares /= shares.sum(axis=0)
    kind = index_type(max(index.points.shape[0], found.size))
    parts = shares.T.ravel(), found.astype(kind).ravel(), np.arange(b + 1, dtype=kind) * count
    matrix = sp.csr_array(parts, (b, index.points.shape[0]))
    matrix.sort_indices()
    return matrix, np.sqrt(columns).mean(axis=0)


def vote(labels: Rows, shares: Sparse) -> Array:
    """The label that has most of each row's shares, of which all rows have as many."""
    theirs, blocks = np.empty(shares.nnz, np.int32), shares.indices // labels.grid.step
    for span in map(labels.grid.span, np.unique(blocks).tolist()):
        among = blocks == span.number
        theirs[among] = labels.block(span)[shares.indices[among] - span.start]
    theirs, weights = (x.reshape(shares.shape[0], -1) for x in (theirs, shares.data))
    votes = np.einsum("ijk,ik->ij", theirs[:, :, None] == theirs[:, None], weights)
    return theirs[np.arange(len(theirs)), votes.argmax(axis=1)]


@dataclass(frozen=True)
class ByNeighbors:
    """A row goes to the weighted mean of its nearest training rows, or landmarks."""

    frame: Frame
    index: Index
    coordinates: Rows  # (m, c), of the index's points
    unit: bool
    copy_twins: bool

    def __call__(self, block: Block) -> Array:
        return self.mean(self.shares(block))

    def shares(self, block: Block) -> Sparse:
        points = framed(self.frame, self.index.points.sparse, block)
        return attach(self.index, points, self.copy_twins)[0]

    def mean(self, shares: Sparse) -> Array:
        sums = block_product(shares, self.coordinates)
        return unit_rows(sums) if self.unit else sums / row_sums(shares).astype(sums.dtype)[:, None]

    def in_memory(self) -> ByNeighbors:
        return replace(self, index=self.index.in_memory(), coordinates=_held(self.coordinates))

    def state(self) -> dict[str, Any]:
        return {**vars(self), "frame": self.frame._asdict(), "index": self.index.state()}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> ByNeighbors:
        return cls(**{**state, "frame": Frame(**state["frame"]), "index": Index(**state["index"])})


@dataclass(frozen=True)
class ByFunction:
    """Nyström's extension: a row goes to the mean of all training rows, weighted by affinity."""

    function: Callable[[Block, Block], Any]
    rows: Rows
    coordinates: Rows  # (n, c)
    unit: bool

    def __call__(self, block: Block) -> Array:
        b = block.shape[0]
        sums, degrees = np.zeros((b, self.coordinates.width)), np.zeros((b, 1))
        for span in self.rows.grid:
            rows, coordinates = self.rows.block(span), self.coordinates.block(span)
            for start in range(0, b, 2048):
                part = slice(start, start + 2048)
                weights = affinities(self.function, block[part], rows)
                sums[part] += weights @ coordinates
                degrees[part, 0] += weights.sum(axis=1)
        mean = (sums / np.maximum(degrees, np.finfo(float).tiny)).astype(np.float32)
        return unit_rows(mean) if self.unit else mean

    def in_memory(self) -> ByFunction:
        return replace(self, rows=_held(self.rows), coordinates=_held(self.coordinates))


def _held(rows: Rows) -> Rows:
    return MemoryRows(rows.whole(), rows.grid)
