"""Leaves out the rows that have missing values, and puts results back in their places."""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.base.survey import Gaps, gaps_in
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import place_of
from distcluster.simd.casts import widen
from distcluster.simd.columns import all_finite
from distcluster.storage.rows import Grid, Rows, stack
from distcluster.words import count, listed

COLUMNS_SHOWN = 5  # More would not fit in a line.


class MissingValuesError(ValueError):
    """Rows have gaps, and were not to be skipped."""


@dataclass(frozen=True)
class Places:
    """Names an input's rows and columns as its owner knows them."""

    columns: Sequence[str] | None = None
    origins: Sequence[tuple[str, int]] = ()
    """The name and the first row of each file or table."""
    notes: Sequence[str] = ()
    """The reader's, of which some may say why values are missing."""
    nouns: tuple[str, str] = "row", "column"

    def refusal(self, gaps: Gaps, among: str = "") -> MissingValuesError:
        first = "; ".join(
            f"{place_of(i, self.origins)}, "
            + ", ".join(f"column {self._column(j)}" for _, j in its)
            for i, its in itertools.groupby(gaps.places, operator.itemgetter(0))
        )
        return MissingValuesError(
            f"The input has {count(gaps.by_column.sum(), 'missing value')} (NaN or infinity) in "
            f"{count(gaps.rows, 'row')}{among}, first at {first}"
            f"{'' if self.origins else ' (counting from 0)'}. Use missing='skip' (--missing skip) "
            "to give those rows the label -1, or missing='impute' (--missing impute) to fill them."
            + "".join(f" {note}" for note in self.notes if "missing" in note)
        )

    def note(self, gaps: Gaps, done: str = "Skipped") -> str:
        worst = np.argsort(-gaps.by_column, kind="stable")[: np.count_nonzero(gaps.by_column)]
        rows, column = count(gaps.rows, self.nouns[0]), self.nouns[1]
        costs = [f"{column} {self._column(j)} in {gaps.by_column[j]:,}" for j in worst]
        return f"{done} {rows} with missing values: {listed(costs, COLUMNS_SHOWN)}."

    def unobserved(self, j: int) -> ValueError:
        return ValueError(f"Column {self._column(j)} has no values. Leave it out.")

    def _column(self, j: int) -> str:
        return str(j) if self.columns is None else repr(str(self.columns[j]))


def policy(missing: str, masked: bool) -> str:
    """A scene's own no-data is no error."""
    return "skip" if masked and missing == "error" else missing


def excused(block: Block, empty: Array | None) -> Block:
    """Fill a table's empty rows, so that only the gaps in the others show."""
    return block if empty is None else np.where(empty[:, None], 0, block)


def complete(block: Block) -> Array:
    """Whether each row has all its values."""
    mask = np.ones(block.shape[0], bool)
    if not all_finite(block):
        mask[gaps_in(block)[0]] = False
    return mask


def present(block: Block) -> Array:
    """Whether each row has any of its values."""
    if not sp.issparse(block):
        return np.isfinite(block).any(axis=1)
    return np.bincount(gaps_in(block)[0], minlength=block.shape[0]) < block.shape[1]


def filled(values: Array, block: Block) -> Block:
    """Put each column's value in its holes."""
    if all_finite(block := widen(block)):
        return block
    if not sp.issparse(block):
        return np.where(np.isfinite(block), block, values.astype(block.dtype))
    data = np.where(np.isfinite(block.data), block.data, values[block.indices])
    return sp.csr_array((data, block.indices, block.indptr), block.shape, block.dtype)


def spread(values: Array, mask: Array) -> Array:
    """Put results for the complete rows among -1, or NaN, for the others."""
    result = np.full(
        (len(mask), *values.shape[1:]), -1 if values.dtype.kind == "i" else np.nan, values.dtype
    )
    result[mask] = values
    return result


class Selection:
    """Which rows are chosen, and how many come before each block."""

    def __init__(self, runtime: Runtime, chosen: Rows) -> None:
        self.mask = runtime.allocate(chosen.grid, (), bool)
        counts = runtime.run("select", _count, chosen, into=[self.mask], merge=operator.add)
        self.before = np.cumsum([0, *counts])
        self.count = int(self.before[-1])


def _count(mask: Array) -> tuple[Array, list[int]]:
    return mask, [int(mask.sum())]


class _View(Rows):
    def __init__(self, source: Rows, selection: Selection, grid: Grid) -> None:
        self.source, self.mask, self.before = source, selection.mask, selection.before
        self.shape, self.dtype, self.grid = (grid.n, *source.shape[1:]), source.dtype, grid
        self.sparse, self.in_memory = source.sparse, source.in_memory and self.mask.in_memory


class Selected(_View):
    """The complete rows alone, in the blocks that they would have by themselves."""

    def __init__(self, source: Rows, selection: Selection) -> None:
        n = selection.count
        grid = Grid(n, min(n, source.grid.step)) if source.sparse else Grid.of(n, source.width)
        super().__init__(source, selection, grid)

    def read(self, start: int, stop: int) -> Block:
        parts, first = [], np.searchsorted(self.before, start, "right") - 1
        for number in range(first, np.searchsorted(self.before, stop)):
            span, before = self.mask.grid.span(number), self.before[number]
            chosen = np.flatnonzero(self.mask.block(span))[max(start - before, 0) : stop - before]
            parts.append(self.source.block(span)[chosen])
        return stack(parts)


class Restored(_View):
    """A result for the complete rows, with a row for each of the input's."""

    def __init__(self, source: Rows, selection: Selection) -> None:
        super().__init__(source, selection, selection.mask.grid)

    def read(self, start: int, stop: int) -> Array:
        number = start // self.grid.step
        earlier, mask = np.split(
            self.mask.read(number * self.grid.step, stop), [start % self.grid.step]
        )
        first, count = int(self.before[number] + earlier.sum()), int(mask.sum())
        values = (
            self.source.read(first, first + count)
            if count
            else np.empty((0, *self.shape[1:]), self.dtype)
        )
        return spread(values, mask)


def apply_where_complete(
    function: Callable[[Block], Array],
    missing: str,
    places: Places,
    block: Block,
    numbers: Array | None = None,
    empty: Array | None = None,
) -> Array:
    """Apply a function of rows to a block that may have gaps, and whose rows have these numbers."""
    if (mask := complete(block := widen(block))).all():
        return function(block)
    if missing in ("marginalize", "impute") and (mask := present(block)).all():
        return function(block)
    if (
        missing == "error"
        and (gaps := Gaps.of(excused(block, empty), 0 if numbers is None else numbers[0])).rows
    ):
        raise places.refusal(gaps, " of one block")
    if not mask.any():  # A row of zeros shows what shape the result has.
        return spread(function(np.zeros((1, block.shape[1]), block.dtype))[:0], mask)
    return spread(function(block[np.flatnonzero(mask)]), mask)
