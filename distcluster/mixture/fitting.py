"""EM on all rows, in which each row meets every component or, if they are many, only a few.

A row's bound is the likelihood under the components that it keeps. Those are only ever replaced by
likelier ones, so the bound still cannot fall (Lücke, "Truncated Variational EM", 2016).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.base.em import Data, Restart, iterate
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.fitting import in_long_blocks
from distcluster.kmeans.kernels.centers import Centers
from distcluster.mixture.em import EM
from distcluster.mixture.kernels import candidates
from distcluster.mixture.kernels.gaussians import Gaussians, Moments
from distcluster.simd.frame import dense, squared_distances
from distcluster.storage.rows import Rows
from distcluster.storage.stage import Stage

SCORES_AT_ONCE = 2**20  # Of pairs of components, in one task.


@dataclass(frozen=True)
class Mixture:
    model: dict[str, Any]
    """The fields of `Gaussians`."""
    history: list[float]
    converged: bool


def mixture(runtime: Runtime, data: Data, starts: Sequence[EM], max_iter: int) -> Mixture:
    """Run EM from each start, and keep the likeliest."""

    def build(stage: Stage) -> Mixture:
        if starts[0].family.truncates(len(starts[0].gaussians.means)):
            resumable = stage if len(starts) == 1 else None
            runs = [_truncated(runtime, data, x, max_iter, resumable) for x in starts]
        else:
            runs = iterate(runtime, data, starts, max_iter, stage)
        # Runs that differ by less than they were solved to are equals, of which the first is kept.
        enough = max(run.history[-1] for run in runs) - max(starts[0].tol, 1e-6) if max_iter else 0
        best = next(run for run in runs if not max_iter or run.history[-1] >= enough)
        return Mixture(best.model.gaussians.state(), list(best.history), best.converged)

    settings = [
        (x.state(), vars(x.family), x.tol, x.past and (x.past[0].state(), x.past[1]))
        for x in starts
    ]
    return runtime.stage("mixture", (settings, max_iter), Mixture, build)


def _truncated(
    runtime: Runtime, given: Data, start: EM, max_iter: int, stage: Stage | None
) -> Restart[EM]:
    data, run = in_long_blocks(given, len(start.gaussians.means)), Restart(start, runtime.memo())
    if state := stage and stage.restore():
        run.restore(state["run"])
        kept = runtime.materialize(state["kept"])
    else:
        kept = _nearest(data.rows, start.gaussians)
    while not run.converged and (turn := len(run.history)) < max_iter:
        model = run.model.gaussians
        room = runtime.allocate(data.rows.grid, kept.shape[1:], kept.dtype)
        summary = runtime.run(
            f"iteration {turn + 1}",
            partial(_expect, model, _neighbors(runtime, model), turn),
            kept,
            *data.inputs,
            into=[room],
            merge=Moments.merge,
            task_bytes=run.model.task_bytes,
        )
        run.model, objective, run.converged, _ = run.model.maximize(summary, runtime, data)
        run.history.append(objective)
        runtime.passes[id(given.rows)] += data.rows is not given.rows
        kept = room
        if stage:
            stage.checkpoint(turn, {"run": run.state(), "kept": kept})
    return run


def _expect(
    model: Gaussians,
    neighbors: Array,
    turn: int,
    kept: Array,
    block: Block,
    weights: Array | None = None,
) -> tuple[Array, Moments]:
    return model.truncated_moments(block, weights, candidates.proposed(kept, neighbors, turn))


def _units(model: Gaussians) -> Array:
    """The components' usual spread in each column."""
    variances = np.broadcast_to(model.variances, model.means.shape)
    return np.sqrt(model.weights @ variances)


def _nearest(rows: Rows, model: Gaussians) -> Rows:
    """The first candidates are the nearest means."""
    ranked = partial(_ranked, Centers(model.means / (units := _units(model))), units)
    return rows.map(ranked, tail=(candidates.KEPT,), dtype=np.int32, sparse=False)


def _ranked(centers: Centers, units: Array, block: Block) -> Array:
    rows = np.divide(dense(block), units, dtype=block.dtype)
    return centers.ranked(rows, candidates.KEPT)[0]


def _neighbors(runtime: Runtime, model: Gaussians) -> Array:
    """For each component, the others in order of their means' distance."""
    k, step = len(model.means), max(1, SCORES_AT_ONCE // len(model.means))
    ordered = partial(_ordered, model.means / _units(model), step)
    if step >= k:
        return ordered(0)
    return np.concatenate(runtime.each("neighbours", ordered, range(0, k, step)))


def _ordered(means: Array, step: int, start: int) -> Array:
    squares = squared_distances(means[start : start + step], means)
    np.fill_diagonal(squares[:, start:], -1)
    return squares.argsort()[:, 1 : candidates.NEIGHBORS + 1].astype(np.int32)
