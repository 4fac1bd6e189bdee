"""Looks for a good mixture on a sample, so that few iterations are left for all rows.

EM from k-means often has two components in one cluster, and one across two. As in Ueda et al.,
"SMEM Algorithm for Mixture Models" (2000), splits and merges mend that. Here a round splits every
component, and then merges the pairs whose merging costs the sample the least likelihood.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.base.em import Data, Restart, iterate
from distcluster.base.survey import Survey
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.coreset import affordable, coreset, for_many_passes
from distcluster.kmeans.fitting import sample_size, seeds
from distcluster.kmeans.search import cheapest_pairs
from distcluster.mixture.em import EM, Family, from_centers, in_units, views
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.storage.rows import Grid
from distcluster.storage.stage import Stage

ROWS_PER_COLUMN = 16  # For each covariance matrix. With fewer, the search would fit noise.
SAMPLES_PER_ROUND = 4  # A round costs about as much as it saves on so many samples' worth of rows.
ROUNDS = 3  # Each doubles the components for a while, and gains less than the last.
# Its iterations together cost less than one on all rows.
ROWS_PER_SAMPLED, LARGE_VALUES = 32, 2**24
ITERATIONS, ITERATIONS_WHEN_SPLIT = 20, 6  # Halves only have to show where they belong.
AT_ONCE = 4  # If EM settles within so many iterations, the clusters are as k-means saw them.
TOL = 2e-3  # Twice the default, since all rows have the last word.
LEAST_ROUND_GAIN = 5e-3  # In nats a row. Less is within the tolerance of the two runs.
SHIFT = 0.8  # The mean of half a Gaussian, in standard deviations.


@dataclass(frozen=True)
class Starts:
    models: dict[str, Any]
    """The fields of `Gaussians`, by restart."""


def starts_for(
    runtime: Runtime, data: Data, seen: Survey, family: Family, k: int, restarts: int, seed: int
) -> list[Gaussians]:
    """A mixture for each restart and, if the columns may be in different units, for each view."""
    n, total = data.rows.shape[0], seen.columns.weight
    matrices = family.form.matrices(k)
    size = max(sample_size(data.rows, k), ROWS_PER_COLUMN * matrices * data.rows.width)
    rounds = min(ROUNDS, n // (SAMPLES_PER_ROUND * size))
    large = max(size, min(n // ROWS_PER_SAMPLED, LARGE_VALUES // data.rows.width))

    def on_samples(view: Data, units: Array | None, _: Stage) -> Starts:
        drawn = coreset(runtime, view, total, large, k, seed)
        few = coreset(runtime, drawn, total, size, k, seed + 1)  # Draws of its own.
        centers = seeds(runtime, few, total, k, restarts, False, seed)
        few, drawn = (_without(units, x, data.rows.dtype) for x in (few, drawn))

        def improved(runtime: Runtime, points: Array) -> EM:
            sample = for_many_passes(runtime, few, 4 * k)
            (start,) = from_centers(runtime, sample, family, seen, [points], units)
            return EM(_improved(runtime, sample, family, start, rounds), family, TOL)

        def refined(runtime: Runtime, model: EM) -> dict[str, Array]:
            (run,) = iterate(runtime, for_many_passes(runtime, drawn, 4 * k), [model], ITERATIONS)
            return run.model.gaussians.state()

        room = 24 * 8 * math.prod(family.shape(k))
        found = runtime.loops("search", improved, list(centers), family.work(few.rows, k), room)
        states = [model.gaussians.state() for model in found]
        # The larger sample takes out most of what the search has fitted to the smaller one's noise.
        if large > size:
            states = runtime.loops("refine", refined, found, family.work(drawn.rows, k), room)
        return Starts({str(i): state for i, state in enumerate(states)})

    starts: list[Gaussians] = []
    for units in views(family, seen):
        runtime.depend_on(units)
        view = in_units(data, units)  # Dense, even if the rows are not.
        if rounds and affordable(view.rows, size, 0) == size:
            settings = k, restarts, vars(family), seed
            found = runtime.stage("start", settings, Starts, partial(on_samples, view, units))
            starts += [Gaussians(**found.models[str(i)]) for i in range(restarts)]
        else:
            centers = seeds(runtime, view, total, k, restarts, False, seed)
            starts += from_centers(runtime, data, family, seen, list(centers), units)
    return starts


def _without(units: Array | None, sample: Data, dtype: Any) -> Data:
    """A sample in the input's own units."""
    if units is None:
        return sample
    return Data(
        sample.rows.map(lambda block: (block * units).astype(dtype), dtype=dtype), sample.weights
    )


def _improved(
    runtime: Runtime, sample: Data, family: Family, start: Gaussians, rounds: int
) -> Gaussians:
    def settle(model: Gaussians, passes: int) -> Restart[EM]:
        return iterate(runtime, sample, [EM(model, family, TOL)], passes)[0]

    best = settle(start, ITERATIONS)
    # The other kinds have no axis of their own to split along, and are nearer to k-means.
    for _ in range(
        rounds if start.matrices and not start.tied and len(best.history) > AT_ONCE else 0
    ):
        wide = settle(_split(best.model.gaussians, family), ITERATIONS_WHEN_SPLIT).model.gaussians
        trial = settle(_merge(runtime, sample, wide, len(start.means)), ITERATIONS)
        if trial.history[-1] < best.history[-1] + LEAST_ROUND_GAIN:
            break
        best = trial
    return best.model.gaussians


def _split(model: Gaussians, family: Family) -> Gaussians:
    """Halve each component across its longest axis, in units that follow the columns' scales."""
    units = np.sqrt(family.floor)
    values, vectors = np.linalg.eigh(model.covariances / np.outer(units, units))
    axes = vectors[..., -1] * np.copysign(1, vectors[..., -1].sum(axis=1, keepdims=True))
    shifts = SHIFT * np.sqrt(values[:, -1:]) * axes * units
    halves = family.nearest(model.covariances - shifts[:, None] * shifts[..., None])
    means = np.concatenate([model.means - shifts, model.means + shifts])
    return Gaussians(np.tile(model.weights / 2, 2), means, np.concatenate([halves, halves]))


def _merge(runtime: Runtime, sample: Data, model: Gaussians, k: int) -> Gaussians:
    """Merge components with those that share most of their rows, until `k` are left."""
    grid = Grid.of(sample.rows.shape[0], 16 * k)  # A block has several values for each component.
    total = partial(runtime.run, "merge", merge=np.add, grid=grid)
    while (excess := len(model.means) - k) > 0:
        overlaps = total(partial(_overlaps, model), *sample.inputs) / np.sqrt(model.weights)
        np.fill_diagonal(overlaps, -1)
        joined = _joined(model, partners := overlaps.argmax(axis=1))
        costs = total(partial(_losses, model, joined, partners), *sample.inputs)
        pairs = cheapest_pairs(partners, costs, excess)
        rest = np.setdiff1d(np.arange(len(partners)), [pairs, partners[pairs]])
        parts = zip(model.state().values(), joined.state().values(), strict=True)
        model = Gaussians(*(np.concatenate([old[rest], new[pairs]]) for old, new in parts))
    return model


def _joined(model: Gaussians, partners: Array) -> Gaussians:
    """For each component and its partner, one Gaussian with their weight, mean and covariance."""
    weights, gaps = model.weights + model.weights[partners], model.means[partners] - model.means
    share = (model.weights[partners] / weights)[:, None, None]
    own = model.covariances + share * gaps[:, None] * gaps[..., None]
    covariances = (1 - share) * own + share * model.covariances[partners]
    return Gaussians(weights, model.means + share[:, 0] * gaps, covariances)


def _overlaps(model: Gaussians, block: Block, weights: Array) -> Array:
    shares = model.shares_and_logs(block)[0]
    return shares.T @ (shares * weights[:, None])


def _losses(
    model: Gaussians, joined: Gaussians, partners: Array, block: Block, weights: Array
) -> Array:
    """The log-likelihood that is lost if any one pair gives way to its joined component."""
    (shares, logs), (new_shares, new_logs) = (x.shares_and_logs(block) for x in (model, joined))
    gained = new_shares * np.exp(np.minimum(new_logs - logs, 50))[:, None]
    return -weights @ np.log(np.maximum(1 - shares - shares[:, partners], 1e-30) + gained)
