"""Running a command again, stopping it, and giving it what cannot work."""

import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import distcluster
from distcluster.cli import run
from distcluster.engine.runtime import Runtime

LINE = "kmeans table.csv -k 3 -o run.zarr"


def contents(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def labels(path="run.zarr"):
    return zarr.open_array(f"{path}/labels", mode="r")[:]


def full_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def stopped(command, monkeypatch):
    """Run a command that meets a fault after its fit, as it writes its result."""

    def stopped(line, fault=lambda: signal.raise_signal(signal.SIGTERM)):
        with monkeypatch.context() as patch:
            patch.setattr(run, "consolidate", lambda _: fault())
            return command(f"{line} --quiet")

    return stopped


def test_a_finished_run_is_left_as_it_is(summary_of, table):
    line = f"{LINE} --id-column name --labels l.parquet --report r.html"
    first, before = summary_of(line), contents()
    assert summary_of(line) == {**first, "status": "already finished"}
    assert contents() == before
    os.rename("table.csv", "moved.csv")
    summary_of(
        f"kmeans moved.csv -k 3 -o run.zarr --id-column name --seed {first['seed']} "
        "--memory-limit 1MB --labels more.npy --outputs distance"
    )
    more, distances = np.load("more.npy"), distcluster.load("run.zarr").transform(table)
    np.testing.assert_array_equal(more["label"], labels())
    np.testing.assert_allclose(more["distance"], distances.min(axis=1), rtol=1e-5)
    assert contents("run.zarr").items() <= before.items()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("kmeans table.csv -k 4", "-k was 3, and is now 4"),
        ("kmeans table.csv -k 3 --seed 2", "--seed was 1, and is now 2"),
        ("kmeans table.csv -k 3 --columns a,b", "other data"),
        ("kmeans table.csv -k 3 --id-column name", "other data"),
        ("kmeans changed.csv -k 3", "other data"),
        ("kmeans table.csv -k 3 --outputs distance", "without --outputs distance"),
        ("gmm table.csv -k 3", "another method"),
    ],
)
def test_other_data_or_settings_need_overwrite(summary_of, refusal, table, line, cause):
    summary_of(f"{LINE} --seed 1")
    table.assign(a=table["a"] + (table.index == 77)).to_csv("changed.csv", index=False)
    before = contents()
    assert cause in refusal(f"{line} -o run.zarr")
    assert contents() == before
    assert summary_of(f"{line} -o run.zarr --overwrite")["status"] == "finished"


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (lambda: signal.raise_signal(signal.SIGTERM), 143),
        (lambda: signal.default_int_handler(signal.SIGINT, None), 130),
        (full_disk, 1),
    ],
    ids=["SIGTERM", "Ctrl-C", "full disk"],
)
def test_a_stopped_run_is_no_result_and_resumes_with_its_seed(
    stopped, command, refusal, table, fault, status
):
    outcome = stopped(f"{LINE} --labels l.csv", fault)
    assert outcome.status == status
    assert "same command resumes" in outcome.err
    assert os.listdir("run.zarr") == ["work"]
    assert "has not finished" in refusal("report run.zarr -o r.html")
    assert not os.path.exists("l.csv")
    expected = labels("run.zarr/work/result")
    assert "k-means: found in work_dir" in command(LINE).err
    np.testing.assert_array_equal(labels(), expected)


@pytest.mark.parametrize("kind", [ValueError, FileNotFoundError, FileExistsError, TypeError])
def test_finished_stages_outlast_any_error(stopped, command, table, kind):
    def fault():
        raise kind("late")

    assert stopped(LINE, fault).status == 1
    assert "k-means: found in work_dir" in command(LINE).err


def test_a_large_parsed_input_outlasts_a_refusal(refusal, command, table, monkeypatch):
    monkeypatch.setattr(run, "PARSED_AT_ONCE", 100)
    assert "too few rows" in refusal(f"{LINE} -k 500")
    assert "read input: found in work_dir" in command(LINE).err


def test_a_failed_export_costs_no_fit(summary_of, refusal, table, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("distcluster.cli.destinations.export", lambda *_: full_disk())
        for _ in range(2):
            assert "disk is full" in refusal(f"{LINE} --labels l.csv")
    assert summary_of(f"{LINE} --labels l.csv")["status"] == "already finished"
    assert not os.path.exists("run.zarr/work")


def test_asking_for_the_old_result_leaves_the_work_on_the_new(stopped, command, table):
    command(LINE)
    stopped(again := f"{LINE} -k 2 --overwrite")
    assert command(f"{LINE} --labels l.csv").status == 0
    assert "k-means: found in work_dir" in command(again).err


@pytest.mark.parametrize(
    "line",
    [
        "kmeans parts/p*.npy -k 2 -o new.zarr --labels parts/p1.npy",
        "kmeans parts -k 2 -o new.zarr --labels parts/p1.npy",
        "kmeans linked -k 2 -o new.zarr --labels parts/p1.npy",
        "kmeans parts/p1.npy -k 2 -o new.zarr --labels linked/p1.npy",
        "kmeans parts/p1.npy -k 2 -o new.zarr --labels hard.npy",
        "kmeans parts/p0.npy -k 2 -o new.zarr --init parts/p1.npy --labels parts/p1.npy",
        "predict run.zarr parts/p?.npy --labels parts/p1.npy",
    ],
)
def test_labels_never_replace_an_input_however_it_is_named(command, refusal, line):
    os.mkdir("parts")
    os.mkdir("linked")
    for number in range(2):  # They could pass for earlier exports.
        np.save(f"parts/p{number}.npy", np.eye(2, dtype=np.int32) + number)
    os.symlink("../parts/p1.npy", "linked/p1.npy")
    os.link("parts/p1.npy", "hard.npy")
    command("kmeans parts -k 2 -o run.zarr")
    before = contents()
    assert "overlaps the input" in refusal(f"{line} --overwrite")
    assert contents() == before


def test_the_labels_and_the_report_never_replace_each_other(refusal, table):
    os.symlink("l.csv", "r.html")
    assert "overlaps the report" in refusal(f"{LINE} --labels l.csv --report r.html")


@pytest.mark.parametrize("dim", ["y", "labels"])
def test_a_coordinate_named_labels_gives_way_in_the_map(summary_of, blobs, dim):
    X, names = blobs(n=60)[0].reshape(6, 10, 4), np.arange(6) * 5
    cube = xr.DataArray(X, {"labels": (dim, names)}, [dim, "x", "band"], "light")
    cube.to_zarr("cube.zarr", zarr_format=2)
    summary_of("kmeans cube.zarr --feature-dims band -k 3 -o run.zarr")
    scene = xr.open_zarr("run.zarr", group="map")["labels"]
    np.testing.assert_array_equal(scene.values.ravel(), labels())
    np.testing.assert_array_equal(scene["input_labels"], names)


def test_a_resumed_run_need_not_be_told_its_seed_again(stopped, summary_of, table):
    stopped(f"{LINE} --seed 77")
    assert summary_of(LINE)["seed"] == 77


def test_overwrite_keeps_the_old_result_until_the_new_is_ready(stopped, summary_of, table):
    summary_of(f"{LINE} --outputs distance")
    Path("run.zarr/mine.txt").write_text("notes")
    line, before = "kmeans table.csv -k 2 -o run.zarr --overwrite", contents()
    stopped(line)
    assert before.items() <= contents().items()
    summary_of(line)
    assert set(labels()) == {0, 1}
    assert set(os.listdir("run.zarr")) == {"labels", "model", "report", "zarr.json", "mine.txt"}


@pytest.mark.parametrize("part", ["zarr.json", "labels/c.0"])
def test_a_damaged_run_is_reported_and_can_be_replaced(summary_of, refusal, table, part):
    summary_of(line := f"{LINE} --id-column name")
    os.truncate(f"run.zarr/{part}", 300)
    assert "--overwrite" in refusal(line)
    assert summary_of(f"{line} --overwrite")["sizes"] == [40, 40, 40]


def test_another_runs_files_are_not_replaced_by_running_again(summary_of, refusal, table):
    summary_of(LINE)
    summary_of("kmeans table.csv -k 2 -o other.zarr --labels l.csv --report r.html")
    before = contents()
    for option in ("--labels l.csv", "--report r.html"):
        assert "exists. Replace it with --overwrite" in refusal(f"{LINE} {option}")
    assert contents() == before


@pytest.mark.parametrize("options", ["", "--work-dir elsewhere"])
def test_a_second_run_is_refused_and_disturbs_nothing(refusal, table, options):
    with Runtime("run.zarr/work"):
        before = contents("run.zarr")
        assert "in use by another run" in refusal(f"{LINE} {options}")
        assert contents("run.zarr") == before


def test_a_work_dir_is_kept_for_the_next_k(command, table):
    command("spectral table.csv -k 3 -o three.zarr --work-dir kept")
    assert "affinity: found" in command("spectral table.csv -k 2 -o two.zarr --work-dir kept").err
    assert "work" not in os.listdir("two.zarr")


def test_input_and_results_may_be_urls(summary_of, table, tmp_path):
    root = f"memory://{tmp_path.name}"
    table.to_csv(f"{root}/t.csv", index=False)
    line = (
        f"kmeans {root}/t.csv -k 3 -o {root}/run.zarr --labels {root}/l.csv --report {root}/r.html"
    )
    assert summary_of(line)["status"] == "finished"
    assert summary_of(line)["status"] == "already finished"
    assert summary_of(f"{line} -k 2 --overwrite")["n_clusters"] == 2
    assert set(np.asarray(distcluster.load(f"{root}/run.zarr").labels_)) == {0, 1}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("kmeans absent.csv -k 3 -o new.zarr", "absent.csv does not exist"),
        ("kmeans empty.csv -k 3 -o new.zarr", "empty.csv"),
        ("kmeans gaps.csv -k 2 -o new.zarr", "--missing skip"),
        ("kmeans table.csv -k 500 -o new.zarr", "500"),
        ("kmeans table.csv -k 0 -o new.zarr", "n_clusters must be"),
        ("kmeans table.csv -k three -o new.zarr", "'three'"),
        ("kmeans table.csv -k 3 -o new.zarr --columns z", "'z'"),
        ("kmeans table.csv -k 3 -o new.zarr --memory-limit lots", "'lots'"),
        ("kmeans table.csv -k 3 -o new.zarr --outputs embedding", "has no embedding"),
        ("kmeans table.csv -k 3 -o new.zarr --workers 0", "--workers"),
        ("kmeans table.csv -k 3 -o new.zarr --labels l.xlsx", "must end in"),
        ("kmeans table.csv -k 3 -o new.zarr --labels absent/l.csv", "does not exist"),
        ("kmeans table.csv -k 3 -o new.zarr --labels table.csv --overwrite", "the input"),
        ("kmeans table.csv -k 3 -o new.zarr --labels gaps.csv --overwrite", "not an earlier"),
        ("kmeans table.csv -k 3 -o new.zarr --report page.html --overwrite", "not an earlier"),
        ("kmeans table.csv -k 3 -o gaps.csv --overwrite", "is a file"),
        ("kmeans table.csv -k 3 -o project --overwrite", "did not write"),
        ("kmeans table.csv -k 3 -o array.zarr --overwrite", "did not write"),
        ("kmeans array.zarr -k 2 -o array.zarr --overwrite", "overlaps the input"),
        ("kmeans project -k 2 -o project/run.zarr", "overlaps the input"),
        ("predict absent.zarr table.csv --labels l.csv", "does not exist"),
        ("report array.zarr -o r.html", "not a distcluster model or run"),
    ],
)
def test_bad_input_ends_in_one_message_and_changes_nothing(refusal, table, line, cause):
    Path("empty.csv").touch()
    Path("gaps.csv").write_text("a,b\n1.5,2\n3,\n5,6\n")
    Path("page.html").write_text("<p>Mine</p>")
    Path("project/work").mkdir(parents=True)
    Path("project/work/thesis.txt").write_text("1,2\n")
    zarr.save_array("array.zarr", np.eye(3))
    before = contents()
    assert cause in refusal(line)
    assert contents() == before
