"""Public data sets, and ways to alter any input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import Input, Problem, Settings, Unavailable

TINY_K = 512  # A warm-up with so many clusters runs all the code that one with more would.


def tiny_rows(k: int) -> int:
    return max(1000, 8 * min(k, TINY_K))


def adjacency(source: np.ndarray, target: np.ndarray, nodes: int) -> Any:
    """Return the symmetric 0/1 matrix, with the 32-bit indices that scikit-learn insists on."""
    import scipy.sparse as sp

    ends = np.array([np.r_[source, target], np.r_[target, source]], np.int32)
    return sp.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(nodes, nodes)).sign()


@dataclass(frozen=True)
class Public(Input):
    """The .npz files that match `pattern`, each with `y` and either `X` or `edges`."""

    pattern: str
    k: int | None = None
    """By default, the number of classes."""
    alter: Callable[[Problem], Problem] = lambda problem: problem

    def check(self, settings: Settings) -> None:
        if not self._files(settings):
            raise Unavailable(f"needs {self.pattern}.npz under --data")

    def problems(self, settings: Settings) -> list[Problem]:
        return [self.alter(self._load(path)) for path in self._files(settings)]

    def tiny(self, settings: Settings) -> Problem:
        whole = self._load(self._files(settings)[0])
        if isinstance(whole.X, np.ndarray):  # A sample of a graph's nodes would have few edges.
            whole = _take(whole, _shuffled(whole)[: tiny_rows(whole.k)])
        return self.alter(whole)

    def _files(self, settings: Settings) -> list[Path]:
        return sorted(settings.data.glob(f"{self.pattern}.npz")) if settings.data else []

    def _load(self, path: Path) -> Problem:
        with np.load(path) as file:
            y = file["y"]
            if "edges" in file:
                X = adjacency(*file["edges"].T, len(y))
            else:
                X = file["X"]
                X = np.ascontiguousarray(X, np.result_type(X, np.float32))
        return Problem(X, self.k or len(np.unique(y[y >= 0])), y)


@dataclass(frozen=True)
class Embeddings(Input):
    """The first rows of a .npy file, or of a .npz file's `X`, in their own type."""

    name: str
    k: int
    rows: int | None = None

    def check(self, settings: Settings) -> None:
        if not (settings.data and (settings.data / self.name).exists()):
            raise Unavailable(f"needs {self.name} under --data")

    def problems(self, settings: Settings) -> list[Problem]:
        file = np.load(settings.data / self.name, mmap_mode="r")
        y = None if isinstance(file, np.ndarray) else file["y"][: self.rows]
        return [Problem(self._first(settings, self.rows), self.k, y)]

    def tiny(self, settings: Settings) -> Problem:
        return Problem(self._first(settings, 40 * TINY_K), min(self.k, 4 * TINY_K))

    def _first(self, settings: Settings, rows: int | None) -> np.ndarray:
        file = np.load(settings.data / self.name, mmap_mode="r")
        return np.array((file if isinstance(file, np.ndarray) else file["X"])[:rows])


def halved(problem: Problem) -> Problem:
    fitted, held_out = (_take(problem, rows) for rows in np.array_split(_shuffled(problem), 2))
    return replace(fitted, held_out=held_out)


def times(factor: float) -> Callable[[Problem], Problem]:
    return lambda problem: replace(problem, X=problem.X * factor)


def in_float64(problem: Problem) -> Problem:
    return replace(problem, X=problem.X.astype(np.float64))


def weighted(problem: Problem) -> Problem:
    return replace(problem, weights=np.random.default_rng(0).lognormal(size=len(problem.y)))


def _shuffled(problem: Problem) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(problem.y))


def _take(problem: Problem, rows: np.ndarray) -> Problem:
    return replace(problem, X=problem.X[rows], y=problem.y[rows])


def first_rows(problem: Problem, rows: int) -> Any:
    """Return the start of the rows, which for generated data is a fair sample."""
    if not isinstance(problem.X, str):
        return problem.X[:rows]
    if (copy := problem.folder / "X.npy").exists():
        return np.load(copy, mmap_mode="r")[:rows]
    import zarr

    return zarr.open_array(problem.X, mode="r")[:rows]
