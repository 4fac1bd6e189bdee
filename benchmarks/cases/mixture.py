"""Gaussian mixtures in memory: the time of one iteration, and then everyone's defaults."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks import scores
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases.kmeans import random_rows
from benchmarks.contenders import SKLEARN, estimator, ours
from benchmarks.generated import Points
from benchmarks.generators import Blobs

INPUTS = {
    "500kx16": Points(Blobs(d=16, k=16), 500_000),
    "100kx64": Points(Blobs(d=64, k=32), 100_000),
}
# The slack is the default `tol`, within which EM does not tell two fits apart.
LIKELIHOOD = Metric("log-likelihood/row", scores.likelihood, at_least=-1e-3, versus=SKLEARN)


def em(covariance_type: str, iterations: int) -> dict[str, Any]:
    """Return the options for a fixed number of iterations from a fully given start."""

    def start(problem: Problem) -> dict[str, np.ndarray]:
        means = random_rows(problem)
        (k, d), dtype = means.shape, means.dtype
        precisions = {
            "full": np.tile(np.eye(d), (k, 1, 1)),
            "tied": np.eye(d),
            "diag": np.ones((k, d)),
            "spherical": np.ones(k),
        }
        # A float64 start would drag scikit-learn into float64.
        return {
            "weights_init": np.full(k, 1 / k, dtype),
            "means_init": means,
            "precisions_init": precisions[covariance_type].astype(dtype),
        }

    # Given all three, scikit-learn skips its k-means.
    return {
        "given": start,
        "covariance_type": covariance_type,
        "max_iter": iterations,
        "tol": 0,
        "reg_covar": 1e-6,
    }


def both(**options: Any) -> list[Contender]:
    return [
        ours("GaussianMixture", **options),
        estimator(SKLEARN, "sklearn.mixture:GaussianMixture", **options),
    ]


def per_iteration(covariance_type: str) -> list[Contender]:
    # Enough iterations that each side's fixed costs, such as a last E-step, are a small share.
    return [replace(c, per=scores.attribute("n_iter_")) for c in both(**em(covariance_type, 10))]


CASES = [
    *(
        Case(f"em-{kind}/{name}", data, per_iteration(kind), [LIKELIHOOD])
        for kind in ("full", "tied", "diag", "spherical")
        for name, data in INPUTS.items()
    ),
    *(Case(f"mixture/{name}", data, both(), [LIKELIHOOD]) for name, data in INPUTS.items()),
]
