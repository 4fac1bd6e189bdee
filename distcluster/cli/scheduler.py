"""Connects to the cluster that the flags or Dask's configuration name, if any."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask

from distcluster.cli.parser import Request
from distcluster.engine.schedulers import worker_patience

LOOPBACK = "127.0.0.1"


@contextmanager
def connected(request: Request) -> Iterator[None]:
    """Make that cluster the active one, which every runtime then follows."""
    chosen = [
        x for x in (request.workers, request.scheduler, request.scheduler_file) if x is not None
    ]
    if len(chosen) > 1:
        raise ValueError("Give only one of --workers, --scheduler and --scheduler-file.")
    if not (chosen or dask.config.get("scheduler-address", None)):
        yield
        return
    with ExitStack() as stack:
        address = request.scheduler
        if request.workers is not None:
            address = stack.enter_context(_local_cluster(request.workers))
        stack.enter_context(_client(address, request.scheduler_file))
        yield


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    if workers < 1:
        raise ValueError(f"--workers must be 1 or more, not {workers}.")
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=LOOPBACK,
        # Even without a dashboard, each process serves HTTP, by default on every interface.
        dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        # Ctrl-C reaches the whole process group, and each worker would print a traceback.
        preload="import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)",
    )


def _await_file(file: str) -> None:
    """Dask would wait for ever, even for a misspelt name."""
    logging.getLogger("distcluster").warning("Waiting for a scheduler to write %s.", file)
    patience, start = worker_patience(), time.monotonic()
    while not os.path.exists(file):
        if time.monotonic() - start > patience:
            raise OSError(
                f"No scheduler wrote {file} in {patience:g} s. Check the name, and that one was "
                "started. DASK_DISTCLUSTER__NO_WORKERS sets how long to wait."
            )
        time.sleep(0.1)


def _client(address: Any, file: str | None) -> Any:
    from distributed import Client

    if file and not os.path.exists(file):
        _await_file(file)
    try:
        # The configured address would otherwise win over the file.
        with dask.config.set({"scheduler-address": None} if file else {}):
            return Client(address, scheduler_file=file)
    except (OSError, RuntimeError) as error:
        raise OSError(
            f"The Dask scheduler cannot be reached: {str(error).rstrip('.')}. Check its address, "
            "that it is running, and any TLS settings in Dask's configuration."
        ) from error
