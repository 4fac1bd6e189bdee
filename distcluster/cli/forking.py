"""Readies the processes of `--workers` while the command is still importing."""

import multiprocessing
import os
import signal
import sys

PRELOADED = ["distributed", "distcluster.cli.commands"]


def start_fork_server() -> None:
    """Workers are then copies of one process that has done their imports, and start at once."""
    if sys.platform != "linux":  # Elsewhere a fork is unsafe, or there is none.
        return
    from multiprocessing import forkserver

    os.environ.setdefault("DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD", "forkserver")
    multiprocessing.set_forkserver_preload(PRELOADED)
    # The server inherits this, so that Ctrl-C during its imports prints no traceback.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, handler)
