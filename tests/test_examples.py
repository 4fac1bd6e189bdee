import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics import normalized_mutual_info_score as nmi

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.slow


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Run an example as a script, and return its variables."""

    def run(name, *arguments, run_name="__main__"):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name=run_name)

    return run


@pytest.fixture
def printed(capsys):
    """The numbers that were printed straight after a colon."""
    return lambda: [float(x) for x in re.findall(r": +(-?\d[\d.]*)", capsys.readouterr().out)]


def test_every_example_is_run_here():
    tests = Path(__file__).read_text(encoding="utf-8")
    assert not [path.name for path in EXAMPLES.glob("*.py") if f'run("{path.name}"' not in tests]


def test_digits_are_clustered_better_than_by_k_means(run, printed):
    assert run("digits.py")["model"].converged_
    spectral, kmeans = printed()
    assert spectral > kmeans > 0.7


def test_the_papers_table_has_the_nmi_of_exact_eigenvectors(run, data_folder, capsys):
    run("paper_table.py", data_folder / "real", "--powers", 0, 10, "--seeds", 1)
    rows = [line.split()[1:4] for line in capsys.readouterr().out.splitlines()[1:]]
    first, later, exact = np.array(rows, float).T
    assert exact == pytest.approx([0.650, 0.690, 0.165, 0.419], abs=0.025)  # By SciPy's eigh.
    assert later.mean() > first.mean()


def test_rings_defeat_only_k_means(run, printed):
    run("rings.py")
    assert printed() == pytest.approx([1, 0], abs=0.01)


def test_the_photographs_sky_is_told_from_its_trees(run, tmp_path):
    segments = run("photograph.py")["segments"]
    assert segments.shape == (427, 640)
    assert not set(segments[:100, 400:].flat) & set(segments[380:, 500:].flat)
    assert (tmp_path / "segments.png").exists()


def test_topics_are_recovered_and_take_a_new_document(run):
    found = run("topics.py")
    assert ari(np.arange(3000) % 3, found["model"].labels_) > 0.99
    assert found["topic"] == found["model"].labels_[0]


def test_land_classes_come_back_as_a_map_that_follows_the_crops(run, printed, tmp_path):
    found = run("land_cover.py")
    assert found["classes"].shape == (145, 145)
    surveyed = found["crops"] > 0
    expected = nmi(found["crops"][surveyed], found["classes"][surveyed])
    assert printed()[-1] == round(expected, 2) > 0.35
    assert "data:image/png" in (tmp_path / "land_cover.html").read_text(encoding="utf-8")


def test_cell_types_are_recovered(run, printed):
    assert "cluster" in run("cells.py")["cells"].obs
    assert printed()[-1] > 0.55


def test_communities_are_recovered(run, printed):
    run("communities.py")
    assert printed()[-1] > 0.5


def test_each_segment_is_one_kind_of_customer(run):
    ages = run("customers.py")["segments"]["mean"]["age"]
    assert sorted(ages) == pytest.approx([24, 41, 67], abs=0.3)


def test_all_faults_are_caught_with_few_false_alarms(run, printed):
    run("anomalies.py")
    caught, false_alarms = printed()
    assert (caught, false_alarms) == (20, pytest.approx(10, abs=10))


def test_one_of_each_pair_of_near_duplicates_stays(run, tmp_path):
    run("near_duplicates.py")
    ids = pd.read_parquet(tmp_path / "distinct")["id"]
    assert set(ids % 9000) == set(range(9000))
    assert len(ids) < 9020


def test_a_balanced_sample_has_about_as_much_of_each_subject(run, tmp_path):
    run("balanced_sample.py")
    counts = pd.read_parquet(tmp_path / "balanced")["subject"].value_counts()
    assert len(counts) == 20
    assert 25 < counts.min() <= counts.max() < 75


def test_the_pipeline_runs_on_a_cluster(run, printed, on_cluster):
    with on_cluster():
        run("cluster_pipeline.py", run_name="example")["main"]()
    assert printed() == [1]
