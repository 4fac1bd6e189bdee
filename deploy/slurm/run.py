"""Runs a distcluster command on workers that are Slurm jobs.

    python deploy/slurm/run.py --jobs 8 --cores 16 --memory 64GB -- \\
        spectral /shared/rows.zarr -k 8 -o /shared/run.zarr

It needs distcluster[slurm]. The input, the output, the current folder and this Python environment
must be on a file system that all nodes share.
It waits while workers are queued, and stops if all of them end early. The same command resumes.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import threading
import uuid

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

from distcluster import cli

LOGS = "slurm-logs"
HTTP = "127.0.0.1:0"  # Served even without a dashboard, and with no check of certificates.
PRELOAD = "distcluster.engine.tls"  # Or one broken TLS connection would break others.
LONGEST_PAUSE = 30  # Seconds between questions to Slurm's controller, which all users share.


async def submit(cluster, jobs):
    """Return once sbatch has answered for each job. Dask logs those that it refuses."""
    cluster.scale(jobs=jobs)
    with contextlib.suppress(RuntimeError):
        await cluster


def all_ended(name):
    """Whether Slurm says that no job of this name waits or runs. No answer is not a yes."""
    unfiltered = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    question = ["squeue", "--all", "--noheader", f"--name={name}"]
    answer = subprocess.run(question, env=unfiltered, capture_output=True)
    return answer.returncode == 0 and not answer.stdout.strip()


def stop_when_no_worker_can_come(cluster, name, finished):
    pause = 1
    while not finished.wait(pause):
        pause = min(2 * pause, LONGEST_PAUSE)
        if not cluster.scheduler_info["workers"] and all_ended(name) and not finished.is_set():
            print(
                "error: No worker is left, and no Slurm job of one is pending or running. sbatch "
                f"refused them, they failed, or they reached --walltime or --memory: see {LOGS}/.",
                file=sys.stderr,
            )
            os.kill(os.getpid(), signal.SIGTERM)  # The command then keeps its work, and stops.
            return


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=2, help="workers, each a Slurm job")
    parser.add_argument("--cores", type=int, default=4, help="for each worker")
    parser.add_argument("--memory", default="8GB", help="for each worker")
    parser.add_argument("--walltime", default="04:00:00")
    parser.add_argument("--queue", help="the partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network to use, such as ib0")
    parser.add_argument("command", nargs="+", help="what follows `distcluster`")
    options = vars(parser.parse_args())
    jobs, command = options.pop("jobs"), options.pop("command")
    name, finished = f"distcluster-{uuid.uuid4().hex[:8]}", threading.Event()
    with (
        dask.config.set({"distcluster.no-workers": "10 days"}),  # A queue can be long.
        SLURMCluster(
            job_name=name,
            processes=1,  # The kernels release the GIL, and threads share what is cached.
            security=True,  # Other users of the nodes could otherwise run code as you.
            shared_temp_directory=".",  # For the certificates, which only you can read.
            scheduler_options={"dashboard": False, "dashboard_address": HTTP, "preload": PRELOAD},
            worker_extra_args=[
                "--no-dashboard",
                f"--dashboard-address={HTTP}",
                f"--preload={PRELOAD}",
                f"--preload-nanny={PRELOAD}",
            ],
            log_directory=LOGS,
            **options,
        ) as cluster,
        Client(cluster),
    ):
        cluster.sync(submit, cluster, jobs)
        watched = cluster, name, finished
        threading.Thread(target=stop_when_no_worker_can_come, args=watched, daemon=True).start()
        try:
            return cli.main(command)  # It starts with the first worker, and takes up later ones.
        finally:
            finished.set()


if __name__ == "__main__":
    sys.exit(main())
