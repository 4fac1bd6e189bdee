"""The rows that are nearest to their own centres."""

from functools import partial

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.engine.shuffle import Records, shuffle
from distcluster.kmeans.cells import center_grid
from distcluster.storage.rows import Rows, Span


def representatives(runtime: Runtime, nearest: Rows, k: int, count: int) -> Array:
    """From each row's label and distance (n, 2), the numbers (k, count) of the nearest, or -1."""
    targets = center_grid(k, count)
    sent = shuffle(
        runtime, "representatives", partial(_send, count), nearest.grid, nearest, targets=targets
    )
    return runtime.run(
        "representatives", partial(_table, count), targets, sent, merge=lambda *x: np.vstack(x)
    )


def _best(count: int, labels: Array, distances: Array, rows: Array) -> tuple[Records, Array]:
    """Each label's nearest, with their ranks. Of equals, the earlier comes first."""
    order = np.lexsort([distances, labels])
    ranks = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return [x[order[ranks < count]] for x in (labels, distances, rows)], ranks[ranks < count]


def _send(count: int, span: Span, nearest: Array) -> Records:
    rows = np.flatnonzero(nearest[:, 0] >= 0)  # A skipped row has NaN.
    return _best(count, nearest[rows, 0].astype(int), nearest[rows, 1], span.start + rows)[0]


def _table(count: int, span: Span, records: Records) -> Array:
    (labels, _, rows), ranks = _best(count, *records)
    table = np.full((span.stop - span.start, count), -1)
    table[labels - span.start, ranks] = rows
    return table
