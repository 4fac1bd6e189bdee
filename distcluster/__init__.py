"""Spectral clustering, k-means and Gaussian mixtures for data that does not fit in memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distcluster.base.saving import load
    from distcluster.io.source import read
    from distcluster.kmeans.estimator import KMeans
    from distcluster.metrics.separation import describe
    from distcluster.mixture.estimator import GaussianMixture
    from distcluster.spectral.estimators import SpectralClustering, SpectralEmbedding

__version__ = "0.1.0"
__all__ = [
    "GaussianMixture",
    "KMeans",
    "SpectralClustering",
    "SpectralEmbedding",
    "describe",
    "load",
    "read",
]

# Imported on first use, so that neither `--help` nor a worker waits for scikit-learn.
_HOMES = {
    "GaussianMixture": "mixture.estimator",
    "KMeans": "kmeans.estimator",
    "SpectralClustering": "spectral.estimators",
    "SpectralEmbedding": "spectral.estimators",
    "describe": "metrics.separation",
    "load": "base.saving",
    "read": "io.source",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module(f"{__name__}.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
