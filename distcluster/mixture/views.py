"""Shows rows to k-means, which knows nothing of units, holes or noise."""

from collections.abc import Callable
from functools import partial

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.base.em import Data, iterate
from distcluster.base.survey import Survey
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.seeding import draw
from distcluster.mixture.em import EM, from_centers
from distcluster.mixture.family import Family, observed_sample
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.simd.frame import dense

UNEVEN = 4.0  # A column with so many times another's spread counts 16 times as much in a distance.
FILLING_STEPS = 3  # Of EM for one Gaussian, which by then knows how the columns go together.
REFERENCE_ROWS, NEIGHBORS = 2048, 4  # A cluster of 0.5% of the rows then still seems dense.
FENCE = 3.0  # Tukey's for values that are far out, here in spans of the middle 98%.


def units_to_try(family: Family, seen: Survey) -> list[Array | None]:
    """The units in which to look for a start: the columns' own, and perhaps their spreads.

    If those differ so much that k-means would see only the widest, the columns may be in different
    units, or not, so both are tried.
    """
    spreads = np.sqrt(seen.columns.variance)
    varying = spreads[spreads > 0]
    if family.form.isotropic or not len(varying) or varying.max() < UNEVEN * varying.min():
        return [None]
    return [None, np.where(spreads > 0, spreads, 1.0)]


def plain_view(
    family: Family, seen: Survey, units: Array | None = None
) -> Callable[[Block], Array] | None:
    """Rows in these units, with the column's mean in each hole. None if that changes nothing."""
    if units is None and not family.holes:
        return None
    return partial(_plain, seen.columns.mean if family.holes else None, units)


def _plain(fill: Array | None, units: Array | None, block: Block) -> Array:
    block = dense(block) if fill is None else np.where(np.isfinite(X := dense(block)), X, fill)
    return block if units is None else block / units


def cleaned(
    runtime: Runtime,
    sample: Data,
    family: Family,
    seen: Survey,
    units: Array | None,
    model: Gaussians | None = None,
) -> Data:
    """A sample in `units`, with its holes filled and its noise weighed down, by any `model`."""
    rows, weights = sample
    if family.holes:
        rows = rows.map((model or _single(runtime, sample, family, seen)).filled, sparse=False)
    if units is not None:
        rows = rows.map(partial(_plain, None, units), dtype=np.float64, sparse=False)
    if rows is not sample.rows:
        rows = runtime.materialize(rows)
    if family.box is not None:
        assert weights
        if model:
            trust = sample.rows.map(partial(_trust, model), tail=(), dtype=float, sparse=False)
        else:
            trust = rows.map(_density_test(runtime, Data(rows, weights)), tail=(), sparse=False)
        weights = runtime.materialize(weights.map(np.multiply, trust))
    return Data(rows, weights)


def _single(runtime: Runtime, sample: Data, family: Family, seen: Survey) -> Gaussians:
    family = Family(family.kind, family.floor, family.ridge, family.rank, holes=True)
    (start,) = from_centers(runtime, sample, family, seen, [seen.columns.mean[None]])
    return iterate(runtime, sample, [EM(start, family, 0.0)], FILLING_STEPS)[0].model.gaussians


def _trust(model: Gaussians, block: Block) -> Array:
    return np.maximum(model.shares_and_logs(block)[0].sum(axis=1), 1e-6)


def _density_test(runtime: Runtime, sample: Data) -> Callable[[Block], Array]:
    """Tell noise by the distance to a near neighbour (Byers and Raftery, 1998).

    The cut is the one that parts the logarithms of those distances best, by Otsu's rule.
    """
    rows = dense(draw(runtime, sample, REFERENCE_ROWS, [0, 11]).rows)
    reference, count = Centers(rows), min(NEIGHBORS + 1, len(rows))
    squares = np.sort(reference.ranked(rows, count)[1][:, -1])
    if len(logs := np.log(squares[squares > 0])) < 2:
        return partial(_within, reference, count, np.inf)
    below = np.arange(1, len(logs))
    between = np.cumsum(logs - logs.mean())[:-1] ** 2 / (below * (len(logs) - below))
    return partial(_within, reference, count, float(np.exp(logs[between.argmax()])))


def _within(reference: Centers, count: int, reach: float, block: Block) -> Array:
    return np.where(reference.ranked(block, count)[1][:, -1] <= reach, 1.0, 1e-6)


def bounding_box(runtime: Runtime, data: Data, seen: Survey, floor: Array) -> Array:
    """The corners (2, d) of the noise. A few wild values must not thin it out for the others."""
    sample = np.vstack([observed_sample(seen), seen.columns.mean])
    low, high = np.nanquantile(sample, [0.01, 0.99], axis=0)
    reach = np.where(high > low, FENCE * (high - low), np.inf)
    box = runtime.run(
        "box", partial(_bounds, low - reach, high + reach), *data.inputs, merge=widest
    )
    box = np.where(np.isfinite(box), box, seen.columns.mean)
    # In a constant column, the noise is then as dense as a Gaussian at the floor.
    lacking = np.maximum(np.sqrt(2 * np.pi * floor) - (box[1] - box[0]), 0)
    return box + np.outer([-0.5, 0.5], np.maximum(lacking, 4 * np.spacing(np.abs(box[0]))))


def _bounds(least: Array, most: Array, block: Block, weights: Array | None = None) -> Array:
    X = dense(block)
    counted = (least < X) & (most > X) & (True if weights is None else (weights > 0)[:, None])
    low, high = X.min(0, where=counted, initial=np.inf), X.max(0, where=counted, initial=-np.inf)
    return np.array([low, high], np.float64)


def widest(left: Array, right: Array) -> Array:
    return np.stack([np.minimum(left[0], right[0]), np.maximum(left[1], right[1])])
