"""What each pass moves, and what checkpoints and resuming cost.

    python -m benchmarks.scaling resume [CASE ...]
    tests/cluster/isolated python -m benchmarks.scaling traffic [CASE ...]

`traffic` reads the loopback interface's counters, so it needs a network to itself, and Linux.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import dask
import numpy as np
import psutil
from distributed import Client

from benchmarks import machine
from benchmarks.generators import Blobs
from distcluster import GaussianMixture, KMeans, SpectralClustering
from distcluster.engine.cluster import Cluster
from distcluster.storage.stage import Stage

KILLS = 3
LONG_RUN = 30  # Iterations.


class Case(NamedTuple):
    model: object
    rows: int
    blobs: Blobs
    main_pass: str

    def write(self, path: Path, rows: int) -> Path:
        X = np.lib.format.open_memmap(path, "w+", np.float32, (rows, self.blobs.d))
        rng = np.random.default_rng(0)
        for start in range(0, rows, 100_000):
            X[start : start + 100_000] = self.blobs.draw(rng, min(100_000, rows - start))[0]
        X.flush()
        return path

    def fit(self, path: Path, work_dir: Path | None = None) -> float:
        """Return the seconds taken."""
        started = time.perf_counter()
        self.model.set_params(random_state=0, work_dir=work_dir, memory_limit="4GB").fit(path)
        return time.perf_counter() - started


def spectral(affinity: str, **options: object) -> SpectralClustering:
    return SpectralClustering(8, affinity=affinity, **options)


CASES = {
    "kmeans": Case(
        KMeans(1024, init="random", n_init=1, max_iter=4, tol=0), 2**21, Blobs(64, 64), "iteration"
    ),
    "gmm": Case(GaussianMixture(32, max_iter=4, tol=0), 2**21, Blobs(32, 32), "iteration"),
    "dense": Case(spectral("rbf", store_affinity=False), 12_288, Blobs(384, 8), "product"),
    "stored": Case(spectral("rbf"), 24_576, Blobs(64, 8), "product"),
    "neighbors": Case(spectral("nearest_neighbors"), 2**16, Blobs(256, 8), "neighbours"),
    "landmarks": Case(spectral("landmarks"), 2**21, Blobs(128, 8), "factor"),
}


def local_cluster(workers: int) -> Client:
    options = {"threads_per_worker": 1, "memory_limit": 0, "dashboard_address": "127.0.0.1:0"}
    # These sample all the time, and with as many workers as cores they have none to spare.
    dask.config.set(
        {
            "distributed.worker.profile.enabled": False,
            "distributed.admin.system-monitor.gil.enabled": False,
        }
    )
    return Client(n_workers=workers, host="127.0.0.1", **options)


def cpu_seconds() -> float:
    """Of this process and of its children that have ended."""
    return sum(os.times()[:4])


def forked(case: Case, path: Path, work_dir: Path) -> None:
    with dask.config.set(pool=ThreadPoolExecutor(os.cpu_count())):  # A fork has none of the old.
        case.fit(path, work_dir)


def resume(name: str, case: Case, small: Path, large: Path) -> None:
    work_dir, spent, checkpoint = large.with_name("work"), [], Stage.checkpoint

    def timed_checkpoint(*arguments: object) -> None:
        started = time.perf_counter()
        checkpoint(*arguments)
        spent.append(time.perf_counter() - started)

    if case.main_pass == "iteration":
        case.model.set_params(max_iter=LONG_RUN)
    case.fit(small)
    started = cpu_seconds()
    with mock.patch.object(Stage, "checkpoint", timed_checkpoint):
        elapsed = case.fit(large, work_dir)
    unbroken = cpu_seconds() - started
    shutil.rmtree(work_dir)
    started = cpu_seconds()
    for _ in range(KILLS):
        run = multiprocessing.get_context("fork").Process(
            target=forked, args=(case, large, work_dir)
        )
        run.start()
        child = psutil.Process(run.pid)
        while run.is_alive() and sum(child.cpu_times()[:2]) < unbroken / (KILLS + 1):
            time.sleep(0.02)
        run.kill()
        run.join()
    case.fit(large, work_dir)
    repeated = (cpu_seconds() - started - unbroken) / KILLS
    print(
        f"{name}: {unbroken:.1f} CPU s unbroken; checkpoints {sum(spent) / elapsed:.1%}; "
        f"each of {KILLS} kills cost {repeated:.2f} CPU s, or {repeated / unbroken:.1%}"
    )


def traffic(name: str, case: Case, small: Path, large: Path) -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    counts, run = defaultdict(list), Cluster.run

    def counters() -> np.ndarray:
        files = [worker.io_counters() for worker in workers]
        network = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        read, written = sum(x.read_chars for x in files), sum(x.write_chars for x in files)
        return np.array([client.cluster.scheduler.n_tasks, network, read, written])

    def counted(cluster: Cluster, title: str, *arguments: object) -> object:
        before, result = counters(), run(cluster, title, *arguments)
        counts[title.split()[0]].append(counters() - before)
        return result

    with local_cluster(2) as client, mock.patch.object(Cluster, "run", counted):
        for count in (2, 4, 8, 16):
            client.cluster.scale(count)
            client.wait_for_workers(count)
            workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
            case.fit(small)
            counts.clear()
            case.fit(large)
            tasks, *sizes = np.median(counts[case.main_pass], axis=0)
            network, read, written = (f"{size / 1e6:.2f} MB" for size in sizes)
            print(
                f"{name}, {count} workers, {sum(map(len, counts.values()))} passes; a pass of "
                f"{case.main_pass!r}: {tasks:.0f} tasks, {network} between processes, "
                f"{read} read, {written} written",
                flush=True,
            )


def main() -> None:
    measures = {measure.__name__: measure for measure in (resume, traffic)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=measures)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    arguments = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")  # The iterations are cut short on purpose.
    print(machine.describe()["Hardware"])
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as folder:
            case = CASES[name]
            small = case.write(Path(folder, "small.npy"), 9000)
            large = case.write(Path(folder, "large.npy"), int(case.rows * arguments.scale))
            measures[arguments.measure](name, case, small, large)


if __name__ == "__main__":
    main()
