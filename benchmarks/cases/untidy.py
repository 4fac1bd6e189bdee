"""Mixtures for holes, clutter, wide rows, many components, rare rows and batches."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases.embeddings import SENTENCES, TOKENS
from benchmarks.cases.fits import populations
from benchmarks.cases.mixture import em
from benchmarks.contenders import SKLEARN, estimator, ours, shown, slow
from benchmarks.generated import Points
from benchmarks.generators import Blobs, Populations
from benchmarks.inputs import Embeddings, Public

MISSING_SHARE, PATTERNS, BATCHES = 0.3, 100, 40
SCORED_ROWS = 5000  # At the end of a set, and never fitted.
ITERATIONS = scores.attribute("n_iter_")


def missing_at_random(problem: Problem) -> Problem:
    """The rows with the higher half of the first column have five times the holes."""
    X, rng = problem.X, np.random.default_rng(0)
    rate = MISSING_SHARE * np.where(X[:, :1] > np.median(X[:, 0]), 5 / 3, 1 / 3)
    holes = (rng.random(X.shape) < rate * X.shape[1] / (X.shape[1] - 1)) & (
        np.arange(X.shape[1]) > 0
    )
    return replace(problem, X=np.where(holes, np.nan, X), held_out=problem)


def in_patterns(problem: Problem) -> np.ndarray:
    rng, (n, d) = np.random.default_rng(0), problem.X.shape
    holes = rng.random((PATTERNS, d)) < MISSING_SHARE
    return np.where(holes[rng.integers(PATTERNS, size=n)], np.nan, problem.X)


def imputer(name: str) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        if name == "distcluster":
            from distcluster import GaussianMixture

            model = GaussianMixture(problem.k, missing="marginalize", random_state=problem.seed)
            return lambda: model.fit(problem.X).impute(problem.X)
        import sklearn.experimental.enable_iterative_imputer
        import sklearn.impute

        return partial(getattr(sklearn.impute, name)().fit_transform, problem.X)

    return Contender(name, prepare, "ours" if name == "distcluster" else "peer")


def imputation_error(problem: Problem, filled: np.ndarray) -> float:
    return np.sqrt(np.mean((filled - problem.held_out.X)[np.isnan(problem.X)] ** 2))


def cluttered(problem: Problem) -> Problem:
    """Overlapping clusters would hide what the clutter costs, so they are moved apart first."""
    means = np.stack([problem.X[problem.y == c].mean(axis=0) for c in range(problem.k)])
    X, count = problem.X + 2 * means[problem.y], len(problem.X) // 4
    clutter = np.random.default_rng(0).uniform(X.min(0), X.max(0), (count, X.shape[1]))
    y = np.r_[problem.y, np.full(count, -1)]
    return replace(problem, X=np.vstack([X, clutter], dtype=X.dtype), y=y)


def clutter_found(problem: Problem, model: Any) -> float:
    return np.mean(model.predict(problem.X[problem.y < 0]) == -1)


def real_rows_ari(problem: Problem, model: Any) -> float:
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(problem.y[problem.y >= 0], model.predict(problem.X[problem.y >= 0]))


def first(rows: int, problem: Problem) -> np.ndarray:
    order = np.random.default_rng(0).permutation(len(problem.X))
    return problem.X[order[: min(rows, len(order) - len(order) // 14)]].astype(np.float32)


def held_out(problem: Problem, model: Any) -> float:
    order = np.random.default_rng(0).permutation(len(problem.X))
    return model.score(problem.X[order[-SCORED_ROWS:]].astype(np.float32))


def typed(kind: str, rows: int, **options: Any) -> Contender:
    fit = ours("GaussianMixture", covariance_type=kind, feed=partial(first, rows), **options)
    return fit if kind == "lowrank" else shown(replace(fit, name=kind))


def exact(contender: Contender) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        from distcluster.mixture import family

        family.PAIRS_WORTH = 10**9
        return contender.prepare(problem)

    return shown(slow(replace(contender, name="exact", prepare=prepare)))


def from_kmeans(problem: Problem) -> dict[str, Any]:
    from distcluster import KMeans

    return {"means_init": KMeans(problem.k, random_state=0).fit(problem.X).cluster_centers_}


def streamed(problem: Problem) -> Callable[[], Any]:
    from distcluster import GaussianMixture

    def call() -> Any:
        model = GaussianMixture(problem.k, random_state=problem.seed)
        for batch in np.array_split(problem.X, BATCHES):
            model.partial_fit(batch)
        return model

    return call


RMSE = Metric("RMSE", imputation_error)
SCORE = Metric("log-likelihood/row", lambda problem, model: model.score(problem.X))
GAIN = Metric("gain", lambda problem, model: model.score(problem.X) - model.history_[0])
DIAGONAL = partial(ours, "GaussianMixture", covariance_type="diag")
CASES = [
    *(
        Case(
            f"impute/{n}x{d}",
            populations(n, d, 8, alter=missing_at_random),
            [imputer("distcluster"), *map(imputer, peers)],
            [RMSE],
        )
        for n, d, peers in (
            (20_000, 16, ["IterativeImputer", "KNNImputer"]),
            (1_000_000, 16, ["IterativeImputer"]),
        )
    ),
    *(
        Case(
            f"holes-{kind}/{n}x{d}",
            Points(Blobs(d=d, k=k), n),
            [
                replace(fit, per=ITERATIONS)
                for options in [em(kind, 20)]
                for fit in (
                    ours("GaussianMixture", feed=in_patterns, missing="marginalize", **options),
                    shown(replace(ours("GaussianMixture", **options), name="complete")),
                )
            ],
        )
        for kind in ("full", "tied", "diag", "spherical")
        for n, d, k in ((500_000, 16, 16), (100_000, 64, 32))
    ),
    Case(
        "clutter/200000x16",
        populations(200_000, 16, 8, alter=cluttered),
        [ours("GaussianMixture", noise=True)],
        [Metric("ARI", real_rows_ari), Metric("clutter found", clutter_found, at_least=0.95)],
    ),
    *(
        Case(
            f"lowrank/{name},{rows}",
            data,
            [typed(kind, rows) for kind in kinds],
            [Metric("held-out log-likelihood/row", held_out)],
        )
        for name, data in (
            ("mnist", Public("real/mnist")),
            ("sentences", Embeddings(SENTENCES, 10)),
        )
        for rows, kinds in ((5000, ["lowrank", "diag", "full"]), (60_000, ["lowrank", "diag"]))
    ),
    Case(
        "lowrank/iteration",
        Public("real/mnist"),
        [
            replace(x, per=ITERATIONS)
            for x in (
                typed("lowrank", 60_000, max_iter=30, tol=0),
                estimator(
                    SKLEARN,
                    "sklearn.mixture:GaussianMixture",
                    feed=partial(first, 60_000),
                    **em("full", 4) | {"reg_covar": 1.0},
                ),
            )
        ],
    ),
    *(
        Case(f"components/{k}", Embeddings(TOKENS, k, 200_000), [DIAGONAL()], [SCORE])
        for k in (64, 1024)
    ),
    Case(
        "components/truncated",
        Embeddings(TOKENS, 1024, 200_000),
        [DIAGONAL(given=from_kmeans), exact(DIAGONAL(given=from_kmeans))],
        [replace(GAIN, versus="exact", relative=True, at_least=-0.005)],
    ),
    *(
        Case(
            f"batches/{type(recipe).__name__.lower()},{recipe.d},k={recipe.k}",
            Points(recipe, 400_000),
            [
                Contender("distcluster", streamed, "ours"),
                shown(replace(ours("GaussianMixture"), name="fit")),
            ],
            [replace(SCORE, versus="fit", at_least=-0.02)],
        )
        for recipe in (Blobs(d=32, k=16), Populations(8, 8), Populations(32, 16))
    ),
]
