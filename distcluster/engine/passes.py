"""The pass, and the one place that decides where anything runs."""

import copy
import dataclasses
import operator
import os
import pickle
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from numpy.typing import DTypeLike

from distcluster import __version__
from distcluster.engine import schedulers, shipping, worker
from distcluster.engine.configured import chosen
from distcluster.engine.halo import Halo
from distcluster.engine.job import Input, Job, Merge, Sink, grid_of
from distcluster.engine.machine import machine_memory
from distcluster.engine.memory import Budget, CachedRows, HeldRows, Memo, Pool
from distcluster.engine.progress import Progress
from distcluster.engine.shipping import identity
from distcluster.engine.workspace import Workspace
from distcluster.storage.record import copy_serially, fingerprint
from distcluster.storage.rows import Grid, MemoryRows, Rows, Span, WritableRows
from distcluster.storage.stage import Stage
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import StoredRows, zarr_rows

TASK_BYTES = 32_000_000  # What a kernel makes from its blocks, and a few summaries.
MOST_TASKS_PER_SLOT = 8  # Enough to even out blocks that differ, and for a late worker to join in.
SHORT_SECONDS = 0.002  # A pass that took less gains nothing from threads, so the caller makes it.
SHORT_PASS = 2**23  # Multiply-adds. With fewer, threads would queue for the interpreter's lock.
LONG_PASS = 2.5e9  # Multiply-adds that take one core as long as three round trips to a cluster.
COPIES_OF_A_CHUNK = 3  # Of a Dask collection: its inputs, itself, and the form that we keep.


class Passes:
    """Runs work on the scheduler that Dask's configuration names."""

    def __init__(
        self,
        work_dir: str | os.PathLike[str] | None = None,
        memory_limit: int | str | None = None,
        verbose: int = 0,
    ) -> None:
        self.work_dir = None if work_dir is None else Store(work_dir)
        self._threads: schedulers.Threads | None
        self._threads, self._workers = chosen()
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

    def run(
        self,
        name: str,
        kernel: Callable[..., Any],
        *inputs: Input,
        merge: Merge | None = None,
        into: Sequence[Sink] = (),
        grid: Grid | None = None,
        task_bytes: float = 0,
        here: bool = False,
    ) -> Any:
        """Make one pass: call a pure `kernel` on each block of the inputs, and merge the results.

        With `into`, the kernel returns a block for each output, and then its summary if there is
        a `merge`. Blocks follow `grid`, by default that of the first output or input. A pass that
        only fills rows kept in `work_dir` skips the blocks that an earlier run finished.
        `task_bytes` is what a call needs beyond an ordinary block's worth. `here` is as in `each`.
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
        held = any(getattr(x, "in_memory", False) for x in into)  # A worker would fill a copy.
        if len(grid) > 1:
            return self._execute(name, job, task_bytes, here or held)
        if here or all(getattr(x, "in_memory", True) for x in inputs):
            return job.total(job.fold(range(1), partial(self.progress.advance, 1)))
        if not (held and self._workers):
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
        grid = Grid(len(items), 1)
        job = Job(partial(_on_item, function, items), grid, [grid], merge=operator.add)
        return list(self._execute(name, job, TASK_BYTES + task_bytes, here)) if items else []

    def loops[Item, Result](
        self,
        name: str,
        function: Callable[[Self, Item], Result],
        items: Sequence[Item],
        work: float,
        task_bytes: float = 0,
    ) -> list[Result]:
        """Solve independent problems that each take many passes of about `work` multiply-adds.

        Each is one task, with a runtime of its own, unless its passes are worth sharing out. The
        function must use the runtime that it is given, and gives the same result on either.
        """
        scheduler = self._workers or self._threads
        if scheduler is None or (work > LONG_PASS and len(items) < max(scheduler.slots, 2)):
            return [function(self, item) for item in items]
        if not self._workers and (len(items) == 1 or work < SHORT_PASS):
            return [function(self, item) for item in items]
        if not self._workers or not (self._used_workers or work > LONG_PASS):
            # So far the whole problem has been in the caller's memory.
            solve = partial(_solve, self._within(None), function)
            return self.each(name, solve, items, task_bytes, here=True)
        folder = self.folder()
        solve = partial(_solve_and_ship, self._within(folder), function, folder)
        return list(map(pickle.loads, self.each(name, solve, items, task_bytes)))

    def loop[Result](
        self, name: str, function: Callable[[Self], Result], work: float = 0
    ) -> Result:
        """As `loops`, for one problem."""
        return self.loops(name, lambda runtime, _: function(runtime), [None], work)[0]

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

    def folder(self, name: str | None = None) -> Store:
        """A named folder of the current stage, or else one that lasts while it is referred to."""
        if name and self._stage.store:
            return self._stage.store / name
        return (self._scratch() / uuid.uuid4().hex).disposable()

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

    def copy(self, source: Rows, target: WritableRows) -> None:
        self.run("copy", identity, source, into=[target], here=source.in_memory)

    def _within(self, folder: Store | None) -> Self:
        """A runtime for the inside of a task, whose passes are plain calls and keep no stages."""
        inner = object.__new__(type(self))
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
        each = MOST_TASKS_PER_SLOT // 2
        if kind in self._seconds:
            each = min(
                max(1, int(self._seconds[kind] / scheduler.task_seconds)), MOST_TASKS_PER_SLOT
            )
        if scheduler is self._threads and self._seconds.get(kind, 1) < SHORT_SECONDS:
            forest = job.fold(range(count), partial(advance, 1))
        elif isinstance(scheduler, schedulers.Threads):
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

    def _scratch(self) -> Store:
        """The run's own folder, which all workers are first shown to share."""
        scratch = self._workspace.scratch()
        if self._workers:
            self._workers.require_store(scratch)
        return scratch

    def _pool_for[Holder: (CachedRows, Memo, Halo)](self, holder: Holder) -> Holder:
        """Have every process drop what it keeps for this, once the client has dropped it."""
        weakref.finalize(holder, self.pool.forget, holder.name)
        self._pooled[holder.name] = holder
        return holder


@dataclasses.dataclass(frozen=True)
class _Lent:
    """The workspace of a runtime inside a task."""

    scratch: Callable[[], Store]

    def require_claim(self) -> None: ...


def _on_item(function: Callable[[Any], Any], items: Sequence[Any], span: Span) -> list[Any]:
    return [function(items[span.number])]


def _solve(inner: Passes, function: Callable[[Any, Any], Any], item: Any) -> Any:
    (runtime := copy.copy(inner))._start_afresh()
    return function(runtime, item)


def _solve_and_ship(
    inner: Passes, function: Callable[[Any, Any], Any], folder: Store, item: Any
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
