"""Models as Zarr groups, without pickle."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import distcluster
from distcluster.base.em import History
from distcluster.engine.runtime import Runtime
from distcluster.engine.views import as_dask
from distcluster.io.files import reaching, redact
from distcluster.io.source import open_dataset
from distcluster.storage.claim import Claim, run_name
from distcluster.storage.record import write_record
from distcluster.storage.result import Result
from distcluster.storage.rows import MemoryRows, Rows
from distcluster.storage.store import Store

ROW_RESULTS = ("labels_", "embedding_", "eigenvectors_", "groups_")
OF_THE_RUN = ("work_dir", "memory_limit", "verbose")  # A path here could even hold a password.


def saved_parameters(model: BaseEstimator) -> dict[str, Any]:
    parameters = {k: v for k, v in model.get_params().items() if k not in OF_THE_RUN}
    for name, value in parameters.items():
        if callable(value):
            raise ValueError(f"A model whose {name} is a function cannot be saved without pickle.")
        if isinstance(value, np.random.RandomState | np.random.Generator):
            parameters[name] = model.seed_
        elif isinstance(value, os.PathLike):
            parameters[name] = os.fspath(value)
        elif hasattr(value, "__array__") and np.ndim(value):
            parameters[name] = np.asarray(value)
    return parameters


def model_record(model: BaseEstimator) -> dict[str, Any]:
    """All that `load` needs, but the results with a row per sample."""
    history = model.history_  # First, since this may be what has the centres found.
    fitted = {k: v for k, v in vars(model).items() if k.endswith("_") and k not in ROW_RESULTS}
    return {
        "estimator": next(
            x.__name__ for x in type(model).__mro__ if x.__name__ in distcluster.__all__
        ),
        "version": distcluster.__version__,
        "parameters": saved_parameters(model),
        "fitted": {**fitted, "history_": list(history)},
        "reseeded": history.reseeded,
        "state": model._state(),
    }


def save(model: BaseEstimator, path: str | os.PathLike[str], overwrite: bool) -> None:
    check_is_fitted(model)
    folder, described = Result(Store(path)), model_record(model)
    results = {x: getattr(model, f"{x}_") for x in model._saved_rows if hasattr(model, f"{x}_")}
    if folder.is_foreign():
        raise FileExistsError(
            f"{folder.store.url} is not empty and is no saved model. Save elsewhere."
        )
    folder.require_room(["model", *results])
    with folder.working(Claim(folder.work, run_name())) as resumed:
        try:
            _require_free(folder, overwrite)
            with model._runtime() as runtime, folder.replacing() as draft:
                rows = {name: flat_rows(runtime, name, result) for name, result in results.items()}
                in_memory = all(isinstance(x, MemoryRows) for x in rows.values())
                fields = {**rows, "model": described, "in_memory": in_memory}
                write_record(draft, fields, runtime.copy)
        except BaseException:
            folder.abandon(resumed)
            raise


def _require_free(folder: Result, overwrite: bool) -> None:
    url = folder.store.url
    if not folder.is_occupied():
        if folder.stages():
            raise FileExistsError(f"{url} holds an unfinished run. Save elsewhere.")
    elif not overwrite:
        raise FileExistsError(f"{url} holds a model. To replace it, use overwrite=True.")


def flat_rows(runtime: Runtime, name: str, result: Any) -> Rows:
    values = result.data if hasattr(result, "dims") else result
    values = values.reshape(-1, 1 if name == "labels" else values.shape[-1])
    if isinstance(values, np.ndarray):
        return MemoryRows(values[:, 0] if name == "labels" else values)
    rows = open_dataset(values, runtime).rows
    return rows.map(np.ravel, tail=()) if name == "labels" else rows


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` or the `distcluster` command wrote.

    No code is run from the files. Large results, and the training rows that a spectral model
    predicts from, stay in the store and are read from it when they are needed. If the store
    has been overwritten or removed by then, reading them raises an `OSError` that says so.
    """
    record = read_run(path)
    model = restored(record["model"])
    for name in {*model._saved_rows, "embedding"} & set(record):
        rows = record[name]
        setattr(
            model,
            f"{name}_",
            rows.whole().copy() if record.get("in_memory") else as_dask(name, rows),
        )
    return model


def read_run(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the record of a finished run or a saved model."""
    store, name = Store(path), redact(os.fspath(path))
    with reaching(name):
        if "model" in (record := Result(store).read() or {}):
            return record
        if not store.exists():
            raise FileNotFoundError(name)
        if "work" in store.names():
            raise ValueError(f"{name} has not finished. Run the command that began it again.")
    raise ValueError(f"{name} is not a distcluster model or run.")


def restored(record: Mapping[str, Any]) -> Any:
    if record["estimator"] not in filter(lambda name: name[0].isupper(), distcluster.__all__):
        raise ValueError(f"This distcluster has no estimator {record['estimator']!r}.")
    model = getattr(distcluster, record["estimator"])(**record["parameters"])
    model.__dict__.update(
        record["fitted"], history_=History(record["fitted"]["history_"], record["reseeded"])
    )
    model._restore(record["state"])
    return model
