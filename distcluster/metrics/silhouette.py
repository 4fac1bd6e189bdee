"""The silhouette: exact for few rows, and otherwise from samples that show their own error."""

import math
import operator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from distcluster.arrays import Array, Block
from distcluster.base import parameters as rule
from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.metrics.kernels.distances import DistanceSums
from distcluster.metrics.labels import Labels, incomplete, labelled, require_clusters
from distcluster.simd.casts import widen
from distcluster.storage.rows import Grid, Rows, Span, StackedRows, stack

EXACT_ROWS = 50_000  # Some seconds on a laptop.
GROUPS = 16  # Independent estimates. Their spread knows the standard error to a fifth of itself.
SAMPLED_ROWS = 8192  # A standard error of about 0.003.
COMPARED_ROWS = 16_384  # In a group, for all clusters together,
LEAST_COMPARED = 32  # and for each, so that the nearest is seldom so by chance.
QUERIES_AT_ONCE, SUMS_AT_ONCE = 512, 2**21


class Estimate(float):
    """A number with its `standard_error`, which is 0 if it is exact."""

    standard_error: float

    def __new__(cls, value: float, standard_error: float = 0.0) -> Self:
        estimate = super().__new__(cls, value)
        estimate.standard_error = standard_error
        return estimate


class Drawn(NamedTuple):
    rows: Rows
    roles: Rows
    """(·, 3) a row's label, the group that asks about it or -1, and a bit for each that has it."""


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = 0,
) -> Estimate:
    """Return how much nearer rows are to their own cluster than to the next, from -1 to 1.

    It is exact for up to 50,000 labelled rows. Beyond, or with a `sample_size` below their number,
    it is estimated from so many rows (8,192 by default), each compared with a sample of every
    cluster. The result is a float with a `standard_error`. `metric` is "euclidean" or "cosine".

    Examples
    --------
    >>> score = silhouette_score([[0.0], [2.0], [10.0], [12.0]], [0, 0, 1, 1])
    >>> round(score, 3), score.standard_error
    (0.798, 0.0)
    """
    if not rule.METRIC.accepts(metric):
        raise ValueError(f"metric must be {rule.METRIC.description}, not {metric!r}.")
    if not (allowed := rule.NONE | rule.integer(8 * GROUPS)).accepts(sample_size):
        raise ValueError(f"sample_size must be {allowed.description}, not {sample_size!r}.")
    with labelled(X, labels) as (runtime, dataset, found):
        require_clusters(found)
        n, k = int(found.sizes.sum()), len(found.sizes)
        exact = n <= (sample_size or EXACT_ROWS)
        count = n if exact else sample_size or SAMPLED_ROWS
        drawn = _draw(runtime, dataset.rows, found, count, rule.seed_from(random_state))
        parts = -(-n // QUERIES_AT_ONCE) if exact else GROUPS
        task = partial(_total, drawn, found.sizes, metric == "cosine", exact)
        sums = runtime.each("silhouette", task, range(parts), 16 * min(SUMS_AT_ONCE, k * count))
    totals, counts = np.array(sums).T
    if not math.isfinite(mean := totals.sum() / counts.sum()):
        raise incomplete()
    error = np.std(totals - mean * counts, ddof=1) * GROUPS**0.5 / counts.sum() if not exact else 0
    return Estimate(mean, float(error))


def _draw(runtime: Runtime, rows: Rows, labels: Labels, count: int, seed: int) -> Drawn:
    n, k = labels.sizes.sum(), len(labels.sizes)
    rates = np.ones(k) if count == n else max(LEAST_COMPARED, COMPARED_ROWS / k) / labels.sizes
    kernel = partial(_draw_block, runtime.keeper(len(rows.grid)), np.r_[rates, 0], count / n, seed)
    parts = runtime.run("sample", kernel, rows.grid, rows, labels.rows, merge=operator.add)
    drawn, roles = zip(*parts, strict=True)
    grid = Grid.of(sum(x.shape[0] for x in roles), 1 if rows.sparse else rows.width)
    return Drawn(runtime.cached(runtime.joined(drawn, grid)), StackedRows(roles, grid))


def _draw_block(
    keep: Keeper, rates: Array, asked: float, seed: int, span: Span, block: Block, labels: Array
) -> list[tuple[Rows, Rows]]:
    """Each group takes an arc of the circle of chances, so they overlap only if they must."""
    chances, turns = np.random.default_rng([seed, span.number]).random((2, len(labels)))
    near = (GROUPS * chances % 1 < GROUPS * rates[labels]) | (turns < asked)
    chosen = np.flatnonzero(near & (labels >= 0))
    labels, chances, turns = labels[chosen], chances[chosen, None], turns[chosen]
    members = (chances - np.arange(GROUPS) / GROUPS) % 1 < rates[labels, None]
    askers = np.where(turns < asked, (GROUPS * turns / asked).astype(int), -1)
    roles = np.column_stack([labels, askers, members @ (1 << np.arange(GROUPS))])
    return [(keep(widen(block[chosen])), keep(roles))]


def _total(drawn: Drawn, sizes: Array, cosine: bool, exact: bool, number: int) -> tuple[float, int]:
    """The sum of the silhouettes of one group's rows or, if it is `exact`, of one run of rows."""
    if exact:
        ends = Grid(drawn.rows.shape[0], QUERIES_AT_ONCE).span(number)[1:]
        queries, roles, bit = drawn.rows.read(*ends), drawn.roles.read(*ends), 1
    else:
        parts = [
            _taken(drawn, span, lambda roles: roles[:, 1] == number) for span in drawn.rows.grid
        ]
        (queries, roles), bit = map(stack, zip(*parts, strict=True)), 1 << number
    total, step = 0.0, max(8, SUMS_AT_ONCE // len(sizes))
    for at in range(0, len(roles), step):
        found, counts = DistanceSums(queries[at : at + step], len(sizes), cosine), 0 * sizes
        for span in drawn.rows.grid:
            block, theirs = _taken(drawn, span, lambda roles: roles[:, 2] & bit > 0)
            found.add(block, theirs[:, 0])
            counts += np.bincount(theirs[:, 0], minlength=len(sizes))
        labels, _, members = roles[at : at + step].T
        others, places = counts[labels] - (members & bit > 0), (labels, np.arange(len(labels)))
        own, means = (
            found.sums[places] / np.maximum(others, 1),
            found.sums / np.maximum(counts, 1)[:, None],
        )
        means[places] = means[counts == 0] = np.inf
        widest = np.maximum(own, nearest := means.min(axis=0))
        total += ((nearest - own) / np.where(widest == 0, 1.0, widest) * (others > 0)).sum()
    return total, len(roles)


def _taken(drawn: Drawn, span: Span, wanted: Any) -> tuple[Block, Array]:
    block, chosen = drawn.rows.block(span), wanted(roles := drawn.roles.block(span))
    return (block, roles) if chosen.all() else (block[np.flatnonzero(chosen)], roles[chosen])
