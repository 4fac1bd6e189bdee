"""k-means."""

import os
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from distcluster.arrays import Array, Block
from distcluster.base import parameters as rule
from distcluster.base.choice import Choice
from distcluster.base.em import History
from distcluster.base.estimator import Estimator, Output, warn
from distcluster.base.inputs import Prepared
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.kmeans.choosing import by_silhouette
from distcluster.kmeans.fitting import in_long_blocks, kmeans, many_kmeans, sample_for, seeds
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.lloyd import Lloyd
from distcluster.kmeans.many import Rules, is_many
from distcluster.kmeans.seeding import random_rows
from distcluster.simd.frame import dense, squared_distances
from distcluster.storage.rows import Grid, Rows, slice_rows

TOL_OF_MANY = 80
PATIENT_VALUES = 12000
TILE_VALUES = 2**17  # 1 MB of float64, which stays in the second-level cache.


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """k-means by map-reduce, for rows in memory, in files or on a cluster.

    By default it draws a weighted sample that is sure to include far-off rows, searches for good
    centres there, and finishes with Lloyd's algorithm on all rows. With any other `init` it is
    Lloyd's algorithm alone, and gives scikit-learn's result from the same start.

    A fit takes one pass to check the rows, two for the sample, one for each iteration and one for
    the labels. The sample has 16 to 100 rows for each centre, and the client holds only centres.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" takes the number with the best silhouette on a sample.
    max_clusters : int, default=20
        The most that "auto" considers.
    init : {"k-means||", "k-means++", "random"}, array (k, d) or callable, default="k-means||"
        The first two are the same search. A callable gets a sample of the rows, `n_clusters` and
        `random_state`.
    n_init : int or "auto", default="auto"
        Restarts, which share their passes. "auto" is 10 for "random" or a callable, otherwise 1.
    max_iter : int, default=300
        The most iterations on all rows.
    tol : float, default=1e-4
        Stop when the centres' squared moves sum to less than this times the mean variance of the
        columns. After the default search, stop when a move gains less than this share of the
        inertia, which a far-off cluster cannot distort.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows and centres have unit length, and distances are 1 - cos.
    {shared}

    Attributes
    ----------
    n_clusters_ : int
    {selection}
    cluster_centers_ : ndarray (k, d) of float64
    labels_ : ndarray or Dask array (n,)
    inertia_ : float
        The weighted sum of squared (or cosine) distances of all rows to the final centres.
    history_ : list of float
        The inertia at each iteration; `history_.reseeded` lists those that moved an empty cluster.
    n_iter_, n_passes_, converged_, seed_, notes_

    References
    ----------
    Bahmani et al., "Scalable K-Means++", 2012. Ding et al., "Yinyang K-Means", 2015.

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 1], [9, 0], [9, 1]])
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[0.0, 0.5], [9.0, 0.5]], 1.0)
    """

    _rules: ClassVar = {
        "n_clusters": rule.COUNT_OR_AUTO,
        "max_clusters": rule.integer(2),
        "init": rule.one_of("k-means||", "k-means++", "random") | rule.ARRAY | rule.FUNCTION,
        "n_init": rule.COUNT | rule.one_of("auto"),
        "max_iter": rule.COUNT,
        "tol": rule.NOT_NEGATIVE,
        "metric": rule.METRIC,
    }
    labels_: Any

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        max_clusters: int = 20,
        init: Any = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        standardize: bool = False,
        pca: int | None = None,
        missing: str = "error",
        random_state: Any = None,
        work_dir: str | os.PathLike[str] | None = None,
        memory_limit: int | str | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres of `X`, which is anything that `distcluster.read` takes."""
        return self._fit(X, sample_weight)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self._fit(X, sample_weight).labels_

    def predict(self, X: Any) -> Any:
        """Return the nearest centre of each row."""
        return self._apply(X, "labels")

    def transform(self, X: Any) -> Any:
        """Return the distance (n, k) from each row to each centre."""
        return self._apply(X, "distances")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of `X`."""
        return -self._total(X, "cost", sample_weight)[0]

    def _fit_rows(self, runtime: Runtime, dataset: Dataset, sample_weight: Any) -> dict[str, Rows]:
        k = self._most(self.n_clusters, "n_clusters", dataset.n_samples)
        d = self.pca or dataset.rows.width
        runtime.budget.require(
            self._model_bytes(k, d), f"{k:,} centres of {d:,} columns", "Use fewer of either"
        )
        many = self._searches and self.n_clusters != "auto" and is_many(dataset.rows, k)
        prepared = self._prepare(runtime, dataset, sample_weight, briefly=many)
        k = self._most(self.n_clusters, "n_clusters", prepared.data.rows.shape[0])
        surveyed, data = prepared.data.rows, in_long_blocks(prepared.data, k)
        self._keep_choice(None)
        if many:
            rules = Rules(
                self.metric == "cosine",
                self.tol * np.clip(k * d / PATIENT_VALUES, 1, TOL_OF_MANY),
                self.max_iter,
            )
            starts = [k] * (1 if self.n_init == "auto" else self.n_init)
            found = many_kmeans(runtime, prepared, starts, rules, self.seed_)
        else:
            prepared = replace(prepared, data=data)
            found = kmeans(runtime, data, self._starts(runtime, prepared, k), self.max_iter)
        self.n_clusters_ = len(found.centers)

        share = 0.5 if self.metric == "cosine" else 1.0  # |x - c|² is 2 (1 - cos) on the sphere.
        self.cluster_centers_ = found.centers - self._preparation.origin
        self.inertia_ = share * found.inertia
        self.history_ = History([share * x for x in found.history], found.reseeded)
        self.n_iter_, self.converged_ = len(found.history), found.converged
        self.n_passes_ = sum(runtime.passes[id(rows)] for rows in {surveyed, data.rows})
        warn_if_fewer(found.weights, self.n_clusters_)
        return {"labels": prepared.restore(found.labels)}

    @property
    def _searches(self) -> bool:
        return isinstance(self.init, str) and self.init != "random"

    def _model_bytes(self, k: int, d: int) -> int:
        return 128 * k * d

    def _starts(self, runtime: Runtime, prepared: Prepared, k: int) -> list[Lloyd]:
        data, columns = prepared.data, prepared.seen.columns
        spherical, shape = self.metric == "cosine", (k, data.rows.width)
        searching = isinstance(self.init, str) and self.init != "random"
        restarts = int(self.n_init) if self.n_init != "auto" else 1 if searching else 10
        if self.n_clusters == "auto":
            if not searching:
                raise ValueError(
                    "n_clusters='auto' finds its own centres, so init cannot be given."
                )
            chosen = by_silhouette(runtime, data, columns.weight, k, spherical, self.seed_)
            self._keep_choice(Choice(**chosen.choice))
            return [Lloyd(Centers(chosen.model["centers"]), spherical, least_gain=self.tol)]
        if searching:
            best = seeds(runtime, data, columns.weight, k, restarts, spherical, self.seed_)[0]
            return [Lloyd(Centers(best), spherical, least_gain=self.tol)]
        origin = prepared.preparation.origin
        if isinstance(self.init, str):
            sample = sample_for(runtime, data, columns.weight, k, self.seed_)
            starts = [random_rows(runtime, sample, k, [self.seed_, 6, i]) for i in range(restarts)]
        else:
            starts = [self.init]
            if callable(self.init):
                X = sample_for(runtime, data, columns.weight, k, self.seed_).rows.whole()
                X = dense(X) - origin if np.any(origin) else X
                state = np.random.RandomState(self.seed_ % 2**32)
                starts = [self.init(X, k, random_state=state) for _ in range(restarts)]
            starts = [rule.finite_array("init", start, shape) + origin for start in starts]
        model = Lloyd(Centers(starts[0]), spherical, self.tol * float(columns.variance.mean()))
        return [model.at(start) for start in starts]

    def _outputs(self) -> dict[str, Output]:
        centers = Centers(self.cluster_centers_ + self._preparation.origin)
        cosine = self.metric == "cosine"
        return {
            "labels": Output(partial(nearest_label, centers), dtype=np.int32),
            "distance": Output(partial(_nearest_distance, centers, cosine, False)),
            "cost": Output(partial(_nearest_distance, centers, cosine, True)),
            "distances": Output(
                partial(_distances, centers.points, cosine), (len(centers.points),), None
            ),
        }

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def warn_if_fewer(weights: Array, k: int) -> None:
    if (found := np.count_nonzero(weights)) < k:
        warn(
            f"Only {found} of the {k} clusters have any rows, most likely because there are no "
            "more distinct rows than that. Ask for fewer clusters.",
            ConvergenceWarning,
        )


def nearest_label(centers: Centers, block: Block) -> Array:
    return centers.nearest(block)[0]


def _nearest_distance(centers: Centers, cosine: bool, squared: bool, block: Block) -> Array:
    squares = centers.nearest(block)[1]
    return squares / 2 if cosine else squares if squared else np.sqrt(squares)


def _distances(points: Array, cosine: bool, block: Block) -> Array:
    distances = np.empty((block.shape[0], len(points)), block.dtype)
    # The steps in float64 stay in the cache, unless preparing the centres would outweigh that.
    step = max(TILE_VALUES // sum(points.shape), 8 * min(points.shape))
    for tile in Grid(block.shape[0], block.shape[0] if sp.issparse(block) else step):
        squares = squared_distances(slice_rows(block, tile.start, tile.stop), points)
        distances[tile.start : tile.stop] = squares / 2 if cosine else np.sqrt(squares, out=squares)
    return distances
