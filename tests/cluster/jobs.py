"""Small fits of every kind, run in a client process that a test can stop before any pass."""

import functools
import multiprocessing
import os
import warnings
from collections import Counter
from typing import NamedTuple

import dask
import numpy as np
from programs import PATIENCE
from sites import SCHEDULER
from sklearn.exceptions import ConvergenceWarning

import distcluster
from distcluster.engine import passes, runtime
from distcluster.engine.progress import Progress


class Job(NamedTuple):
    command: str
    rows: int
    options: dict

    def model(self, **more):
        kind = {"kmeans": "KMeans", "gmm": "GaussianMixture", "spectral": "SpectralClustering"}
        return getattr(distcluster, kind[self.command])(5, random_state=1, **self.options, **more)

    def arguments(self):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.options.items()]
        return [self.command, "-k", "5", "--seed", "1", *flags]

    def data(self):
        """Clusters that overlap, so that the least slip moves some rows across a border."""
        rng = np.random.default_rng(self.rows)
        centers = 1.5 * rng.normal(size=(5, 8))
        return (rng.choice(centers, self.rows) + rng.normal(size=(self.rows, 8))).astype("float32")


JOBS = {
    "kmeans": Job("kmeans", 40_000, {"tol": 0.0}),
    "gmm": Job("gmm", 40_000, {"tol": 1e-7}),
    "dense": Job("spectral", 1_500, {"affinity": "rbf"}),
    "power": Job(
        "spectral", 1_500, {"affinity": "rbf", "eigen_solver": "power", "n_power_iter": 1}
    ),
    "neighbors": Job("spectral", 9_000, {"affinity": "nearest_neighbors"}),
    "large graph": Job("spectral", 9_000, {"affinity": "nearest_neighbors", "max_iter": 2}),
    "landmarks": Job("spectral", 40_000, {"affinity": "landmarks", "n_landmarks": 200}),
}


@functools.cache
def on_threads(name):
    return _labels(name, JOBS[name].data())


def _labels(name, source, **options):
    with warnings.catch_warnings():
        if "max_iter" in JOBS[name].options:
            warnings.simplefilter("ignore", ConvergenceWarning)
        labels = JOBS[name].model(**options).fit_predict(source)
    return np.asarray(dask.compute(labels, scheduler="sync")[0])


def upload(site, name):
    if not site.s3.exists(url := f"s3://bucket/inputs/{name}.npy"):
        with site.s3.open(url, "wb") as file:
            np.save(file, JOBS[name].data())
    return url


class Fit:
    """A fit that goes on only as it is iterated over.

    Afterwards, `outcome` is the labels or the error, or None if the client was killed.
    """

    def __init__(self, source, name, work_dir, env=None, **options):
        context = multiprocessing.get_context("forkserver")  # Imports are paid for only once.
        estimators = ["distcluster.spectral.estimators"]  # It imports the other two.
        context.set_forkserver_preload(["distributed", "s3fs", "zarr", *estimators])
        self._pipe, theirs = context.Pipe()
        options["work_dir"], env = work_dir, {**os.environ, **(env or {})}
        self.client = context.Process(target=_fit, args=(theirs, env, source, name, options))
        self.client.start()
        theirs.close()
        self.outcome, self.passes = None, Counter()

    def __iter__(self):
        return self.stages(held=True)

    def stages(self, held):
        """Yield the stage of each pass: while the client is `held` before it, or as it begins."""
        try:
            while True:
                assert self._pipe.poll(PATIENCE), "The client hangs."
                if not isinstance(message := self._pipe.recv(), str):
                    self.outcome = message
                    return
                self.passes[message] += 1
                if held:
                    yield message
                self._pipe.send(None)
                if not held:
                    yield message
        except EOFError, ConnectionError:
            return
        finally:
            self.kill()
            self._pipe.close()

    def finish(self):
        list(self)
        return self.outcome

    def kill(self):
        self.client.kill()
        self.client.join()


class _Reporter(Progress):
    def __init__(self, pipe):
        self.pipe, self.stages = pipe, []

    def begin_stage(self, name):
        self.stages.append(name)

    def end_stage(self, name, seconds):
        self.stages.pop()

    def begin_pass(self, name, blocks):
        self.pipe.send(self.stages[0] if self.stages else name)
        self.pipe.recv()


def _fit(pipe, env, source, name, options):
    from distributed import Client

    os.environ.update(env)
    dask.config.update(dask.config.config, dask.config.collect_env())
    runtime.progress_for = lambda _: _Reporter(pipe)
    if name in ("large graph", "dense", "power"):
        passes.LONG_PASS = 1e7  # Its products are then shared out among the workers.
    try:
        Client(SCHEDULER)
        outcome = _labels(name, source, **options)
    except Exception as error:
        outcome = error
    pipe.send(outcome)
