"""Places a sample on a plane."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from distcluster.arrays import Array

FAITHFUL = 0.95  # A projection is easier to read, so it may mix a few more neighbours.
LEAST_FOR_TSNE = 20  # Fewer distinct rows hardly exceed the least perplexity.
PERPLEXITIES = 6, 30  # From the low end of the usual range up to scikit-learn's default.
QUICK_TSNE = {"max_iter": 500, "angle": 0.7}  # Coarser than the defaults, since the page waits.


class Flat(NamedTuple):
    xy: Array  # (s, 2)
    share: float | None
    """Of the variance, if this is a projection and not a t-SNE map."""


def flatten(points: Array, labels: Array, linear_if_possible: bool) -> Flat:
    """Take two principal components, unless they would mix clusters that are really apart."""
    centered = points - points.mean(axis=0)
    centered /= np.abs(centered).max() or 1.0
    left, values, _ = np.linalg.svd(centered, full_matrices=False)
    xy = np.pad(left[:, :2] * values[:2], [(0, 0), (0, max(0, 2 - len(values)))])
    few = len(np.unique(points, axis=0)) < LEAST_FOR_TSNE
    if few or (
        linear_if_possible and _agreement(xy, labels) >= FAITHFUL * _agreement(centered, labels)
    ):
        return Flat(xy, float((values[:2] ** 2).sum() / (values @ values)) if values[0] else 1.0)
    from sklearn.manifold import TSNE

    # Rows that are equal would otherwise stay on one spot and look like one.
    noise = np.random.default_rng(0).normal(
        scale=1e-4 * values[0] / len(xy) ** 0.5, size=points.shape
    )
    start = 1e-4 * (xy + noise[:, :2]) / xy[:, 0].std()
    # A cluster with fewer rows than the perplexity would shrink to a dot.
    perplexity = float(np.clip(len(points) / len(np.unique(labels)) / 3, *PERPLEXITIES))
    tsne = TSNE(perplexity=perplexity, init=start, random_state=0, **QUICK_TSNE)
    return Flat(tsne.fit_transform(centered + noise), None)


def _agreement(points: Array, labels: Array) -> float:
    """How often a row's nearest neighbours are in its own cluster."""
    neighbors = KDTree(points).query(points, 4)[1][:, 1:]
    return float((labels[neighbors] == labels[:, None]).mean())
