"""Runs a job on the workers of a `distributed.Client`."""

import contextlib
import logging
import pickle
import pkgutil
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task
from dask.utils import format_bytes
from distributed import KilledWorker
from distributed.comm.core import CommClosedError

from distcluster import __version__
from distcluster.engine import tls, worker
from distcluster.engine.job import Forest
from distcluster.engine.memory import LIBRARIES, Pool
from distcluster.engine.schedulers import Advance, Workers, worker_patience
from distcluster.engine.shipping import identity
from distcluster.engine.tasks import PassGraph, share_out
from distcluster.storage.rows import Rows
from distcluster.storage.store import Store

FAN_IN = 8  # Merging fewer at a time makes more round trips, and more makes one worker wait.
INLINE_BYTES = 50_000  # Larger parameters are worth a task of their own.
POLL_SECONDS = 0.5  # Asking the scheduler more often would slow short passes.
STALL_SECONDS = 5  # Dask has by then spilled and collected whatever it can.


class ClusterError(OSError):
    """The scheduler is gone, or workers keep dying."""


class Cluster(Workers):
    """Each pass is a fresh, small graph whose lost results the scheduler can rebuild."""

    def __init__(self, client: Any) -> None:
        super().__init__()
        self.client, self.get = client, client.get
        self._input: Rows | None = None
        self._threads: dict[str, int] = {}
        self._encrypted = client.status == "running" and client.scheduler.address.startswith("tls:")
        if self._encrypted:
            tls.dask_setup()
        with self._explained():
            self._count_workers()

    def smallest(self) -> tuple[int | None, int]:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        return min(limits, default=None), max((w["nthreads"] for w in workers), default=1)

    def require_store(self, store: Store) -> None:
        if self.needs.store is None:
            store.write("client", [b"seen"])
            self._require(store=Store(store.url))

    def require_input(self, rows: Rows) -> None:
        if self._input is not None:
            return
        self._input = rows  # Whatever it reads from must last as long as workers may join.
        if not rows.in_memory:
            source = pickle.dumps(rows)
            # A table's first row takes megabytes to reach, and its reader checks the files' stamps.
            self._require(source=(source, "" if rows.costly else worker.first_row(source)))

    def run(
        self, name: str, order: worker.Order, count: int, each: int, advance: Advance | None
    ) -> list[Forest]:
        with self._explained():
            if time.monotonic() > self._counted + POLL_SECONDS:
                self._count_workers()
            graph, layers = self._graph(name, order, count, each)
            keys = list(dict.fromkeys([*graph.roots, *(graph.folds if advance else ())]))
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
                futures = dict(zip(keys, self.client.get(layers, keys, sync=False), strict=True))
            try:
                self._wait(graph, futures, advance)
                return list(self.client.gather([futures[key] for key in graph.roots]))
            finally:
                # A traceback would keep the futures alive, and their tasks running.
                for future in futures.values():
                    future.release()

    def close(self, pool: Pool) -> None:
        if self.client.status == "running":
            with contextlib.suppress(OSError):
                self.client.run(worker.finish, pool, on_error="ignore")

    def _count_workers(self) -> None:
        """Find each worker's threads, once there is a worker."""
        if self.client.status != "running":
            raise CancelledError  # A question would wait for the connection to time out.
        while not (threads := self.client.nthreads()):
            self._await_worker()
        if new := sorted(threads.keys() - self._threads.keys()):
            self._require_version(new)
            if self._encrypted:
                self.client.run(tls.dask_setup, workers=new, on_error="ignore")
                self.client.run_on_scheduler(tls.dask_setup)
        self._threads, self._counted = dict(sorted(threads.items())), time.monotonic()
        self.slots = sum(threads.values())

    def _await_worker(self) -> None:
        patience, address = worker_patience(), self.client.scheduler.address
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
        needs = replace(self.needs, **more)
        with self._explained():
            answers = self.client.run(worker.check_aside, needs, on_error="return")
        for answer in answers.values():  # A worker that dies meanwhile is no reason to stop.
            if isinstance(answer, worker.UnfitWorkerError):
                raise answer
        self.needs = needs

    def _graph(
        self, name: str, order: worker.Order, count: int, each: int
    ) -> tuple[PassGraph, HighLevelGraph]:
        slots = [x for x, n in self._threads.items() for _ in range(min(n, order.at_once))]
        shared: Any = order
        others: dict[Any, Any] = {}
        if len(order.job) > INLINE_BYTES and count > 1:
            # As a task's result, it travels once to each worker and survives the loss of any.
            task = Task(f"parameters-{uuid.uuid4().hex}", identity, order)
            shared, others = task.ref(), {task.key: task}
        graph = PassGraph(name, worker.fold, share_out(count, each * len(slots)), shared)
        if order.merges:
            graph.merge(worker.join, FAN_IN, 1)
        others |= graph.tasks
        # The same blocks go to the same worker in each pass, which may have them cached.
        placed: dict[str, dict[Any, Any]] = {}
        for key, blocks in graph.folds.items():
            address = slots[(blocks.start + blocks.stop) * len(slots) // (2 * count)]
            placed.setdefault(address, {})[key] = others.pop(key)
        layers = {
            address: MaterializedLayer(tasks, {"workers": [address], "allow_other_workers": True})
            for address, tasks in placed.items()
        }
        layers["others"] = MaterializedLayer(others)
        return graph, HighLevelGraph(layers, {name: set() for name in layers})

    def _wait(self, graph: PassGraph, futures: dict[Any, Any], advance: Advance | None) -> None:
        pending, moved = dict(futures), time.monotonic()
        while pending:
            try:
                for key in graph.roots:
                    if futures[key].exception(POLL_SECONDS):
                        break
            except TimeoutError:
                self._count_workers()  # Says so if the last one has gone.
                if not self._is_stalled():
                    moved = time.monotonic()
                elif time.monotonic() > moved + STALL_SECONDS:
                    raise ClusterError(
                        "Dask has paused workers that are near their memory limit, and they have "
                        "nothing to give back. The libraries alone take about "
                        f"{format_bytes(LIBRARIES)}: give each worker 1 GB of memory or more."
                    ) from None
            for key in [key for key, future in pending.items() if future.done()]:
                if (future := pending.pop(key)).status in ("error", "cancelled"):
                    self._count_workers()  # A newcomer that lacks this version explains any error.
                    future.result()
                if advance and key in graph.folds:
                    advance(len(graph.folds[key]))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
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
