"""Runs a job on this process's threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait

from distcluster.engine.job import Forest, Job, share_out

TASKS_PER_THREAD = 8


class Threads:
    """A plain pool: a round trip costs a tenth of one through Dask's threaded scheduler."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="distcluster")

    def run(self, job: Job, at_once: int, advance: Callable[[int], None]) -> Forest:
        at_once = min(at_once, self.count, len(job.grid))
        if at_once <= 1:
            return job.fold(range(len(job.grid)), lambda: advance(1))
        stopped, slots = threading.Event(), threading.Semaphore(at_once)
        pending: deque[Future[Forest]] = deque()

        def on_block() -> None:
            advance(1)
            if stopped.is_set():
                raise CancelledError

        def task(blocks: range) -> Forest:
            with slots:
                return [] if stopped.is_set() else job.fold(blocks, on_block)

        def results() -> Iterator[Forest]:
            for blocks in share_out(len(job.grid), TASKS_PER_THREAD * at_once):
                pending.append(self._pool.submit(task, blocks))
                # Only a few summaries wait for their turn to be merged.
                while len(pending) > 2 * at_once:
                    yield first()
            while pending:
                yield first()

        def first() -> Forest:
            pending[0].exception()  # An interrupt here leaves the task to be waited for below.
            return pending.popleft().result()

        try:
            return job.join(results())
        finally:
            stopped.set()
            wait(pending)  # No task may write after the pass has ended.

    def close(self) -> None:
        self._pool.shutdown()
