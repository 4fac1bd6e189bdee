"""The first pass over any input: its scale, its missing values and its fingerprint."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.engine.runtime import Runtime
from distcluster.simd.columns import Columns
from distcluster.simd.frame import dense
from distcluster.storage.record import fingerprint
from distcluster.storage.rows import Rows, Span, stack

PLACES_SHOWN = 3  # Enough to show a pattern.
SPACED_ROWS = 2048  # A median of so many is within a few percent of that of all.
SPACED_VALUES = 2**19  # Fewer rows if they are wide, since they go to the client.
OBSERVED_VALUES = 2**16  # The copies that NumPy makes of so many stay in the cache.


class Gaps(NamedTuple):
    """Values that are NaN or infinite."""

    rows: int
    by_column: Array  # (d,)
    places: list[tuple[int, int]]  # The first few, as (row, column).

    @classmethod
    def of(cls, block: Block, start: int) -> Gaps:
        rows, columns = gaps_in(block)
        places = zip((start + rows[:PLACES_SHOWN]).tolist(), columns.tolist(), strict=False)
        by_column = np.bincount(columns, minlength=block.shape[1])
        return cls(len(np.unique(rows)), by_column, list(places))

    def merge(self, other: Gaps) -> Gaps:
        places = (self.places + other.places)[:PLACES_SHOWN]
        return Gaps(self.rows + other.rows, self.by_column + other.by_column, places)


@dataclass(frozen=True)
class Survey:
    columns: Columns
    gaps: Gaps | None
    spaced: list[Block]
    """Evenly spaced rows, enough to judge the data's scale by."""
    digest: str
    counted: int
    """The rows that have any weight."""

    def merge(self, other: Survey) -> Survey:
        gaps = self.gaps.merge(other.gaps) if self.gaps and other.gaps else self.gaps or other.gaps
        digest = self.digest and fingerprint(self.digest, other.digest)
        columns, spaced = self.columns.merge(other.columns), self.spaced + other.spaced
        return Survey(columns, gaps, spaced, digest, self.counted + other.counted)

    @property
    def sample(self) -> Block:
        return stack(self.spaced)


def gaps_in(block: Block) -> tuple[Array, Array]:
    """The row and the column of each value that is not finite."""
    if not sp.issparse(block):
        rows, columns = np.nonzero(~np.isfinite(block))
        return rows, columns
    entries = np.flatnonzero(~np.isfinite(block.data))
    return np.searchsorted(block.indptr, entries, "right") - 1, block.indices[entries]


def survey(runtime: Runtime, rows: Rows, weights: Rows | None = None) -> Survey:
    """Look at every row once. With a `work_dir`, later stages then depend on what was seen."""
    wanted = min(SPACED_ROWS, max(64, SPACED_VALUES // rows.width))
    kernel = partial(_survey, -(-rows.shape[0] // wanted), runtime.work_dir is not None)
    inputs: list[Any] = [rows.grid, rows, *filter(None, [weights])]
    found: Survey = runtime.run("survey", kernel, *inputs, merge=Survey.merge)
    runtime.depend_on(found.digest)
    return found


def _survey(
    stride: int, digest: bool, span: Span, block: Block, weights: Array | None = None
) -> Survey:
    columns = Columns.of(block, weights)
    gaps = None if np.isfinite(columns.scatter).all() else Gaps.of(block, span.start)
    chosen = np.arange(-span.start % stride, block.shape[0], stride)
    spaced = block[chosen if weights is None else chosen[weights[chosen] > 0]]
    counted = block.shape[0] if weights is None else int(np.count_nonzero(weights))
    return Survey(columns, gaps, [spaced], fingerprint(block, weights) if digest else "", counted)


def observed(runtime: Runtime, seen: Survey, *inputs: Rows) -> tuple[Survey, Array]:
    """The survey with the mean and variance of the values that are there, and their weights."""
    weights, mean, scatter = runtime.run("survey", _observed, *inputs, merge=_pooled)
    variance = scatter / np.where(weights > 0, weights, 1.0)
    return replace(
        seen, columns=Columns(weights[-1], mean[:-1], variance[:-1] * weights[-1])
    ), weights[:-1]


def _observed(block: Block, weights: Array | None = None) -> Array:
    """Each column's weight, mean and scatter, and then the weight of all rows."""
    (b, d), parts = block.shape, []
    weights = np.ones(b) if weights is None else weights
    for at in range(0, b, step := max(1, OBSERVED_VALUES // d)):
        X, own = dense(block[at : at + step]), weights[at : at + step]
        totals = own @ (seen := np.isfinite(X))
        mean = own @ np.where(seen, X, 0) / np.where(totals > 0, totals, 1.0)
        scatter = own @ np.where(seen, X - mean, 0) ** 2
        parts.append(np.column_stack([[totals, mean, scatter], [own.sum(), 0, 0]]))
    return reduce(_pooled, parts)


def _pooled(left: Array, right: Array) -> Array:
    weights, gap = left[0] + right[0], right[1] - left[1]
    share = right[0] / np.where(weights > 0, weights, 1.0)
    return np.stack([weights, left[1] + share * gap, left[2] + right[2] + left[0] * share * gap**2])


def digest(runtime: Runtime, *inputs: Rows) -> str:
    """A fingerprint of all rows, for inputs that need no survey. Only `work_dir` needs one."""
    if runtime.work_dir is None:
        return ""
    return runtime.run("fingerprint", fingerprint, *inputs, merge=fingerprint)
