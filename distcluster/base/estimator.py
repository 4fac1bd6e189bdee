"""What all estimators share: the run of a fit, results for new rows, and saving."""

import contextlib
import json
import os
import pkgutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from distcluster.arrays import Array, Block, is_a
from distcluster.base import docstrings, parameters, saving
from distcluster.base.choice import Choice
from distcluster.base.inputs import (
    Prepared,
    gaps_of,
    places_of,
    prepare,
    require_enough,
    require_rows,
    weights_of,
)
from distcluster.base.missing import (
    MissingValuesError,
    Places,
    apply_where_complete,
    filled,
    policy,
)
from distcluster.base.preparation import Preparation
from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.dask_input import map_rows
from distcluster.io.blocks import plain
from distcluster.io.dataset import Dataset
from distcluster.io.options import Encoding
from distcluster.io.source import PACKAGE, open_dataset
from distcluster.simd.casts import widen, working_type
from distcluster.simd.columns import all_finite
from distcluster.storage.rows import Grid, Rows, places, slice_rows, stack

FEW_VALUES = 4096  # So few take less time than setting up a pass would.


class Output(NamedTuple):
    """Something that a model says about each prepared row."""

    function: Callable[[Block], Array]
    tail: tuple[int, ...] = ()
    dtype: Any = np.float64
    """None for that of the rows."""
    raw: bool = False
    """Whether it takes all rows as they are instead, whatever they lack."""


class Estimator(BaseEstimator):  # type: ignore[misc]
    _rules: ClassVar[Mapping[str, parameters.Rule]]
    _saved_rows: ClassVar[tuple[str, ...]] = ("labels",)
    _encoding: Encoding | None = None
    _streaming = False
    """Whether the fit in progress is that of one batch among others."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__doc__ = cls.__doc__ and docstrings.fill(cls.__doc__)

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store the arguments of `__init__` as they are, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    if TYPE_CHECKING:

        def __getattr__(self, parameter: str) -> Any: ...

    def _fit_rows(self, runtime: Runtime, dataset: Dataset, sample_weight: Any) -> dict[str, Rows]:
        """Set the fitted attributes but those with a row per sample, and return those."""
        raise NotImplementedError

    def _outputs(self) -> dict[str, Output]:
        raise NotImplementedError

    def _model_bytes(self, k: int, d: int) -> int:
        """The copies of the parameters that the client and a task hold at once."""
        return 0

    def _runtime(self, fitting: bool = False) -> Runtime:
        parameters.check(self, self._rules)
        return Runtime(
            self.work_dir if fitting else None, self.memory_limit, fitting and self.verbose
        )

    def _predecessor(self) -> Estimator | None:
        """The fitted model that the next fit carries on from, in its columns and its units."""
        return None

    def _open_to_fit(self, runtime: Runtime, X: Any) -> Dataset:
        earlier = self._predecessor()
        return earlier._open(runtime, X) if earlier else open_dataset(X, runtime)

    def _fit(self, X: Any, sample_weight: Any = None) -> Self:
        with self._fitting(X, sample_weight):
            return self

    def _fit_batch(self, X: Any, sample_weight: Any) -> Self:
        self._streaming = True
        try:
            return self._fit(X, sample_weight)
        finally:
            del self._streaming

    @contextlib.contextmanager
    def _fitting(self, X: Any, sample_weight: Any) -> Iterator[tuple[Runtime, Dataset]]:
        """Fit, and keep the input open."""
        with self._runtime(fitting=True) as runtime:
            dataset = self._open_to_fit(runtime, X)
            if dataset.row_chunks is None:
                runtime.allow_more_memory()
            for name, rows in self._fit_dataset(runtime, dataset, sample_weight).items():
                setattr(self, f"{name}_", dataset.present(name, rows, runtime))
            for note in self.notes_:
                runtime.progress.note(note)
            yield runtime, dataset

    def _fit_dataset(
        self, runtime: Runtime, dataset: Dataset, sample_weight: Any = None
    ) -> dict[str, Rows]:
        """Fit within a runtime. If that fails, the estimator is left as it was."""
        before, earlier = self.__dict__.copy(), self._predecessor()
        # NumPy's small integers would overflow in the arithmetic on sizes.
        given = {name: getattr(self, name) for name in (*parameters.SHARED, *self._rules)}
        scalars = {name: value for name, value in given.items() if isinstance(value, np.generic)}
        self.__dict__.update({name: value.item() for name, value in scalars.items()})
        try:
            self.seed_ = parameters.seed_from(self.random_state)
            if self.random_state is None:
                self.seed_ = runtime.remembered("seed", self.seed_)
            self.notes_ = list(dataset.notes)
            self._preparation: Preparation = earlier._preparation if earlier else Preparation()
            self._earlier = earlier
            results = self._fit_rows(runtime, dataset, sample_weight)
        except BaseException:
            self.__dict__ = before
            raise
        self.__dict__.update(scalars)
        del self._earlier
        self.n_features_in_ = dataset.n_samples if dataset.edges else dataset.rows.shape[1]
        self._encoding = earlier._encoding if earlier else dataset.encoding
        if earlier is not self:
            self.__dict__.pop("feature_names_in_", None)
        if dataset.feature_names is not None:
            self.feature_names_in_ = np.array(dataset.feature_names, object)
        return results

    def _prepare(
        self, runtime: Runtime, dataset: Dataset, sample_weight: Any = None, briefly: bool = False
    ) -> Prepared:
        kept = self._preparation if self._earlier else None
        prepared = prepare(runtime, dataset, sample_weight, self, kept, briefly)
        self._preparation = prepared.preparation
        self.notes_ += prepared.notes
        return prepared

    def _most(self, count: int | str, name: str, n: int) -> int:
        """The number of clusters that was asked for, or the most that "auto" may consider."""
        most = min(self.max_clusters, max(n - 1, 2)) if count == "auto" else int(count)
        require_enough(n, name, most)
        return int(most)

    def _keep_choice(self, choice: Choice | None) -> None:
        self.selection_ = choice and vars(choice)
        self.notes_ += choice.notes if choice else []

    def _open(self, runtime: Runtime, X: Any) -> Dataset:
        """Open new rows, which must have the columns of the fit."""
        check_is_fitted(self)
        dataset = open_dataset(X, runtime, getattr(self, "feature_names_in_", None), self._encoding)
        require_rows(dataset)
        self._require_columns(dataset.rows.shape[1])
        return dataset

    def _require_columns(self, count: int) -> None:
        if count != self.n_features_in_:
            raise ValueError(
                f"X has {count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _guarded(
        self, output: Output, dtype: Any, known: Places, masked: bool = False
    ) -> Callable[..., Array]:
        complete = self._on_complete(output, dtype)
        if output.raw:
            return partial(_raw, complete)
        return partial(apply_where_complete, complete, policy(self.missing, masked), known)

    def _on_complete(self, output: Output, dtype: Any) -> Callable[[Block], Array]:
        """The output for rows that have no gaps but those that the model can take."""
        if output.raw:
            return output.function
        if self.missing == "impute" and self._preparation.fill is None:
            raise ValueError("missing='impute' needs a model that was fitted with it.")
        fill = self._preparation.fill if self.missing == "impute" else None
        return partial(_prepared, self._preparation, fill, output.function, dtype)

    def _output_rows(self, runtime: Runtime, dataset: Dataset, name: str | Output) -> Rows:
        """An output, or one of `_outputs`, for each row of a dataset. It is computed when read."""
        output, rows = self._outputs()[name] if isinstance(name, str) else name, dataset.rows
        dtype = output.dtype or working_type(rows.dtype)
        guarded = self._guarded(output, dtype, places_of(dataset), dataset.masked)
        empty = [dataset.empty] if dataset.empty else []
        return rows.map(
            guarded, places(rows.grid), *empty, tail=output.tail, dtype=dtype, sparse=False
        )

    def _apply(self, X: Any, name: str, output: Output | None = None) -> Any:
        check_is_fitted(self)
        output = output or self._outputs()[name]
        if is_a(X, "dask.array", "Array") and X.ndim == 2:  # Stay lazy: nothing need be stored.
            self._require_columns(X.shape[1])
            dtype = output.dtype or working_type(X.dtype)
            return map_rows(X, self._guarded(output, dtype, Places()), output.tail, dtype)
        if _is_few_plain_rows(X):
            parameters.check(self, self._rules)
            self._require_columns(X.shape[1])
            return self._on_complete(output, output.dtype or X.dtype)(plain(X, X.dtype))
        with self._runtime() as runtime:
            dataset = self._open(runtime, X)
            for note in dataset.unseen:
                warn(note)
            try:
                return dataset.present(name, self._output_rows(runtime, dataset, output), runtime)
            except MissingValuesError:  # Only one block's are known so far.
                gaps = gaps_of(runtime, dataset)
                assert gaps
                raise places_of(dataset).refusal(gaps) from None

    def _total(self, X: Any, name: str, sample_weight: Any = None) -> tuple[float, float]:
        """The weighted sum of an output over the complete rows, and their weight."""
        with self._runtime() as runtime:
            dataset = self._open(runtime, X)
            rows = self._output_rows(runtime, dataset, name)
            weights = weights_of(runtime, dataset, sample_weight)
            total, weight = runtime.run(name, _sums, rows, *filter(None, [weights]), merge=np.add)
        if not weight:
            raise ValueError("No row is left to score: each has missing values or no weight.")
        return float(total), float(weight)

    def report(self, X: Any) -> Any:
        """Describe the clusters of `X` on one page, which a notebook shows and `save` writes."""
        return pkgutil.resolve_name("distcluster.report:report")(self, X)  # A layer above this.

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the fitted model as a Zarr group, which `distcluster.load` reads.

        Parameters
        ----------
        path : path or URL
        overwrite : bool, default=False
            Whether to replace a model that is already there. Nothing else is ever replaced.
        """
        saving.save(self, path, overwrite)

    def _state(self) -> dict[str, Any]:
        """What must be saved besides the parameters and the public fitted attributes."""
        encoding = self._encoding and json.dumps(self._encoding)
        return {"preparation": vars(self._preparation), "encoding": encoding}

    def _restore(self, state: dict[str, Any]) -> None:
        self._preparation = Preparation(**state["preparation"])
        if encoding := state.get("encoding"):
            self._encoding = Encoding(*json.loads(encoding))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing != "error"
        return tags


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the line of the user's program that called us."""
    warnings.warn(message, category, skip_file_prefixes=(PACKAGE, contextlib.__file__[:-3]))


def _is_few_plain_rows(X: Any) -> bool:
    if type(X) is not np.ndarray and not (sp.issparse(X) and X.format == "csr"):
        return False
    few = X.ndim == 2 and 0 < X.shape[0] <= FEW_VALUES and X.size <= FEW_VALUES
    return few and X.dtype in (np.float32, np.float64) and all_finite(X)


def _prepared(
    preparation: Preparation,
    fill: Array | None,
    function: Callable[[Block], Array],
    dtype: Any,
    block: Block,
) -> Array:
    parts = [block := block if fill is None else filled(fill, block)]
    if preparation.densifies(sp.issparse(block)):  # The whole block may then be far too large.
        parts = [slice_rows(block, span.start, span.stop) for span in Grid.of(*block.shape)]
    return stack([function(preparation(part)).astype(dtype, copy=False) for part in parts])


def _raw(function: Callable[[Block], Array], block: Block, *_: Array) -> Array:
    return function(widen(block))


def _sums(values: Array, weights: Array | None = None) -> Array:
    weights = np.where(np.isnan(values), 0.0, 1.0 if weights is None else weights)
    return np.array([values[weights > 0] @ weights[weights > 0], weights.sum()])
