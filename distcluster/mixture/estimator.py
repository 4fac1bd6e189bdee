"""Gaussian mixtures."""

import copy
import math
import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from distcluster.arrays import Array, Block
from distcluster.base import parameters as rule
from distcluster.base.em import History
from distcluster.base.estimator import Estimator, Output, warn
from distcluster.base.inputs import Prepared, require_enough
from distcluster.base.preparation import Preparation
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Dataset
from distcluster.mixture.choosing import OUTLIER_SHARE
from distcluster.mixture.covariances import COVARIANCES, Diagonal, form_of
from distcluster.mixture.em import EM, model_bytes
from distcluster.mixture.family import FLOOR, Family, free_parameters
from distcluster.mixture.fitting import mixture
from distcluster.mixture.given import checked_mixture
from distcluster.mixture.kernels.gaussians import Gaussians
from distcluster.mixture.outset import outset
from distcluster.mixture.streaming import carried_on
from distcluster.mixture.views import bounding_box, widest
from distcluster.simd.frame import dense
from distcluster.storage.rows import Rows

MATRICES = "covariances_", "precisions_", "precisions_cholesky_"

_FACTORIZED: WeakKeyDictionary[Any, tuple[tuple[Any, ...], Gaussians]] = WeakKeyDictionary()


class GaussianMixture(DensityMixin, Estimator):  # type: ignore[misc]
    """A mixture of Gaussians, fitted by map-reduce EM.

    A fit takes one pass to check the rows, two or three to start and one for each iteration.
    Nothing of size n × k is kept: each task holds a few copies of the covariances. With hundreds
    of components, an iteration tries only a few of them for each row. Results for rows, such as
    `score` and `predict_proba`, always use all.

    Parameters
    ----------
    n_components : int or "auto", default=1
        "auto" takes the number with the least BIC on a sample.
    max_clusters : int, default=20
        The most that "auto" considers.
    covariance_type : {"full", "tied", "diag", "spherical", "lowrank", "auto"}, default="full"
        "lowrank" is a matrix of low rank plus a diagonal, for hundreds of columns and more.
        "auto" takes the type with the least BIC on a sample.
    rank : int, optional
        For "lowrank". By default 16, or a quarter of the columns if that is less.
    noise : bool, default=False
        Add a uniform component over the rows' bounding box. Its rows get the label -1, and do not
        pull on the others.
    tol : float, default=1e-3
        Stop when the mean log-likelihood changes by less than this.
    reg_covar : float or "auto", default="auto"
        "auto" keeps each covariance above a floor of 1e-6 times each column's squared scale (1e-3
        for "lowrank"), so that units do not matter and the likelihood never falls. A number is
        added to the diagonal, as in scikit-learn.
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
    covariance_type_ : str
    covariance_scores_ : dict or None
        The least BIC of each type that "auto" tried.
    {selection}
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : ndarray of float64
        Shaped as in scikit-learn. For "lowrank" the last three are whole matrices, which are made
        when they are asked for.
    loadings_, uniquenesses_ : ndarray (k, d, rank) and (k, d)
        Only for "lowrank", whose covariances are `loadings @ loadings.T + diag(uniquenesses)`.
    noise_weight_ : float
        What `weights_` leave of 1.
    noise_box_ : ndarray (2, d) or None
        The corners of the box. The noise has the same density outside it.
    history_, lower_bounds_ : list of float
        The mean log-likelihood at each E-step, or with hundreds of components a lower bound.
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
        "covariance_type": rule.one_of(*COVARIANCES, "auto"),
        "rank": rule.NONE | rule.COUNT,
        "noise": rule.BOOLEAN,
        "missing": rule.one_of("error", "skip", "impute", "marginalize"),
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
    _weight: float | None = None
    _floor: Array | None = None

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        max_clusters: int = 20,
        covariance_type: str = "full",
        rank: int | None = None,
        noise: bool = False,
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

    @classmethod
    def from_parameters(
        cls,
        weights: Any,
        means: Any,
        covariances: Any,
        *,
        covariance_type: str | None = None,
        loadings: Any = None,
        **options: Any,
    ) -> Self:
        """Make a fitted model from weights (k,), means (k, d) and covariances.

        Those have one of scikit-learn's shapes, which shows their type unless k equals d. With
        `loadings` (k, d, rank), they are the diagonals (k, d) to add to a low rank. Any `options`,
        such as `missing`, are the estimator's own.
        """
        if fitted := [name for name in ("standardize", "pca", "noise") if options.get(name)]:
            raise ValueError(f"{fitted[0]} is fitted to rows, so from_parameters cannot take it.")
        kind, given = checked_mixture(weights, means, covariances, covariance_type, loadings)
        rank = None if given.loadings is None else given.loadings.shape[2]
        model = cls(len(given.means), covariance_type=kind, rank=rank, **options)
        rule.check(model, cls._rules)
        model._preparation, model.n_features_in_ = Preparation(), given.means.shape[1]
        model.seed_, model.notes_ = rule.seed_from(model.random_state), []
        model.selection_, model.covariance_scores_, model.n_passes_ = None, None, 0
        model._keep(kind, given, [], True)
        return model

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture to `X`, which is anything that `distcluster.read` takes."""
        return self._fit(X, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch, which is anything that `fit` takes.

        The first is fitted as by `fit`, and settles all that is "auto", `standardize` and `pca`.
        Later ones may be of any size, and each row counts alike. Parameters that were given count
        as much as the first batch that follows them.
        """
        return self._fit_batch(X, sample_weight)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the likeliest component of each row."""
        with self._fitting(X, sample_weight) as (runtime, dataset):
            labels = runtime.materialize(self._output_rows(runtime, dataset, "labels"))
            return dataset.present("labels", labels, runtime)

    def predict(self, X: Any) -> Any:
        """Return the likeliest component of each row."""
        return self._apply(X, "labels")

    def predict_proba(self, X: Any) -> Any:
        """Return the probability (n, k) that each row came from each component.

        With `noise`, one more column comes last.
        """
        return self._apply(X, "probabilities")

    def impute(self, X: Any) -> Any:
        """Return the rows (n, d), with each missing value's mean given the rest of its row."""
        check_is_fitted(self)
        if self._preparation.components is not None:
            raise ValueError("impute needs a model that was fitted without pca.")
        filled = partial(_imputed, self._preparation, self._gaussians)
        return self._apply(X, "imputed", Output(filled, (self.n_features_in_,), None, raw=True))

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
        sizes = rng.multinomial(n_samples, np.r_[[model.noise] * bool(model.noise), self.weights_])
        labels = np.repeat(np.arange(len(sizes)) - bool(model.noise), sizes)
        return self._preparation.undone(model.draw(labels, rng)), labels

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in MATRICES or "loadings_" not in vars(self):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            whole = self.loadings_ @ self.loadings_.mT
            np.einsum("kii->ki", whole)[:] += self.uniquenesses_
            if name == "covariances_":
                return whole
            return _matrices(Gaussians(self.weights_, self.means_, whole))[MATRICES.index(name)]

    def _fit_rows(self, runtime: Runtime, dataset: Dataset, sample_weight: Any) -> dict[str, Rows]:
        later, d = self._streaming and self._earlier, self.pca or dataset.rows.width
        k = self.n_components_ if later else self._count(dataset.n_samples)
        self._require_sense(d)
        if self._earlier:
            self._require_same_form()
        runtime.budget.require(
            self._model_bytes(k, d),
            f"{k:,} {self.covariance_type} covariances of {d:,} columns",
            "Use covariance_type='lowrank' or 'diag', keep fewer columns with pca",
        )
        prepared = self._prepare(runtime, dataset, sample_weight)
        data, volume = prepared.data, prepared.preparation.log_volume
        if not later:
            k = self._count(data.rows.shape[0])
            require_enough(data.rows.shape[0], "the least for a covariance", 2)
        family, weight = self._family(runtime, prepared), prepared.seen.columns.weight
        if later:
            past, before = family.member(self._gaussians), self._weight or weight
            starts, weight = (
                [carried_on(runtime, data, past, before, family, self.tol)],
                weight + before,
            )
        elif self._earlier:
            previous = self.history_[-1] + volume if self.history_ else None
            starts = [EM(family.member(self._gaussians), family, self.tol, previous)]
        else:
            family, models, choice, self.covariance_scores_ = outset(
                runtime, prepared, self, family, k, self._streaming
            )
            self._keep_choice(choice)
            starts = [EM(x, family, self.tol) for x in models]
        found = mixture(runtime, data, starts, self.max_iter)

        history = [bound - volume for bound in found.history]
        self._keep(family.kind, Gaussians(**found.model), history, found.converged)
        self._weight, self._floor = float(weight), family.floor
        self.n_passes_ = runtime.passes[id(data.rows)]
        if self.max_iter and not found.converged:
            message = f"EM did not converge in {self.max_iter} iterations. Raise max_iter or tol."
            warn(message, ConvergenceWarning)
        if self.max_iter and self.reg_covar == "auto" and not later:
            self._check_rank(prepared.seen.counted)
        return {}

    def _count(self, n: int) -> int:
        return self._most(self.n_components, "n_components", n)

    def _keep(self, kind: str, model: Gaussians, history: list[float], converged: bool) -> None:
        origin, self.covariance_type_ = self._preparation.origin, kind
        self.weights_, self.noise_weight_ = model.weights * (1 - model.noise), model.noise
        self.noise_box_ = None if model.box is None else model.box - origin
        self.means_, self.n_components_ = model.means - origin, len(model.means)
        for name in (*MATRICES, "loadings_", "uniquenesses_"):
            self.__dict__.pop(name, None)
        if model.loadings is None:
            self.__dict__.update(
                zip(MATRICES, map(self._form.shown, _matrices(model)), strict=True)
            )
        else:
            self.loadings_, self.uniquenesses_ = model.loadings, model.covariances
        self.lower_bounds_, self.history_ = history, History(history)
        self.lower_bound_ = history[-1] if history else -math.inf
        self.n_iter_, self.converged_ = len(history), converged

    def _predecessor(self) -> Estimator | None:
        return self if (self.warm_start or self._streaming) and hasattr(self, "means_") else None

    def _require_sense(self, d: int) -> None:
        if self.missing == "marginalize" and self.pca:
            raise ValueError(
                "A row with holes has no principal components, so missing='marginalize' cannot go "
                "with pca. Use covariance_type='lowrank' instead of pca."
            )
        if self.covariance_type in ("lowrank", "auto") and self.rank and self.rank > d:
            raise ValueError(f"rank={self.rank} is more than the {d:,} columns.")
        given = [
            x for x in ("weights", "means", "precisions") if getattr(self, f"{x}_init") is not None
        ]
        if given and self.n_components == "auto":
            raise ValueError("n_components='auto' finds its own start, so none can be given.")
        if "precisions" in given and self.covariance_type in ("lowrank", "auto"):
            raise ValueError(
                f"covariance_type={self.covariance_type!r} takes no precisions_init. To start from "
                "known parameters, use from_parameters with warm_start=True."
            )

    def _require_same_form(self) -> None:
        kept, (count, d) = self._preparation, self.means_.shape
        if (
            self.covariance_type not in ("auto", self.covariance_type_)
            or (self._form.rank and self.rank not in (None, self._form.rank))
            or self.n_components not in ("auto", count)
            or self.standardize != (kept.scale is not None)
            or self.pca != (None if kept.components is None else d)
        ):
            raise ValueError(
                f"{'partial_fit' if self._streaming else 'warm_start'} needs the same "
                "n_components, covariance_type, rank, standardize and pca."
            )

    def _check_rank(self, n: int) -> None:
        """Say if covariances rest on too few rows, and so are singular."""
        (k, d), kind, sizes = self.means_.shape, self.covariance_type_, n * self.weights_
        if not (thin := (self._form.spare_rows(sizes, d) < 0.5) & (sizes > 0.5)).any():
            return
        advice = "a lower rank" if self._form.rank else "covariance_type='lowrank' or 'diag'"
        message = (
            f"{thin.sum()} of the {k} components have too few rows for a {kind} covariance of "
            f"{d:,} columns, so new rows will seem unlikely under them. Use {advice}, keep fewer "
            "columns with pca, or ask for fewer components."
        )
        if self.weights_[thin].sum() > OUTLIER_SHARE:
            warn(message)
        else:
            self.notes_.append(message)

    def _model_bytes(self, k: int, d: int) -> int:
        kind = "diag" if self.covariance_type == "auto" else self.covariance_type
        family = Family(kind, np.empty(d), rank=self.rank, holes=self.missing == "marginalize")
        return int(self.n_init) * model_bytes(family, k)

    def _family(self, runtime: Runtime, prepared: Prepared) -> Family:
        ridge = None if self.reg_covar == "auto" else float(self.reg_covar)
        family = Family.of(self.covariance_type, prepared.seen, ridge)
        family, box = replace(family, rank=self.rank, holes=prepared.holes), None
        if self._earlier:
            family = replace(family, kind=self.covariance_type_, rank=self._form.rank or None)
        if later := self._streaming and self._earlier:  # One batch may say little of the scales.
            usual = FLOOR * self._gaussians.variances.mean(axis=0)
            floor = self._floor if self._floor is not None else np.minimum(family.floor, usual)
            family, box = replace(family, floor=floor), self._gaussians.box
        if not self.noise:
            return family
        own = bounding_box(runtime, prepared.data, prepared.seen, family.floor)
        return replace(family, box=widest(box, own) if later and box is not None else own)

    @property
    def _form(self) -> Diagonal:
        rank = self.loadings_.shape[2] if hasattr(self, "loadings_") else None
        return form_of(self.covariance_type_, rank, self.means_.shape[1])

    @property
    def _gaussians(self) -> Gaussians:
        origin, loadings = self._preparation.origin, getattr(self, "loadings_", None)
        spreads = self.covariances_ if loadings is None else self.uniquenesses_
        fields: tuple[Any, ...] = (
            self.weights_ / self.weights_.sum() if self.noise_weight_ else self.weights_,
            self.means_ + origin,
            self._form.taken(spreads, self.means_.shape[1]),
            loadings,
            self.noise_weight_,
            None if self.noise_box_ is None else self.noise_box_ + origin,
        )
        # Factorising takes longer than a few rows do, but users may have changed the attributes.
        kept = _FACTORIZED.get(self)
        if kept is None or not all(map(np.array_equal, kept[0], fields, strict=True)):
            kept = _FACTORIZED[self] = (fields := copy.deepcopy(fields)), Gaussians(*fields)
        return kept[1]

    def _n_parameters(self) -> int:
        k, d = self.means_.shape
        return free_parameters(self._form, k, d, bool(self.noise_weight_))

    def _state(self) -> dict[str, Any]:
        return {**super()._state(), "weight": self._weight, "floor": self._floor}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._weight, self._floor = state.get("weight"), state.get("floor")
        # The first stored models have none of these.
        plain = {"covariance_scores_": None, "noise_weight_": 0.0, "noise_box_": None}
        self.__dict__ = {**plain, "covariance_type_": self.covariance_type, **vars(self)}

    def _outputs(self) -> dict[str, Output]:
        model = self._gaussians
        columns = len(model.means) + bool(model.noise)
        return {
            "labels": Output(model.likeliest, dtype=np.int32),
            "probability": Output(partial(model.posterior, partial(np.max, axis=1))),
            "probabilities": Output(partial(model.posterior, np.asarray), (columns,)),
            "log_density": Output(partial(_log_density, model, self._preparation.log_volume)),
        }


def _matrices(model: Gaussians) -> tuple[Array, Array, Array]:
    factors = model.factors
    return model.covariances, factors @ factors.mT if model.matrices else factors**2, factors


def _imputed(preparation: Preparation, model: Gaussians, block: Block) -> Array:
    X = dense(block)
    return np.where(np.isfinite(X), X, preparation.undone(model.filled(preparation(X)))).astype(
        X.dtype
    )


def _log_density(model: Gaussians, log_volume: float, block: Block) -> Array:
    return model.posterior(None, block) - log_volume
