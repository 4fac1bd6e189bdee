"""Spectral clustering, k-means and Gaussian mixtures for data that does not fit in memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distcluster.estimators.kmeans import KMeans
    from distcluster.estimators.mixture import GaussianMixture
    from distcluster.estimators.saving import load
    from distcluster.estimators.spectral import SpectralClustering, SpectralEmbedding
    from distcluster.readers.source import read

__version__ = "0.1.0"
__all__ = ["GaussianMixture", "KMeans", "SpectralClustering", "SpectralEmbedding", "load", "read"]

# Imported on first use, so that neither `--help` nor a worker waits for scikit-learn.
_HOMES = {
    "GaussianMixture": "estimators.mixture",
    "KMeans": "estimators.kmeans",
    "SpectralClustering": "estimators.spectral",
    "SpectralEmbedding": "estimators.spectral",
    "load": "estimators.saving",
    "read": "readers.source",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
