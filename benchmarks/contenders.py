"""Turns estimators into contenders. Each is imported only in the process that times it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from benchmarks import machine
from benchmarks.case import Contender, Problem

SKLEARN = "scikit-learn"


def estimator(
    name: str,
    path: str,
    given: Callable[[Problem], dict[str, Any]] = lambda problem: {},
    feed: Callable[[Problem], Any] = lambda problem: problem.X,
    **parameters: Any,
) -> Contender:
    """Time `fit` of the class at `path` ("module:Class"), whose first parameter is k.

    `given` adds parameters that depend on the problem, and `feed` puts the input in the form
    that the estimator takes. Neither is timed.
    """

    def prepare(problem: Problem) -> Callable[[], Any]:
        cls, X = resolve_name(path), feed(problem)
        settings = {"random_state": problem.seed, **parameters, **given(problem)}
        return lambda: _settled(cls(problem.k, **settings).fit(X))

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


def _settled(model: Any) -> Any:
    """Touch lazy labels, so that work put off until they are read is on the clock too."""
    if hasattr(labels := getattr(model, "labels_", None), "compute"):
        labels.max().compute()
    return model
