"""EM on batches that are each seen once.

A mixture's parameters and its rows' total weight are all the moments of those rows. So they stand
for the earlier batches, as in incremental EM (Neal and Hinton, 1998), and no row is kept.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.mixture.em import EM
from distcluster.mixture.family import Family
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.mixture.rare import with_rare
from distcluster.storage.rows import MemoryRows

DRAWN_PER_COMPONENT = 256  # They know a merge's cost to a few percent.


def carried_on(
    runtime: Runtime, batch: Data, past: Gaussians, weight: float, family: Family, tol: float
) -> EM:
    """The start for a batch. A population new in it gets a component, if one is to spare."""
    model, new = with_rare(runtime, batch, weight, family, past, partial(_drawn, past, weight))
    weights = np.where(new, 0.0, model.weights)
    return EM(model, family, tol, past=(replace(model, weights=weights / weights.sum()), weight))


def _drawn(model: Gaussians, weight: float) -> Data:
    """Rows that stand for those of the past."""
    labels = np.repeat(np.arange(len(model.means)), DRAWN_PER_COMPONENT)
    rows = model.draw(labels, np.random.default_rng(0))
    return Data(MemoryRows(rows), MemoryRows(weight * model.weights[labels] / DRAWN_PER_COMPONENT))
