"""k-means with many centres, in passes whose cost for a row does not grow with their number.

Rows are sorted by cell, and each tries only the centres nearest to its own. A block therefore has
sums for few centres, and sends them to the tasks that keep those. The client hears only a few
numbers about each centre.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from distcluster.arrays import Array, Block
from distcluster.base.em import Data
from distcluster.engine.halo import Halo
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Lazy
from distcluster.engine.shuffle import Records, shuffle
from distcluster.kmeans.cells import Cells, in_cells, ward_seeds
from distcluster.kmeans.kernels.centers import MOST_CODES
from distcluster.kmeans.kernels.halves import sums_of
from distcluster.kmeans.kernels.screen import Screen
from distcluster.kmeans.kernels.sketch import Ranking
from distcluster.kmeans.relocation import Tally, beside, neighbors, relocate
from distcluster.simd.casts import unit_rows
from distcluster.simd.frame import squared_lengths
from distcluster.storage.rows import Rows, Span
from distcluster.storage.stage import Stage

MANY_CENTERS = 256  # Here a fit takes as long as the search among all centres, and is as good.
HALVED_SHARE = 0.4  # Of the clusters, the costliest. Trying all gained 0.1% on embeddings.
# A row pulls its own centre towards it, by 1/m among m rows (Hartigan's rule counts 2/m against its
# square). Twice that, and a step that goes half as far again, each left 0.3% less on embeddings.
HANDICAP, MOST_HANDICAP, OVERSHOOT = 4, 0.1, 0.5
# Other centres make up for part of a merge's loss, so at first only this share of it counts.
LOSS_SHARES = 0.5, 0.5, 0.6, 0.6, 0.7, 0.7, 1.0
LEAST_PASSES = 5  # Until then, moved centres can hide the gain.
# A search among k centres is worth it if it takes k / RESCUE_CENTERS of the mean square off a row.
RESCUE_CENTERS = 30_000
STRATA, TRIAL_ROWS = (0.03, 0.1, 0.3), 24  # Rows from the farthest down, and those tried in each.


@dataclass(frozen=True)
class Rules:
    spherical: bool
    least_gain: float
    """Once two passes remove less than this share of the inertia each, the next is the last."""
    max_iter: int
    relocate: bool = True
    """Whether any centre may move elsewhere, or only an empty one."""


@dataclass(frozen=True)
class Progress:
    """What a pass starts from, and at the end, the result."""

    centers: Rows
    history: list[float] = field(default_factory=list)
    reseeded: list[int] = field(default_factory=list)
    converged: bool = False


class _Guide(NamedTuple):
    """Where each row is to look for its centre."""

    labels: Rows
    lists: Rows
    """(k, c) each centre's nearest."""
    heirs: Array
    """(k,) for a centre that has just been split, the one that took part of it. Otherwise -1."""
    weights: Array


def is_many(k: int, d: int, sparse: bool) -> bool:
    return k >= MANY_CENTERS and d <= MOST_CODES and not sparse


def many_means(
    runtime: Runtime,
    data: Data,
    start: int | Rows,
    rules: Rules,
    seed: int,
    stage: Stage | None = None,
) -> Progress:
    """Find so many centres for dense rows, or improve the given ones (k, d)."""
    cells = in_cells(runtime, data, k := start if isinstance(start, int) else start.shape[0], seed)
    guide, places = None, None
    if saved := stage and stage.restore():
        for part, name in (("now", "centers"), ("guide", "labels"), ("guide", "lists")):
            saved[part][name] = runtime.materialize(saved[part][name])
        now, guide = Progress(**saved["now"]), _Guide(**saved["guide"])
    else:
        start, places = (
            ward_seeds(runtime, cells, k)[:2] if isinstance(start, int) else (start, None)
        )
        now = Progress(runtime.materialize(start.map(unit_rows)) if rules.spherical else start)
    del start
    while True:
        turn = len(now.history)
        last = now.converged or turn + 1 == rules.max_iter
        # After the first two, every other pass lets the moved centres settle.
        relocating = not last and (turn < 2 or turn % 2 == 0)
        labels, sums = _assign(runtime, cells, now, guide, places, relocating)
        overshoot = OVERSHOOT if turn and not last else 0
        means, parts, tally = _means(
            runtime, now.centers, sums, rules.spherical, overshoot, relocating
        )
        now, sums = (
            replace(now, centers=means, history=[*now.history, float(tally.costs.sum())]),
            None,
        )
        if last:
            return now
        heirs, lists = np.full(k, -1), guide and guide.lists
        if parts:
            lists, partners, losses = neighbors(runtime, means, tally.masses, rules.spherical)
            losses *= LOSS_SHARES[: turn + 1][-1]
            losses[(tally.masses > 0) & (not rules.relocate)] = np.inf
            means, heirs = relocate(runtime, means, parts, tally, partners, losses, rules.spherical)
        refilled = not tally.masses[heirs[heirs >= 0]].all()
        settled = not refilled and _has_settled(now.history, rules.least_gain)
        now, parts = Progress(means, now.history, now.reseeded + [turn] * refilled, settled), None
        assert lists
        guide = _Guide(labels, lists, heirs, tally.weights)
        if stage:
            stage.checkpoint(turn, {"now": vars(now), "guide": guide._asdict()})


def _has_settled(history: list[float], least_gain: float) -> bool:
    if len(history) <= LEAST_PASSES:
        return not history[-1]
    return history[-3] - history[-1] <= 2 * least_gain * history[-1]


def _assign(
    runtime: Runtime,
    cells: Cells,
    now: Progress,
    guide: _Guide | None,
    places: Array | None,
    relocating: bool,
) -> tuple[Rows, Any]:
    """The E-step. Returns the labels, and the sums as an input for the blocks of the centres."""
    choose: Any = partial(_in_cells, cells.edges, places)
    inputs: list[Any] = [cells.rows, cells.weights, cells.rows.grid]
    if guide:
        choose = partial(_among_neighbors, guide.heirs, guide.weights)
        inputs[2:] = guide.labels, runtime.halo(guide.lists)
    kernel = partial(_expect, Lazy(partial(_ranking, now.centers)), choose, relocating)
    name, labels = (
        f"iteration {len(now.history) + 1}",
        runtime.allocate(cells.rows.grid, (), np.int32),
    )
    return labels, shuffle(runtime, name, kernel, *inputs, targets=now.centers.grid, into=[labels])


def _means(
    runtime: Runtime, old: Rows, sums: Any, spherical: bool, overshoot: float, halved: bool
) -> tuple[Rows, Rows | None, Tally]:
    """The M-step. If clusters were `halved`, it also returns the mean of each one's best part."""
    means = [runtime.allocate(old.grid, old.shape[1:], old.dtype) for _ in range(1 + halved)]
    kernel = partial(_maximize, spherical, overshoot, halved)
    found = runtime.run("means", kernel, old.grid, old, sums, into=means, merge=beside)
    return means[0], means[1] if halved else None, Tally(*found)


def _ranking(centers: Rows) -> Ranking:
    return Ranking(centers.whole())


def _expect(
    ranking: Lazy[Ranking], choose: Any, relocating: bool, block: Block, weights: Array, *known: Any
) -> tuple[Records, Array]:
    labels, squares = choose(screen := ranking().screen, block, weights, *known)
    if relocating:
        _rescue(ranking(), block, labels, squares)
    return list(sums_of(screen, block, weights, labels, squares, HALVED_SHARE * relocating)), labels


def _rescue(ranking: Ranking, block: Block, labels: Array, squares: Array) -> None:
    """Search all centres for the rows that a few trials show to be far from their best.

    Separate clusters of many columns have no near neighbours to lead a row to the right one.
    """
    worthwhile = min(len(ranking.centers) / RESCUE_CENTERS, 0.5) * squares.mean()
    for rows in np.split(np.argsort(-squares), (len(block) * np.array(STRATA)).astype(int)):
        for some in (rows[:: len(rows) // TRIAL_ROWS + 1], rows):
            before = squares[some]
            labels[some], squares[some] = (x[:, 0] for x in ranking(block[some], 1))
            if (before - squares[some]).sum() <= worthwhile * len(some):
                break


def _in_cells(
    edges: Array,
    places: Array | None,
    screen: Screen,
    block: Block,
    _: Array,
    span: Span,
) -> tuple[Array, Array]:
    """Each row's nearest centre: of those in its block's cells, if their `places` are known."""
    first, last = 0, len(screen.centers)
    if places is not None:
        ends = edges[edges <= span.start][-1], edges[edges >= span.stop][0]
        first, last = np.searchsorted(places, ends).tolist()
        first = min(first, len(places) - 1)
    labels, squares = Ranking(screen.centers[first : max(last, first + 1), : block.shape[1]])(
        block, 1
    )
    return first + labels[:, 0], squares[:, 0]


def _among_neighbors(
    heirs: Array,
    totals: Array,
    screen: Screen,
    block: Block,
    weights: Array,
    labels: Array,
    lists: Halo,
) -> tuple[Array, Array]:
    present, list_of = np.unique(labels, return_inverse=True)
    candidates = lists[present]
    np.copyto(candidates[:, -1], heirs[present], "unsafe", where=heirs[present] >= 0)
    handicaps = 1 + np.minimum(HANDICAP * weights / (totals[labels] + 1e-300), MOST_HANDICAP)
    return screen.among(block, labels, handicaps, candidates, list_of)


def _maximize(
    spherical: bool, overshoot: float, halved: bool, span: Span, old: Array, sums: Records
) -> tuple[Array, ...]:
    """Return the means, if any were `halved` those of the best parts, and the rows of a `Tally`."""
    numbers, weights, costs, shifts, partial = sums
    own, whole, some = numbers - span.start, np.flatnonzero(~partial), np.flatnonzero(partial)
    totals, costs = (np.bincount(own[whole], x[whole], len(old)) for x in (weights, costs))
    shares = (1 / totals[own[whole]].clip(1e-30)).astype(shifts.dtype)
    moves = sp.csr_array((shares, (own[whole], whole)), (len(old), len(own))) @ shifts
    exact, masses, best = old + moves, totals, np.zeros((2, len(old)))
    if spherical:  # There, a cluster pulls with the length of its sum.
        exact, masses = unit_rows(exact), totals * np.sqrt(squared_lengths(exact))
    means = exact + overshoot * (exact - old)
    means = unit_rows(means) if spherical else means
    if not halved:
        return means, np.vstack([totals, masses, costs, best])
    some = some[(weights[some] > 0) & (weights[some] < totals[own[some]] * (1 - 1e-6))]
    own, weights = own[some], weights[some]
    away = shifts[some] / weights[:, None].astype(shifts.dtype)
    gains = squared_lengths(away - moves[own]) * weights / (1 - weights / totals[own])
    order, parts = np.argsort(gains, kind="stable"), old.copy()
    best[:, own[order]] = weights[order], gains[order]  # The last entry for a centre stands.
    parts[own[order]] = old[own[order]] + away[order]
    if spherical:
        best[0] *= np.sqrt(squared_lengths(parts))
        apart = squared_lengths(exact - (parts := unit_rows(parts)))
        rest = np.sqrt((masses - best[0]) ** 2 + masses * best[0] * apart)
        best[1] = 2 * (best[0] + rest - masses) * (best[1] > 0)
    return means, parts, np.vstack([totals, masses, costs, best])
