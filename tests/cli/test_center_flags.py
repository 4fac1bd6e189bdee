import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score as ari

from distcluster import load

FIT = "kmeans table.csv --columns a,b,c --seed 0"


@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "out/"])
@pytest.mark.slow
def test_predict_adds_neighbours_ranks_and_groups(table, summary_of, out):
    summary_of(f"{FIT} -k 9 -o run.zarr")
    summary_of(
        f"predict run.zarr table.csv --nearest 2 --representatives 1 --merge-to 3 --labels {out}"
    )
    found = (pd.read_csv if out.endswith("csv") else pd.read_parquet)(out)
    distances = cdist(table[["a", "b", "c"]], load("run.zarr").cluster_centers_)
    assert_array_equal(found[["nearest_0", "nearest_1"]], distances.argsort()[:, :2])
    assert_allclose(found["nearest_distance_1"], np.sort(distances)[:, 1], rtol=1e-5)
    assert set(np.flatnonzero(found["rank"] == 0)) == set(distances.argmin(axis=0))
    assert ari(found["group"], table["kind"]) == 1


def test_a_run_keeps_the_numbers_of_the_one_that_it_starts_from(table, summary_of):
    summary_of(f"{FIT} -k 3 --standardize -o january.zarr")
    table[::-1].to_csv("later.csv", index=False, columns=["c", "a", "b"])
    summary_of("kmeans later.csv --init january.zarr -o february.zarr")
    assert_array_equal(load("february.zarr").labels_[::-1], load("january.zarr").labels_)


def test_a_cap_holds_or_is_refused(table, summary_of, refusal):
    summary_of(f"{FIT} -k 4 --max-cluster-size 30 -o run.zarr --labels out.csv --report r.html")
    assert (pd.read_csv("out.csv")["label"].value_counts() == 30).all()
    assert "hold 116, but there are 120" in refusal(f"{FIT} -k 4 --max-cluster-size 29 -o b.zarr")


def test_flags_that_cannot_apply_are_refused(table, summary_of, refusal):
    summary_of(f"{FIT} -k 3 -o run.zarr")
    summary_of("gmm table.csv --columns a,b,c -k 3 -o gmm.zarr")
    assert "are 3 clusters" in refusal("predict run.zarr table.csv --nearest 4 --labels x.csv")
    assert "needs k-means" in refusal("predict gmm.zarr table.csv --merge-to 2 --labels x.csv")
    assert "=3" in refusal(f"{FIT} -k 4 --init run.zarr -o other.zarr").replace(" ", "=")
