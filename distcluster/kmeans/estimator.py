"""k-means."""

import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from distcluster.arrays import Array, Block
from distcluster.base import parameters as rule
from distcluster.base.em import Data, History, Restart
from distcluster.base.estimator import Estimator, Output, warn
from distcluster.base.inputs import Prepared
from distcluster.base.saving import load
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.io.files import redact
from distcluster.kmeans.capacity import Capacity, within_capacity
from distcluster.kmeans.fitting import Clusters, in_long_blocks, kmeans, many_kmeans
from distcluster.kmeans.kernels.centers import Centers
from distcluster.kmeans.kernels.distances import distances
from distcluster.kmeans.lloyd import Lloyd, label
from distcluster.kmeans.many import Rules, is_many
from distcluster.kmeans.representatives import representatives
from distcluster.kmeans.starts import SEARCHES, restarts, searches, starts_for
from distcluster.kmeans.streaming import Pending, Summary, absorb, centers_of, parts_for
from distcluster.kmeans.ward import linkage
from distcluster.storage.rows import MemoryRows, Rows

INITS = *SEARCHES, "random"
# Beyond so many values in the centres, `tol` grows with them, so that neither time nor inertia
# jumps at any k. At most it stops at 1% a pass, where on embeddings all later passes gain 0.5%.
PATIENT_VALUES, MOST_HASTE = 8000, 100
DEFERRED = (
    "cluster_centers_",
    "labels_",
    "inertia_",
    "history_",
    "n_iter_",
    "converged_",
    "_weights",
)
DEFERRED_BYTES = 2**26  # A larger batch takes far longer to absorb than the centres take to find.


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """k-means by map-reduce, for rows in memory, in files or on a cluster.

    By default it draws a weighted sample that is sure to include far-off rows, searches for good
    centres there, and finishes with Lloyd's algorithm on all rows. That takes a pass to check the
    rows, two for the sample, one for each iteration and one for the labels.

    From 256 centres on, it copies up to 384 dense rows for each centre, sorted by cell, and a row
    tries only the 48 centres nearest to its own. Only the labels then cost more as k grows.

    With an `init` of "random", an array or a function it is Lloyd's algorithm alone, and gives
    scikit-learn's result from the same start.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" takes the number with the best silhouette on a sample.
    max_clusters : int, default=20
        The most that "auto" considers.
    init : {"k-means||", "k-means++", "random"}, array, callable or path, default="k-means||"
        The first two are the same search. An array is (k, d). A callable gets a sample of the rows,
        `n_clusters` and `random_state`. A path names a saved model or a run, whose cluster numbers,
        columns and units the fit keeps.
    n_init : int or "auto", default="auto"
        Restarts, which share their passes. "auto" is 10 for "random" or a callable, otherwise 1.
    max_iter : int, default=300
        The most iterations on all rows.
    tol : float, default=1e-4
        Stop when the centres' squared moves sum to less than this times the mean variance of the
        columns. After the default search, stop when a move gains less than this share of the
        inertia, which a far-off cluster cannot distort. With many centres that share grows with
        k d, up to 100 times `tol`.
    max_cluster_size : int, optional
        The most rows that a cluster of the fit may have. A row's label is then not always its
        nearest centre, as that of `predict` still is.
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
    Fritzke, "Breathing K-Means", 2020.

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 1], [9, 0], [9, 1]])
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[0.0, 0.5], [9.0, 0.5]], 1.0)
    """

    _rules: ClassVar = {
        "n_clusters": rule.COUNT_OR_AUTO,
        "max_clusters": rule.integer(2),
        "init": rule.one_of(*INITS) | rule.ARRAY | rule.FUNCTION | rule.PATH,
        "n_init": rule.COUNT | rule.one_of("auto"),
        "max_iter": rule.COUNT,
        "tol": rule.NOT_NEGATIVE,
        "max_cluster_size": rule.NONE | rule.COUNT,
        "metric": rule.METRIC,
    }
    labels_: Any
    _pending: Pending | None = None
    _summary: Summary | None = None

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        max_clusters: int = 20,
        init: Any = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        max_cluster_size: int | None = None,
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

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch, which is anything that `fit` takes.

        The order of the batches does not matter, but the first one sets `standardize` and `pca`,
        and needs `n_clusters` rows. `labels_` and `inertia_` are those of the latest batch. After
        a small one, the centres are found only when they are first asked for.
        """
        if self.n_clusters == "auto" or self.max_cluster_size is not None:
            raise ValueError("partial_fit needs a number for n_clusters, and no max_cluster_size.")
        return self._fit_batch(X, sample_weight)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in DEFERRED or not self._catch_up():
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        self._catch_up()
        return dict(super().__getstate__())

    def nearest_clusters(self, X: Any, m: int) -> tuple[Any, Any]:
        """Return each row's `m` nearest centres and its distances to them, nearest first.

        Both are (n, m). A row that is skipped has -1 and NaN.
        """
        both = self._apply(X, "nearest", self._nearest(m))
        return np.fmax(both[..., :m], -1).astype(np.int32), both[..., m:]

    def representatives(self, X: Any, m: int) -> Array:
        """Return the numbers (k, m) of each cluster's rows that are nearest to its centre.

        They count from 0, nearest first, and are -1 where a cluster has fewer rows in `X`.
        """
        with self._runtime() as runtime:
            return self._representatives(runtime, self._open(runtime, X), m)

    def linkage(self) -> Array:
        """Return a SciPy linkage matrix (k - 1, 4) over the centres, by Ward's rule.

        Centres count with the weights of their rows, and a merge's height is the root of twice the
        inertia that it adds. The last column counts centres, as SciPy requires.
        """
        check_is_fitted(self)
        with self._runtime() as runtime:
            return linkage(runtime, self.cluster_centers_, self._cluster_weights)

    def _nearest(self, m: int) -> Output:
        """Labels and distances side by side, so that one search gives both."""
        check_is_fitted(self)
        if not (rule.COUNT.accepts(m) and m <= len(self.cluster_centers_)):
            raise ValueError(
                f"m must be an integer from 1 to {len(self.cluster_centers_):,}, not {m!r}."
            )
        return Output(
            partial(_ranked, Centers(self._points), self.metric == "cosine", int(m)), (2 * int(m),)
        )

    def _representatives(self, runtime: Runtime, dataset: Dataset, m: int) -> Array:
        if not rule.COUNT.accepts(m):
            raise ValueError(f"m must be {rule.COUNT.description}, not {m!r}.")
        nearest = self._output_rows(runtime, dataset, self._nearest(1))
        return representatives(runtime, nearest, len(self.cluster_centers_), int(m))

    def _predecessor(self) -> KMeans | None:
        if self._streaming and hasattr(self, "n_clusters_"):
            earlier = self
        elif (earlier := saved_start(self.init)) is None:  # type: ignore[assignment]
            return None
        for name, value in earlier._settings().items():
            if getattr(self, name) != value:
                raise ValueError(
                    f"The model that this fit carries on from has {name}={value!r}, so "
                    f"{name}={getattr(self, name)!r} cannot apply."
                )
        return earlier

    def _settings(self) -> dict[str, Any]:
        """The parameters that the fitted centres depend on for their meaning."""
        kept = self._preparation
        return {
            "n_clusters": self.n_clusters_,
            "metric": "cosine" if kept.unit else "euclidean",
            "standardize": kept.scale is not None,
            "pca": None if kept.components is None else kept.components.shape[1],
        }

    def _fit_rows(self, runtime: Runtime, dataset: Dataset, sample_weight: Any) -> dict[str, Rows]:
        # A later batch may be of any size.
        n = int(self.n_clusters) if self._earlier is self else None
        k = self._most(self.n_clusters, "n_clusters", n or dataset.n_samples)
        d, sparse = self.pca or dataset.rows.width, dataset.rows.sparse and not self.pca
        many, needed = self._is_many(k, d, sparse), self._model_bytes(k, d, sparse)
        runtime.budget.require(needed, f"{k:,} centres of {d:,} columns", "Use fewer of either")
        prepared = self._prepare(runtime, dataset, sample_weight, briefly=many or self._streaming)
        k = self._most(self.n_clusters, "n_clusters", n or prepared.data.rows.shape[0])
        self._require_room(k, prepared.data.rows.shape[0])
        data = in_long_blocks(prepared.data, k)
        self._keep_choice(None)
        if self._streaming:
            return self._absorb(runtime, dataset, prepared, k)
        earlier = self._earlier._points if self._earlier else None
        if many:
            haste = np.clip(k * d / PATIENT_VALUES, 1, MOST_HASTE)
            rules = Rules(
                self.metric == "cosine", self.tol * haste, self.max_iter, not self._earlier
            )
            starts = [k] * restarts(self) if earlier is None else [earlier]
            found = many_kmeans(runtime, prepared, starts, rules, self.seed_)
        else:
            models, choice = starts_for(runtime, replace(prepared, data=data), self, k, earlier)
            self._keep_choice(choice)
            found = kmeans(runtime, data, models, self.max_iter)
        if self.max_cluster_size is not None:
            self._require_room(len(found.centers), data.rows.shape[0])
            cap = Capacity(self.max_cluster_size, self.metric == "cosine", self.max_iter)
            found = within_capacity(runtime, data, found, cap, self.seed_)
        self._keep(found)
        self._summary = None
        warn_if_fewer(found.weights, self.n_clusters_)
        self.n_passes_ = sum(runtime.passes[id(rows)] for rows in {prepared.data.rows, data.rows})
        return {"labels": prepared.restore(found.labels)}

    def _keep(self, found: Clusters) -> None:
        share = 0.5 if self.metric == "cosine" else 1.0  # |x - c|² is 2 (1 - cos) on the sphere.
        origin = self._preparation.origin
        self.cluster_centers_ = found.centers - origin if np.any(origin) else found.centers
        self.n_clusters_, self.inertia_ = len(found.centers), share * found.inertia
        self.history_ = History([share * x for x in found.history], found.reseeded)
        self.n_iter_, self.converged_ = len(found.history), found.converged
        self._weights: Array | None = found.weights
        self._pending = None

    def _absorb(
        self, runtime: Runtime, dataset: Dataset, prepared: Prepared, k: int
    ) -> dict[str, Rows]:
        batch, shape = prepared.data, (k, prepared.data.rows.width)
        summary, numbered = Summary(np.empty((0, shape[1])), np.empty(0)), None
        if isinstance(earlier := self._earlier, KMeans):
            numbered = earlier._pending.numbered if earlier._pending else earlier._points
        elif rule.ARRAY.accepts(self.init):
            numbered = rule.finite_array("init", self.init, shape) + self._preparation.origin
        if earlier is self:
            summary = self._summary or Summary(self._points, self._cluster_weights)
        stream = [self.seed_, 9, int(summary.weights.sum() % 2**62)]
        self._summary, self.n_clusters_, self.n_passes_ = (
            absorb(runtime, summary, batch, k, stream),
            k,
            4,
        )
        plain = dataset.row_chunks is None and not (dataset.layout or prepared.selection)
        if not (plain and batch.rows.nbytes <= DEFERRED_BYTES):
            return {"labels": prepared.restore(self._conclude(runtime, Pending(batch, numbered)))}
        copies = (x and MemoryRows(x.whole().copy(), x.grid) for x in batch)  # X may be refilled.
        self._pending = Pending(Data(*copies), numbered)  # type: ignore[arg-type]
        for name in DEFERRED:
            self.__dict__.pop(name, None)
        return {}

    def _catch_up(self) -> bool:
        """Find the centres, if a batch has come since they were last found."""
        if pending := self._pending:
            with self._runtime() as runtime:
                self.labels_ = runtime.gather(self._conclude(runtime, pending))
        return pending is not None

    def _conclude(self, runtime: Runtime, pending: Pending) -> Rows:
        assert self._summary
        form = self.n_clusters_, self._preparation.unit, pending.numbered, self.seed_
        points, weights = runtime.loop("centres", partial(centers_of, self._summary, *form))
        run = Restart(Lloyd(Centers(points)), runtime.memo())
        labels, _, costs = label(runtime, pending.batch, run)
        inertia = float(costs.sum())
        self._keep(Clusters(points, labels, weights, inertia, [inertia], [], True))
        return labels

    def _require_room(self, k: int, n: int) -> None:
        if self.max_cluster_size is not None and k * self.max_cluster_size < n:
            raise ValueError(
                f"{k:,} clusters of at most {self.max_cluster_size:,} rows hold "
                f"{k * self.max_cluster_size:,}, but there are {n:,}. Raise max_cluster_size to "
                f"{-(-n // k):,}, or n_clusters to {-(-n // self.max_cluster_size):,}."
            )

    def _is_many(self, k: int, d: int, sparse: bool) -> bool:
        own_start = searches(self) or _is_path(self.init)
        return own_start and self.n_clusters != "auto" and is_many(k, d, sparse)

    def _model_bytes(self, k: int, d: int, sparse: bool = False) -> int:
        """Blocks that each yield sums for all centres need many copies of them."""
        if self._streaming:
            return 128 * parts_for(k, d) * d
        return (24 if self._is_many(k, d, sparse) and not self.max_cluster_size else 128) * k * d

    @property
    def _points(self) -> Array:
        """The centres among the prepared rows."""
        origin = self._preparation.origin
        return self.cluster_centers_ + origin if np.any(origin) else self.cluster_centers_

    @property
    def _cluster_weights(self) -> Array:
        if self._weights is None:  # The first stored models have only their labels.
            labels = self.labels_.ravel()
            return np.asarray(np.bincount(labels + 1, minlength=len(self._points) + 1)[1:], float)
        return self._weights

    def _state(self) -> dict[str, Any]:
        summary = self._summary and self._summary._asdict()
        return {**super()._state(), "weights": self._weights, "summary": summary}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._weights, summary = state.get("weights"), state.get("summary")
        self._summary = summary and Summary(**summary)

    def _outputs(self) -> dict[str, Output]:
        centers = Centers(self._points)
        cosine = self.metric == "cosine"
        return {
            "labels": Output(centers.labels, dtype=np.int32),
            "distance": Output(partial(_nearest_distance, centers, cosine, False)),
            "cost": Output(partial(_nearest_distance, centers, cosine, True)),
            "distances": Output(
                partial(distances, centers.points, cosine), (len(centers.points),), None
            ),
        }

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_path(init: Any) -> bool:
    return rule.PATH.accepts(init) and init not in INITS


def saved_start(init: Any) -> KMeans | None:
    """The model that `init` names, if it is a path."""
    if not _is_path(init):
        return None
    try:
        earlier = load(init)
    except FileNotFoundError:
        raise ValueError(
            f"init must be {KMeans._rules['init'].description} of a saved model or a run, but "
            f"there is none at {redact(os.fspath(init))!r}."
        ) from None
    if not isinstance(earlier, KMeans):
        raise ValueError(f"init names a {type(earlier).__name__}, which is not a KMeans.")
    return earlier


def warn_if_fewer(weights: Array, k: int) -> None:
    if (found := np.count_nonzero(weights)) < k:
        warn(
            f"Only {found} of the {k} clusters have any rows, most likely because there are no "
            "more distinct rows than that. Ask for fewer clusters.",
            ConvergenceWarning,
        )


def _nearest_distance(centers: Centers, cosine: bool, squared: bool, block: Block) -> Array:
    squares = centers.nearest(block)[1]
    return squares / 2 if cosine else squares if squared else np.sqrt(squares)


def _ranked(centers: Centers, cosine: bool, count: int, block: Block) -> Array:
    labels, squares = centers.ranked(block, count)
    return np.hstack([labels, squares / 2 if cosine else np.sqrt(squares)])
