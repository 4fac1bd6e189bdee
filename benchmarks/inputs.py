"""Inputs: public files, and generated data in the form that a case hands to its contenders."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import xxhash

from benchmarks import generators
from benchmarks.case import Input, Problem, Settings, Unavailable
from benchmarks.generators import Blobs, PlantedPartition, Rings

KEEP_BYTES = 1e9
CHUNK_BYTES = 32 << 20


def tiny_rows(k: int) -> int:
    return max(1000, 8 * k)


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


def halved(problem: Problem) -> Problem:
    fitted, held_out = (_take(problem, rows) for rows in np.array_split(_shuffled(problem), 2))
    return replace(fitted, held_out=held_out)


def times(factor: float) -> Callable[[Problem], Problem]:
    return lambda problem: replace(problem, X=problem.X * factor)


def _shuffled(problem: Problem) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(problem.y))


def _take(problem: Problem, rows: np.ndarray) -> Problem:
    return replace(problem, X=problem.X[rows], y=problem.y[rows])


@dataclass(frozen=True)
class Generated(Input):
    """Data that is written once under the scratch folder. A subclass is one file format."""

    recipe: Any
    rows: int
    work_bytes: Callable[[int], float] = lambda rows: 0
    """Disk that a contender needs beside the input, given the number of rows."""

    def size(self, rows: int) -> float:
        """Estimate the bytes that `write` takes."""
        raise NotImplementedError

    def write(self, folder: Path, rows: int) -> None:
        """Write the data, and its labels as y.npy."""
        raise NotImplementedError

    def open(self, folder: Path) -> Problem:
        raise NotImplementedError

    def check(self, settings: Settings) -> None:
        rows = self._rows(settings)
        to_write = 0 if self._folder(settings, rows).exists() else self.size(rows)
        needed = 1.1 * (to_write + self.work_bytes(rows))
        if needed > (free := shutil.disk_usage(settings.scratch).free):
            raise Unavailable(f"needs {needed / 1e9:.1f} GB in --scratch, has {free / 1e9:.1f}")

    def build(self, settings: Settings) -> None:
        for rows in (tiny_rows(self.recipe.k), self._rows(settings)):
            if not (folder := self._folder(settings, rows)).exists():
                draft = Path(mkdtemp())  # So that an interrupted build is never taken for whole.
                self.write(draft, rows)
                shutil.move(draft, folder)

    def problems(self, settings: Settings) -> list[Problem]:
        return [self.open(self._folder(settings, self._rows(settings)))]

    def tiny(self, settings: Settings) -> Problem:
        return self.open(self._folder(settings, tiny_rows(self.recipe.k)))

    def discard(self, settings: Settings) -> None:
        if self.size(rows := self._rows(settings)) > KEEP_BYTES:
            shutil.rmtree(self._folder(settings, rows), ignore_errors=True)

    def _problem(self, X: Any, folder: Path, on_disk: bool = False) -> Problem:
        y = np.load(folder / "y.npy", mmap_mode="r")  # Not resident until it is scored.
        return Problem(X, self.recipe.k, y, folder=folder if on_disk else None)

    def _rows(self, settings: Settings) -> int:
        return max(round(self.rows * settings.scale), tiny_rows(self.recipe.k))

    def _folder(self, settings: Settings, rows: int) -> Path:
        # The code is part of the key, so that editing a generator cannot leave stale data in use.
        code = Path(generators.__file__).read_bytes() + Path(__file__).read_bytes()
        key = xxhash.xxh32_hexdigest(repr(self.recipe).encode() + code)
        return settings.scratch / f"{type(self).__name__}-{rows}-{key}"


class Points(Generated):
    """A float32 array in memory."""

    recipe: Blobs | Rings

    def size(self, rows: int) -> float:
        return rows * (4 * self.recipe.d + 2)

    def write(self, folder: Path, rows: int) -> None:
        X = self.create(folder, (rows, self.recipe.d))
        y = np.lib.format.open_memmap(folder / "y.npy", "w+", np.int16, (rows,))
        rng = np.random.default_rng(1)
        for block in self._blocks(rows):
            X[block], y[block] = self.recipe.draw(rng, block.stop - block.start)

    def create(self, folder: Path, shape: tuple[int, int]) -> Any:
        return np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, shape)

    def open(self, folder: Path) -> Problem:
        return self._problem(np.load(folder / "X.npy"), folder)

    def _blocks(self, rows: int) -> Iterator[slice]:
        step = self._block_rows(rows)
        return (slice(start, min(start + step, rows)) for start in range(0, rows, step))

    def _block_rows(self, rows: int) -> int:
        return min(rows, CHUNK_BYTES // (4 * self.recipe.d))


class ZarrPoints(Points):
    """The path of a float32 Zarr array. It is not compressed, so its size is its size on disk."""

    def create(self, folder: Path, shape: tuple[int, int]) -> Any:
        import zarr

        chunks = self._block_rows(shape[0]), shape[1]
        return zarr.create_array(
            folder / "X.zarr", shape=shape, chunks=chunks, dtype="float32", compressors=None
        )

    def open(self, folder: Path) -> Problem:
        return self._problem(str(folder / "X.zarr"), folder, on_disk=True)


def first_rows(problem: Problem, rows: int) -> np.ndarray:
    """Return the start of `Points` or `ZarrPoints`, which is a fair sample of either."""
    if isinstance(problem.X, str):
        import zarr

        return zarr.open_array(problem.X, mode="r")[:rows]
    return problem.X[:rows]


class EdgeFile(Generated):
    """The path of a Parquet edge list. `rows` counts nodes."""

    recipe: PlantedPartition

    def size(self, rows: int) -> float:
        return 12 * rows * self.recipe.edges_per_node

    def write(self, folder: Path, rows: int) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        np.save(folder / "y.npy", self.recipe.labels(rows).astype(np.int16))
        schema = pa.schema({"source": pa.int64(), "target": pa.int64()})
        with pq.ParquetWriter(folder / "edges.parquet", schema) as writer:
            for ends in self.recipe.edges(rows):
                writer.write_table(pa.table(list(ends), schema=schema))

    def open(self, folder: Path) -> Problem:
        return self._problem(str(folder / "edges.parquet"), folder, on_disk=True)


class SparseGraph(Generated):
    """A SciPy sparse matrix in memory. `rows` counts nodes."""

    recipe: PlantedPartition

    def size(self, rows: int) -> float:
        return 24 * rows * self.recipe.edges_per_node

    def write(self, folder: Path, rows: int) -> None:
        import scipy.sparse as sp

        np.save(folder / "y.npy", self.recipe.labels(rows).astype(np.int16))
        matrix = adjacency(*np.hstack(list(self.recipe.edges(rows))), rows)
        sp.save_npz(folder / "W.npz", matrix, compressed=False)

    def open(self, folder: Path) -> Problem:
        import scipy.sparse as sp

        return self._problem(sp.load_npz(folder / "W.npz"), folder)
