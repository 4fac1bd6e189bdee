import dask
import numpy as np

from distcluster.cli import main


def test_a_scheduler_file_that_never_appears_ends_in_an_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", np.eye(4))
    command = "kmeans rows.npy -k 2 -o run.zarr --scheduler-file absent.json"
    with dask.config.set({"distcluster.no-workers": "0s"}):
        assert main(command.split()) == 1
    assert "No scheduler wrote absent.json" in capsys.readouterr().err
