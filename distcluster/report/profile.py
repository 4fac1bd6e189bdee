"""What sets each cluster apart: its columns and typical rows, or its edges and hubs."""

from __future__ import annotations

from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.kernels.frame import dense
from distcluster.readers.dataset import Dataset, Edges
from distcluster.report.sample import Sample
from distcluster.report.tally import Tally

LARGEST, SMALLEST = 20, 4
TRAITS = 5
COLUMNS = 10
TYPICAL_ROWS = 3
HUBS = 6
CLASSES = 24
EDGES_DRAWN = 6000
Facts = dict[str, Any]


def worth_describing(sizes: Array) -> Array:
    """Every cluster that has rows or, of many, the largest and a few of the smallest."""
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    if len(order) <= LARGEST + SMALLEST:
        return order
    return np.concatenate([order[:LARGEST], order[-SMALLEST:]])


def id_texts(ids: Any) -> list[str]:
    """Spell out an Arrow array of any type."""
    return [
        "" if x is None else x.hex() if isinstance(x, bytes) else str(x) for x in ids.to_pylist()
    ]


def row_name(dataset: Dataset, position: int) -> str:
    return id_texts(dataset.ids.read(position, position + 1))[0] if dataset.ids else str(position)


def by_columns(
    dataset: Dataset, sample: Sample, points: Array, described: Array, sizes: Array
) -> Facts:
    """Compare each cluster's means with those of all rows, in standard deviations."""
    overall, spread = sample.columns.mean, np.sqrt(sample.columns.variance)
    means = sample.sums / sizes[described, None]
    shifts = (means - overall) / np.where(spread > 1e-12 * abs(overall), spread, np.inf)
    ranked = np.argsort(-abs(shifts), axis=1, kind="stable")[:, :TRAITS]
    explained = sizes[described] @ shifts**2
    table = np.sort(np.argsort(-explained, kind="stable")[:COLUMNS])

    def column(j: int) -> Facts:
        name = dataset.feature_names[j] if dataset.feature_names else f"column {j}"
        return {"name": name, "overall": overall[j], "spread": spread[j]}

    def compared(i: int, j: int) -> Facts:
        return {**column(j), "mean": means[i, j], "shift": shifts[i, j]}

    clusters, rows = [], sample.rows
    for i, label in enumerate(described):
        members = np.flatnonzero(sample.labels == label)
        gaps = points[members] - points[members].sum(axis=0) / max(len(members), 1)
        central = members[np.argsort((gaps**2).sum(axis=1), kind="stable")[:TYPICAL_ROWS]]
        typical = [
            {"name": row_name(dataset, int(position)), "cells": cells[ranked[i]]}
            for position, cells in zip(sample.positions[central], dense(rows[central]), strict=True)
        ]
        traits = [compared(i, j) for j in ranked[i]]
        clusters.append(
            {"traits": traits, "means": [compared(i, j) for j in table], "typical": typical}
        )
    return {"clusters": clusters, "columns": [column(j) for j in table]}


def by_edges(
    dataset: Dataset, edges: Edges, labels: Array, sample: Sample, described: Array
) -> tuple[Facts, Array]:
    """Count the edges that stay inside each cluster, and return some among the sample's nodes."""
    degrees, inside = np.zeros(len(labels), np.int64), np.zeros(labels.max() + 1)
    slots = np.full(len(labels), -1, np.int32)
    slots[sample.positions] = np.arange(len(sample.positions))
    drawn = np.empty((0, 2), np.int32)
    for span in edges.pairs.grid:
        pairs = edges.pairs.block(span)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        np.add.at(degrees, pairs.ravel(), 1)
        left, right = labels[pairs].T
        inside += 2 * np.bincount(left[left == right], minlength=len(inside))
        among = np.sort(slots[pairs], axis=1)
        if len(among := among[among[:, 0] >= 0]):
            drawn = np.unique(np.concatenate([drawn, among]), axis=0)
    clusters = []
    for label in described:
        members = np.flatnonzero(labels == label)
        hubs = members[np.argsort(-degrees[members], kind="stable")[:HUBS]]
        ends = degrees[members].sum()
        clusters.append(
            {
                "inside": inside[label] / max(ends, 1),
                "degree": ends / len(members),
                "hubs": [{"name": row_name(dataset, int(x)), "degree": degrees[x]} for x in hubs],
            }
        )
    return {"clusters": clusters}, np.random.default_rng(0).permutation(drawn)[:EDGES_DRAWN]


def by_classes(classes: list[str], counted: Tally, described: Array) -> Facts:
    """The described clusters' part of the contingency table, arranged to have a heavy diagonal."""
    table = counted.table[described].toarray()
    common = np.argsort(-table.sum(axis=0), kind="stable")[:CLASSES]
    common = common[table[:, common].any(axis=0)]
    common = common[np.argsort(table[:, common].argmax(axis=0), kind="stable")]
    return {
        "names": [classes[j] for j in common],
        "counts": table[:, common],
        "totals": table.sum(axis=1),
        "commonest": [{"name": classes[row.argmax()], "count": row.max()} for row in table],
    }
