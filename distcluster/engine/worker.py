"""What runs on the workers of a cluster."""

import asyncio
import ctypes
import functools
import os
import pickle
import platform
import socket
import sys
import threading
from dataclasses import dataclass, field
from typing import Any

from distcluster import __version__
from distcluster.engine.job import Forest, Job
from distcluster.engine.memory import Pool, release
from distcluster.storage.outage import OutageError
from distcluster.storage.record import fingerprint
from distcluster.storage.store import Store

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
SAME_VERSION = "Install the same version of distcluster on the client, scheduler and workers."
SHARED_STORE = (
    "Set work_dir (for the command, -o) to a folder or an s3:// URL that the client and all "
    "workers share, or for runs without one, set DASK_DISTCLUSTER__SCRATCH to it."
)
SHARED_INPUT = (
    "Put the input on S3, or on a disk that every worker has at the same path, or load it into "
    "memory first."
)
OWN_CREDENTIALS = (
    "For S3, each worker needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or a role, and perhaps "
    "AWS_ENDPOINT_URL, in its own environment."
)


class UnfitWorkerError(OSError):
    """A worker lacks something that the run needs."""


@dataclass(frozen=True)
class Needs:
    """What a run asks of every worker. It travels with each pass, so late ones are checked too."""

    version: str = __version__
    store: Store | None = None
    """A folder in which the client has written the file `client`."""
    source: tuple[bytes, str] | None = None
    """The pickled input, and the `first_row` that the client saw."""


@dataclass(frozen=True)
class Order:
    """One pass. The job stays pickled, so that the scheduler need not import its kernels."""

    job: bytes
    merges: bool
    at_once: int
    needs: Needs
    pool: Pool
    cached: frozenset[str]
    """The names in the pool that the client still has a use for."""


@dataclass
class _Served:
    """The run that this process worked for last."""

    pool: Pool | None = None
    cached: frozenset[str] = frozenset()
    checked: set[Any] = field(default_factory=set)
    job: tuple[bytes, Job] | None = None
    """That of the latest pass, whose tasks then share whatever its kernel prepares."""


_served, _lock = _Served(), threading.Lock()
# Keeps a worker with many threads and little memory from folding too many blocks at once.
_slots = functools.cache(threading.Semaphore)


def first_row(source: bytes) -> str:
    return fingerprint(pickle.loads(source).read(0, 1))


def check(needs: Needs) -> None:
    """Raise an error that says what to set, unless this worker has all that the run needs."""
    if needs.version != __version__:
        raise _unfit(f"has distcluster {__version__}, not {needs.version}", SAME_VERSION)
    if (store := needs.store) and store.url not in _served.checked:
        try:
            store.read("client")
            store.write("worker", [b"seen"])
        except (OSError, ImportError) as error:
            problem = f"cannot use {store.url.rpartition('/')[0]} ({_reason(error)})"
            raise _unfit(problem, SHARED_STORE, OWN_CREDENTIALS * (not store.is_local)) from None
        _served.checked.add(store.url)
    if needs.source and needs.source not in _served.checked:
        try:
            seen = first_row(needs.source[0])
        except (OSError, ImportError) as error:
            raise _unfit(
                f"cannot read the input ({error})", SHARED_INPUT, OWN_CREDENTIALS
            ) from None
        if needs.source[1] not in (seen, ""):
            raise _unfit("finds other data at the input's path than the client", SHARED_INPUT)
        _served.checked.add(needs.source)


async def check_aside(needs: Needs) -> None:
    """A check that waits for a store must not hold up the worker's event loop."""
    await asyncio.to_thread(check, needs)


def fold(order: Order, blocks: range) -> Forest:
    with _lock:
        _serve(order)
        check(order.needs)
    with _slots(order.at_once):
        try:
            return _job_of(order).fold(blocks, _stop_if_cancelled)
        except (FileNotFoundError, PermissionError) as error:
            raise _unfit(f"cannot use a file ({error})", SHARED_INPUT, OWN_CREDENTIALS) from None


def join(order: Order, *forests: Forest) -> Forest:
    return _job_of(order).join(*forests)


def _job_of(order: Order) -> Job:
    with _lock:
        if _served.pool != order.pool:
            return pickle.loads(order.job)  # type: ignore[no-any-return]
        if _served.job is None or _served.job[0] != order.job:
            _served.job = None  # Two need not fit in memory.
            _served.job = order.job, pickle.loads(order.job)
        return _served.job[1]


def finish(pool: Pool) -> None:
    """Drop what was kept for a run, and leave the worker as it was."""
    release(pool.token)
    if _served.pool == pool:
        _served.pool = _served.job = None
        _recycle_memory(False)


def _recycle_memory(on: bool) -> None:
    """Let glibc keep a freed block for the next kernel, as it does in any other process.

    Dask's nanny has it return any over 128 kB at once, and page faults can halve a pass's speed.
    """
    if (given := os.environ.get("MALLOC_TRIM_THRESHOLD_")) and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25 if on else 2**17)
        mallopt(M_TRIM_THRESHOLD, 2**26 if on else int(given))


def _serve(order: Order) -> None:
    """Keep the caches of one run only: a client that was killed never asks for their release."""
    if _served.pool != order.pool:
        _recycle_memory(True)
        if _served.pool:
            release(_served.pool.token)
        _served.pool, _served.cached = order.pool, frozenset()
        _served.checked.clear()
    for name in _served.cached - order.cached:
        order.pool.forget(name)
    _served.cached = order.cached


def _stop_if_cancelled() -> None:
    """Dask lets a cancelled task run on, but this one would write into a store that is going."""
    if "distributed.worker" not in sys.modules:
        return
    from distributed import Reschedule, get_worker

    try:
        worker = get_worker()
    except ValueError:  # A process of Dask's pool.
        return
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled":
        raise Reschedule  # Not an error, in case the scheduler has since asked for it again.


def _reason(error: Exception) -> str:
    if isinstance(error, OutageError):
        return "it is out of reach"
    return "it is not there" if isinstance(error, FileNotFoundError) else str(error)


def _unfit(problem: str, *advice: str) -> UnfitWorkerError:
    return UnfitWorkerError(
        f"A worker on {socket.gethostname()} {problem}. {' '.join(advice)}".strip()
    )
