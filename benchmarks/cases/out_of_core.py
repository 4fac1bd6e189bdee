"""k-means and mixtures on a 30 GB Zarr array: whole fits, and a pass beside its two limits."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases.kmeans import INERTIA, lloyd
from benchmarks.cases.mixture import LIKELIHOOD, em
from benchmarks.contenders import ours, plain_read, slow
from benchmarks.generators import Blobs
from benchmarks.inputs import ZarrPoints, first_rows

COLUMNS = 32
ARRAY = ZarrPoints(
    Blobs(d=COLUMNS, k=16), 30 * 10**9 // (4 * COLUMNS), work_bytes=lambda rows: 16 * rows
)
PASSES = Metric("passes", scores.attribute("n_passes_"))


def part_rows(problem: Problem) -> int:
    """Return how many rows to hold in memory: about 1 GB, or all of a smaller array."""
    return min(len(problem.y), 8_000_000)


def per_pass(cls: str, options: dict[str, Any]) -> list[Contender]:
    in_memory = ours(cls, feed=lambda problem: first_rows(problem, part_rows(problem)), **options)
    return [
        slow(replace(ours(cls, **options), per=PASSES.score)),
        plain_read("X.zarr"),
        replace(
            in_memory,
            name="in-memory-scaled-up",
            role="shown",
            per=lambda problem, model: model.n_passes_ * part_rows(problem) / len(problem.y),
        ),
    ]


CASES = [
    Case("30GB/kmeans", ARRAY, [slow(ours("KMeans"))], [INERTIA, PASSES]),
    Case("30GB/kmeans-pass", ARRAY, per_pass("KMeans", lloyd(3)), [PASSES]),
    Case("30GB/mixture", ARRAY, [slow(ours("GaussianMixture"))], [LIKELIHOOD, PASSES]),
    Case("30GB/mixture-pass", ARRAY, per_pass("GaussianMixture", em("full", 3)), [PASSES]),
]
