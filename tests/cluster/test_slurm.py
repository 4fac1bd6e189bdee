"""The Slurm example, with scripts in place of Slurm's commands and a file in place of its queue."""

import numpy as np
import pytest
from programs import PATH, ROOT, Server

COMMANDS = {
    "sbatch": 'cp "$1" job.sh && echo "Submitted batch job 7"',
    "squeue": 'echo >>asked; [ -n "$SQUEUE_STATES" ] || cat queue',
    "scancel": "true",
}
GAVE_UP = "No worker is left"


@pytest.fixture
def start(network, tmp_path):
    np.save(tmp_path / "rows.npy", np.repeat([[0.0, 0.0], [9.0, 9.0]], 50, axis=0))

    def start(**commands):
        for name, script in (COMMANDS | commands).items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        env = {
            "PATH": f"{tmp_path}:{PATH}",
            "DASK_DISTCLUSTER__NO_WORKERS": "1s",
            "SQUEUE_STATES": "RUNNING",  # A user's own default must not hide pending jobs.
        }
        example = ROOT / "deploy/slurm/run.py", "--jobs=1", "--cores=1", "--interface=lo", "--"
        fit = "kmeans", "rows.npy", "-k", 2, "-o", "run.zarr", "--labels", "labels.npy"
        return Server(tmp_path / "log", "python", *example, *fit, env=env, cwd=tmp_path)

    return start


def asked_again(client, folder):
    (folder / "asked").write_text("")
    client.until(lambda: (folder / "asked").read_text(), "a question to squeue")


def test_a_run_outwaits_a_silent_controller_and_the_queue(start, tmp_path):
    with start() as client:
        asked_again(client, tmp_path)  # There is no queue to read, so squeue fails.
        (tmp_path / "queue").write_text("7 PD\n")
        client.says("for a worker to join")
        asked_again(client, tmp_path)
        with Server(tmp_path / "worker.log", "bash", "job.sh", cwd=tmp_path):
            assert client.wait() == 0, client.log.read_text()
    assert np.bincount(np.load(tmp_path / "labels.npy")).tolist() == [50, 50]


def test_a_run_stops_when_its_last_job_has_ended(start, tmp_path):
    (tmp_path / "queue").write_text("7 PD\n")
    with start() as client:
        client.says("for a worker to join")
        (tmp_path / "queue").write_text("")
        assert client.wait()
    assert GAVE_UP in client.log.read_text()
    assert "Traceback" not in client.log.read_text()


def test_a_run_stops_when_sbatch_refuses_every_job(start, tmp_path):
    (tmp_path / "queue").write_text("")
    with start(sbatch="echo 'invalid partition specified' >&2; exit 1") as client:
        assert client.wait()
    assert GAVE_UP in client.log.read_text()
    assert "invalid partition" in client.log.read_text()
