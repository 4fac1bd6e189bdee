"""What a fit or a prediction came to, as plain values."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from distcluster import __version__
from distcluster.engine.runtime import Runtime
from distcluster.estimators.base import Estimator
from distcluster.estimators.plan import described
from distcluster.readers.dataset import Dataset
from distcluster.report.tally import Tally

Summary = dict[str, Any]

OBJECTIVES = {"inertia": "inertia_", "log_likelihood": "lower_bound_", "eigengap": "eigengap_"}


def timings(runtime: Runtime) -> dict[str, float]:
    return {name: round(seconds, 3) for name, seconds in runtime.timings.items()}


def summarize(runtime: Runtime, dataset: Dataset, model: Estimator, counted: Tally) -> Summary:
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
