"""Choosing k, beside one fit at the largest k that is considered."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.generated import Points
from benchmarks.generators import Blobs
from benchmarks.inputs import Public

MOST = 20
INPUTS = {n: Points(Blobs(d=8, k=7, overlap=0.0), n) for n in (2000, 200_000)}
TRUE_K = Metric("true k", lambda problem, model: model.selection_["chosen"] == problem.k)


def fit(cls: str, k: int | str, most: int | None = MOST) -> Callable[[Problem], Callable[[], Any]]:
    def prepare(problem: Problem) -> Callable[[], Any]:
        model = getattr(import_module("distcluster"), cls)
        return lambda: model(k, max_clusters=most, random_state=problem.seed).fit(problem.X)

    return prepare


CASES = [
    Case(
        "choose/suite",
        Public("suite/*"),
        [Contender("distcluster", fit("SpectralClustering", "auto", None), role="ours", slow=True)],
        [TRUE_K],
    ),
    *(
        Case(
            f"choose/{cls}-{n}",
            points,
            [
                Contender("distcluster", fit(cls, "auto"), role="ours"),
                Contender("largest-k", fit(cls, MOST), role="shown"),
            ],
        )
        for n, points in INPUTS.items()
        for cls in ("KMeans", "GaussianMixture", "SpectralClustering")
    ),
]
