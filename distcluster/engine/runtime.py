"""The pass, and all that one fit knows about schedulers, memory, storage and progress."""

import copy
import dataclasses
import math
import os
import sys
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
import numpy as np
from dask.system import CPU_COUNT
from dask.utils import format_bytes
from numpy.typing import DTypeLike

from distcluster import __version__
from distcluster.arrays import Block, aligned
from distcluster.engine.blas import one_blas_thread
from distcluster.engine.cluster import Cluster
from distcluster.engine.job import Input, Job, Merge, Output
from distcluster.engine.machine import machine_memory
from distcluster.engine.memory import Budget, CachedRows, HeldRows, Memo, Pool, release
from distcluster.engine.progress import Progress, progress_for
from distcluster.engine.threads import Threads
from distcluster.engine.workspace import Workspace
from distcluster.storage.record import fingerprint
from distcluster.storage.rows import Grid, MemoryRows, Rows, WritableRows, size_of
from distcluster.storage.stage import Stage
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DamagedStoreError, StoredRows, zarr_rows

TASK_BYTES = 32_000_000  # What a kernel makes from its blocks, and a few summaries.
TRAVELS_WITH_TASKS = 4_000_000


class Runtime:
    """A context in which to run passes, on Dask's active client or else on threads."""

    def __init__(
        self,
        work_dir: str | os.PathLike[str] | None = None,
        memory_limit: int | str | None = None,
        verbose: int = 0,
    ) -> None:
        self.work_dir = None if work_dir is None else Store(work_dir)
        self.timings: dict[str, float] = {}
        self.passes: Counter[int] = Counter()
        """How often each input was read, by its `id`."""
        self.threads, client = _scheduler()
        self.cluster = Cluster(client) if client else None
        memory, threads = (
            self.cluster.smallest_worker() if self.cluster else (None, self.threads.count)
        )
        self.budget = Budget.of(memory_limit, memory or machine_memory(), threads)
        self.pool = Pool(self.budget.half)
        self.progress = Progress()
        self._verbose, self._exit = verbose, ExitStack()
        self._workspace = Workspace(self.work_dir)
        self._lineage = [fingerprint(__version__)]  # In a list, so `on_client` copies share it.
        self._stage = Stage(None, self.copy)

    def __enter__(self) -> Runtime:
        with ExitStack() as stack:
            stack.enter_context(self._workspace.claimed())
            stack.enter_context(one_blas_thread())
            stack.callback(self.threads.close)
            stack.callback(release, self.pool.token)
            if self.cluster:
                stack.callback(self.cluster.close, self.pool)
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
        if not self.cluster:
            self.budget = self.budget.stretched()
            self.pool = dataclasses.replace(self.pool, size=self.budget.half)

    def on_client(self) -> Runtime:
        """This runtime on local threads, for a small problem with many short passes."""
        local = copy.copy(self)
        local.cluster = None
        return local

    def run(
        self,
        name: str,
        kernel: Callable[..., Any],
        *inputs: Input,
        merge: Merge | None = None,
        into: Sequence[Output] = (),
        grid: Grid | None = None,
        task_bytes: float = 0,
    ) -> Any:
        """Make one pass: call a pure `kernel` on each block of the inputs, and merge the results.

        With `into`, the kernel returns a block for each output, and then its summary if there is
        a `merge`. Blocks follow `grid`, by default that of the first output or input. A pass that
        only fills rows kept in `work_dir` skips the blocks that an earlier run finished.
        `task_bytes` is what a call needs beyond an ordinary block's worth.
        """
        if grid is None:
            first: Any = into[0] if into else inputs[0]
            grid = first if isinstance(first, Grid) else first.grid
        self._workspace.require_claim()
        resume = bool(into) and not merge and all(map(self._stage.may_hold, into))
        job = Job(kernel, grid, inputs, into, merge, resume)
        dense = [x for x in (*inputs, *into) if isinstance(x, Rows) and not x.sparse]
        copied = [x for x in dense if not isinstance(x, MemoryRows) or x in into]
        task_bytes += TASK_BYTES + sum(x.nbytes for x in copied) / len(grid)
        at_once = max(1, int(self.budget.stretched().half // task_bytes))
        self.passes.update(map(id, inputs))
        self.progress.begin_pass(name, len(grid))
        # A worker would fill only its own copy of an output that is in memory.
        if self._on_workers(grid) and not any(isinstance(x, Rows) and x.in_memory for x in into):
            assert self.cluster
            self._scratch()
            return job.total(self.cluster.run(name, job, at_once, self.pool, self.progress.advance))
        return job.total(self.threads.run(job, at_once, self.progress.advance))

    def _on_workers(self, grid: Grid) -> bool:
        return self.cluster is not None and len(grid) > 1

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
        if (name and self._stage.store) or self._on_workers(grid):
            return self.stored(grid, tail, dtype, name, sparse)
        if sparse:
            return HeldRows(self.stored(grid, tail, dtype, sparse=True), self.pool)
        if not self.pool.reserve(nbytes := grid.n * math.prod(tail) * np.dtype(dtype).itemsize):
            return self.stored(grid, tail, dtype)
        rows = MemoryRows(aligned((grid.n, *tail), dtype, None), grid)
        weakref.finalize(rows, self.pool.give_back, nbytes)
        return rows

    def stored(
        self,
        grid: Grid,
        tail: tuple[int, ...],
        dtype: DTypeLike,
        name: str | None = None,
        sparse: bool = False,
    ) -> StoredRows:
        """As `allocate`, but always in the store."""
        return zarr_rows(self.folder(name), grid, tail, dtype, sparse)

    def folder(self, name: str | None = None) -> Store:
        """A named folder of the current stage, or else one that lasts while it is referred to."""
        if name and self._stage.store:
            return self._stage.store / name
        return (self._scratch() / uuid.uuid4().hex).disposable()

    def _scratch(self) -> Store:
        """The run's own folder, which all workers are first shown to share."""
        scratch = self._workspace.scratch()
        if self.cluster:
            self.cluster.require_store(scratch)
        return scratch

    def require_disk(self, store: Store, needed: float, what: str, advice: str) -> None:
        """Refuse to start on something that will not fit in `store`."""
        if needed > (free := store.free_bytes()) and needed > free + store.used_bytes():
            raise ValueError(
                f"{what} needs {format_bytes(int(needed))} of disk, but only "
                f"{format_bytes(int(free))} is free under {os.path.dirname(store.url)}. {advice}"
            )

    def copy(self, source: Rows, target: WritableRows) -> None:
        runtime = self.on_client() if source.in_memory or target.in_memory else self
        runtime.run("copy", _identity, source, into=[target])

    def materialize(self, rows: Rows, name: str | None = None, grid: Grid | None = None) -> Rows:
        """Compute rows once, and keep them as `allocate` does."""
        target = self.allocate(grid or rows.grid, rows.shape[1:], rows.dtype, name, rows.sparse)
        self.run("write rows", _identity, rows, into=[target])
        return target

    def gather(self, rows: Rows) -> Block:
        """Bring dense rows into this process."""
        if isinstance(rows, MemoryRows) or len(rows.grid) == 1:
            return rows.whole()
        target = MemoryRows(np.empty(rows.shape, rows.dtype), rows.grid)
        self.copy(rows, target)
        return target.values

    def share(self, rows: Rows) -> Rows:
        """Put rows where tasks can read them: a large array goes to workers through the store."""
        if not self.cluster:
            return rows
        self.cluster.require_input(rows)
        if not rows.in_memory:
            return rows
        if len(rows.grid) * size_of(rows.block(rows.grid.span(0))) <= TRAVELS_WITH_TASKS:
            # Only the values travel: their source may be an open file, with credentials.
            return rows if isinstance(rows, MemoryRows) else MemoryRows(rows.whole(), rows.grid)
        target = self.stored(rows.grid, rows.shape[1:], rows.dtype, sparse=rows.sparse)
        self.copy(rows, target)
        return target

    def cached(self, rows: Rows) -> Rows:
        """Keep the blocks of rows that many passes will read, as far as memory allows."""
        if isinstance(rows, MemoryRows | CachedRows | HeldRows):
            return rows
        return self._pooled(CachedRows(rows, self.pool))

    def memo(self) -> Memo:
        return self._pooled(Memo(self.pool))

    def _pooled[Pooled: (CachedRows, Memo)](self, holder: Pooled) -> Pooled:
        """Have every process drop what it keeps for this, once the client has dropped it."""
        weakref.finalize(holder, self.pool.forget, holder.name)
        if self.cluster:
            self.cluster.cached[holder.name] = holder
        return holder

    def depend_on(self, *facts: Any) -> None:
        """Make the fingerprint of every later stage depend on these values."""
        if self.work_dir:
            self._lineage[0] = fingerprint(self._lineage[0], *facts)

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
        self.depend_on(name, settings)
        lineage, outer = self._lineage[0], self._stage
        store = self.work_dir and self.work_dir / f"{name.replace(' ', '_')}-{lineage}"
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
            self._lineage[0], self._stage = lineage, outer

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Show and time some work. Unlike a stage, it keeps nothing for a resumed run."""
        started = time.perf_counter()
        self.progress.begin_stage(name)
        yield
        seconds = time.perf_counter() - started
        self.timings[name] = self.timings.get(name, 0.0) + seconds
        self.progress.end_stage(name, seconds)


def _identity(block: Block) -> Block:
    return block


def _scheduler() -> tuple[Threads, Any]:
    """Follow Dask's own choice: local threads, and the active client if there is one."""
    choice = dask.config.get("scheduler", None)
    serial = choice in ("sync", "synchronous", "single-threaded")
    count = 1 if serial else dask.config.get("num_workers", None) or CPU_COUNT
    if distributed := sys.modules.get("distributed"):
        # Inside a worker's task, as in a parameter search, the cluster is already busy with us.
        if getattr(distributed.worker.thread_state, "key", None) is not None:
            return Threads(1), None
        client = getattr(dask.base.get_scheduler(), "__self__", None)
        if isinstance(client, distributed.Client):
            return Threads(count), client
    return Threads(count), None
