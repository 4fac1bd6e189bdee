"""Runs a job on the workers of a `distributed.Client`."""

import contextlib
import logging
import pkgutil
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

import dask
from dask.utils import format_bytes

from distcluster import __version__
from distcluster.engine import worker
from distcluster.engine.job import Forest, Job, share_out
from distcluster.engine.memory import LIBRARIES, Pool
from distcluster.storage.outage import seconds
from distcluster.storage.rows import Rows
from distcluster.storage.store import Store

BLOCKS_PER_TASK = 16
TASKS_PER_THREAD = 2, 16  # Few keep a short pass quick; more let a late worker take a share.
FAN_IN = 8
INLINE_BYTES = 50_000
POLL_SECONDS = 0.5
STALL_SECONDS = 5  # Dask has by then spilled and collected whatever it can.


class ClusterError(OSError):
    """The scheduler is gone, or workers keep dying."""


class Cluster:
    """Each pass is a fresh, small graph whose lost results the scheduler can rebuild."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.cached: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        """What workers may keep blocks for, by its name in the pool."""
        self._needs = worker.Needs(__version__)
        self._input: Rows | None = None
        self._known: set[str] = set()
        with self._explained():
            self._workers()

    def smallest_worker(self) -> tuple[int | None, int]:
        """Return the least memory (None if unlimited) and the most threads of any worker."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        return min(limits, default=None), max((w["nthreads"] for w in workers), default=1)

    def require_store(self, store: Store) -> None:
        """Make sure that every worker, now and later, can read and write the run's scratch."""
        if self._needs.store is None:
            store.write("client", [b"seen"])
            self._require(store=Store(store.url))

    def require_input(self, rows: Rows) -> None:
        """Make sure that every worker, now and later, sees the input: the first rows named here."""
        if self._input is not None:
            return
        self._input = rows  # Whatever it reads from must last as long as workers may join.
        if not rows.in_memory and len(rows.grid) > 1:
            source = _pickled(rows)
            self._require(source=(source, worker.first_row(source)))

    def run(
        self, name: str, job: Job, at_once: int, pool: Pool, advance: Callable[[int], None]
    ) -> Forest:
        order = worker.Order(_pickled(job), at_once, self._needs, pool, frozenset(self.cached))
        with self._explained():
            folds, roots = self._submit(name.split()[0], order, len(job.grid))
            try:
                self._wait(folds, roots, advance)
                return job.join(self.client.gather(roots))
            finally:
                # A traceback would keep the futures alive, and their tasks running.
                for future in (*folds, *roots):
                    future.release()

    def close(self, pool: Pool) -> None:
        if self.client.status == "running":
            with contextlib.suppress(OSError):
                self.client.run(worker.finish, pool, on_error="ignore")

    def _workers(self) -> dict[str, int]:
        """Return each worker's threads, once there is a worker."""
        if self.client.status != "running":
            raise CancelledError  # A question would wait for the connection to time out.
        while not (workers := self.client.nthreads()):
            self._await_worker()
        if new := sorted(workers.keys() - self._known):
            self._require_version(new)
            self._known.update(new)
        return dict(workers)

    def _await_worker(self) -> None:
        patience, address = seconds("no-workers", 600), self.client.scheduler.address
        logging.getLogger("distcluster").warning(
            "Waiting for a worker to join the scheduler at %s, up to %g s.", address, patience
        )
        demand = self.client.submit(int, pure=False)  # An adaptive cluster grows only for tasks.
        try:
            demand.exception(patience)
        except TimeoutError:
            raise ClusterError(
                f"The scheduler at {address} has had no workers for {patience:g} s. Start some, "
                "and run again. DASK_DISTCLUSTER__NO_WORKERS sets how long to wait."
            ) from None
        finally:
            demand.release()

    def _is_stalled(self) -> bool:
        """Whether Dask has paused workers for lack of memory, and no task runs to free any."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return any(x["status"] == "paused" for x in workers) and not any(
            x["metrics"]["task_counts"].get("executing") for x in workers
        )

    def _require_version(self, addresses: list[str]) -> None:
        # Only the standard library is sure to be there to ask.
        question = pkgutil.resolve_name, "distcluster:__version__"
        answers = self.client.run(*question, workers=addresses, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, ImportError | str) and answer != __version__:
                found = f"distcluster {answer}" if isinstance(answer, str) else "no distcluster"
                raise worker.UnfitWorkerError(
                    f"The worker {address} has {found}, but the client has {__version__}. "
                    + worker.SAME_VERSION
                )

    def _require(self, **more: Any) -> None:
        needs = replace(self._needs, **more)
        with self._explained():
            answers = self.client.run(worker.check_aside, needs, on_error="return")
        for answer in answers.values():  # A worker that dies meanwhile is no reason to stop.
            if isinstance(answer, worker.UnfitWorkerError):
                raise answer
        self._needs = needs

    def _submit(
        self, name: str, order: worker.Order, count: int
    ) -> tuple[dict[Any, int], list[Any]]:
        """Return the tasks that fold blocks, with their sizes, and the roots of their merges."""
        token, submit = uuid.uuid4().hex, self.client.submit
        workers = sorted(self._workers().items())
        slots = [address for address, n in workers for _ in range(min(n, order.at_once))]
        least, most = TASKS_PER_THREAD
        each = min(most, max(least, count // (BLOCKS_PER_TASK * len(slots))))
        ranges = share_out(count, each * len(slots))
        shared: Any = order
        if len(order.job) > INLINE_BYTES:
            # As a task's result, it travels once to each worker and survives the loss of any.
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
                shared = submit(worker.hand_out, order, key=f"parameters-{token}")
        folds = {}
        for i, blocks in enumerate(ranges):
            # The same blocks go to the same worker in each pass, which may have them cached.
            place = {"workers": [slots[i * len(slots) // len(ranges)]], "allow_other_workers": True}
            key = (f"{name}-{token}", i)
            folds[submit(worker.fold, shared, blocks, key=key, **place)] = len(blocks)
        level, depth = list(folds), 0
        while len(level) > FAN_IN:
            depth += 1
            level = [
                submit(
                    worker.join, shared, *level[i : i + FAN_IN], key=(f"merge-{token}", depth, i)
                )
                for i in range(0, len(level), FAN_IN)
            ]
        return folds, level

    def _wait(
        self, folds: dict[Any, int], roots: list[Any], advance: Callable[[int], None]
    ) -> None:
        pending, moved = dict(folds), time.monotonic()
        while pending or not all(future.done() for future in roots):
            try:
                for root in roots:
                    root.exception(POLL_SECONDS)
            except TimeoutError:
                self._workers()  # Says so if the last one has gone.
                if not self._is_stalled():
                    moved = time.monotonic()
                elif time.monotonic() > moved + STALL_SECONDS:
                    raise ClusterError(
                        "Dask has paused workers that are near their memory limit, and they have "
                        "nothing to give back. The libraries alone take about "
                        f"{format_bytes(LIBRARIES)}: give each worker 1 GB of memory or more."
                    ) from None
            for future in [future for future in pending if future.done()]:
                if future.status in ("error", "cancelled"):
                    self._workers()  # A newcomer that lacks this version explains any error.
                    future.result()
                advance(pending.pop(future))
                moved = time.monotonic()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.comm.core import CommClosedError

        try:
            yield
        except KilledWorker as error:
            raise ClusterError(
                f"{error.allowed_failures + 1} workers died on one task, most likely for lack of "
                "memory. Give them more, or lower memory_limit, and run again: what was finished "
                "in work_dir is kept."
            ) from error
        except Exception as error:
            if self.client.status == "running" and not isinstance(
                error, CancelledError | CommClosedError
            ):
                raise
            raise ClusterError(
                "The connection to the scheduler was lost. When it is back, run again: what was "
                "finished in work_dir is kept."
            ) from error


def _pickled(value: Any) -> bytes:
    from distributed.protocol.pickle import dumps

    return bytes(dumps(value))
