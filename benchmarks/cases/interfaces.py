"""The sweep over the ways in: files, S3, a cluster and the command line."""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from benchmarks import machine
from benchmarks.case import Case, Contender, Metric, Problem
from benchmarks.cases.fits import NMI, faiss, kmeans, neighbor_solvers
from benchmarks.cases.kmeans import INERTIA, SKLEARN_KMEANS
from benchmarks.cases.methods import SKLEARN_MIXTURE
from benchmarks.cases.mixture import LIKELIHOOD
from benchmarks.cases.spectral import DEFAULT
from benchmarks.contenders import SKLEARN, estimator, ours, read_whole, slow
from benchmarks.generated import PointFile
from benchmarks.generators import Populations

MINIO = shutil.which("minio", path=f"{Path(__file__).parents[2]}/.tools/servers/bin:{os.defpath}")
SCRIPT = """
import pickle, pkgutil, sys
import pandas as pd
cls, path, k, seed, folder, *affinity = sys.argv[1:]
X = pd.read_csv(path, engine="pyarrow") if path.endswith(".csv") else pd.read_parquet(path)
options = {"affinity": affinity[0], "eigen_solver": "lobpcg", "n_jobs": -1} if affinity else {}
model = pkgutil.resolve_name(cls)(int(k), random_state=int(seed), **options)
pd.DataFrame({"label": model.fit_predict(X)}).to_parquet(f"{folder}/labels.parquet")
pickle.dump(model, open(f"{folder}/model", "wb"))
"""
PEER_SCRIPTS = {
    "kmeans": [SKLEARN_KMEANS],
    "gmm": [SKLEARN_MIXTURE],
    "spectral": ["sklearn.cluster:SpectralClustering", "nearest_neighbors"],
}


def file(format: str, rows: int = 2_000_000, d: int = 32, k: int = 32) -> PointFile:
    return PointFile(Populations(d, k), rows, format=format)


@cache
def local_workers() -> Any:
    from distributed import Client

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=machine.cores(), **options)


def on_cluster(contender: Contender) -> Contender:
    """The workers have started before the clock does, and they warm up as the client does."""

    def prepare(problem: Problem, prepare: Any = contender.prepare) -> Callable[[], Any]:
        local_workers()
        return prepare(problem)

    def warm_up(problem: Problem) -> Callable[[], Any]:
        import numpy as np

        rows = np.tile(read_whole(problem.X), (10, 1))  # Enough blocks to reach every worker.
        noise = np.random.default_rng(0).standard_normal(rows.shape, np.float32)
        return prepare(replace(problem, X=rows + noise))

    warm_ups = *(contender.warm_ups or ()), warm_up
    return replace(contender, prepare=prepare, warm_ups=warm_ups, one_process=False)


@cache
def local_s3(folder: Path) -> Any:
    """Start MinIO on loopback for as long as this process lives, with one bucket."""
    import s3fs

    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    key, secret = "benchmark", uuid.uuid4().hex
    os.environ.update(AWS_ACCESS_KEY_ID=key, MINIO_ROOT_USER=key, AWS_SECRET_ACCESS_KEY=secret)
    os.environ.update(MINIO_ROOT_PASSWORD=secret, AWS_ENDPOINT_URL=f"http://{address}")
    os.environ.update(MINIO_UPDATE="off", MINIO_BROWSER="off", MINIO_CALLHOME_ENABLE="off")
    command = [MINIO or "minio", "server", "--address", address, folder / "minio"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    atexit.register(server.kill)
    next(line for line in server.stdout if b"API:" in line)
    (s3 := s3fs.S3FileSystem()).mkdir("data")
    return s3


def from_s3(contender: Contender) -> Contender:
    def prepare(problem: Problem) -> Callable[[], Any]:
        url = f"s3://data/{problem.work_dir.name}.zarr"
        local_s3(problem.work_dir.parent).put(problem.X, url, recursive=True)
        return contender.prepare(replace(problem, X=url))

    return replace(contender, prepare=prepare)


def our_command(prepare: Callable[[Problem], Callable[[], Any]]) -> Contender:
    return Contender("distcluster", prepare, "ours", one_process=False)


def command(method: str, *flags: str, compiling: bool = False) -> Contender:
    """The whole process, which ends with the labels in a file."""

    def prepare(problem: Problem) -> Callable[[], Any]:
        run, labels = problem.work_dir / "run.zarr", problem.work_dir / "labels.parquet"
        line = f"-m distcluster {method} {problem.X} -k {problem.k} --seed {problem.seed}"
        line += f" -o {run} --labels {labels}"
        cache = {"NUMBA_CACHE_DIR": str(problem.work_dir)} if compiling else {}
        load = partial(resolve_name("distcluster:load"), run)
        return lambda: python(*line.split(), *flags, cwd=problem.work_dir, **cache) or load

    return replace(our_command(prepare), warm_ups=() if compiling else None)


def script(method: str) -> Contender:
    """The same job as a pandas and scikit-learn script."""

    def prepare(problem: Problem) -> Callable[[], Any]:
        (cls, *affinity), folder = PEER_SCRIPTS[method], problem.work_dir
        arguments = cls, problem.X, problem.k, problem.seed, folder, *affinity
        load = partial(resolve_name("pandas:read_pickle"), folder / "model")
        return lambda: python("-c", SCRIPT, *arguments, cwd=folder) or load

    name = f"{SKLEARN}-lobpcg" if method == "spectral" else SKLEARN
    return Contender(name, prepare, one_process=False)


def python(*arguments: Any, cwd: Path, **variables: str) -> None:
    line = [sys.executable, *map(str, arguments)]
    subprocess.run(line, check=True, cwd=cwd, env={**os.environ, **variables})


def loaded(metric: Metric) -> Metric:
    """Score a command, whose result is a function that loads its model."""
    return replace(metric, score=lambda problem, load: metric.score(problem, load()))


def report(problem: Problem) -> Callable[[], Any]:
    command("kmeans").prepare(problem)()
    line = "-m distcluster report run.zarr -o report.html"
    return lambda: python(*line.split(), cwd=problem.work_dir)


def predict(problem: Problem) -> Callable[[], Any]:
    command("kmeans").prepare(problem)()
    line = f"-m distcluster predict run.zarr {problem.X} --labels predicted.parquet"
    return lambda: python(*line.split(), cwd=problem.work_dir)


FROM_FILES = kmeans(faiss, load=read_whole)
MIXTURES = [ours("GaussianMixture"), estimator(SKLEARN, SKLEARN_MIXTURE, load=read_whole)]
SPECTRAL = [DEFAULT, *neighbor_solvers(load=read_whole)]
METRICS = {"kmeans": INERTIA, "gmm": LIKELIHOOD, "spectral": NMI}
SMALL = file("csv", 1000, 16, 8)
LARGE = {
    "kmeans": file("parquet"),
    "gmm": file("parquet", 1_000_000, 16, 8),
    "spectral": file("parquet", 30_000, 16, 8),
}

CASES = [
    *(Case(f"files/{x}", file(x), FROM_FILES, [INERTIA]) for x in ("zarr", "parquet", "csv")),
    Case("files/s3", file("zarr"), [*map(from_s3, FROM_FILES)], [INERTIA]),
    *(
        Case(f"cluster/{name}", rows, [on_cluster(us), *peers], [METRICS[name]])
        for name, rows, (us, *peers) in (
            ("kmeans", file("zarr"), FROM_FILES),
            ("gmm", file("zarr", 1_000_000, 16, 8), MIXTURES),
            ("spectral", file("zarr", 30_000, 16, 8), SPECTRAL),
        )
    ),
    *(
        Case(f"command/{x}{size}", rows, [command(x), script(x)], [loaded(METRICS[x])])
        for x in METRICS
        for size, rows in ((",1000 rows", SMALL), ("", LARGE[x]))
    ),
    *(Case(f"command/{x},first", SMALL, [slow(command(x, compiling=True))]) for x in METRICS),
    Case("command/kmeans,workers", file("parquet"), [command("kmeans", "--workers", "2")]),
    Case("command/predict", file("parquet"), [our_command(predict)]),
    Case("command/report,1000 rows", SMALL, [our_command(report)]),
    Case("command/report", file("parquet"), [our_command(report)]),
]
