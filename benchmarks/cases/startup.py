"""Fixed costs, which every other case leaves out: small warm fits, imports and compiling."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases import kmeans, mixture
from benchmarks.contenders import ours, sklearn_spectral, slow
from benchmarks.generated import Points, SparsePoints
from benchmarks.generators import Blobs, Documents

SMALL = Points(Blobs(d=16, k=8), 1000)
DOCUMENTS = SparsePoints(Documents(10_000, 8), 1000)
PAIRS = {
    "kmeans": (kmeans.DEFAULTS, kmeans.INERTIA),
    "mixture": (mixture.both(), mixture.LIKELIHOOD),
    "spectral": (
        [ours("SpectralClustering"), sklearn_spectral("arpack", affinity="nearest_neighbors")],
        Metric("ARI", scores.ari),
    ),
}


def from_import(contender: Contender, compiling: bool = False) -> Contender:
    """Time the imports and the first fit, with numba's cache as it is or else empty."""

    def prepare(problem: Problem) -> Callable[[], Any]:
        if compiling:
            os.environ["NUMBA_CACHE_DIR"] = str(problem.work_dir)
        return lambda: contender.prepare(problem)()

    return replace(contender, prepare=prepare, warm_ups=())


def on_one_row(contender: Contender, method: str) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        return partial(getattr(contender.prepare(problem)(), method), problem.X[:1])

    return replace(contender, prepare=prepare)


ONE_ROW = {
    "kmeans.predict": (SMALL, kmeans.DEFAULTS, "predict"),
    "kmeans.predict,sparse": (DOCUMENTS, kmeans.DEFAULTS, "predict"),
    "kmeans.transform": (SMALL, kmeans.DEFAULTS, "transform"),
    "mixture.predict": (SMALL, mixture.both(), "predict"),
    "mixture.score_samples": (SMALL, mixture.both(), "score_samples"),
}
CASES = [
    # The small cases come first because they also fill the cache that the import cases load.
    *(Case(f"small/{n}", SMALL, pair, [metric], calls=15) for n, (pair, metric) in PAIRS.items()),
    Case("small/kmeans,sparse", DOCUMENTS, kmeans.DEFAULTS, [kmeans.INERTIA], calls=15),
    *(
        Case(f"small/{name}", rows, [on_one_row(x, method) for x in pair], calls=301)
        for name, (rows, pair, method) in ONE_ROW.items()
    ),
    *(Case(f"import/{n}", SMALL, [*map(from_import, pair)]) for n, (pair, _) in PAIRS.items()),
    *(
        Case(f"compile/{name}", SMALL, [slow(from_import(pair[0], compiling=True))])
        for name, (pair, _) in PAIRS.items()
    ),
]
