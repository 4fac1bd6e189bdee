"""Chooses the number of clusters from the spectrum."""

import numpy as np

from distcluster.arrays import Array
from distcluster.base.choice import Choice
from distcluster.spectral.embedding import CLEAR_GAP, gap_after


def by_gap(values: Array, most: int) -> Choice:
    """The k after which the Laplacian's eigenvalues jump by the largest factor."""
    values = values[: most + 1]
    candidates = np.arange(min(2, len(values)), max(len(values), 3))[: len(values)]
    scores = np.array([gap_after(values, k) for k in candidates])
    best = scores.argmax()
    return Choice(
        "relative gap",
        candidates,
        scores,
        True,
        int(candidates[best]),
        bool(scores[best] >= CLEAR_GAP),
    )
