"""Runs a job on the workers of a `distributed.Client`."""

from __future__ import annotations

import functools
import threading
import uuid
from collections.abc import Callable
from typing import Any

from distcluster.engine.job import Forest, Job, share_out
from distcluster.engine.memory import Pool, release

TASKS_PER_THREAD = 2
FAN_IN = 8

# Keeps a worker with many threads and little memory from folding too many blocks at once.
_slots = functools.cache(threading.Semaphore)


class Cluster:
    """Each pass is a fresh, small graph whose lost results the scheduler can rebuild."""

    def __init__(self, client: Any) -> None:
        self.client = client
        client.wait_for_workers(1)

    def smallest_worker(self) -> tuple[int | None, int]:
        """Return the least memory (None if unlimited) and the most threads of any worker."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        return min(limits, default=None), max((w["nthreads"] for w in workers), default=1)

    def run(self, name: str, job: Job, at_once: int, advance: Callable[[int], None]) -> Forest:
        from distributed import as_completed

        token, submit = uuid.uuid4().hex, self.client.submit
        name = name.replace(" ", "_")
        workers = sorted(self.client.nthreads().items())
        slots = [worker for worker, threads in workers for _ in range(min(threads, at_once))]
        ranges = share_out(len(job.grid), TASKS_PER_THREAD * max(len(slots), 1))
        # As a task's result, the job travels once to each worker and survives the loss of any.
        shared = submit(_identity, _Opaque(job), key=f"parameters-{token}")
        folds = {}
        for i, blocks in enumerate(ranges):
            # The same blocks go to the same worker in each pass, which may have them cached.
            home = [slots[i * len(slots) // len(ranges)]] if slots else None
            place = {"workers": home, "allow_other_workers": True} if home else {}
            key = (f"{name}-{token}", i)
            folds[submit(_fold, shared, blocks, at_once, key=key, **place)] = len(blocks)
        level, depth = list(folds), 0
        while len(level) > FAN_IN:
            depth += 1
            level = [
                submit(_join, shared, *level[i : i + FAN_IN], key=(f"merge-{token}", depth, i))
                for i in range(0, len(level), FAN_IN)
            ]
        try:
            for future in as_completed(folds, loop=self.client.loop):
                if future.status != "finished":
                    future.result()
                advance(folds[future])
            return job.join(self.client.gather(level))
        except BaseException:
            self.client.cancel([*folds, *level])
            raise

    def close(self, pool: Pool) -> None:
        if self.client.status == "running":
            self.client.run(release, pool.token, on_error="ignore")


class _Opaque:
    """Keeps Dask from searching a job for futures."""

    def __init__(self, job: Job) -> None:
        self.job = job


def _identity(shared: _Opaque) -> _Opaque:
    return shared


def _fold(shared: _Opaque, blocks: range, at_once: int) -> Forest:
    with _slots(at_once):
        return shared.job.fold(blocks)


def _join(shared: _Opaque, *forests: Forest) -> Forest:
    return shared.job.join(forests)
