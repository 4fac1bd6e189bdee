"""Chooses the number of clusters, by a gap in the spectrum or by the quality of a partition."""

from dataclasses import dataclass

import numpy as np

from distcluster.arrays import Array
from distcluster.base.choice import Choice
from distcluster.spectral.communities.hierarchy import Level, Tree
from distcluster.spectral.embedding import CLEAR_GAP, gap_after

FLAT = 3.0  # Modularity cuts any shape of fewer dimensions into tiles, so the spectrum decides.
FLAT_GAP = 2.0  # Over what a line would show, which an even shape does not reach.
NESTED_GAP = 4.0  # So clear a gap counts even beside a wider one at fewer clusters.
BULK = 0.65  # A gap whose clusters hold more by chance has only cut a few rows off the rest.
# The weight that crosses tiles of s rows in an even cloud of d dimensions is about
# CLOUD_LEAK d (20 / s)^(1 / d), and at most that in a random graph.
CLOUD_LEAK, MOST_LEAK = 0.06, 0.7
DISTINCT = 0.55  # Of that leak. Clouds come out over 0.6, and real classes mostly under 0.3.
CANDIDATES = 60  # Enough to draw a curve.


@dataclass(frozen=True)
class Levels(Choice):
    levels: Array
    """Other good numbers of clusters, coarser and finer."""

    @property
    def notes(self) -> list[str]:
        return [
            "The data show no clear cluster structure: no number of clusters stands out, and "
            f"these {self.chosen:,} cut through it as they would through an even cloud. See "
            "selection_ or the report."
        ] * (not self.clear)


def by_gap(values: Array, most: int, useful: Array | None = None, flat: bool = False) -> Levels:
    """The k after which the Laplacian's eigenvalues jump by the largest factor.

    `useful[j]` counts the first j + 1 vectors but for those of outliers. Along a line the levels
    grow as k², so in `flat` data only a jump beyond that counts.
    """
    candidates = np.arange(min(2, len(values)), max(min(len(values), most + 1), 3))[: len(values)]
    scores = np.ones(len(candidates))
    for cut, k in enumerate((np.arange(1, len(values) + 1) if useful is None else useful), 1):
        if candidates[0] <= k <= candidates[-1]:
            line = (k / max(k - 1, 1)) ** (2 * flat)
            scores[k - candidates[0]] = max(
                scores[k - candidates[0]], gap_after(values, cut) / line
            )
    best = max([scores.argmax(), *np.flatnonzero(scores >= NESTED_GAP)])
    clear = scores >= (FLAT_GAP if flat else CLEAR_GAP)
    others = np.setdiff1d(candidates[clear], candidates[best])
    return Levels(
        "relative gap", candidates, scores, True, int(candidates[best]), bool(clear[best]), others
    )


def by_modularity(tree: Tree, resolution: float, most: int | None, clear: bool) -> Levels:
    """The best level at this resolution, beside those at a quarter to four times as much."""
    limit = min(most or len(tree.inside), len(tree.inside))
    best = [min(max(tree.best(resolution * 2.0**step), 2), limit) for step in range(-2, 3)]
    ladder = np.geomspace(min(2, limit), min(2 * max(best), limit), CANDIDATES).round()
    candidates = np.unique([*ladder, *best]).astype(int)
    scores = (tree.inside - resolution * tree.chance)[candidates - 1]
    chosen = int(candidates[scores.argmax()])
    return Levels("modularity", candidates, scores, True, chosen, clear, np.setdiff1d(best, chosen))


def is_distinct(level: Level, nodes: int, entries: int, dimension: float | None) -> bool:
    """Whether a level's clusters are better than the best in data that has none."""
    if dimension is None:  # Reichardt and Bornholdt (2006) give a random graph 0.97 / √degree.
        return bool(level.modularity > 1.1 * (nodes / entries) ** 0.5)
    cloud = CLOUD_LEAK * dimension * min(20 / (nodes * level.chance), 1) ** (1 / dimension)
    return bool(level.chance < 1 - 1e-9 and 1 - level.inside < DISTINCT * min(cloud, MOST_LEAK))


def dimension_of(squares: Array) -> float:
    """From how fast the squared distances (b, m) to rows' neighbours grow with their number."""
    if (few := (many := squares.shape[1]) // 4) < 1:
        return FLAT
    growth = np.median(np.log((squares[:, many - 1] + 1e-30) / (squares[:, few - 1] + 1e-30)))
    return float(2 * np.log(many / few) / max(growth, 1e-3))
