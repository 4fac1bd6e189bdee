"""Spectral clustering and spectral embedding."""

import os
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin

from distcluster.arrays import Array, Block
from distcluster.base import parameters as rule
from distcluster.base.estimator import Output
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.kmeans.estimator import nearest_label, warn_if_fewer
from distcluster.kmeans.kernels.centers import Centers
from distcluster.mixture.estimator import likeliest
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.spectral.assignment import assign
from distcluster.spectral.base import RULES, Spectral
from distcluster.storage.rows import Rows


class SpectralClustering(ClusterMixin, Spectral):  # type: ignore[misc]
    """Clusters of any shape, from the top eigenvectors of an affinity matrix that is kept in Zarr.

    With `W` the affinity and `D` its row sums, it finds eigenvectors of `A = D^-½ W D^-½` by an
    accelerated power method, and clusters their rows. The dense affinity takes 2 n² bytes of disk
    and about ten passes, a neighbour graph 250 bytes a row, and landmarks 44.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" takes the number with the largest relative gap in the spectrum.
    max_clusters : int, default=20
        The most that "auto" considers.
    n_components : int, optional
        The number of eigenvectors that count fully. By default, `n_clusters`.
    {spectral}
    embedding : {"auto", "plain"}, default="auto"
        "auto" sets tiny components aside, regularises a given graph's low degrees, weighs up to
        3k + 4 eigenvectors and scales rows to unit length. "plain" clusters the top k
        eigenvectors as they are; with "rbf" and "power", that is the paper's algorithm.
    assign_labels : {"kmeans", "gmm"}, default="kmeans"
    n_init : int, default=10
        The most restarts of the search for centres. Fewer do if they agree or are costly.
    {shared}

    Attributes
    ----------
    n_clusters_ : int
    {selection}
    labels_ : ndarray or Dask array (n,)
    embedding_ : ndarray or Dask array (n, c)
        The rows that were clustered. With landmarks, each is a mean of its landmarks' rows.
    {spectral attributes}

    References
    ----------
    Boutsidis, Gittens and Kambadur, "Spectral Clustering via the Power Method - Provably", 2015.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> X, ring = make_circles(1000, factor=0.4, noise=0.05, random_state=0)
    >>> labels = SpectralClustering(2, random_state=0).fit_predict(X)
    >>> len(set(zip(labels, ring)))
    2
    """

    _rules: ClassVar = {
        **RULES,
        "n_clusters": rule.COUNT_OR_AUTO,
        "max_clusters": rule.integer(2),
        "n_components": rule.NONE | rule.COUNT,
        "embedding": rule.one_of("auto", "plain"),
        "assign_labels": rule.one_of("kmeans", "gmm"),
        "n_init": rule.COUNT,
    }
    labels_: Any

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        max_clusters: int = 20,
        n_components: int | None = None,
        affinity: Any = "auto",
        metric: str = "euclidean",
        gamma: float | None = None,
        n_neighbors: int = 20,
        n_landmarks: int | None = None,
        store_affinity: bool = True,
        eigen_solver: str = "auto",
        eigen_tol: float | str = "auto",
        max_iter: int = 300,
        n_power_iter: int | None = None,
        epsilon: float = 0.1,
        delta: float = 0.1,
        embedding: str = "auto",
        assign_labels: str = "kmeans",
        n_init: int = 10,
        standardize: bool = False,
        pca: int | None = None,
        missing: str = "error",
        random_state: Any = None,
        work_dir: str | os.PathLike[str] | None = None,
        memory_limit: int | str | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster `X`: anything that `distcluster.read` takes, or an affinity matrix."""
        return self._fit(X)

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self._fit(X).labels_

    def predict(self, X: Any) -> Any:
        """Return the cluster of each new row, from its place among the training rows."""
        return self._apply(X, "labels")

    def _fit_rows(self, runtime: Runtime, dataset: Dataset, sample_weight: Any) -> dict[str, Rows]:
        k = self._most(self.n_clusters, "n_clusters", dataset.n_samples)
        choose = self.n_clusters == "auto"
        if choose and self.n_components:
            raise ValueError("n_clusters='auto' also chooses n_components, so it cannot be given.")
        style = "plain" if self.embedding == "plain" else "weighted"
        embedded, restore = self._embed(
            runtime, dataset, self.n_components or k, style, "n_clusters", k, choose
        )
        self._keep_choice(embedded.choice)
        self.n_clusters_ = k = embedded.choice.chosen if embedded.choice else k
        found = assign(runtime, embedded, k, self.assign_labels == "gmm", self.n_init, self.seed_)
        self._labeller = found.model
        labels = runtime.allocate(embedded.rows.grid, (), np.int32)
        kernel = partial(_count, self._label_function, k)
        sizes = runtime.run("labels", kernel, embedded.rows, into=[labels], merge=np.add)
        warn_if_fewer(sizes, k)
        results = {
            "labels": labels,
            "embedding": embedded.rows,
            "eigenvectors": embedded.spectrum.vectors,
        }
        return {name: restore(rows) for name, rows in results.items()}

    @property
    def _label_function(self) -> Any:
        if "covariances" in self._labeller:
            return partial(likeliest, Gaussians(**self._labeller))
        return partial(nearest_label, Centers(self._labeller["centers"]))

    def _outputs(self) -> dict[str, Output]:
        outputs = super()._outputs()
        label = partial(_compose, self._label_function, outputs["embedding"].function)
        return {**outputs, "labels": Output(label, dtype=np.int32)}

    def _state(self) -> dict[str, Any]:
        return {**super()._state(), "labeller": self._labeller}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._labeller = state["labeller"]


class SpectralEmbedding(Spectral):
    """Laplacian eigenmaps, from an affinity matrix that is kept in Zarr.

    The coordinates are scikit-learn's for the same affinity: the eigenvectors of `A` after the
    first, each row divided by the root of its degree. Costs are those of `SpectralClustering`.

    Parameters
    ----------
    n_components : int, default=2
    {spectral}
    {shared}

    Attributes
    ----------
    embedding_ : ndarray or Dask array (n, n_components)
    {spectral attributes}

    References
    ----------
    Belkin and Niyogi, "Laplacian Eigenmaps for Dimensionality Reduction", 2003.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> SpectralEmbedding(2, random_state=0).fit_transform(load_digits().data).shape
    (1797, 2)
    """

    _rules: ClassVar = {**RULES, "n_components": rule.COUNT}
    _saved_rows: ClassVar = ("embedding",)

    def __init__(
        self,
        n_components: int = 2,
        *,
        affinity: Any = "auto",
        metric: str = "euclidean",
        gamma: float | None = None,
        n_neighbors: int = 20,
        n_landmarks: int | None = None,
        store_affinity: bool = True,
        eigen_solver: str = "auto",
        eigen_tol: float | str = "auto",
        max_iter: int = 300,
        n_power_iter: int | None = None,
        epsilon: float = 0.1,
        delta: float = 0.1,
        standardize: bool = False,
        pca: int | None = None,
        missing: str = "error",
        random_state: Any = None,
        work_dir: str | os.PathLike[str] | None = None,
        memory_limit: int | str | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed `X`: anything that `distcluster.read` takes, or an affinity matrix."""
        return self._fit(X)

    def _fit_rows(self, runtime: Runtime, dataset: Dataset, sample_weight: Any) -> dict[str, Rows]:
        k = self.n_components + 1
        embedded, restore = self._embed(runtime, dataset, k, "laplacian", "n_components + 1", k)
        return {
            "embedding": restore(embedded.rows),
            "eigenvectors": restore(embedded.spectrum.vectors),
        }


def _compose(outer: Any, inner: Any, block: Block) -> Array:
    return outer(inner(block))


def _count(label: Any, k: int, block: Array) -> tuple[Array, Array]:
    return (labels := label(block)), np.bincount(labels, minlength=k)
