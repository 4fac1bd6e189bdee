import operator
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
import zarr
from dask.diagnostics import Profiler, ProgressBar
from dask.utils import key_split
from threadpoolctl import threadpool_info, threadpool_limits

from distcluster import GaussianMixture, KMeans, SpectralClustering
from distcluster.engine.memory import CachedRows, Memo, Pool
from distcluster.engine.runtime import Runtime
from distcluster.storage.rows import Grid, MemoryRows


def run(kernel, blocks, merge, threads=2):
    with dask.config.set(num_workers=threads), Runtime() as runtime:
        return runtime.run("test", kernel, Grid(blocks, 1), merge=merge)


def blas_threads(_=None):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("blocks", [1, 2, 7, 64, 101])
def test_summaries_merge_in_order_along_one_tree_for_any_number_of_threads(blocks):
    number = operator.attrgetter("number")
    (tree,) = {run(number, blocks, "({} {})".format, threads) for threads in (1, 2, 3, 8)}
    assert str(tree).replace("(", "").replace(")", "").split() == list(map(str, range(blocks)))


def test_a_task_has_one_blas_thread_and_the_caller_keeps_its_own():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        assert run(blas_threads, 4, operator.or_) <= {1}
        assert blas_threads() == before


def test_blas_gets_its_threads_back_from_whichever_fit_ends_last():
    before, runtimes = blas_threads(), [Runtime(), Runtime()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for thread, runtime in zip((first, second), runtimes, strict=True):
            thread.submit(runtime.__enter__).result()
        first.submit(runtimes[0].__exit__, None, None, None).result()
        assert second.submit(blas_threads).result() == {1}
        second.submit(runtimes[1].__exit__, None, None, None).result()
        assert blas_threads() == before
        with threadpool_limits(1, "blas"):  # No thread of ours still has a hold on the limit.
            assert blas_threads() == {1}


@pytest.mark.parametrize("scheduler", ["threads", "synchronous", "processes"])
def test_dasks_own_tools_see_the_passes_by_name(blobs, scheduler, capsys):
    X = blobs(9000)[0]
    expected = KMeans(3, random_state=0).fit_predict(X)
    with dask.config.set(scheduler=scheduler), Profiler() as seen, ProgressBar(dt=0.001):
        np.testing.assert_array_equal(KMeans(3, random_state=0).fit_predict(X), expected)
    assert {"survey", "iteration", "labels"} <= {key_split(task.key) for task in seen.results}
    assert "100% Completed" in capsys.readouterr().out


def test_a_block_in_the_callers_memory_takes_no_graph(blobs):
    with Profiler() as seen:
        KMeans(3, random_state=0).fit(blobs()[0])
    assert not seen.results


def test_a_kernels_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run(lambda span: 1 / (span.number - 40), 100, operator.add)


@pytest.mark.parametrize(
    ("model", "n", "d"),
    [
        (KMeans(3), 500_000, 24),
        (GaussianMixture(3), 500_000, 24),
        (SpectralClustering(3, affinity="landmarks", n_landmarks=50), 500_000, 24),
        (SpectralClustering(3, affinity="rbf"), 5000, 3),
    ],
    ids=["k-means", "mixture", "landmarks", "rbf"],
)
@pytest.mark.slow
def test_a_fit_holds_neither_its_rows_nor_its_affinity(blobs, tmp_path, model, n, d):
    X = zarr.create_array(
        tmp_path / "X.zarr", data=blobs(n, d)[0], chunks=(8192, d), compressors=None
    )
    model.set_params(memory_limit="16MB", random_state=0).fit(blobs(600, d)[0])  # Compiles.
    tracemalloc.start()
    try:
        model.fit(X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (4 * n * n / 2 if d == 3 else X.nbytes) / 2


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_progress_is_bars_on_a_terminal_and_lines_elsewhere(blobs, capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    SpectralClustering(3, random_state=0, verbose=1).fit(blobs()[0])
    out, err = capsys.readouterr()
    assert all(stage in err for stage in ("affinity", "eigenvectors", "clusters"))
    assert (out, "\x1b[" in err) == ("", terminal == "1")


def test_cached_rows_leave_room_for_hints():
    pool = Pool(1_000_000)
    rows = CachedRows(MemoryRows(np.ones((1000, 1000)), Grid(1000, 5)), pool)
    for span in rows.grid:
        rows.block(span)
    hint = Memo(pool).block(rows.grid.span(0))
    hint.keep("bounds", 300_000)
    assert hint.take() == "bounds"


@pytest.mark.parametrize(("limit", "threads"), [(None, 2), ("1.3GB", 1)])
def test_large_tasks_leave_a_thread_idle_only_under_a_given_limit(monkeypatch, limit, threads):
    monkeypatch.setattr("distcluster.engine.passes.machine_memory", lambda: 16 * 10**9)
    together, running = threading.Barrier(threads, timeout=30), []

    def kernel(span):
        running.append(span)
        together.wait()
        time.sleep(0.05)  # Time for a task that should not start to do so.
        seen = len(running)
        together.wait()
        running.remove(span)
        return seen

    with dask.config.set(num_workers=2), Runtime(memory_limit=limit) as runtime:
        assert runtime.run("test", kernel, Grid(2, 1), merge=max, task_bytes=400e6) == threads
