"""All that an algorithm knows of the engine: passes, room for their results, and stages."""

import dataclasses
import math
import os
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from dask.utils import format_bytes
from numpy.typing import DTypeLike

from distcluster.arrays import Block, aligned
from distcluster.engine.blas import one_blas_thread
from distcluster.engine.halo import Halo
from distcluster.engine.memory import CACHE_SHARE, CachedRows, HeldRows, Memo, release
from distcluster.engine.passes import Passes
from distcluster.engine.progress import progress_for
from distcluster.engine.shipping import Keeper, LazyFolder, identity
from distcluster.storage.record import fingerprint
from distcluster.storage.rows import Grid, MemoryRows, Rows, Span, StackedRows, WritableRows, stack
from distcluster.storage.stage import Stage
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DamagedStoreError

PIECES_BY_VALUE_BYTES = 4_000_000  # So few rows come back sooner in a summary than by the store.


class Runtime(Passes):
    """A context in which to run one fit or prediction."""

    def __enter__(self) -> Runtime:
        with ExitStack() as stack:
            stack.enter_context(self._workspace.claimed())
            stack.enter_context(one_blas_thread())
            stack.callback(release, self.pool.token)
            stack.callback(self._shipped.clear)
            if self._workers:
                stack.callback(self._workers.close, self.pool)
                if self.work_dir:
                    self._scratch()
            self.progress = progress_for(self._verbose)
            stack.callback(self.progress.close)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._exit.close()
        damaged = isinstance(error, DamagedStoreError)
        if error and damaged and self.work_dir and f"{self.work_dir.url}/" in str(error):
            error.args = (f"{error} Run again, and it will be rebuilt.",)

    def allow_more_memory(self) -> None:
        """Use up to half of the machine by default, as suits an input that is itself in memory."""
        if not self._workers:
            self.budget = self.budget.stretched()
            self.pool = dataclasses.replace(self.pool, size=self.budget.half)

    def keeper(self, pieces: int) -> Keeper:
        """What the kernels of one pass keep their pieces with, if there will be so many."""
        pool = None if self._workers else self.pool
        return Keeper(LazyFolder(self.folder), pool, PIECES_BY_VALUE_BYTES // pieces)

    def allocate(
        self,
        grid: Grid,
        tail: tuple[int, ...],
        dtype: DTypeLike,
        name: str | None = None,
        sparse: bool = False,
    ) -> WritableRows:
        """Make room for a pass's output: in memory if it fits there, otherwise in the store.

        `name` is the field of the current stage's result that these rows will be.
        """
        if (name and self._stage.store) or not self.holds(grid):
            return self.stored(grid, tail, dtype, name, sparse)
        if sparse:
            return HeldRows(self.stored(grid, tail, dtype, sparse=True), self.pool)
        if not self.pool.reserve(nbytes := grid.n * math.prod(tail) * np.dtype(dtype).itemsize):
            return self.stored(grid, tail, dtype)
        rows = MemoryRows(aligned((grid.n, *tail), dtype, None), grid)
        weakref.finalize(rows, self.pool.give_back, nbytes)
        return rows

    def require_disk(self, store: Store, needed: float, what: str, advice: str) -> None:
        """Refuse to start on something that will not fit in `store`."""
        if needed > (free := store.free_bytes()) and needed > free + store.used_bytes():
            raise ValueError(
                f"{what} needs {format_bytes(int(needed))} of disk, but only "
                f"{format_bytes(int(free))} is free under {os.path.dirname(store.url)}. {advice}"
            )

    def materialize(self, rows: Rows, name: str | None = None, grid: Grid | None = None) -> Rows:
        """Compute rows once, and keep them as `allocate` does."""
        target = self.allocate(grid or rows.grid, rows.shape[1:], rows.dtype, name, rows.sparse)
        self.run("write rows", identity, rows, into=[target])
        return target

    def joined(self, pieces: Sequence[Rows], grid: Grid, name: str | None = None) -> Rows:
        """Put together what a `keeper` has kept."""
        if all(isinstance(piece, MemoryRows) for piece in pieces):
            rows = MemoryRows(stack([piece.whole() for piece in pieces]), grid)
            self.pool.charge(rows, rows.held_bytes)
            return rows
        return self.materialize(StackedRows(pieces, grid), name)

    def gather(self, rows: Rows) -> Block:
        """Bring dense rows into this process."""
        if isinstance(rows, MemoryRows) or len(rows.grid) == 1:
            return rows.whole()
        target = MemoryRows(np.empty(rows.shape, rows.dtype), rows.grid)
        self.copy(rows, target)
        return target.values

    def cached(self, rows: Rows, share: float = CACHE_SHARE) -> Rows:
        """Keep the blocks of rows that many passes will read, within this share of the pool."""
        if isinstance(rows, MemoryRows | CachedRows | HeldRows):
            return rows
        if len(rows.grid) == 1:  # From here on, passes over them are plain calls.
            return MemoryRows(self.run("read", identity, rows), rows.grid)
        processes = self._workers.slots // self.threads if self._workers else 1
        if rows.costly and rows.nbytes > share * self.pool.size * processes:
            return self.cached(self.materialize(rows), share)  # Or each pass would decode most.
        return self._pool_for(CachedRows(rows, self.pool, share))

    def memo(self) -> Memo:
        return self._pool_for(Memo(self.pool))

    def halo(self, rows: Rows, window: Span | None = None) -> Halo:
        return self._pool_for(Halo(rows, self.pool, window))

    def depend_on(self, *facts: Any) -> None:
        """Make the fingerprint of every later stage depend on these values."""
        if self.work_dir:
            self._lineage = fingerprint(self._lineage, *facts)

    @property
    def checkpoints(self) -> Stage:
        """The stage that is being built."""
        return self._stage

    def remembered(self, name: str, value: Any) -> Any:
        """Return what an earlier run in `work_dir` had for this name, or else keep `value`."""
        stage = Stage(self.work_dir and self.work_dir / name, self.copy)
        if not (fields := stage.finished()):
            stage.finish(fields := {name: value})
        return fields[name]

    def stage[Result](
        self, name: str, settings: Any, kind: type[Result], build: Callable[[Stage], Result]
    ) -> Result:
        """Build a dataclass, or find it in `work_dir` from the same settings and earlier stages."""
        if not self.work_dir:
            with self.step(name):
                return build(self._stage)
        self.depend_on(name, settings)
        lineage, outer = self._lineage, self._stage
        store = self.work_dir / f"{name.replace(' ', '_')}-{lineage}"
        self._stage = stage = Stage(store, self.copy)
        try:
            with self.step(name):
                if (fields := stage.finished()) is not None:
                    self.progress.note(f"{name}: found in work_dir")
                    return kind(**fields)
                result = build(stage)
                names = [field.name for field in dataclasses.fields(result)]  # type: ignore[arg-type]
                self._workspace.require_claim()
                stage.finish({name: getattr(result, name) for name in names})
                return result
        finally:
            self._lineage, self._stage = lineage, outer

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Show and time some work. Unlike a stage, it keeps nothing for a resumed run."""
        started = time.perf_counter()
        self.progress.begin_stage(name)
        yield
        seconds = time.perf_counter() - started
        self.timings[name] = self.timings.get(name, 0.0) + seconds
        self.progress.end_stage(name, seconds)
