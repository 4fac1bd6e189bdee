"""Gaussian mixtures."""

import math
import os
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from distcluster.arrays import Array, Block
from distcluster.base import parameters as rule
from distcluster.base.choice import Choice
from distcluster.base.em import History
from distcluster.base.estimator import Estimator, Output, warn
from distcluster.base.inputs import Prepared, require_enough
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.kmeans.fitting import sample_for
from distcluster.kmeans.seeding import random_rows
from distcluster.mixture.choosing import by_bic
from distcluster.mixture.covariances import COVARIANCES, Diagonal
from distcluster.mixture.em import (
    EM,
    LEAST_WEIGHT,
    Family,
    free_parameters,
    from_centers,
    mixture,
)
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.mixture.starts import starts_for
from distcluster.storage.rows import Rows

OUTLIER_SHARE = 0.05  # Components with no more of the rows than this only hold outliers.


class GaussianMixture(DensityMixin, Estimator):  # type: ignore[misc]
    """A mixture of Gaussians, fitted by map-reduce EM.

    A fit takes one pass to check the rows, two or three to start and one for each iteration.
    Nothing of size n × k is kept: each task holds a few copies of the covariances.

    Parameters
    ----------
    n_components : int or "auto", default=1
        "auto" takes the number with the least BIC on a sample.
    max_clusters : int, default=20
        The most that "auto" considers.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float, default=1e-3
        Stop when the mean log-likelihood changes by less than this.
    reg_covar : float or "auto", default="auto"
        "auto" keeps each covariance above a floor of 1e-6 times each column's squared scale, so
        that units do not matter and the likelihood never falls. A number is added to the
        diagonal, as in scikit-learn.
    max_iter : int, default=100
    n_init : int, default=1
        Restarts, which share their passes.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        The first two start from the search of `KMeans` and, if the columns' spreads are uneven,
        also from one on scaled columns. With many rows, EM then runs on a sample first, where it
        splits and merges components. The others start from rows drawn at random.
    weights_init, means_init, precisions_init : array, optional
        Starting values, shaped as the fitted ones.
    warm_start : bool, default=False
        Start from the last fit, and keep its `standardize` and `pca` as they were fitted.
    {shared}

    Attributes
    ----------
    n_components_ : int
    {selection}
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : ndarray of float64
        Shaped as in scikit-learn.
    history_, lower_bounds_ : list of float
        The mean log-likelihood at each E-step.
    lower_bound_, n_iter_, n_passes_, converged_, seed_, notes_

    References
    ----------
    Dempster, Laird and Rubin, "Maximum Likelihood from Incomplete Data via the EM Algorithm", 1977.

    Examples
    --------
    >>> X = [[0.0], [2.0], [100.0], [102.0]]
    >>> model = GaussianMixture(2, random_state=0).fit(X)
    >>> sorted(model.means_.ravel().round(6).tolist()), model.covariances_.ravel().round(6).tolist()
    ([1.0, 101.0], [1.0, 1.0])
    """

    _rules: ClassVar = {
        "n_components": rule.COUNT_OR_AUTO,
        "max_clusters": rule.integer(2),
        "covariance_type": rule.one_of(*COVARIANCES),
        "tol": rule.NOT_NEGATIVE,
        "reg_covar": rule.NOT_NEGATIVE | rule.one_of("auto"),
        "max_iter": rule.integer(0),
        "n_init": rule.COUNT,
        "init_params": rule.one_of("kmeans", "k-means++", "random", "random_from_data"),
        "weights_init": rule.NONE | rule.ARRAY,
        "means_init": rule.NONE | rule.ARRAY,
        "precisions_init": rule.NONE | rule.ARRAY,
        "warm_start": rule.BOOLEAN,
    }
    _saved_rows: ClassVar = ()
    means_: Array
    history_: list[Any]

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        max_clusters: int = 20,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        warm_start: bool = False,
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
        """Fit the mixture to `X`, which is anything that `distcluster.read` takes."""
        return self._fit(X, sample_weight)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the likeliest component of each row."""
        with self._fitting(X, sample_weight) as (runtime, dataset):
            labels = runtime.materialize(self._output_rows(runtime, dataset, "labels"))
            return dataset.present("labels", labels, runtime)

    def predict(self, X: Any) -> Any:
        """Return the likeliest component of each row."""
        return self._apply(X, "labels")

    def predict_proba(self, X: Any) -> Any:
        """Return the probability (n, k) that each row came from each component."""
        return self._apply(X, "probabilities")

    def score_samples(self, X: Any) -> Any:
        """Return the log density at each row, in the input's own units."""
        return self._apply(X, "log_density")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log density."""
        total, weight = self._total(X, "log_density", sample_weight)
        return total / weight

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion; lower is better."""
        total, weight = self._total(X, "log_density", sample_weight)
        return -2 * total + self._n_parameters() * math.log(weight)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion; lower is better."""
        return -2 * self._total(X, "log_density", sample_weight)[0] + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw rows (n_samples, d) in the input's own units, and return their components too."""
        check_is_fitted(self)
        if not rule.COUNT.accepts(n_samples):
            raise ValueError(f"n_samples must be {rule.COUNT.description}, not {n_samples!r}.")
        model, rng = self._gaussians, np.random.default_rng(rule.seed_from(self.random_state))
        labels = np.repeat(np.arange(len(model.means)), rng.multinomial(n_samples, model.weights))
        X = rng.standard_normal((n_samples, model.means.shape[1]))
        for j, mean in enumerate(model.means):
            covariance, rows = model.covariances[0 if model.tied else j], X[labels == j]
            rows = (
                rows @ np.linalg.cholesky(covariance).T
                if model.matrices
                else rows * covariance**0.5
            )
            X[labels == j] = mean + rows
        return self._preparation.undone(X), labels

    def _fit_rows(self, runtime: Runtime, dataset: Dataset, sample_weight: Any) -> dict[str, Rows]:
        k = self._most(self.n_components, "n_components", dataset.n_samples)
        d, kind = self.pca or dataset.rows.width, self.covariance_type
        runtime.budget.require(
            self._model_bytes(k, d),
            f"{k:,} {kind} covariances of {d:,} columns",
            "Use covariance_type='diag', keep fewer columns with pca",
        )
        if self._earlier:
            self._require_same_form(k)
        prepared = self._prepare(runtime, dataset, sample_weight)
        volume = prepared.preparation.log_volume
        k = self._most(self.n_components, "n_components", prepared.data.rows.shape[0])
        require_enough(prepared.data.rows.shape[0], "the least for a covariance", 2)
        ridge = None if self.reg_covar == "auto" else float(self.reg_covar)
        family = Family.of(kind, prepared.seen, ridge)
        if self._earlier:
            previous = self.history_[-1] + volume if self.history_ else None
            starts = [EM(self._gaussians, family, self.tol, previous)]
        else:
            starts = [EM(x, family, self.tol) for x in self._starts(runtime, prepared, family, k)]
        found = mixture(runtime, prepared.data, starts, self.max_iter)

        model = Gaussians(found.weights, found.means, found.covariances)
        factors = model.factors
        precisions = factors @ factors.transpose(0, 2, 1) if model.matrices else factors**2
        self.weights_ = model.weights
        self.means_ = model.means - prepared.preparation.origin
        self.n_components_ = len(model.means)
        self.covariances_, self.precisions_, self.precisions_cholesky_ = map(
            self._form.shown, (model.covariances, precisions, factors)
        )
        self.lower_bounds_ = [bound - volume for bound in found.history]
        self.history_ = History(self.lower_bounds_)
        self.lower_bound_ = self.history_[-1] if found.history else -math.inf
        self.n_iter_, self.converged_ = len(found.history), found.converged
        self.n_passes_ = runtime.passes[id(prepared.data.rows)]
        if self.max_iter and not found.converged:
            message = f"EM did not converge in {self.max_iter} iterations. Raise max_iter or tol."
            warn(message, ConvergenceWarning)
        if self.max_iter and self.reg_covar == "auto":
            self._check_rank(prepared.seen.counted)
        return {}

    def _predecessor(self) -> Estimator | None:
        return self if self.warm_start and hasattr(self, "means_") else None

    def _require_same_form(self, k: int) -> None:
        kept, (count, d) = self._preparation, self.means_.shape
        if (
            self.covariances_.shape != self._shown_shape(count, d)
            or (self.n_components != "auto" and k != count)
            or self.standardize != (kept.scale is not None)
            or self.pca != (None if kept.components is None else d)
        ):
            raise ValueError(
                "warm_start needs the same n_components, covariance_type, standardize and pca."
            )

    def _check_rank(self, n: int) -> None:
        """Say if covariances rest on no more rows than columns, and so are singular."""
        k, d = self.means_.shape
        sizes = n * self.weights_
        if not (thin := (self._form.spare_rows(sizes, d) < 0.5) & (sizes > 0.5)).any():
            return
        message = (
            f"{thin.sum()} of the {k} components have too few rows for a {self.covariance_type} "
            f"covariance of {d:,} columns, so new rows will seem unlikely under them. Use "
            "covariance_type='diag', keep fewer columns with pca, or ask for fewer components."
        )
        if self.weights_[thin].sum() > OUTLIER_SHARE:
            warn(message)
        else:
            self.notes_.append(message)

    def _model_bytes(self, k: int, d: int) -> int:
        return 96 * self.n_init * (math.prod(self._form.shape(k, d)) + k * d)

    def _starts(
        self, runtime: Runtime, prepared: Prepared, family: Family, k: int
    ) -> list[Gaussians]:
        data, seen = prepared.data, prepared.seen
        self._keep_choice(None)
        if self.n_components == "auto":
            if any(
                x is not None for x in (self.weights_init, self.means_init, self.precisions_init)
            ):
                raise ValueError("n_components='auto' finds its own start, so none can be given.")
            chosen = by_bic(runtime, data, seen, family, k, self.seed_)
            self._keep_choice(Choice(**chosen.choice))
            return [Gaussians(**chosen.model)]
        given = self._given(data.rows.width, family)
        if len(given) == 3:
            return [Gaussians(**given)]
        if "means" in given:
            starts = from_centers(runtime, data, family, seen, [given["means"]])
        elif self.init_params in ("kmeans", "k-means++"):
            starts = starts_for(runtime, data, seen, family, k, self.n_init, self.seed_)
        else:
            sample = sample_for(runtime, data, seen.columns.weight, k, self.seed_)
            centers = [
                random_rows(runtime, sample, k, [self.seed_, 6, i]) for i in range(self.n_init)
            ]
            starts = from_centers(runtime, data, family, seen, centers)
        return [replace(start, **given) for start in starts]

    def _given(self, d: int, family: Family) -> dict[str, Array]:
        k, given = self.n_components, {}
        if self.weights_init is not None:
            weights = rule.finite_array("weights_init", self.weights_init, (k,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise ValueError("weights_init must not be negative, and must sum to 1.")
            given["weights"] = np.maximum(weights, LEAST_WEIGHT)
        if self.means_init is not None:
            given["means"] = (
                rule.finite_array("means_init", self.means_init, (k, d)) + self._preparation.origin
            )
        if self.precisions_init is not None:
            precisions = self._form.taken(
                rule.finite_array("precisions_init", self.precisions_init, self._shown_shape(k, d)),
                d,
            )
            matrices = precisions.ndim == 3
            if (np.linalg.eigvalsh(precisions) if matrices else precisions).min() <= 0:
                raise ValueError("precisions_init must be positive definite.")
            given["covariances"] = family.nearest(
                np.linalg.inv(precisions) if matrices else 1 / precisions
            )
        return given

    @property
    def _form(self) -> Diagonal:
        return COVARIANCES[self.covariance_type]

    def _shown_shape(self, k: int, d: int) -> tuple[int, ...]:
        return self._form.shown(np.broadcast_to(0, self._form.shape(k, d))).shape

    @property
    def _gaussians(self) -> Gaussians:
        covariances = self._form.taken(self.covariances_, self.means_.shape[1])
        return Gaussians(self.weights_, self.means_ + self._preparation.origin, covariances)

    def _n_parameters(self) -> int:
        return free_parameters(self.covariance_type, *self.means_.shape)

    def _outputs(self) -> dict[str, Output]:
        model = self._gaussians
        return {
            "labels": Output(partial(likeliest, model), dtype=np.int32),
            "probability": Output(partial(model.posterior, partial(np.max, axis=1))),
            "probabilities": Output(partial(model.posterior, np.asarray), (len(model.means),)),
            "log_density": Output(partial(_log_density, model, self._preparation.log_volume)),
        }


def likeliest(model: Gaussians, block: Block) -> Array:
    return model.posterior(lambda shares: shares.argmax(axis=1), block)


def _log_density(model: Gaussians, log_volume: float, block: Block) -> Array:
    return model.posterior(None, block) - log_volume
