"""Spectral clustering and spectral embedding."""

import os
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from distcluster.arrays import Array, Block
from distcluster.base import parameters as rule
from distcluster.base.estimator import Output
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.kmeans.estimator import warn_if_fewer
from distcluster.kmeans.kernels.centers import Centers
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.spectral.assignment import assign
from distcluster.spectral.base import RULES, Spectral
from distcluster.spectral.extension import ByNeighbors, vote
from distcluster.storage.rows import MemoryRows, Rows

MOST_BY_GAP = 40  # Each takes an eigenvector or two, and real data have no gap so far down.


class SpectralClustering(ClusterMixin, Spectral):  # type: ignore[misc]
    """Clusters of any shape, from the top eigenvectors of an affinity matrix that is kept in Zarr.

    With `W` the affinity and `D` its row sums, it finds eigenvectors of `A = D^-½ W D^-½` by an
    accelerated power method, and clusters their rows. The dense affinity takes 2 n² bytes of disk
    and about ten passes, a neighbour graph 250 bytes a row, and landmarks 44.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" takes the number at a clear gap in the spectrum, or else the graph's communities.
        Those are also the way to over 64 clusters, in time that is linear in the edges.
    max_clusters : int, optional
        The most that "auto" considers. By default there is no limit, but a dense affinity, or any
        option that needs the eigenvectors themselves, has 40.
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
        The rows that were clustered. With landmarks, each is a mean of its landmarks' rows. Where
        communities take the place of eigenvectors, it is a sketch of 16 rough ones.
    groups_ : ndarray or Dask array (n,)
        After "auto" on a graph, neighbours or landmarks: the finest level that `labels_at` has.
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
        "max_clusters": rule.NONE | rule.integer(2),
        "n_components": rule.NONE | rule.COUNT,
        "embedding": rule.one_of("auto", "plain"),
        "assign_labels": rule.one_of("kmeans", "gmm"),
        "n_init": rule.COUNT,
    }
    labels_: Any
    _labeller: dict[str, Any]
    """Centres or Gaussians in the embedding, or the labels of the points that new rows are near."""

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        max_clusters: int | None = None,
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

    def labels_at(self, n_clusters: int) -> Any:
        """After "auto", return the labels of a coarser or a finer level, with no further fit.

        `selection_["levels"]` has good numbers. These levels nest, since no single row is moved.
        """
        check_is_fitted(self)
        if (tree := getattr(self, "_tree", None)) is None:
            raise ValueError(
                "labels_at needs a fit with n_clusters='auto' on a graph, neighbours or landmarks, "
                "and its levels are not saved. A fit with the same work_dir reuses the affinity."
            )
        most = len(tree.inside) + self._rest
        if not (rule.COUNT.accepts(n_clusters) and self._rest < n_clusters <= most):
            raise ValueError(
                f"n_clusters must be {1 + self._rest} to {most:,}, not {n_clusters!r}."
            )
        table = np.append(tree.cut(n_clusters - self._rest), [n_clusters - 1, -1]).astype(np.int32)
        values = self.groups_.data if hasattr(self.groups_, "dims") else self.groups_
        lazy = not isinstance(values, np.ndarray)
        labels = values.map_blocks(table.take, dtype=np.int32) if lazy else table[values]
        return self.groups_.copy(data=labels) if hasattr(self.groups_, "dims") else labels

    @property
    def _needs_eigenvectors(self) -> bool:
        textbook = self.embedding == "plain" or self.eigen_solver == "power"
        return bool(textbook or self.assign_labels == "gmm" or self.n_components)

    def _most(self, count: int | str, name: str, n: int) -> int:
        most = min(self.max_clusters or MOST_BY_GAP, max(n - 1, 2)) if count == "auto" else count
        return super()._most(most, name, n)

    def _fit_rows(self, runtime: Runtime, dataset: Dataset, sample_weight: Any) -> dict[str, Rows]:
        k = self._most(self.n_clusters, "n_clusters", dataset.n_samples)
        choose = self.n_clusters == "auto"
        if choose and self.n_components:
            raise ValueError("n_clusters='auto' also chooses n_components, so it cannot be given.")
        plain, gmm = self.embedding == "plain", self.assign_labels == "gmm"
        embedded, restore = self._embed(
            runtime,
            dataset,
            self.n_components or k,
            "plain" if plain else "weighted",
            "n_clusters",
            k,
            choose=choose,
            communities=not self._needs_eigenvectors,
            most=self.max_clusters,
        )
        self._keep_choice(embedded.choice)
        self.n_clusters_ = k = embedded.choice.chosen if embedded.choice else k
        if not (partition := embedded.partition):
            self._labeller = assign(runtime, embedded, k, gmm, self.n_init, self.seed_).model
            partition = embedded.rival and embedded.rival(self._label_function)
        source, label = embedded.rows, None if partition else self._label_function
        if partition:
            source = embedded.to_rows(partition.labels)
            self._labeller = {"labels": partition.labels} if embedded.extension else {}
        labels, kernel = runtime.allocate(source.grid, (), np.int32), partial(_count, label, k)
        warn_if_fewer(runtime.run("labels", kernel, source, into=[labels], merge=np.add), k)
        results = {
            "labels": labels,
            "embedding": embedded.rows,
            "eigenvectors": embedded.spectrum.vectors,
        }
        self._tree, self._rest = None, 0
        self.__dict__.pop("groups_", None)
        if embedded.hierarchy:
            groups, self._tree, self._rest = embedded.hierarchy
            results["groups"] = embedded.to_rows(groups)
        return {name: restore(rows) for name, rows in results.items()}

    @property
    def _label_function(self) -> Any:
        if "covariances" in self._labeller:
            return Gaussians(**self._labeller).likeliest
        return Centers(self._labeller["centers"]).labels

    def _outputs(self) -> dict[str, Output]:
        outputs = super()._outputs()
        if "labels" in self._labeller:
            assert isinstance(self._extension, ByNeighbors)
            label = partial(
                _compose, partial(vote, self._labeller["labels"]), self._extension.shares
            )
        else:
            label = partial(_compose, self._label_function, outputs["embedding"].function)
        return {**outputs, "labels": Output(label, dtype=np.int32)}

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if labels := state.get("_labeller", {}).get("labels"):
            state["_labeller"] = {"labels": MemoryRows(labels.whole())}
        return state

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
    return (labels := label(block) if label else block), np.bincount(labels, minlength=k)
