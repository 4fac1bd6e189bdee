"""The command on holes, noise and mixed columns, on threads and on workers."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score as ari

from distcluster.cli import main


@pytest.mark.parametrize(
    "flags",
    [
        "gmm -k 3 --missing marginalize --noise --covariance-type auto",
        "gmm -k 3 --missing marginalize --covariance-type lowrank --rank 1 --weight-column w",
        "kmeans -k 3 --missing impute --categories plan --weight-column w",
    ],
)
@pytest.mark.slow
def test_workers_and_threads_agree_on_an_untidy_table(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=30_000)
    table = pd.DataFrame(rng.normal(9 * kind[:, None], size=(30_000, 6)), columns=list("abcdef"))
    table = table.mask(rng.random(table.shape) < 0.05).assign(
        plan=np.take(list("xyz"), kind), w=1 + kind
    )
    table.to_parquet("t.parquet")
    method, *rest = flags.split()
    given = [method, "t.parquet", *rest, "--columns", "a,b,c,d,e,f", "--seed", "0", "--json", "-q"]
    for name, more in (("threads", []), ("workers", ["--workers", "1"])):
        assert not main(
            [*given, *more, "-o", name, "--labels", f"{name}.npy", "--report", f"{name}.html"]
        )
        assert json.loads(capsys.readouterr().out)["n_clusters"] == 3
    assert not main(["predict", "threads", "t.parquet", "--labels", "again.npy", "-q"])
    labels = np.load("threads.npy")
    assert ari(kind, labels) > 0.98
    assert (labels == np.load("workers.npy")).all()
    assert (labels == np.load("again.npy")).all()
