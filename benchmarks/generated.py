"""Generated data, in the forms that a case hands to its contenders."""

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
from benchmarks.generators import Blobs, Documents, PlantedPartition, Populations, Rings
from benchmarks.inputs import TINY_K, adjacency, tiny_rows

KEEP_BYTES = 1e9
CHUNK_BYTES = 32 << 20


@dataclass(frozen=True)
class Generated(Input):
    """Data that is written once under the scratch folder. A subclass is one file format."""

    recipe: Any
    rows: int
    work_bytes: Callable[[int], float] = lambda rows: 0
    """Disk that a contender needs beside the input, given the number of rows."""
    alter: Callable[[Problem], Problem] = lambda problem: problem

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
        return [self.alter(self.open(self._folder(settings, self._rows(settings))))]

    def tiny(self, settings: Settings) -> Problem:
        problem = self.open(self._folder(settings, tiny_rows(self.recipe.k)))
        return self.alter(replace(problem, k=min(problem.k, TINY_K)))

    def discard(self, settings: Settings) -> None:
        if self.size(rows := self._rows(settings)) > KEEP_BYTES:
            shutil.rmtree(self._folder(settings, rows), ignore_errors=True)

    def _problem(self, X: Any, folder: Path, on_disk: bool = False) -> Problem:
        y = np.load(folder / "y.npy", mmap_mode="r")  # Not resident until it is scored.
        return Problem(X, self.recipe.k, y, folder=folder if on_disk else None)

    def _rows(self, settings: Settings) -> int:
        return max(round(self.rows * settings.scale), tiny_rows(self.recipe.k), self.recipe.k)

    def _folder(self, settings: Settings, rows: int) -> Path:
        # The code is part of the key, so that editing a generator cannot leave stale data in use.
        code = Path(generators.__file__).read_bytes() + Path(__file__).read_bytes()
        key = xxhash.xxh32_hexdigest(repr(self.recipe).encode() + code)
        return settings.scratch / f"{type(self).__name__}-{rows}-{key}"


class Points(Generated):
    """A float32 array in memory."""

    recipe: Blobs | Populations | Rings

    def size(self, rows: int) -> float:
        return rows * (4 * self.recipe.d + 2)

    def write(self, folder: Path, rows: int) -> None:
        X = self.create(folder, (rows, self.recipe.d))
        y = np.lib.format.open_memmap(
            folder / "y.npy", "w+", np.min_scalar_type(-self.recipe.k), (rows,)
        )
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


class HalfPoints(Points):
    """The path of a float16 .npy file."""

    def size(self, rows: int) -> float:
        return super().size(rows) / 2

    def create(self, folder: Path, shape: tuple[int, int]) -> Any:
        return np.lib.format.open_memmap(folder / "X.npy", "w+", np.float16, shape)

    def open(self, folder: Path) -> Problem:
        return self._problem(str(folder / "X.npy"), folder, on_disk=True)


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


@dataclass(frozen=True)
class PointFile(Points):
    """The path of a file as its library saves it by default. X.npy is beside it for scoring."""

    format: str = "parquet"
    """One of "zarr", "parquet", "csv" and "vectors": Parquet with a column of float16 lists."""

    def size(self, rows: int) -> float:
        return super().size(rows) * (4 if self.format == "csv" else 2)

    def write(self, folder: Path, rows: int) -> None:
        import pyarrow as pa
        import pyarrow.csv
        import pyarrow.parquet as pq
        import zarr

        super().write(folder, rows)
        X, path = np.load(folder / "X.npy", mmap_mode="r"), self._path(folder)
        if self.format == "zarr":
            zarr.create_array(path, data=X, chunks=(self._block_rows(rows), self.recipe.d))
        elif self.format == "vectors":
            vectors = pa.FixedSizeListArray.from_arrays(X.astype(np.float16).ravel(), X.shape[1])
            pq.write_table(pa.table({"embedding": vectors}), path, row_group_size=100_000)
        else:
            table = pa.table({f"x{j}": column for j, column in enumerate(X.T)})
            (pyarrow.csv.write_csv if self.format == "csv" else pq.write_table)(table, path)

    def open(self, folder: Path) -> Problem:
        return self._problem(str(self._path(folder)), folder, on_disk=True)

    def _path(self, folder: Path) -> Path:
        return folder / f"X.{self.format.replace('vectors', 'parquet')}"

    def _folder(self, settings: Settings, rows: int) -> Path:
        return super()._folder(settings, rows).with_suffix(f".{self.format}")


class SparsePoints(Generated):
    """A CSR matrix in memory."""

    recipe: Documents

    def size(self, rows: int) -> float:
        return 8 * rows * self.recipe.words

    def write(self, folder: Path, rows: int) -> None:
        import scipy.sparse as sp

        X, y = self.recipe.draw(np.random.default_rng(1), rows)
        sp.save_npz(folder / "X.npz", X, compressed=False)
        np.save(folder / "y.npy", y)

    def open(self, folder: Path) -> Problem:
        import scipy.sparse as sp

        return self._problem(sp.load_npz(folder / "X.npz"), folder)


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


class SparseGraph(SparsePoints):
    """A SciPy sparse matrix in memory. `rows` counts nodes."""

    recipe: PlantedPartition

    def size(self, rows: int) -> float:
        return 24 * rows * self.recipe.edges_per_node

    def write(self, folder: Path, rows: int) -> None:
        import scipy.sparse as sp

        np.save(folder / "y.npy", self.recipe.labels(rows).astype(np.int16))
        matrix = adjacency(*np.hstack(list(self.recipe.edges(rows))), rows)
        sp.save_npz(folder / "X.npz", matrix, compressed=False)
