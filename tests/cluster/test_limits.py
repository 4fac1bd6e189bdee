"""A disk that really fills up, and the memory that processes really use."""

import numpy as np
import pytest
from jobs import JOBS, on_threads
from programs import call

import distcluster

LIMIT = 600_000_000
FIT = """
import sys
from pathlib import Path
import distcluster

def peak():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

if __name__ == "__main__":
    if {workers}:
        from distributed import Client
        client = Client(n_workers=2, threads_per_worker=2, dashboard_address="127.0.0.1:0")
    distcluster.{model}.set_params(memory_limit={limit}, random_state=0).fit(sys.argv[1])
    print(max(peak(), *client.run(peak).values()) if {workers} else peak())
"""


def test_a_full_disk_stops_the_command_and_it_resumes_with_more_room(network, tmp_path):
    np.save(source := tmp_path / "rows.npy", JOBS["dense"].data())
    (disk := tmp_path / "disk").mkdir()
    command = "distcluster", *JOBS["dense"].arguments(), source, "-o", disk / "run.zarr"
    call("mount", "-t", "tmpfs", "-o", "size=7m", "tmpfs", disk)  # The tiles alone would fit.
    try:
        stopped = call(*command, "--memory-limit", "2MB", check=False)
        assert stopped.returncode == 1
        assert "full" in stopped.stderr
        assert "Traceback" not in stopped.stderr
        call("mount", "-o", "remount,size=100m", disk)
        assert "found in work_dir" in call(*command).stderr
        labels = distcluster.load(disk / "run.zarr").labels_.compute()
        np.testing.assert_array_equal(labels, on_threads("dense"))
    finally:
        call("umount", disk)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """`long` is larger than the limit, and so is the dense affinity of `short`."""
    folder, rng = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    block = rng.choice(4 * rng.normal(size=(4, 32)), 100_000) + rng.normal(size=(100_000, 32))
    np.save(folder / "short.npy", block[:18_000])
    long = np.lib.format.open_memmap(folder / "long.npy", "w+", np.float32, (50 * len(block), 32))
    long.reshape(50, *block.shape)[:] = block
    yield folder
    (folder / "long.npy").unlink()


@pytest.mark.parametrize("workers", [False, True], ids=["threads", "workers"])
@pytest.mark.parametrize(
    ("model", "rows"), [("KMeans(4)", "long"), ("SpectralClustering(4, affinity='rbf')", "short")]
)
def test_no_process_exceeds_the_memory_limit(network, inputs, tmp_path, model, rows, workers):
    (script := tmp_path / "fit.py").write_text(
        FIT.format(model=model, limit=LIMIT, workers=workers)
    )
    assert int(call("python", script, inputs / f"{rows}.npy").stdout) <= LIMIT
