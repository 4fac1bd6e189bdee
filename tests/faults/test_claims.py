import subprocess
import sys
import uuid

import dask
import numpy as np
import pytest

from distcluster.engine.runtime import Runtime
from distcluster.storage.claim import Claim, ClaimedError
from distcluster.storage.rows import MemoryRows
from distcluster.storage.store import Store

FIRST, SECOND = (f"distcluster-{0:016}-1-{run:012}" for run in (1, 2))  # On another machine.
HOLDER = """
import sys
from distcluster.engine.runtime import Runtime
with Runtime(sys.argv[1] or None) as runtime:
    (folder := runtime.folder()).write("0", [b"scratch"])
    print(folder.url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def holder():
    """Start another process in the middle of a run. Returns it, and its scratch folder."""
    started = []

    def holder(work_dir):
        command = [sys.executable, "-c", HOLDER, str(work_dir)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1], Store(started[-1].stdout.readline().strip())

    yield holder
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def remote():
    """A store without locks, as S3 is."""
    yield (store := Store(f"memory://{uuid.uuid4().hex}"))
    store.remove(list(store.files()))


def test_a_live_run_keeps_others_out_and_a_killed_one_does_not(cases, holder, tmp_path):
    case, (process, left) = cases("kmeans"), holder(tmp_path)
    with pytest.raises(ClaimedError, match=f"process {process.pid} on"):
        case.fit(work_dir=tmp_path)
    assert left.has("0")
    process.kill()
    process.wait()
    np.testing.assert_array_equal(case.fit(work_dir=tmp_path), case.labels)
    assert not left.exists()
    assert not (tmp_path / "claims").exists()


def test_the_temporary_store_of_a_killed_process_is_swept(holder, scratch, monkeypatch):
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(scratch))
    (_, alive), (process, left) = holder(""), holder("")
    process.kill()
    process.wait()
    with Runtime() as runtime:
        runtime.folder()
    assert alive.has("0")
    assert not left.exists()


def test_a_later_run_leaves_what_an_earlier_model_still_reads(tmp_path):
    with Runtime(tmp_path) as runtime:
        source = MemoryRows(np.arange(5.0))
        runtime.copy(source, rows := runtime.stored(source.grid, (), float))
    with Runtime(tmp_path):
        np.testing.assert_array_equal(rows.whole(), np.arange(5.0))
    del rows
    assert not list((tmp_path / "scratch").iterdir())


def test_a_lease_that_is_renewed_keeps_others_out(remote):
    with dask.config.set({"distcluster.lease": 0.5}), Claim(remote, FIRST) as first:
        with (
            dask.config.set({"distcluster.lease": 20}),
            pytest.raises(ClaimedError, match="in use"),
            Claim(remote, SECOND),
        ):
            pass
        first.require()
        assert (remote / "claims").names() == [FIRST]
    assert not (remote / "claims").names()


def test_a_lease_that_stands_still_is_taken_over(remote):
    (remote / "claims").write(FIRST, [b"process 1 on another host"])
    with dask.config.set({"distcluster.lease": 0.05}), Claim(remote, SECOND) as claim:
        assert claim.dead == [FIRST]
        assert (remote / "claims").names() == [SECOND]


def test_a_run_that_was_taken_over_stops(remote):
    def go_on():
        for _ in range(10**6):
            (remote / "claims").remove((remote / "claims").names())
            runtime.run("pass", len, MemoryRows(np.ones(1)))

    with (
        dask.config.set({"distcluster.lease": 0.05}),
        Runtime(remote.url) as runtime,
        pytest.raises(ClaimedError, match="taken over"),
    ):
        go_on()
