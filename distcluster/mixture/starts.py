"""Looks for a good mixture on a sample, so that few iterations are left for all rows.

EM from k-means often has two components in one cluster, and one across two. A round mends that: it
splits every component, and then merges the pairs whose merging costs the sample the least.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from distcluster.arrays import Array
from distcluster.base.em import Data, Restart, iterate
from distcluster.base.inputs import Prepared
from distcluster.base.survey import Survey
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.coreset import affordable, coreset, sample, viewed
from distcluster.kmeans.fitting import ROWS_PER_CENTER, many_kmeans, sample_size, seeds
from distcluster.kmeans.layout import for_many_passes
from distcluster.kmeans.many import Rules, is_many
from distcluster.kmeans.search import search
from distcluster.mixture.em import EM, from_centers
from distcluster.mixture.family import Family
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.mixture.merging import merge, split
from distcluster.mixture.rare import with_rare
from distcluster.mixture.views import cleaned, plain_view, units_to_try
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
WITNESS_ROWS = 4096  # They know a merge's cost to about 0.001 nats, if it is that small.
LEAST_WITNESSED = 8  # With fewer of a component's rows among them, they do not know it at all.
MANY_CENTERS_RULES = Rules(False, 1e-3, 20)  # EM carries on where k-means leaves off.


@dataclass(frozen=True)
class Starts:
    models: dict[str, Any]
    """The fields of `Gaussians`, by restart."""


def starts_for(
    runtime: Runtime,
    prepared: Prepared,
    family: Family,
    k: int,
    restarts: int,
    seed: int,
    streaming: bool = False,
) -> list[Gaussians]:
    """A mixture for each restart and, if the columns may be in different units, for each view.

    A fit that is `streaming` has more rows to come, and no later chance to mend its start.
    """
    data, seen, (n, d) = prepared.data, prepared.seen, prepared.data.rows.shape
    total, unclean = seen.columns.weight, family.holes or family.box is not None
    least = ROWS_PER_COLUMN * family.form.matrices(k) * d
    size = max(sample_size(data.rows, k), least)
    rounds = ROUNDS if streaming else min(ROUNDS, n // (SAMPLES_PER_ROUND * size))
    large = max(size, min(n // ROWS_PER_SAMPLED, LARGE_VALUES // d))

    def mended(drawn: Data, models: list[Gaussians]) -> list[Gaussians]:
        witness = partial(sample, runtime, data, total, WITNESS_ROWS, seed + 2)
        shown = total * LEAST_WITNESSED / min(n, WITNESS_ROWS)
        return [with_rare(runtime, drawn, total, family, x, witness, shown)[0] for x in models]

    def on_samples(units: Array | None, size: int, _: Stage) -> Starts:
        view = plain_view(family, seen, units)
        drawn = coreset(runtime, data, total, large if rounds else size, k, seed, view)
        few = coreset(runtime, drawn, total, size, k, seed + 1, view)  # Draws of its own.
        if not unclean:
            centers = seeds(runtime, viewed(few, view), total, k, restarts, False, seed)

        def improved(runtime: Runtime, number: int) -> EM:
            rows = for_many_passes(runtime, few, 4 * k)
            if unclean:
                small = sample(
                    runtime, rows, total, max(size // 4, least, ROWS_PER_CENTER * k), seed + 3
                )
                small = for_many_passes(runtime, small, 32 * k)
                start = _despite_faults(runtime, small, family, seen, units, k, (seed, number))
                if not rounds:
                    return EM(start, family, TOL)
            else:
                (start,) = from_centers(runtime, rows, family, seen, [centers[number]], units)
            return EM(_improved(runtime, rows, family, start, rounds), family, TOL)

        def refined(runtime: Runtime, model: EM) -> EM:
            rows = for_many_passes(runtime, drawn, 4 * k)
            return iterate(runtime, rows, [model], ITERATIONS)[0].model

        room = 24 * 8 * family.values(k)
        found = runtime.loops("search", improved, range(restarts), family.work(few.rows, k), room)
        # The larger sample takes out most of what the search has fitted to the smaller one's noise.
        if rounds and large > size:
            found = runtime.loops("refine", refined, found, family.work(drawn.rows, k), room)
        models = mended(drawn, [model.gaussians for model in found])
        return Starts({str(i): model.state() for i, model in enumerate(models)})

    starts: list[Gaussians] = []
    for units in units_to_try(family, seen):
        runtime.depend_on(units)
        view = viewed(data, plain_view(family, seen, units))  # Dense, even if the rows are not.
        allowed = affordable(view.rows, size, 0)
        if unclean or (rounds and allowed == size and not family.truncates(k)):
            settings, build = (k, restarts, vars(family), seed), partial(on_samples, units, allowed)
            found = runtime.stage("start", settings, Starts, build)
            starts += [Gaussians(**found.models[str(i)]) for i in range(restarts)]
            continue
        if is_many(k, d, view.rows.sparse):
            rows = replace(prepared, data=view, compact=view.rows)
            fit = partial(many_kmeans, runtime, rows, [k], MANY_CENTERS_RULES)
            centers = [fit(seed + i).centers for i in range(restarts)]
        else:
            centers = list(seeds(runtime, view, total, k, restarts, False, seed))
        models = from_centers(runtime, data, family, seen, centers, units)
        if k > 1 and not family.truncates(k):
            drawing = total, sample_size(view.rows, k), k, seed, plain_view(family, seen, units)
            models = mended(coreset(runtime, data, *drawing), models)
        starts += models
    return starts


def _settled(
    runtime: Runtime, sample: Data, family: Family, model: Gaussians, passes: int = ITERATIONS
) -> Restart[EM]:
    return iterate(runtime, sample, [EM(model, family, TOL)], passes)[0]


def _despite_faults(
    runtime: Runtime,
    sample: Data,
    family: Family,
    seen: Survey,
    units: Array | None,
    k: int,
    stream: tuple[int, int],
) -> Gaussians:
    """Start from k-means on a cleaned sample, and again while the mixture cleans it better."""
    best: Restart[EM] | None = None
    for _ in range(ROUNDS):
        view = cleaned(runtime, sample, family, seen, units, best.model.gaussians if best else None)
        points = search(runtime, view, k, False, *stream).points
        rows = Data(sample.rows, view.weights)
        (start,) = from_centers(runtime, rows, family, seen, [points], units)
        trial = _settled(runtime, sample, family, start)
        if best and trial.history[-1] < best.history[-1] + LEAST_ROUND_GAIN:
            break
        if len((best := trial).history) <= AT_ONCE:
            break
    assert best
    return best.model.gaussians


def _improved(
    runtime: Runtime, sample: Data, family: Family, start: Gaussians, rounds: int
) -> Gaussians:
    settle = partial(_settled, runtime, sample, family)
    best = settle(start)
    # The other kinds have no axis of their own to split along, and are nearer to k-means.
    for _ in range(
        rounds if start.matrices and not start.tied and len(best.history) > AT_ONCE else 0
    ):
        wide = settle(split(best.model.gaussians, family), ITERATIONS_WHEN_SPLIT).model.gaussians
        trial = settle(merge(runtime, sample, wide, family, len(start.means)))
        if trial.history[-1] < best.history[-1] + LEAST_ROUND_GAIN:
            break
        best = trial
    return best.model.gaussians
