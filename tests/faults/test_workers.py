"""What is sent to workers, what they keep, and what happens when a task runs twice."""

import json
import pickle
import subprocess
import sys
import uuid
from collections import Counter
from pathlib import Path

import fsspec
import numpy as np
import pytest

from distcluster import read
from distcluster.engine import memory
from distcluster.engine.cluster import Cluster
from distcluster.engine.job import Job
from distcluster.engine.runtime import Runtime
from distcluster.storage.rows import MemoryRows
from distcluster.storage.store import Store


@pytest.fixture
def client(on_cluster):
    with on_cluster() as client:
        yield client


@pytest.fixture
def passes(client, monkeypatch):
    """Runs on workers, and lists each pass's name, pickled order and number of tasks."""
    passes, make = [], Cluster._graph

    def recorded(cluster, name, order, *arguments):
        graph, layers = make(cluster, name, order, *arguments)
        passes.append((graph.name, pickle.dumps(order), len(graph.tasks)))
        return graph, layers

    monkeypatch.setattr(Cluster, "_graph", recorded)
    return passes


def held_bytes(client):
    def held():
        from distcluster.engine import memory

        return sum(x.used for x in memory._holdings.values())

    return sum(client.run(held).values())


def test_running_every_task_twice_changes_nothing(case, monkeypatch):
    fold = Job.fold

    def twice(job, blocks, on_block=lambda: None):
        fold(job, blocks)
        return fold(job, blocks, on_block)

    monkeypatch.setattr(Job, "fold", twice)
    np.testing.assert_array_equal(case.fit(), case.labels)


def test_losing_what_a_worker_keeps_changes_nothing(cases, monkeypatch):
    rng, keep = np.random.default_rng(0), memory.Pool.keep
    monkeypatch.setattr(memory.Pool, "keep", lambda *x: rng.random() < 0.5 and keep(*x))
    np.testing.assert_array_equal(cases("kmeans").fit(), cases("kmeans").labels)


def test_graphs_do_not_grow_with_the_iterations(cases, client, passes):
    cases("kmeans").fit(n_init=1)
    _, orders, tasks = zip(*(x for x in passes if x[0] == "iteration"), strict=True)
    assert len(orders) > 8
    assert max(tasks) == tasks[0]
    assert len(orders[-1]) <= len(orders[1]) + 16
    assert not client.futures


@pytest.mark.parametrize("on_workers", [False, True])
@pytest.mark.slow
def test_the_client_keeps_nothing_for_each_iteration(request, on_workers):
    address = [request.getfixturevalue("client").scheduler.address] if on_workers else []
    program = [sys.executable, Path(__file__).with_name("census.py"), *address]
    censuses = json.loads(subprocess.check_output(program))
    gained = Counter(censuses["iteration 50"]) - Counter(censuses["iteration 10"])
    assert gained.total() <= 10, gained  # One object for each iteration would make 40.


@pytest.mark.usefixtures("passes")
def test_workers_drop_blocks_when_the_client_does(client):
    X = np.ones((9000, 4))
    with Runtime() as runtime:
        rows = runtime.cached(runtime.materialize(MemoryRows(X)))
        runtime.run("read", len, rows)
        assert held_bytes(client) >= X.nbytes
        source, rows = rows.source, None
        for _ in range(5):  # A worker hears of it with its next task.
            runtime.run("read", len, source)
        assert held_bytes(client) == 0
        runtime.run("read", len, rows := runtime.cached(source))
    assert held_bytes(client) == 0


def test_an_inputs_credentials_stay_on_the_client(cases, passes, tmp_path):
    case, url = cases("kmeans"), f"memory://{uuid.uuid4().hex}.npy"
    with fsspec.open(url, "wb") as file:
        np.save(file, case.X)
    source = read(url, storage_options={"secret": "dummy-password"})
    model = case.model(work_dir=tmp_path / "work").fit(source)
    fsspec.filesystem("memory").rm(url)
    np.testing.assert_array_equal(model.labels_.compute(), case.labels)
    model.save(tmp_path / "model")
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    sent = [order for _, order, _ in passes]
    assert sent
    assert not any(b"dummy-password" in x for x in sent + stored)


@pytest.mark.parametrize("url", ["s3://me:dummy-password@bucket/x", "s3://b/x?sig=dummy-password"])
def test_a_store_url_with_a_secret_is_refused_without_showing_it(url):
    with pytest.raises(ValueError, match="environment") as raised:
        Store(url)
    assert "dummy-password" not in str(raised.value)
