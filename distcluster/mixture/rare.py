"""Gives a rare population a component, if two others can be one at less cost.

k-means gains more from halving a large cluster than from a small one nearby, and EM cannot cross
the gap. So the rows that a mixture explains worst are searched for a group.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.mixture.family import LEAST_WEIGHT, Family
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.mixture.merging import merges
from distcluster.simd.frame import dense, squared_distances

WORST_ROWS = 256  # More than a sample has of a rare population, and few enough to compare in pairs.
TRIALS = 16  # Groups that are tried, mostly around the very worst rows.
GROUP_ROWS = 6  # The fewest that count as a population, and not as outliers.


class Worst(NamedTuple):
    rows: Array
    weights: Array
    logs: Array

    @classmethod
    def of(cls, model: Gaussians, block: Block, weights: Array | None = None) -> Worst:
        weights = np.ones(block.shape[0]) if weights is None else weights
        logs = np.where(weights > 0, model.shares_and_logs(block)[1], np.inf)
        chosen = np.argpartition(logs, min(WORST_ROWS, len(logs) - 1))[:WORST_ROWS]
        chosen = chosen[weights[chosen] > 0]
        return cls(dense(block[chosen]), weights[chosen], logs[chosen])

    def merge(self, *others: Worst) -> Worst:
        rows, weights, logs = map(np.concatenate, zip(self, *others, strict=True))
        chosen = np.argsort(logs, kind="stable")[:WORST_ROWS]
        return Worst(rows[chosen], weights[chosen], logs[chosen])


def with_rare(
    runtime: Runtime,
    sample: Data,
    total: float,
    family: Family,
    model: Gaussians,
    witness: Callable[[], Data],
    least: float = 0.0,
) -> tuple[Gaussians, Array]:
    """The mixture, for rows of this `total` weight, and which of its components are new.

    Merges are judged on the rows of the `witness`, which the mixture has not been fitted to.
    It must show the `least` weight of each of the two.
    """
    k, witness = len(model.means), cache(witness)
    new = np.zeros(k, bool)
    while new.sum() < k - 1 and not family.truncates(k):
        kernel = partial(Worst.of, model)
        worst = runtime.run("rare rows", kernel, *sample.inputs, merge=Worst.merge).merge()
        if not (found := _population(worst, model, total, sample.rows.shape[0])):
            break
        born, gain = found
        partners, joined, costs, sizes = merges(runtime, witness(), model, family)
        known = ~new & (sizes >= least)
        costs = np.where(known & known[partners], costs, np.inf)
        if costs[cheapest := costs.argmin()] >= gain:
            break
        freed, kept = sorted((cheapest, partners[cheapest]), key=model.weights.__getitem__)
        for place, other, number in ((kept, joined, cheapest), (freed, born, 0)):
            model = model.take(np.where(np.arange(k) == place, k + number, np.arange(k)), other)
        model, new[freed] = replace(model, weights=model.weights / model.weights.sum()), True
    return model, new


def _population(
    worst: Worst, model: Gaussians, total: float, n: int
) -> tuple[Gaussians, float] | None:
    """A component for a group among the worst of `n` rows, and the log-likelihood that it gains.

    It has the covariance of the component that is nearest, since its own rows may be too few.
    """
    (count, d), weights = worst.rows.shape, worst.weights
    if count < GROUP_ROWS:
        return None
    rows = model.filled(worst.rows).astype(np.float64)
    whitened = rows / np.sqrt(model.variances.mean(axis=0))
    around = np.unique(np.geomspace(1, count, TRIALS).astype(int)) - 1
    groups = np.argsort(squared_distances(whitened[around], whitened))[:, :GROUP_ROWS]
    means = rows[groups].mean(axis=1)
    parents = model.shares_and_logs(means)[0].argmax(axis=1)
    equal = np.full(len(means), 1 / len(means))
    trials = replace(model.take(parents), weights=equal, means=means, noise=0.0)
    shares, logs = trials.shares_and_logs(worst.rows)
    with np.errstate(divide="ignore"):
        ratios = np.log(shares / equal) + (logs - worst.logs)[:, None]
    sizes = weights[groups].sum(axis=1)
    for _ in range(3):  # EM on each trial's weight alone.
        odds = ratios + np.log(np.maximum(sizes / total, LEAST_WEIGHT))
        members = np.exp(odds - (gains := np.logaddexp(0, odds)))
        sizes = weights @ members
    evident = (members.sum(axis=0) >= GROUP_ROWS - 0.5) & (gains.sum(0) > (d + 1) / 2 * np.log(n))
    if not evident.any():
        return None
    best = int((gain := np.where(evident, weights @ gains - sizes, -np.inf)).argmax())
    mean = (weights * members[:, best]) @ rows / sizes[best]
    born = replace(model.take(parents[[best]]), weights=sizes[[best]] / total, means=mean[None])
    return born, float(gain[best])
