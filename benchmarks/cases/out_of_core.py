"""k-means and mixtures on Zarr: growth with the rows, and at 30 GB a pass beside its two limits."""

from dataclasses import replace

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.contenders import ours, plain_read, slow
from benchmarks.generated import ZarrPoints
from benchmarks.generators import Blobs
from benchmarks.inputs import first_rows

COLUMNS = 32
ARRAY = ZarrPoints(
    Blobs(d=COLUMNS, k=16), 30 * 10**9 // (4 * COLUMNS), work_bytes=lambda rows: 16 * rows
)
PASSES = Metric("passes", scores.attribute("n_passes_"))


def part_rows(problem: Problem) -> int:
    """Return how many rows to hold in memory: about 1 GB, or all of a smaller array."""
    return min(len(problem.y), 8_000_000)


def per_pass(cls: str) -> list[Contender]:
    in_memory = ours(cls, feed=lambda problem: first_rows(problem, part_rows(problem)))
    return [
        slow(replace(ours(cls), per=PASSES.score)),
        plain_read("X.zarr"),
        replace(
            in_memory,
            name="in-memory-scaled-up",
            role="shown",
            per=lambda problem, model: model.n_passes_ * part_rows(problem) / len(problem.y),
        ),
    ]


def growth(millions: int, smaller: int | None = None) -> list[Case]:
    array = replace(ARRAY, rows=millions * 10**6)
    return [
        Case(
            f"growth/{name}-{millions}M",
            array,
            [ours(cls), *[plain_read("X.zarr")] * (cls == "KMeans")],
            [PASSES],
            grows_from=smaller and f"growth/{name}-{smaller}M",
        )
        for name, cls in (("kmeans", "KMeans"), ("mixture", "GaussianMixture"))
    ]


CASES = [
    *growth(10),
    *growth(100, smaller=10),
    Case("30GB/kmeans", ARRAY, per_pass("KMeans"), [PASSES]),
    Case("30GB/mixture", ARRAY, per_pass("GaussianMixture"), [PASSES]),
]
