"""Splits and merges components, as in Ueda et al., "SMEM Algorithm for Mixture Models" (2000)."""

from dataclasses import replace
from functools import partial

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.base.em import Data
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.search import cheapest_pairs
from distcluster.mixture.family import Family
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.storage.rows import Grid

SHIFT = 0.8  # The mean of half a Gaussian, in standard deviations.


def split(model: Gaussians, family: Family) -> Gaussians:
    """Halve each component across its longest axis, in units that follow the columns' scales."""
    units = np.sqrt(family.floor)
    values, vectors = np.linalg.eigh(model.covariances / np.outer(units, units))
    axes = vectors[..., -1] * np.copysign(1, vectors[..., -1].sum(axis=1, keepdims=True))
    shifts = SHIFT * np.sqrt(values[:, -1:]) * axes * units
    halves = family.nearest(model.covariances - shifts[:, None] * shifts[..., None])
    means = np.concatenate([model.means - shifts, model.means + shifts])
    weights, covariances = np.tile(model.weights / 2, 2), np.concatenate([halves, halves])
    return replace(model, weights=weights, means=means, covariances=covariances)


def merge(runtime: Runtime, sample: Data, model: Gaussians, family: Family, k: int) -> Gaussians:
    """Merge components with those that share most of their rows, until `k` are left."""
    while (excess := len(model.means) - k) > 0:
        partners, joined, costs, _ = merges(runtime, sample, model, family)
        pairs = cheapest_pairs(partners, costs, excess)
        rest = np.setdiff1d(np.arange(len(partners)), [pairs, partners[pairs]])
        model = model.take(np.r_[rest, len(partners) + np.asarray(pairs)], joined)
    return model


def merges(
    runtime: Runtime, sample: Data, model: Gaussians, family: Family
) -> tuple[Array, Gaussians, Array, Array]:
    """Each component's partner, the two as one, the log-likelihood lost, and its own weight."""
    # A block has several values for each component.
    grid = Grid.of(sample.rows.shape[0], max(8 * len(model.means), sample.rows.width))
    total = partial(runtime.run, "merge", merge=np.add, grid=grid)
    overlaps = total(partial(_overlaps, model), *sample.inputs)
    sizes, overlaps = overlaps.sum(axis=1), overlaps / np.sqrt(model.weights)
    np.fill_diagonal(overlaps, -1)
    joined = _joined(model, partners := overlaps.argmax(axis=1), family)
    return partners, joined, total(partial(_losses, model, joined, partners), *sample.inputs), sizes


def _joined(model: Gaussians, partners: Array, family: Family) -> Gaussians:
    """For each component and its partner, one Gaussian with their weight, mean and covariance."""
    weights, gaps = model.weights + model.weights[partners], model.means[partners] - model.means
    share = (model.weights[partners] / weights)[:, None]
    joined = replace(model, weights=weights, means=model.means + share * gaps)
    if model.tied:
        return joined
    if model.matrices:
        share = share[..., None]
        own = model.covariances + share * gaps[:, None] * gaps[..., None]
        return replace(joined, covariances=(1 - share) * own + share * model.covariances[partners])
    variances = (1 - share) * (model.variances + share * gaps**2)
    variances += share * model.variances[partners]
    if model.loadings is not None:  # The leading axes of both sets, and of the gap.
        roots, spreads = np.sqrt(share)[..., None], np.sqrt(variances)[..., None]
        own = np.dstack([model.loadings, roots * gaps[..., None]]) * np.sqrt(1 - share)[..., None]
        axes = np.dstack([own, roots * model.loadings[partners]])
        turns = np.linalg.svd(axes / spreads, full_matrices=False)[2]
        joined = replace(joined, loadings=(loadings := axes @ turns[:, : family.form.rank].mT))
        variances -= np.vecdot(loadings, loadings)
    return replace(joined, covariances=family.nearest(variances))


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
