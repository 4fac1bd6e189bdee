"""What sets each cluster apart: its columns and typical rows, or its edges and hubs."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import reduce_at
from distcluster.io.dataset import Dataset, id_texts
from distcluster.report.contingency import Contingency
from distcluster.report.sample import Sample
from distcluster.simd.frame import dense
from distcluster.storage.rows import Rows, Span, constant

# How many of each a page can show and still be taken in at a glance.
LARGEST, SMALLEST = 20, 4
TRAITS = 5
COLUMNS = 10
TYPICAL_ROWS = 3
HUBS = 6
CLASSES = 24
EDGES_DRAWN = 6000
Facts = dict[str, Any]
Members = tuple[int, Array]
"""The sum of a cluster's degrees, and a row (node, degree) for each of its hubs."""


def _largest(values: Array, count: int) -> Array:
    return np.argsort(-values, kind="stable")[:count]


def worth_describing(sizes: Array) -> Array:
    """Every cluster that has rows or, of many, the largest and a few of the smallest."""
    order = _largest(sizes, int(np.count_nonzero(sizes)))
    if len(order) <= LARGEST + SMALLEST:
        return order
    return np.concatenate([order[:LARGEST], order[-SMALLEST:]])


def row_name(dataset: Dataset, position: int) -> str:
    return id_texts(dataset.ids.read(position, position + 1))[0] if dataset.ids else str(position)


def by_columns(
    dataset: Dataset, sample: Sample, points: Array, described: Array, sizes: Array
) -> Facts:
    """Compare each cluster's means with those of all rows, in standard deviations."""
    overall, variance = sample.statistics.overall()
    unit = np.where((spread := np.sqrt(variance)) > 1e-12 * abs(overall), spread, np.inf)

    def means_of(i: int) -> Array:  # One at a time, since sparse rows may be very wide.
        weights = sample.weights[i] - dense(sample.lacking[i : i + 1])[0]
        seen = weights > 1e-12 * sample.weights[i]  # Less is the rounding of a column of holes.
        return np.asarray(dense(sample.sums[i : i + 1])[0] / np.where(seen, weights, np.nan))

    explained = np.zeros(len(unit))
    for i, label in enumerate(described):
        explained += sizes[label] * np.nan_to_num((means_of(i) - overall) / unit) ** 2
    table = np.sort(_largest(explained, COLUMNS))

    def column(j: int) -> Facts:
        name = f"band {j + 1}" if dataset.description["format"] == "geotiff" else f"column {j}"
        name = dataset.feature_names[j] if dataset.feature_names else name
        name += f" ({dataset.units[j]})" if j in dataset.units else ""
        return {"name": name, "overall": overall[j], "spread": spread[j]}

    def compared(means: Array, j: int) -> Facts:
        return {**column(j), "mean": means[j], "shift": (means[j] - overall[j]) / unit[j]}

    clusters, rows = [], sample.rows
    for i, label in enumerate(described):
        means, members = means_of(i), np.flatnonzero(sample.labels == label)
        traits = _largest(abs(means - overall) / unit, TRAITS)
        gaps = points[members] - points[members].sum(axis=0) / max(len(members), 1)
        central = members[_largest(-(gaps**2).sum(axis=1), TYPICAL_ROWS)]
        typical = zip(sample.positions[central].tolist(), dense(rows[central]), strict=True)
        clusters.append(
            {
                "traits": [compared(means, j) for j in traits],
                "means": [compared(means, j) for j in table],
                "typical": [
                    {"name": row_name(dataset, x), "cells": row[traits]} for x, row in typical
                ],
            }
        )
    return {"clusters": clusters, "columns": [column(j) for j in table]}


def by_edges(
    runtime: Runtime, dataset: Dataset, labels: Rows, sample: Sample, described: Array, sizes: Array
) -> tuple[Facts, Array]:
    """Count the edges that stay inside each cluster, and return some among the sample's nodes."""
    pairs, none = dataset.rows, constant(0, labels.grid, np.int64)
    degrees = reduce_at(runtime, "degrees", np.add, none, _ends, pairs)
    kernel = partial(_Links.of, len(sizes), sample.positions)
    links = runtime.run("count edges", kernel, pairs, runtime.halo(labels), merge=_Links.merge)
    inputs = labels.grid, labels, degrees
    members = runtime.run("find hubs", partial(_members, described), *inputs, merge=_pooled)
    clusters = [
        {
            "inside": 2 * links.inside[label] / max(ends, 1),
            "degree": ends / sizes[label],
            "hubs": [
                {"name": row_name(dataset, x), "degree": degree} for x, degree in hubs.tolist()
            ],
        }
        for label, (ends, hubs) in zip(described, members, strict=True)
    ]
    drawn = np.column_stack(np.divmod(links.drawn, len(sample.positions)))
    return {"clusters": clusters}, np.random.default_rng(0).permutation(drawn)[:EDGES_DRAWN]


def _without_loops(pairs: Array) -> Array:
    return pairs.compress(pairs[:, 0] != pairs[:, 1], axis=0)


def _ends(pairs: Array) -> tuple[Array, Array]:
    return np.unique(_without_loops(pairs), return_counts=True)


class _Links(NamedTuple):
    inside: Array
    """(k,) edges with both ends in each cluster."""
    drawn: Array
    """Edges between the sample's nodes i < j, as i s + j."""

    @classmethod
    def of(cls, k: int, sampled: Array, pairs: Array, labels: Halo) -> _Links:
        left, right = labels[pairs := _without_loops(pairs)].T
        for end in (0, 1):
            pairs = pairs.compress(np.isin(pairs[:, end], sampled), axis=0)
        drawn = np.sort(np.searchsorted(sampled, pairs), axis=1) @ [len(sampled), 1]
        return cls(np.bincount(left[left == right], minlength=k), np.unique(drawn))

    def merge(self, other: _Links) -> _Links:
        return _Links(self.inside + other.inside, np.union1d(self.drawn, other.drawn))


def _members(described: Array, span: Span, labels: Array, degrees: Array) -> list[Members]:
    nodes = np.column_stack([np.arange(span.start, span.stop), degrees])
    groups = (nodes[labels == label] for label in described)
    return [(group[:, 1].sum(), _hubs(group)) for group in groups]


def _hubs(nodes: Array) -> Array:
    return nodes[_largest(nodes[:, 1], HUBS)]


def _pooled(left: list[Members], right: list[Members]) -> list[Members]:
    return [(a + b, _hubs(np.vstack([x, y]))) for (a, x), (b, y) in zip(left, right, strict=True)]


def by_classes(classes: list[str], counted: Contingency, described: Array) -> Facts:
    """The described clusters' part of the contingency table, arranged to have a heavy diagonal."""
    table = counted.table[described].toarray()
    common = _largest(table.sum(axis=0), CLASSES)
    common = common[table[:, common].any(axis=0)]
    common = common[np.argsort(table[:, common].argmax(axis=0), kind="stable")]
    return {
        "names": [classes[j] for j in common],
        "counts": table[:, common],
        "totals": table.sum(axis=1),
        "commonest": [{"name": classes[row.argmax()], "count": row.max()} for row in table],
    }
