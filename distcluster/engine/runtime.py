"""The pass, and all that one fit knows about schedulers, memory, storage and progress."""

import copy
import dataclasses
import math
import operator
import os
import pickle
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from dask.utils import format_bytes
from numpy.typing import DTypeLike

from distcluster import __version__
from distcluster.arrays import Block, aligned
from distcluster.engine import schedulers, shipping, worker
from distcluster.engine.blas import one_blas_thread
from distcluster.engine.halo import Halo
from distcluster.engine.job import Input, Job, Merge, Sink, grid_of
from distcluster.engine.machine import machine_memory
from distcluster.engine.memory import CACHE_SHARE, Budget, CachedRows, HeldRows, Memo, Pool, release
from distcluster.engine.progress import Progress, progress_for
from distcluster.engine.shipping import Keeper, LazyFolder, identity
from distcluster.engine.workspace import Workspace
from distcluster.storage.record import copy_serially, fingerprint
from distcluster.storage.rows import Grid, MemoryRows, Rows, Span, StackedRows, WritableRows, stack
from distcluster.storage.stage import Stage
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DamagedStoreError, StoredRows, zarr_rows

TASK_BYTES = 32_000_000  # What a kernel makes from its blocks, and a few summaries.
PIECES_BY_VALUE_BYTES = 4_000_000  # So few rows come back sooner in a summary than by the store.
MOST_TASKS_PER_SLOT = 8  # Enough to even out blocks that differ, and for a late worker to join in.
LONG_PASS = 2.5e9  # Multiply-adds that take one core as long as three round trips to a cluster.
COPIES_OF_A_CHUNK = 3  # Of a Dask collection: its inputs, itself, and the form that we keep.


class Runtime:
    """A context in which to run passes, on the scheduler that Dask's configuration names."""

    def __init__(
        self,
        work_dir: str | os.PathLike[str] | None = None,
        memory_limit: int | str | None = None,
        verbose: int = 0,
    ) -> None:
        self.work_dir = None if work_dir is None else Store(work_dir)
        self._threads: schedulers.Threads | None
        self._threads, self._workers = schedulers.chosen()
        memory, self.threads = (
            self._workers.smallest() if self._workers else (None, self._threads.slots)
        )
        """The most threads that share one process's memory."""
        self.budget = Budget.of(memory_limit, memory or machine_memory(), self.threads)
        self.pool = Pool(self.budget.half)
        self._verbose, self._exit = verbose, ExitStack()
        self._workspace = Workspace(self.work_dir)
        self._lineage = fingerprint(__version__)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.timings: dict[str, float] = {}
        self.passes: Counter[int] = Counter()
        """How often each input was read, by its `id`."""
        self.progress, self._stage = Progress(), Stage(None, self.copy)
        self._seconds: dict[tuple[str, int], float] = {}
        self._pooled: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._shipped: weakref.WeakKeyDictionary[Rows, Rows] = weakref.WeakKeyDictionary()
        self._used_workers = False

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

    def run(
        self,
        name: str,
        kernel: Callable[..., Any],
        *inputs: Input,
        merge: Merge | None = None,
        into: Sequence[Sink] = (),
        grid: Grid | None = None,
        task_bytes: float = 0,
    ) -> Any:
        """Make one pass: call a pure `kernel` on each block of the inputs, and merge the results.

        With `into`, the kernel returns a block for each output, and then its summary if there is
        a `merge`. Blocks follow `grid`, by default that of the first output or input. A pass that
        only fills rows kept in `work_dir` skips the blocks that an earlier run finished.
        `task_bytes` is what a call needs beyond an ordinary block's worth.
        """
        grid = grid or grid_of(into[0] if into else inputs[0])
        self._workspace.require_claim()
        resume = bool(into) and not merge and all(map(self._stage.may_hold, into))
        job = Job(kernel, grid, inputs, into, merge, resume)
        dense = [x for x in (*inputs, *into) if isinstance(x, Rows) and not x.sparse]
        copied = [x for x in dense if not isinstance(x, MemoryRows) or x in into]
        task_bytes += TASK_BYTES + sum(x.nbytes for x in copied) / len(grid)
        self.passes.update(map(id, inputs))
        self.progress.begin_pass(name, len(grid))
        here = any(getattr(x, "in_memory", False) for x in into)  # A worker would fill a copy.
        if len(grid) > 1:
            return self._execute(name, job, task_bytes, here)
        if all(getattr(x, "in_memory", True) for x in inputs):
            return job.total(job.fold(range(1), partial(self.progress.advance, 1)))
        if not (here and self._workers):
            return self._execute(name, job, task_bytes)
        result = self._execute(name, Job(kernel, grid, inputs), task_bytes)
        return job.deliver(grid.span(0), result)

    def each[Item, Result](
        self,
        name: str,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        task_bytes: float = 0,
        here: bool = False,
    ) -> list[Result]:
        """Call a pure function on each item, in independent tasks.

        They run `here`, in this process, if the items are of no use in any other.
        """
        self.progress.begin_pass(name, len(items))
        job = Job(
            partial(_on_item, function, items),
            grid := Grid(len(items), 1),
            [grid],
            (),
            operator.add,
        )
        return list(self._execute(name, job, TASK_BYTES + task_bytes, here)) if items else []

    def loops[Item, Result](
        self,
        name: str,
        function: Callable[[Runtime, Item], Result],
        items: Sequence[Item],
        work: float,
        task_bytes: float = 0,
    ) -> list[Result]:
        """Solve independent problems that each take many passes of about `work` multiply-adds.

        Each is one task, with a runtime of its own, unless its passes are worth sharing out. The
        function must use the runtime that it is given, and gives the same result on either.
        """
        scheduler = self._workers or self._threads
        if scheduler is None or (work > LONG_PASS and len(items) < scheduler.slots):
            return [function(self, item) for item in items]
        if (not self._used_workers and work <= LONG_PASS) or not self._workers:
            # So far the whole problem has been in the caller's memory.
            if len(items) == 1:
                return [
                    _solve(self._within(None), function, items[0])
                    if self._workers
                    else function(self, items[0])
                ]
            solve = partial(_solve, self._within(None), function)
            return self.each(name, solve, items, task_bytes, here=True)
        folder = self.folder()
        solve = partial(_solve_and_ship, self._within(folder), function, folder)
        return list(map(pickle.loads, self.each(name, solve, items, task_bytes)))

    def loop[Result](
        self, name: str, function: Callable[[Runtime], Result], work: float = 0
    ) -> Result:
        """As `loops`, for one problem."""
        return self.loops(name, lambda runtime, _: function(runtime), [None], work)[0]

    def _within(self, folder: Store | None) -> Runtime:
        """A runtime for the inside of a task, whose passes are plain calls and keep no stages."""
        inner = object.__new__(Runtime)
        inner.work_dir = inner._threads = inner._workers = None
        inner.threads, inner.budget, inner.pool = 1, self.budget, self.pool
        inner._workspace = _Lent(partial(identity, folder) if folder else self._scratch)  # type: ignore[assignment]
        return inner

    def _execute(self, name: str, job: Job, task_bytes: float, here: bool = False) -> Any:
        count, advance = len(job.grid), self.progress.advance
        if self._threads is None:
            return job.total(job.fold(range(count)))
        scheduler = self._threads if here else self._workers or self._threads
        at_once = max(1, int(self.budget.stretched().half // task_bytes))
        # A pass that was short last time gets few tasks, whose own cost would otherwise show.
        kind, started = (name.rstrip("0123456789"), count), time.perf_counter()
        each = self._seconds.get(kind, math.inf) / scheduler.task_seconds
        each = int(np.clip(each, 1, MOST_TASKS_PER_SLOT if kind in self._seconds else 4))
        if isinstance(scheduler, schedulers.Threads):
            forest = scheduler.run(name, job, at_once, each, advance)
        else:
            self._scratch()
            self._used_workers, pickled = True, shipping.dumps(job, self._stand_in)
            kept = self.pool, frozenset(self._pooled)
            order = worker.Order(pickled, job.merge is not None, at_once, scheduler.needs, *kept)
            forest = job.join(
                *scheduler.run(name, order, count, each, advance if self._verbose else None)
            )
        self._seconds[kind] = time.perf_counter() - started
        return job.total(forest)

    def _stand_in(self, rows: Rows) -> Rows:
        """Rows of some size in this process's memory reach the workers through the store, once."""
        if rows.held_bytes <= shipping.BY_VALUE_BYTES:
            return rows
        if rows not in self._shipped:
            stored = self.stored(rows.grid, rows.shape[1:], rows.dtype, sparse=rows.sparse)
            self._execute("share", Job(identity, rows.grid, [rows], [stored]), TASK_BYTES, True)
            self._shipped[rows] = self._pool_for(CachedRows(stored, self.pool))
        return self._shipped[rows]

    def compute(self, tasks: Sequence[Any], chunk_bytes: float = 0, here: bool = False) -> Any:
        """Compute a user's Dask collections in one graph, so that what they share is done once."""
        from dask.base import compute

        assert self._threads
        if self._workers and not here:
            self._used_workers = True
            return compute(*tasks, scheduler=self._workers.get)
        fit = int(self.budget.half // (COPIES_OF_A_CHUNK * max(chunk_bytes, 1)))
        threads = max(1, min(self._threads.slots, fit))
        return compute(*tasks, scheduler=self._threads.get, num_workers=threads)

    def require_input(self, rows: Rows) -> None:
        """Make sure that every worker, now and later, sees the input: the first rows named here."""
        if self._workers:
            self._workers.require_input(rows)

    def holds(self, grid: Grid) -> bool:
        """Whether what a pass over these blocks makes can be kept in this process's memory."""
        return not self._workers or len(grid) == 1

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
        if self._workers:
            self._workers.require_store(scratch)
        return scratch

    def require_disk(self, store: Store, needed: float, what: str, advice: str) -> None:
        """Refuse to start on something that will not fit in `store`."""
        if needed > (free := store.free_bytes()) and needed > free + store.used_bytes():
            raise ValueError(
                f"{what} needs {format_bytes(int(needed))} of disk, but only "
                f"{format_bytes(int(free))} is free under {os.path.dirname(store.url)}. {advice}"
            )

    def copy(self, source: Rows, target: WritableRows) -> None:
        job, task_bytes = Job(identity, target.grid, [source], [target]), TASK_BYTES
        if not source.in_memory:
            self.run("copy", identity, source, into=[target])
        elif len(target.grid) == 1:
            job.fold(range(1))
        else:  # Sending the rows to a worker would itself be a copy.
            self._execute(
                "copy",
                job,
                task_bytes + target.nbytes / len(target.grid) * (not target.sparse),
                True,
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
        return self._pool_for(CachedRows(rows, self.pool, share))

    def memo(self) -> Memo:
        return self._pool_for(Memo(self.pool))

    def halo(self, rows: Rows, window: Span | None = None) -> Halo:
        return self._pool_for(Halo(rows, self.pool, window))

    def _pool_for[Holder: (CachedRows, Memo, Halo)](self, holder: Holder) -> Holder:
        """Have every process drop what it keeps for this, once the client has dropped it."""
        weakref.finalize(holder, self.pool.forget, holder.name)
        self._pooled[holder.name] = holder
        return holder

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


@dataclasses.dataclass(frozen=True)
class _Lent:
    """The workspace of a runtime inside a task."""

    scratch: Callable[[], Store]

    def require_claim(self) -> None: ...


def _on_item(function: Callable[[Any], Any], items: Sequence[Any], span: Span) -> list[Any]:
    return [function(items[span.number])]


def _solve(inner: Runtime, function: Callable[[Runtime, Any], Any], item: Any) -> Any:
    (runtime := copy.copy(inner))._start_afresh()
    return function(runtime, item)


def _solve_and_ship(
    inner: Runtime, function: Callable[[Runtime, Any], Any], folder: Store, item: Any
) -> bytes:
    """The worker's memory and its temporary folders go with the task, so results are copied out."""

    def stand_in(rows: Rows) -> Rows:
        temporary = isinstance(rows, HeldRows) or (
            isinstance(rows, StoredRows) and rows.store.url.startswith(f"{folder.url}/")
        )
        if not (temporary or rows.held_bytes > shipping.BY_VALUE_BYTES) or rows in kept:
            return rows
        kept.add(
            stored := zarr_rows(
                folder / uuid.uuid4().hex, rows.grid, rows.shape[1:], rows.dtype, rows.sparse
            )
        )
        copy_serially(rows, stored)
        return stored

    kept: set[Rows] = set()
    return shipping.dumps(_solve(inner, function, item), stand_in)
