"""Gathers, while the data are open, all that a summary and a report need."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import randomized_svd

from distcluster.arrays import Array, Block
from distcluster.base.estimator import Estimator
from distcluster.base.missing import filled
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.report import profile
from distcluster.report.contingency import tally
from distcluster.report.sample import draw
from distcluster.report.scene import thumbnail
from distcluster.report.summary import Summary, plain, summarize, summarize_fit
from distcluster.simd.frame import dense
from distcluster.storage.rows import Rows

KEPT_DIMENSIONS = 32  # Enough to lay a picture out from, and few enough to save with the run.


class Findings(NamedTuple):
    labels: Rows
    summary: Summary
    profile: dict[str, Any]
    """The sample's `points` and `labels`, any `edges` or `map`, and `facts` as JSON text."""
    digest: str | None
    """A fingerprint of the dataset's rows, if they had to be read."""


def examine(
    runtime: Runtime,
    dataset: Dataset,
    model: Estimator,
    results: Mapping[str, Rows],
    warnings: Sequence[str] = (),
) -> Findings:
    """Describe a fit. `results` has any labels of its own and, without features, its embedding."""
    labels = results.get("labels") or runtime.materialize(
        model._output_rows(runtime, dataset, "labels")
    )
    featured = getattr(model, "affinity_", None) != "precomputed"
    counted = tally(runtime, dataset, model, labels)
    described = profile.worth_describing(counted.sizes)
    rows = dataset.rows if featured else results["embedding"]
    sample = draw(runtime, rows, labels, counted.sizes, described, dataset.sample_weight)
    whole = filled(np.nan_to_num(sample.statistics.overall()[0]), sample.rows)  # To be placed.
    points = _reduced(_as_seen(model, whole) if featured else whole)

    facts: dict[str, Any] = {"clusters": [{} for _ in described]}
    edges = np.empty((0, 2), np.int32)
    if featured:
        facts = profile.by_columns(dataset, sample, points, described, counted.sizes)
    elif dataset.edges:
        facts, edges = profile.by_edges(runtime, dataset, labels, sample, described, counted.sizes)
    facts |= {
        "described": described,
        "featured": featured,
        "id_name": dataset.ids.name if dataset.ids else None,
        "classes": dataset.classes and profile.by_classes(dataset.classes, counted, described),
        "history": list(model.history_),
        "reseeded": model.history_.reseeded,
        "eigenvalues": getattr(model, "eigenvalues_", None),
        "own_axes": featured and rows.width <= 2,
    }
    if facts["own_axes"]:
        points = dense(whole).astype(np.float64)
    kept = {"points": points, "labels": sample.labels, "edges": edges}
    if dataset.layout and (picture := thumbnail(runtime, dataset.layout, labels)) is not None:
        kept["map"] = picture
    summary = summarize(runtime, dataset, model, counted) | summarize_fit(model)
    return Findings(
        labels,
        {**summary, "warnings": list(dict.fromkeys(warnings))},
        {**kept, "facts": json.dumps(plain(facts))},
        sample.digest if featured else None,
    )


def _as_seen(model: Estimator, rows: Block) -> Block:
    """The rows as the model has them. Only a spherical mixture cares about their units."""
    rows = model._preparation(rows)
    if getattr(model, "covariance_type", "spherical") == "spherical" or sp.issparse(rows):
        return rows
    spread = rows.std(axis=0, dtype=np.float64)
    return rows / np.where(spread > 0, spread, 1.0)


def _reduced(rows: Block) -> Array:
    """At most a few dimensions in which the rows lie much as they did."""
    rows = rows.astype(np.float64)
    if sp.issparse(rows):
        rows = rows[:, np.union1d(rows.indices, [0])]
    if rows.shape[1] <= KEPT_DIMENSIONS:
        return dense(rows)
    centered = rows if sp.issparse(rows) else rows - rows.mean(axis=0)
    left, values, _ = randomized_svd(centered, KEPT_DIMENSIONS, n_iter=2, random_state=0)
    return np.asarray(left * values)
