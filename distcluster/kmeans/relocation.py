"""Moves the centres that are least missed to the clusters that gain most from a split.

This is the step of Fritzke's "Breathing K-Means" (2020), with both sides known beforehand.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Lazy
from distcluster.kmeans.kernels.sketch import Ranking
from distcluster.simd.casts import unit_rows
from distcluster.storage.rows import Rows, Span

CANDIDATES = (
    48  # On embeddings, 24 left 0.6% more inertia, and 96 took a fifth longer for 0.3% less.
)
TRUSTED = 30  # Times the rounding error. The last few on a list then hardly depend on it.

type Step = tuple[Array, Array, Array]
"""Centres, the others that they go towards, and by what share of the way."""


class Tally(NamedTuple):
    """A few numbers for each cluster."""

    weights: Array
    masses: Array
    """The weight or, on the sphere, the length of the weighted sum."""
    costs: Array
    parts: Array
    """The mass of the part that would get a centre of its own."""
    gains: Array


def beside(left: Array, right: Array) -> Array:
    return np.hstack([left, right])


def neighbors(
    runtime: Runtime, centers: Rows, masses: Array, spherical: bool
) -> tuple[Rows, Array, Array]:
    """Each centre's nearest, the one of those that it is cheapest to merge with, and the loss."""
    lists = runtime.allocate(centers.grid, (min(CANDIDATES, len(masses)),), np.int32)
    ranking = Lazy(lambda: Ranking(centers.whole(), TRUSTED))
    kernel = partial(_nearest, ranking, lists.width, masses, spherical)
    found = runtime.run("neighbours", kernel, centers.grid, centers, into=[lists], merge=beside)
    return lists, found[0].astype(int), found[1]


def _nearest(
    ranking: Lazy[Ranking],
    count: int,
    masses: Array,
    spherical: bool,
    span: Span,
    block: Array,
) -> tuple[Array, Array]:
    (lists, squares), own = ranking()(block, count), np.arange(span.start, span.stop)[:, None]
    both, product = masses[own] + masses[lists], masses[own] * masses[lists] * squares
    # Ward's criterion, or its like on the sphere.
    joined = (both + np.sqrt(np.maximum(both**2 - product, 0))) / 2 if spherical else both
    losses = np.where((lists == own) | (masses[lists] == 0), np.inf, product / (joined + 1e-300))
    partners = np.take_along_axis(lists, losses.argmin(axis=1)[:, None], axis=1)[:, 0]
    return lists, np.stack([partners, np.where(masses[own[:, 0]] > 0, losses.min(axis=1), 0)])


def relocate(
    runtime: Runtime,
    means: Rows,
    parts: Rows,
    tally: Tally,
    partners: Array,
    losses: Array,
    spherical: bool,
) -> tuple[Rows, Array]:
    """Return the centres and, for each that was split, the one that took part of it, or else -1."""
    heirs, masses = _heirs(tally, partners, losses), tally.masses
    if not len(parents := np.flatnonzero(heirs >= 0)):
        return means, heirs
    leaving = heirs[parents][masses[heirs[parents]] > 0]
    merges = (
        partners[leaving],
        leaving,
        masses[leaving] / (masses[leaving] + masses[partners[leaving]]),
    )
    rests = (
        parents,
        parents,
        -tally.parts[parents] / np.maximum(masses - tally.parts, 1e-6 * masses)[parents],
    )
    kernel = partial(
        _move, [merges, rests, (heirs[parents], parents, np.ones(len(parents)))], spherical
    )
    centers = runtime.allocate(means.grid, means.shape[1:], means.dtype)
    runtime.run(
        "relocate", kernel, means.grid, means, *map(runtime.halo, (means, parts)), into=[centers]
    )
    return centers, heirs


def _heirs(tally: Tally, partners: Array, losses: Array) -> Array:
    """Pair the greatest gains with the least losses. No centre takes part twice."""
    heirs, busy = np.full(len(losses), -1), set[int]()
    cheapest = iter(np.argsort(losses, kind="stable").tolist())
    for parent in np.argsort(-tally.gains, kind="stable").tolist():
        if parent in busy:
            continue
        busy.add(parent)
        for one in cheapest:
            if losses[one] >= tally.gains[parent]:
                return heirs
            if busy.isdisjoint(pair := {one, int(partners[one])} if tally.masses[one] else {one}):
                heirs[parent] = one
                busy |= pair
                break
    return heirs


def _move(
    steps: list[Step], spherical: bool, span: Span, block: Array, means: Halo, parts: Halo
) -> Array:
    block = block.copy()
    for (numbers, others, shares), source in zip(steps, (means, parts, parts), strict=True):
        own = (span.start <= numbers) & (numbers < span.stop)
        at = numbers[own] - span.start
        block[at] += shares[own, None] * (source[others[own]] - block[at])
    return unit_rows(block) if spherical else block
