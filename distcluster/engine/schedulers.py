"""Dask's schedulers on this machine."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError, ProcessPoolExecutor
from functools import cached_property
from typing import Any

import dask
import dask.local
import dask.threaded

from distcluster.engine import worker
from distcluster.engine.job import Forest, Job
from distcluster.engine.memory import Pool
from distcluster.engine.tasks import PassGraph, share_out
from distcluster.storage.outage import seconds
from distcluster.storage.rows import Rows
from distcluster.storage.store import Store

type Advance = Callable[[int], None]

LOCAL_FAN_IN = 4  # So many summaries wait in this process for their turn to be merged.


class Threads:
    """Runs passes in this process, by Dask's threaded or synchronous scheduler."""

    task_seconds = 0.005  # Dask takes 0.15 ms for a task.

    def __init__(self, get: Callable[..., Any], slots: int) -> None:
        self.get, self.slots = get, slots

    def run(self, name: str, job: Job, at_once: int, each: int, advance: Advance) -> Forest:
        at_once = min(at_once, self.slots)
        stopped, running = threading.Event(), threading.Semaphore(at_once)

        def on_block() -> None:
            advance(1)
            if stopped.is_set():
                raise CancelledError

        def fold(blocks: range) -> Forest:
            with running:
                return [] if stopped.is_set() else job.fold(blocks, on_block)

        graph = PassGraph(name, fold, share_out(len(job.grid), each * at_once))
        if job.merge:
            graph.merge(job.join, LOCAL_FAN_IN, LOCAL_FAN_IN)
        try:
            return job.join(*self.get(graph.tasks, graph.roots))
        finally:  # Dask lets other tasks run on after an error, but none may write after the pass.
            stopped.set()
            for _ in range(at_once):
                running.acquire()
            running.release(at_once)


class Workers(ABC):
    """Runs passes in other processes, which share a store with this one."""

    task_seconds = 0.1  # A task costs the scheduler and a worker about 2 ms.
    get: Callable[..., Any]
    slots: int
    """How many tasks can run at once."""

    def __init__(self) -> None:
        self.needs = worker.Needs()

    def smallest(self) -> tuple[int | None, int]:
        """Return the least memory (None if unlimited) and the most threads of any worker."""
        return None, 1

    def require_store(self, store: Store) -> None:  # noqa: B027
        """Make sure that every worker, now and later, can read and write the run's scratch."""

    def require_input(self, rows: Rows) -> None:  # noqa: B027
        """Make sure that every worker, now and later, sees the input."""

    @abstractmethod
    def run(
        self, name: str, order: worker.Order, count: int, each: int, advance: Advance | None
    ) -> list[Forest]: ...

    @abstractmethod
    def close(self, pool: Pool) -> None: ...


class Processes(Workers):
    """Dask's process scheduler, or any other that is only a function of a graph."""

    def __init__(self, get: Callable[..., Any], slots: int) -> None:
        super().__init__()
        self._get, self.slots = get, slots

    def get(self, graph: Any, keys: Any, **options: Any) -> Any:
        from dask import multiprocessing

        if self._get is multiprocessing.get:
            options |= {"pool": dask.config.get("pool", None) or self._pool, "chunksize": 1}
        return self._get(graph, keys, **options)

    @cached_property
    def _pool(self) -> ProcessPoolExecutor:
        """Dask would start new processes for every pass."""
        from dask.multiprocessing import get_context

        return ProcessPoolExecutor(self.slots, get_context())

    def run(
        self, name: str, order: worker.Order, count: int, each: int, advance: Advance | None
    ) -> list[Forest]:
        graph = PassGraph(name, worker.fold, share_out(count, each * self.slots), order)
        forests = self.get(graph.tasks, graph.roots)  # Every result comes through here anyway.
        if advance:
            advance(count)
        return list(forests)

    def close(self, pool: Pool) -> None:
        if "_pool" in vars(self):
            self._pool.shutdown(cancel_futures=True)


def worker_patience() -> float:
    """How long to wait for a first worker: as long as a cloud takes to start a machine."""
    return seconds("no-workers", 600)
