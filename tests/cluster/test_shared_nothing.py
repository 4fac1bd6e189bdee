"""A real scheduler, and workers that have only S3 in common with the client."""

import numpy as np
import pandas as pd
import pytest
import zarr
from jobs import JOBS, Fit, on_threads, upload
from mishaps import new_folder
from programs import Server, call
from sites import ENVIRONMENT, SCHEDULER, SECRET

import distcluster
from distcluster.engine.worker import UnfitWorkerError


@pytest.fixture(autouse=True)
def _two_workers(site):
    site.staff(2)


def stored_as(kind, site, name):
    X, url = JOBS[name].data(), f"s3://bucket/inputs/{name}.{kind}"
    if kind == "zarr":
        zarr.create_array(url, data=X, chunks=(3000, 8), overwrite=True)
    elif kind == "parquet":
        pd.DataFrame(X, columns=list("abcdefgh")).to_parquet(url, row_group_size=7000)
    return upload(site, name) if kind == "npy" else url


def test_the_hosts_share_no_disk(site):
    (site.disk / "client").touch()
    site.hosts[0].call("touch", site.disk / "first")
    assert "client" not in site.hosts[0].call("ls", site.disk).stdout.split()
    assert "first" not in site.hosts[1].call("ls", site.disk).stdout.split()
    assert not (site.disk / "first").exists()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("kmeans", "zarr"),
        ("gmm", "parquet"),
        ("dense", "npy"),
        ("power", "npy"),
        ("neighbors", "npy"),
        ("landmarks", "zarr"),
    ],
)
def test_the_command_gives_the_labels_of_threads(site, name, kind):
    run, source = new_folder(), stored_as(kind, site, name)
    done = call("distcluster", *JOBS[name].arguments(), source, "-o", run, "--scheduler", SCHEDULER)
    np.testing.assert_array_equal(zarr.open_group(run, mode="r")["labels"][:], on_threads(name))
    model = distcluster.load(run)  # As in scikit-learn, a mixture has no `labels_`.
    labels = model.predict(JOBS[name].data()) if name == "gmm" else model.labels_.compute()
    np.testing.assert_array_equal(labels, on_threads(name))
    files = site.s3.cat(run, recursive=True, on_error="omit")
    assert not [path for path in files if "work" in path.split("/")]  # The run's own folder.
    logs = [log.read_bytes() for log in site.logs.iterdir() if not log.name.startswith("minio")]
    for text in (*files.values(), *logs, done.stdout.encode(), done.stderr.encode()):
        assert SECRET.encode() not in text


def test_an_array_on_the_client_reaches_the_workers(site):
    labels = Fit(JOBS["landmarks"].data(), "landmarks", new_folder()).finish()
    np.testing.assert_array_equal(labels, on_threads("landmarks"))


def test_without_a_shared_store_the_client_is_told_what_to_set(site):
    source, local = upload(site, "kmeans"), {"DASK_DISTCLUSTER__SCRATCH": str(site.disk)}
    for work_dir in (None, site.disk / "work"):
        fit = Fit(source, "kmeans", work_dir, local)
        assert len(list(fit)) <= 1  # Not even the first pass is made.
        assert isinstance(fit.outcome, UnfitWorkerError)
        assert "Set work_dir" in str(fit.outcome)
    labels = Fit(source, "kmeans", None, {"DASK_DISTCLUSTER__SCRATCH": new_folder()}).finish()
    np.testing.assert_array_equal(labels, on_threads("kmeans"))


def test_an_input_that_workers_lack_or_hold_differently_is_refused(site, tmp_path):
    np.save(path := site.disk / "input.npy", JOBS["kmeans"].data())
    assert "cannot read the input" in str(Fit(path, "kmeans", new_folder()).finish())
    np.save(tmp_path / "other.npy", JOBS["kmeans"].data()[::-1])
    for host in site.workers:
        host.call("cp", tmp_path / "other.npy", path)
    assert "other data" in str(Fit(path, "kmeans", new_folder()).finish())


OLDER = "import distcluster\\ndistcluster.__version__ = '0.0.1'"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"DASK_DISTRIBUTED__WORKER__PRELOAD": f'["{OLDER}"]'}, "has distcluster 0.0.1"),
        ({"AWS_SECRET_ACCESS_KEY": "another-dummy"}, "AWS_SECRET_ACCESS_KEY"),
    ],
    ids=["version", "credentials"],
)
def test_a_late_worker_is_checked_too(site, env, message):
    source, work_dir = upload(site, "kmeans"), new_folder()
    fit = Fit(source, "kmeans", work_dir)
    for stage in fit:
        if stage == "seeding" and len(site.workers) == 2:
            site.add_worker(env).says("Registered to")
    assert isinstance(fit.outcome, UnfitWorkerError)
    assert message in str(fit.outcome)
    site.staff(2)
    np.testing.assert_array_equal(Fit(source, "kmeans", work_dir).finish(), on_threads("kmeans"))


def test_a_run_says_that_it_waits_for_a_worker(site):
    site.staff(0)
    run, source = new_folder(), upload(site, "kmeans")
    command = "distcluster", *JOBS["kmeans"].arguments(), source, "-o", run
    settings = {**ENVIRONMENT, "DASK_SCHEDULER_ADDRESS": SCHEDULER}
    with Server(site.log("client"), *command, env=settings) as client:
        client.says("Waiting for a")
        site.staff(1)
        assert client.wait() == 0, client.log.read_text()
    np.testing.assert_array_equal(distcluster.load(run).labels_.compute(), on_threads("kmeans"))
