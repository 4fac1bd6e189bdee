"""What sets each cluster apart: its columns and typical rows, or its edges and hubs."""

from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.io.dataset import Dataset, Edges, id_texts
from distcluster.report.contingency import Contingency
from distcluster.report.sample import Sample
from distcluster.simd.frame import dense

LARGEST, SMALLEST = 20, 4
TRAITS = 5
COLUMNS = 10
TYPICAL_ROWS = 3
HUBS = 6
CLASSES = 24
EDGES_DRAWN = 6000
Facts = dict[str, Any]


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
    overall, spread = sample.columns.mean, np.sqrt(sample.columns.variance)
    unit = np.where(spread > 1e-12 * abs(overall), spread, np.inf)

    def means_of(i: int) -> Array:  # One at a time, since sparse rows may be very wide.
        return np.asarray(dense(sample.sums[i : i + 1])[0] / sizes[described[i]])

    explained = np.zeros(len(unit))
    for i, label in enumerate(described):
        explained += sizes[label] * ((means_of(i) - overall) / unit) ** 2
    table = np.sort(_largest(explained, COLUMNS))

    def column(j: int) -> Facts:
        name = dataset.feature_names[j] if dataset.feature_names else f"column {j}"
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
    dataset: Dataset, edges: Edges, labels: Array, sample: Sample, described: Array
) -> tuple[Facts, Array]:
    """Count the edges that stay inside each cluster, and return some among the sample's nodes."""
    degrees, inside = np.zeros(len(labels), np.int64), np.zeros(labels.max() + 1)
    spare = len(sample.positions)  # The slot of every node that is not in the sample.
    slots, joined = np.full(len(labels), spare, np.int32), np.zeros((spare + 1, spare + 1), bool)
    slots[sample.positions] = np.arange(spare)
    for span in edges.pairs.grid:
        pairs = edges.pairs.block(span)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        np.add.at(degrees, pairs.ravel(), 1)
        left, right = labels[pairs].T
        inside += 2 * np.bincount(left[left == right], minlength=len(inside))
        joined[*slots[pairs].T] = True
    drawn = np.argwhere(np.triu(joined | joined.T)[:spare, :spare])
    clusters = []
    for label in described:
        members = np.flatnonzero(labels == label)
        hubs = members[_largest(degrees[members], HUBS)]
        ends = degrees[members].sum()
        clusters.append(
            {
                "inside": inside[label] / max(ends, 1),
                "degree": ends / len(members),
                "hubs": [{"name": row_name(dataset, int(x)), "degree": degrees[x]} for x in hubs],
            }
        )
    return {"clusters": clusters}, np.random.default_rng(0).permutation(drawn)[:EDGES_DRAWN]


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
