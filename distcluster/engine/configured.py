"""Which scheduler the user has chosen."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.local
import dask.threaded
from dask.system import CPU_COUNT

from distcluster.engine.schedulers import Processes, Threads, Workers


def chosen() -> tuple[Threads, Workers | None]:
    """Follow Dask's own choice: this process's scheduler, and any workers that take the passes."""
    choice = dask.config.get("scheduler", None)
    slots = dask.config.get("num_workers", None) or CPU_COUNT
    threads = Threads(partial(dask.threaded.get, num_workers=slots), slots)
    if distributed := sys.modules.get("distributed"):
        try:
            distributed.get_worker().get_current_task()
        except ValueError, KeyError:
            pass
        else:  # Inside a worker's task, as in a parameter search, the cluster is busy with us.
            return Threads(dask.local.get_sync, 1), None
    # With nothing to go by, Dask would import `distributed` to look for a client.
    get = dask.base.get_scheduler() if choice or distributed else None
    if get is None or get is dask.threaded.get:
        return threads, None
    if get is dask.local.get_sync:
        return Threads(get, 1), None
    if isinstance(choice, ThreadPoolExecutor):
        return Threads(get, slots), None
    if distributed and isinstance(client := getattr(get, "__self__", None), distributed.Client):
        from distcluster.engine.cluster import Cluster

        return threads, Cluster(client)
    if dask.config.get("pool", None) is None:
        return threads, Processes(get, slots)
    return Threads(dask.local.get_sync, 1), Processes(get, slots)  # That pool is no threads'.
