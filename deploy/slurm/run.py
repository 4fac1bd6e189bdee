"""Runs a distcluster command on workers that are Slurm jobs.

    python deploy/slurm/run.py --jobs 8 --cores 16 --memory 64GB -- \\
        spectral /shared/rows.zarr -k 8 -o /shared/run.zarr

It needs distcluster[slurm]. The input, the output, the current folder and this Python environment
must be on a file system that all nodes share.
If the command is cut off, as by a time limit, the same command resumes.
"""

import argparse
import sys

from dask_jobqueue import SLURMCluster
from distributed import Client

from distcluster import cli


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
    with (
        SLURMCluster(
            processes=1,  # The kernels release the GIL, and threads share what is cached.
            security=True,  # Other users of the nodes could otherwise run code as you.
            shared_temp_directory=".",  # For the certificates, which only you can read.
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
            log_directory="slurm-logs",
            **options,
        ) as cluster,
        Client(cluster),
    ):
        cluster.scale(jobs=jobs)
        return cli.main(command)  # It starts with the first worker, and uses the rest as they come.


if __name__ == "__main__":
    sys.exit(main())
