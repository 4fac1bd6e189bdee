"""How well two sets of labels agree."""

import operator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse
from distcluster.engine.runtime import Runtime
from distcluster.metrics.labels import open_labels

DENSE_CELLS = 2**17  # A table this small is quicker to count in full than to sort for.
MEANS: dict[str, Any] = {
    "arithmetic": np.mean,
    "geometric": lambda pair: np.sqrt(np.prod(pair)),
    "min": min,
    "max": max,
}


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """Return the Rand index, adjusted so that it is 0 by chance and 1 for a perfect match.

    Rows with the label -1 on either side are left out.

    Examples
    --------
    >>> adjusted_rand_score(["a", "a", "b", "b", "b"], [1, 1, 0, 0, -1])
    1.0
    """
    return rand_index(_table(labels_true, labels_pred))


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Return the mutual information over the "arithmetic", "geometric", "min" or "max" entropy.

    Rows with the label -1 on either side are left out.
    """
    if average_method not in MEANS:
        raise ValueError(f"average_method must be one of {', '.join(MEANS)}.")
    return mutual_information(_table(labels_true, labels_pred), average_method)


def _table(first: Any, second: Any) -> Sparse:
    with Runtime() as runtime:
        left, right = open_labels(first, runtime), open_labels(second, runtime)
        if (n := left.rows.shape[0]) != right.rows.shape[0]:
            raise ValueError(f"One side has {n:,} labels, and the other {right.rows.shape[0]:,}.")
        kernel = partial(contingency, (len(left.sizes), len(right.sizes)))
        table = runtime.run("count", kernel, left.rows, right.rows, merge=operator.add)
    if not table.nnz:
        raise ValueError("No row has a label on both sides.")
    return table


def contingency(shape: tuple[int, int], left: Array, right: Array) -> Sparse:
    """Count the rows with each pair of labels, neither of which is -1."""
    if (cells := (shape[0] + 1) * (across := shape[1] + 1)) <= DENSE_CELLS:
        places = np.multiply(left, across, dtype=np.int64) + right + (across + 1)
        return sp.csr_array(np.bincount(places, minlength=cells).reshape(-1, across)[1:, 1:])
    both = (left >= 0) & (right >= 0)
    return sp.csr_array((np.ones(both.sum(), np.int64), (left[both], right[both])), shape)


def rand_index(table: Sparse) -> float:
    both, left, right, every = map(_pairs, (*_counts(table), np.array([table.sum()])))
    chance = left * right / max(every, 1)
    room = (left + right) / 2 - chance
    return 1.0 if both == left == right else (both - chance) / room


def mutual_information(table: Sparse, mean: str = "arithmetic") -> float:
    joint, *margins = map(_entropy, _counts(table))
    if not min(margins):
        return float(not max(margins))
    return max(0.0, float((sum(margins) - joint) / MEANS[mean](margins)))


def _counts(table: Sparse) -> tuple[Array, Array, Array]:
    return table.data, table.sum(axis=1), table.sum(axis=0)


def _pairs(counts: Array) -> float:
    return float(counts @ (counts - 1.0)) / 2


def _entropy(counts: Array) -> float:
    shares = counts[counts > 0] / counts.sum()
    return -float(shares @ np.log(shares))
