"""How much of each job the client does, and how far more workers could take it.

    python -m benchmarks.span [JOB ...]

The scheduler and the workers are processes of their own. A job is timed on two threads, on two
workers and on one. The run on one is recorded, and `replay.py` projects it to more.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import dask
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client
from pyarrow import csv
from tornado.iostream import IOStream

from benchmarks import machine
from benchmarks.generators import LFR, Blobs, PlantedPartition, Rings
from benchmarks.replay import Pass, replay
from distcluster import GaussianMixture, KMeans, SpectralClustering, cli, read
from distcluster.engine import halo, passes, worker
from distcluster.engine.cluster import Cluster
from distcluster.engine.job import Job

GROWTH = 10
ROWS_AT_ONCE = 100_000
SAMPLED = {
    "seeding",
    "centres",
    "start",
    "landmarks",
    "clusters",
}  # The stages that work on a sample.


class Case(NamedTuple):
    rows: int
    write: Callable[[Path, int], Path]
    run: Callable[[Path], Any]
    graph: bool = False
    """Whether it has loops over all nodes that are one task now, and would not be when larger."""


def table(source: Any, suffix: str) -> Callable[[Path, int], Path]:
    def write(stem: Path, rows: int) -> Path:
        path, rng = stem.with_suffix(suffix), np.random.default_rng(0)
        schema = pa.schema({f"x{j}": pa.float32() for j in range(source.d)})
        with (pq.ParquetWriter if suffix == ".parquet" else csv.CSVWriter)(path, schema) as file:
            for start in range(0, rows, ROWS_AT_ONCE):
                X = source.draw(rng, min(ROWS_AT_ONCE, rows - start))[0]
                file.write_table(pa.table(list(X.T), schema=schema))
        return path

    return write


def array(source: Any) -> Callable[[Path, int], Path]:
    def write(stem: Path, rows: int) -> Path:
        np.save(path := stem.with_suffix(".npy"), source.draw(np.random.default_rng(0), rows)[0])
        return path

    return write


def edge_list(source: Any, stem: Path, edges: int) -> Path:
    path, schema = stem.with_suffix(".parquet"), pa.schema({"src": pa.int64(), "dst": pa.int64()})
    with pq.ParquetWriter(path, schema) as file:
        for ends in source.edges(edges // 10, 500_000):
            file.write_table(pa.table(list(ends), schema.names).cast(schema))
    return path


def fit(model: Any, **options: Any) -> Callable[[Path], Any]:
    return lambda path: model.set_params(random_state=0).fit(read(path, **options))


def command(path: Path) -> None:
    out = path.with_name(uuid.uuid4().hex)
    line = f"kmeans {path} -k 32 --seed 0 -o {out}.zarr --labels {out}/ --quiet"
    assert not cli.main(line.split())


CASES = {
    "kmeans": Case(6_000_000, table(Blobs(24, 256), ".parquet"), fit(KMeans(256))),
    "mixture": Case(6_000_000, table(Blobs(24, 40), ".parquet"), fit(GaussianMixture(40))),
    "large-k": Case(1_200_000, array(Blobs(128, 3000)), fit(KMeans(3000))),
    "neighbors": Case(250_000, array(Blobs(48, 10, 0.01)), fit(SpectralClustering(10)), True),
    "landmarks": Case(20_000_000, array(Rings()), fit(SpectralClustering(3))),
    "edges": Case(
        12_000_000,
        partial(edge_list, PlantedPartition(8, 10)),
        fit(SpectralClustering(8), graph=True),
        True,
    ),
    "communities": Case(
        12_000_000, partial(edge_list, LFR(0.4)), fit(SpectralClustering("auto"), graph=True), True
    ),
    "csv": Case(4_000_000, table(Blobs(16, 32), ".csv"), command),
}


@contextlib.contextmanager
def program(*arguments: str) -> Iterator[psutil.Process]:
    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    line = [sys.executable, "-m", "dask", *arguments, *local]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def cpu_seconds(*processes: psutil.Process) -> float:
    family = [x for process in processes for x in (process, *process.children(recursive=True))]
    return sum(sum(x.cpu_times()[:2]) for x in family)


@contextlib.contextmanager
def receiving() -> Iterator[Callable[[], int]]:
    """Count the bytes that this process gets, from sockets and from files."""
    sizes, receive = [0], IOStream.read_from_fd

    def counted(stream: IOStream, buffer: Any) -> int | None:
        sizes[0] += (size := receive(stream, buffer)) or 0
        return size

    before = psutil.Process().io_counters().read_chars
    with mock.patch.object(IOStream, "read_from_fd", counted):
        yield lambda: sizes[0] + psutil.Process().io_counters().read_chars - before


def watch_worker() -> None:
    """Have a worker note the time of each task and block, and of reading halos."""
    worker.noted, state = [], threading.local()

    def note(owner: Any, name: str, kind: str) -> None:
        function = getattr(owner, name)

        def noted(*arguments: Any) -> Any:
            depth, started = getattr(state, "depth", 0), time.time()
            state.depth = depth + (kind == "block")
            try:
                return function(*arguments)
            finally:
                state.depth = depth
                if depth == (kind == "halo"):  # Not what a small problem does within its task.
                    worker.noted.append((kind, started, time.time() - started))

        setattr(owner, name, noted)

    note(Job, "apply", "block")
    note(Job, "fold", "task")
    note(Job, "join", "merge")
    note(halo._Held, "read", "halo")


def record(case: Case, path: Path, client: Client, scheduler: psutil.Process) -> tuple[Any, ...]:
    """Run on one worker. Return the seconds, the passes, and the scheduler's time for a task."""
    sent, jobs, execute, run = [], [], passes.Passes._execute, Cluster.run

    def executing(runtime: Any, name: str, job: Job, *arguments: Any) -> Any:
        sampled = set(runtime.progress.stages[-1:]) & SAMPLED and job.grid.n < case.rows / 4
        jobs.append(len(job.grid) > 1 and not sampled)
        try:
            return execute(runtime, name, job, *arguments)
        finally:
            jobs.pop()

    def running(cluster: Cluster, name: str, *arguments: Any) -> Any:
        started, result = time.time(), run(cluster, name, *arguments)
        sent.append((name, started, time.time(), jobs[-1]))
        return result

    client.run(lambda: worker.noted.clear())
    with (
        mock.patch.object(passes.Passes, "_execute", executing),
        mock.patch.object(Cluster, "run", running),
        mock.patch("distcluster.engine.runtime.progress_for", return_value=Stages()),
    ):
        before, first = cpu_seconds(scheduler), time.time()
        case.run(path)
        last, spent = time.time(), cpu_seconds(scheduler) - before
    (noted,) = client.run(lambda: worker.noted).values()
    per_task = spent / sum(kind in ("task", "merge") for kind, *_ in noted)
    recorded, ended = [], first - (last - sent[-1][2])  # The client's last steps count too.
    for name, started, stopped, grows in sent:
        blocks, tasks, merges, halos = (
            [seconds for kind, at, seconds in noted if kind == wanted and started <= at < stopped]
            for wanted in ("block", "task", "merge", "halo")
        )
        share = (sum(tasks) - sum(halos)) / sum(blocks)
        latency = stopped - started - sum(tasks) - sum(merges) - per_task * (1 + bool(merges))
        merge = sum(merges) / len(tasks)
        times = started - ended, [share * x for x in blocks], sum(halos), merge, max(latency, 0)
        recorded.append(Pass(name, *times, grows))
        ended = stopped
    return last - first, recorded, per_task


class Stages(passes.Progress):
    def __init__(self) -> None:
        self.stages: list[str] = []

    def begin_stage(self, name: str) -> None:
        self.stages.append(name)

    def end_stage(self, name: str, seconds: float) -> None:
        self.stages.pop()


def measure(case: Case, folder: Path) -> str:
    large = case.write(folder / "input", case.rows)

    def timed() -> float:
        started = time.perf_counter()
        case.run(large)
        return time.perf_counter() - started

    with dask.config.set(num_workers=2):
        timed()  # A warm-up at full size, since memory that is new to a process is slow.
        threads = timed()
    file = "--scheduler-file", str(folder / "scheduler.json")
    hand = "worker", *file, "--nthreads", "1", "--memory-limit", "8GB", "--no-nanny"
    with (
        program("scheduler", *file, "--port", "0") as scheduler,
        program(*hand) as first,
        Client(scheduler_file=file[1]) as client,
    ):
        with program(*hand) as second:
            client.wait_for_workers(2)
            timed()
            before = time.process_time(), cpu_seconds(scheduler, first, second)
            with receiving() as received:
                two, size = timed(), received()
            own = time.process_time() - before[0]
            others = cpu_seconds(scheduler, first, second) - before[1]
        while len(client.nthreads()) > 1:
            time.sleep(0.1)
        client.run(watch_worker)
        one, recorded, per_task = record(case, large, client, scheduler)
        predicted = sum(replay(recorded, 2, per_task).values())
        if case.graph:
            with mock.patch.object(passes, "LONG_PASS", passes.LONG_PASS / GROWTH):
                _, recorded, per_task = record(case, large, client, scheduler)
    larger = [x.scaled(GROWTH) for x in recorded]
    alone, sixteen, thousand = (replay(larger, count, per_task) for count in (1, 16, 1000))
    speeds = [sum(alone.values()) / sum(x.values()) for x in (sixteen, thousand)]
    limit = max(thousand, key=thousand.get)
    return (
        f"client {own / (own + others):.1%} of CPU, {size / 1e6:.1f} MB received "
        f"({size / large.stat().st_size:.1%}); {len(recorded)} passes\n"
        f"  2 threads {threads:.1f} s, 1 worker {one:.1f} s, 2 workers {two:.1f} s "
        f"(replay {predicted:.1f} s, {predicted / two - 1:+.0%}): {one / two:.2f} times one "
        f"worker, {two / threads:.2f} times the threads' time\n"
        f"  at {GROWTH} times the size: {speeds[0]:.1f} times on 16 workers "
        f"({', '.join(f'{name} {x:.1f} s' for name, x in sixteen.items())}), {speeds[1]:.0f} on "
        f"1,000 ({limit}: {thousand[limit] / sum(thousand.values()):.0%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    arguments = parser.parse_args()
    print(machine.describe()["Hardware"])
    for name in arguments.jobs:
        case = CASES[name]._replace(rows=int(CASES[name].rows * arguments.scale))
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {measure(case, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
