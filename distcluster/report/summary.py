"""What a fit or a prediction came to, as plain values."""

import math
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from distcluster import __version__
from distcluster.base.estimator import Estimator
from distcluster.base.saving import OF_THE_RUN
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.report.contingency import Contingency

Summary = dict[str, Any]

OBJECTIVES = {"inertia": "inertia_", "log_likelihood": "lower_bound_", "eigengap": "eigengap_"}


def described(model: Estimator, affinity: str | None) -> dict[str, Any]:
    """The method and its parameters as plain values, without those that only say how it runs."""
    parameters = {
        name: value if isinstance(value, str | Number | None) else f"({type(value).__name__})"
        for name, value in model.get_params().items()
        if name not in OF_THE_RUN
    }
    chosen = (
        {"covariance_type": model.covariance_type_} if hasattr(model, "covariance_type_") else {}
    )
    name = type(model).__name__
    return {"estimator": name, "affinity": affinity, "parameters": parameters, **chosen}


def timings(runtime: Runtime) -> dict[str, float]:
    return {name: round(seconds, 3) for name, seconds in runtime.timings.items()}


def summarize(
    runtime: Runtime, dataset: Dataset, model: Estimator, counted: Contingency
) -> Summary:
    """What holds for any rows that a model has labelled."""
    summary = {
        "version": __version__,
        "input": dataset.description,
        **described(model, getattr(model, "affinity_", None)),
        "seed": model.seed_,
        "n_clusters": len(counted.sizes),
        "sizes": counted.sizes,
        "skipped": dataset.n_samples - counted.sizes.sum(),
        "scores": counted.scores(),
        "timings": timings(runtime),
    }
    return dict(plain(summary))


def summarize_fit(model: Estimator) -> Summary:
    """What holds for the training rows alone."""
    summary = {
        "converged": model.converged_,
        "n_iter": model.n_iter_,
        "n_passes": model.n_passes_,
        **{name: getattr(model, x) for name, x in OBJECTIVES.items() if hasattr(model, x)},
        "selection": getattr(model, "selection_", None),
        "notes": model.notes_,
    }
    return dict(plain(summary))


def plain(value: Any) -> Any:
    """The same values as strict JSON has them, which is with null for NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): plain(x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return [plain(x) for x in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
