"""Checks and prepares the rows of a fit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.base.em import Data
from distcluster.base.missing import (
    Places,
    Restored,
    Selected,
    Selection,
    complete,
    excused,
    filled,
    policy,
    present,
)
from distcluster.base.preparation import Preparation, Recipe, swamping, widened
from distcluster.base.survey import Gaps, Survey, observed, survey
from distcluster.engine.memory import CachedRows
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.io.source import open_dataset
from distcluster.storage.rows import MemoryRows, Rows

VERBS = {"skip": "Skipped", "impute": "Filled", "marginalize": "Took"}


@dataclass(frozen=True)
class Prepared:
    data: Data
    seen: Survey
    preparation: Preparation
    selection: Selection | None
    notes: list[str]
    compact: Rows
    """The rows of `data` in the form to copy them in."""
    holes: bool = False
    """Whether they still have missing values."""

    def restore(self, result: Rows) -> Rows:
        """Give a result a row for each of the input's, also those that were skipped."""
        return Restored(result, self.selection) if self.selection else result


def prepare(
    runtime: Runtime,
    dataset: Dataset,
    sample_weight: Any,
    options: Any,
    preparation: Preparation | None = None,
    briefly: bool = False,
) -> Prepared:
    """Apply the `missing`, `standardize`, `pca` and `metric` of the estimator `options`.

    A fit that carries on from another passes that one's `preparation`. One that reads its rows
    only `briefly` gets them prepared at each reading, and what was `seen` of them before that.
    """
    require_rows(dataset)
    weights = weights_of(runtime, dataset, sample_weight)
    # Narrow rows are kept as they are, since widening a block takes less time than fetching it.
    given = runtime.cached(
        dataset.rows if dataset.rows.dtype.itemsize < 4 else widened(dataset.rows)
    )
    rows, selection, notes = widened(given), None, []
    seen = survey(runtime, rows, weights)
    missing, fill = policy(options.missing, dataset.masked), getattr(preparation, "fill", None)
    marginal = missing in ("marginalize", "impute")
    if seen.gaps and seen.gaps.rows:
        if gaps := gaps_of(runtime, dataset) if dataset.empty else seen.gaps:
            if missing == "error":
                raise places_of(dataset).refusal(gaps)
            notes.append(places_of(dataset).note(gaps, VERBS[missing]))
        usable = rows.map(present if marginal else complete, tail=(), dtype=bool, sparse=False)
        if not (selection := Selection(runtime, usable)).count:
            advice = f" {notes[0]} Leave those columns out." if notes and not marginal else ""
            raise ValueError(f"No row is left.{advice}")
        if selection.count == rows.shape[0]:
            selection = None
        else:
            given, weights = Selected(given, selection), weights and Selected(weights, selection)
            seen = survey(runtime, rows := widened(given), weights)
    if holes := bool(seen.gaps and seen.gaps.rows):
        seen, counts = observed(runtime, seen, *filter(None, [rows, weights]))
        if seen.columns.weight and preparation is None and not counts.all():
            raise places_of(dataset).unobserved(int(counts.argmin()))
    if missing == "impute":
        fill = seen.columns.mean if fill is None else fill
        if holes:
            given, holes = given.map(partial(filled, fill), dtype=rows.dtype), False
            seen = survey(runtime, rows := given, weights)
    if not seen.columns.weight:
        raise ValueError(
            "sample_weight must contain at least one non-zero weight, but all are zero."
        )
    if not seen.columns.variance.max() < 1e290:
        raise ValueError("The values are too large to be squared in float64. Rescale the input.")
    cosine = getattr(options, "metric", None) == "cosine"
    # A mixture learns the scale of each column, unless it is spherical.
    if (
        not (options.standardize or cosine)
        and getattr(options, "covariance_type", "spherical") == "spherical"
    ):
        notes += swamping(seen, dataset.feature_names)
    if preparation is None:
        literal = callable(getattr(options, "affinity", None))
        wanted = Recipe(options.standardize, options.pca, cosine, literal)
        preparation = wanted.fit(runtime, Data(rows, weights), seen)
    preparation = replace(preparation, fill=fill)
    if preparation.changes(rows.sparse):
        if isinstance(given, CachedRows) and not briefly:  # The prepared rows take their place.
            given = given.uncached()
        rows = preparation.applied(given)
        if not briefly:
            seen = survey(runtime, rows := runtime.cached(rows), weights)
            if holes:
                seen = observed(runtime, seen, *filter(None, [rows, weights]))[0]
    compact = preparation.compact(given) if briefly else rows
    return Prepared(Data(rows, weights), seen, preparation, selection, notes, compact, holes)


def places_of(dataset: Dataset) -> Places:
    return Places(dataset.feature_names, dataset.origins, dataset.notes, dataset.nouns)


def gaps_of(runtime: Runtime, dataset: Dataset) -> Gaps | None:
    """The missing values of all rows but the empty ones."""
    rows = widened(dataset.rows)
    return survey(runtime, rows.map(excused, dataset.empty) if dataset.empty else rows).gaps


def require_rows(dataset: Dataset) -> None:
    if dataset.edges:
        raise ValueError("A graph has no features. Only fitting a spectral estimator takes one.")


def require_enough(rows: int, name: str, count: int) -> None:
    if rows < count:
        raise ValueError(f"There are too few rows: n_samples={rows} should be >= {name}={count}.")


def weights_of(runtime: Runtime, dataset: Dataset, sample_weight: Any) -> Rows | None:
    if sample_weight is None:
        return dataset.sample_weight
    if dataset.sample_weight:
        raise ValueError("The table has its own weight_column, so sample_weight cannot be given.")
    return open_weights(runtime, sample_weight, dataset.rows.shape[0])


def open_weights(runtime: Runtime, sample_weight: Any, n: int) -> Rows | None:
    if sample_weight is None:
        return None
    if hasattr(sample_weight, "dask"):
        array = (
            sample_weight.to_dask_array()
            if hasattr(sample_weight, "to_dask_array")
            else sample_weight
        )
        column = open_dataset(array[:, None] if array.ndim == 1 else array, runtime).rows
    else:
        array = np.asarray(sample_weight, np.float64)
        column = MemoryRows((np.full(n, array) if array.ndim == 0 else array)[:, None])
    if column.shape != (n, 1):
        raise ValueError(
            f"sample_weight must have shape ({n},), one for each row, not {array.shape}."
        )
    return column.map(_checked_weights, tail=(), dtype=np.float64)


def _checked_weights(column: Array) -> Array:
    weights = column[:, 0].astype(np.float64, copy=False)
    if not 0 <= weights.min() <= weights.max() < np.inf:
        bad = weights[~((weights >= 0) & (weights < np.inf))][0]
        raise ValueError(f"sample_weight must be finite and not negative, but one is {bad}.")
    return weights
