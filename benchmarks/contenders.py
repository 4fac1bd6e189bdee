"""Turns estimators into contenders. Each is imported only in the process that times it."""

from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from benchmarks import machine
from benchmarks.case import Contender, Problem

SKLEARN = "scikit-learn"


def estimator(
    name: str,
    path: str,
    given: Callable[[Problem], dict[str, Any]] = lambda problem: {},
    feed: Callable[[Problem], Any] = lambda problem: problem.X,
    load: Callable[[Any], Any] = lambda X: X,
    **parameters: Any,
) -> Contender:
    """Time `fit` of the class at `path` ("module:Class"), whose first parameter is k.

    `given` adds parameters that depend on the problem, and `feed` puts the input in the form
    that the estimator takes. Neither is timed, but `load`, which does the same, is.
    """

    def prepare(problem: Problem) -> Callable[[], Any]:
        cls, X = resolve_name(path), feed(problem)
        settings = {"random_state": problem.seed, **parameters, **given(problem)}
        weights = {} if problem.weights is None else {"sample_weight": problem.weights}
        return lambda: settled(cls(problem.k, **settings).fit(load(X), **weights))

    return Contender(name, prepare, needs=(path.partition(":")[0].partition(".")[0],))


def ours(cls: str, **options: Any) -> Contender:
    return replace(estimator("distcluster", f"distcluster:{cls}", **options), role="ours")


def dask_ml(cls: str, **options: Any) -> Contender:
    peer = estimator("dask-ml", f"dask_ml.cluster:{cls}", feed=_chunked, **options)
    return slow(peer)


def sklearn_spectral(solver: str, **parameters: Any) -> Contender:
    path = "sklearn.cluster:SpectralClustering"
    peer = estimator(f"{SKLEARN}-{solver}", path, eigen_solver=solver, n_jobs=-1, **parameters)
    return replace(peer, needs=(*peer.needs, "pyamg")) if solver == "amg" else peer


def read_whole(path: str) -> np.ndarray:
    """Load a file as quickly as a user of an in-memory library can."""
    if path.endswith(".zarr"):
        import zarr

        return zarr.open_array(path, mode="r")[:]
    import pyarrow.csv
    import pyarrow.parquet

    table = (pyarrow.csv.read_csv if path.endswith(".csv") else pyarrow.parquet.read_table)(path)
    if table.num_columns == 1:
        values = table[0].combine_chunks().flatten().to_numpy()
        return values.astype(np.float32).reshape(len(table), -1)
    return table.combine_chunks().to_batches()[0].to_tensor().to_numpy()


def unit_length(X: Any) -> Any:
    """How a library without a cosine metric is given one."""
    from sklearn.preprocessing import normalize

    return normalize(X)


def plain_read(pattern: str) -> Contender:
    """Time reading the files of the folders that match `pattern` in the problem's own."""

    def prepare(problem: Problem) -> Callable[[], Any]:
        if not (files := machine.files_under(*problem.folder.glob(pattern))):
            raise FileNotFoundError(f"nothing to read under {pattern}")
        return lambda: machine.read_plainly(files)

    return Contender("plain-read", prepare, role="shown")


def slow(contender: Contender) -> Contender:
    return replace(contender, slow=True)


def opt_in(contender: Contender) -> Contender:
    return replace(contender, slow=True, opt_in=True)


def shown(contender: Contender) -> Contender:
    return replace(contender, role="shown")


def _chunked(problem: Problem) -> Any:
    import dask.array as da

    # One chunk a core is what dask-ml itself makes of a NumPy array.
    return da.from_array(problem.X, chunks=(-(-len(problem.X) // machine.cores()), -1)).persist()


def settled(model: Any) -> Any:
    """Touch lazy labels, so that work put off until they are read is on the clock too."""
    if hasattr(labels := getattr(model, "labels_", None), "compute"):
        labels.max().compute()
    return model
