"""Outages, damage and claims on a real object store."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from jobs import JOBS, Fit, on_threads, upload
from mishaps import new_folder
from programs import Server, until
from sites import SCHEDULER

import distcluster
from distcluster.storage.claim import ClaimedError
from distcluster.storage.outage import OutageError
from distcluster.storage.zarr_rows import DamagedStoreError

SHORT_LEASE = {"DASK_DISTCLUSTER__LEASE": "4s"}


@pytest.fixture(autouse=True)
def _two_workers(site):
    site.staff(2)


def outages(site):
    return sum(log.read_text().count("out of reach") for log in site.logs.glob("worker-*"))


def test_a_brief_outage_is_ridden_out(site):
    fit, before = Fit(upload(site, "dense"), "dense", new_folder()), outages(site)

    def come_back():
        until(lambda: outages(site) > before, "a worker to meet the outage")
        site.start_s3()

    with ThreadPoolExecutor(1) as aside:
        for stage in fit:
            if stage == "affinity" and fit.passes[stage] == 1:
                site.minio.kill()
                back = aside.submit(come_back)
        back.result()
    np.testing.assert_array_equal(fit.outcome, on_threads("dense"))


def test_a_long_outage_is_resumed_from(site):
    source, work_dir = upload(site, "kmeans"), new_folder()
    fit = Fit(source, "kmeans", work_dir, {"DASK_DISTCLUSTER__OUTAGE": "1s"})
    for stage in fit:
        if stage == "k-means" and fit.passes[stage] == 2:
            site.minio.kill()
    site.start_s3()
    assert isinstance(fit.outcome, OutageError)
    np.testing.assert_array_equal(Fit(source, "kmeans", work_dir).finish(), on_threads("kmeans"))


def flip(site, path):
    raw = bytearray(site.s3.cat(path))
    raw[len(raw) // 2] ^= 1
    site.s3.pipe(path, bytes(raw))


@pytest.mark.parametrize("harm", [flip, lambda site, x: site.s3.rm(x)], ids=["flipped", "deleted"])
def test_a_damaged_tile_is_reported_and_then_rebuilt(site, harm):
    source, work_dir = upload(site, "dense"), new_folder()
    fit = Fit(source, "dense", work_dir)
    for stage in fit:
        if stage == "eigenvectors" and fit.passes[stage] == 1:
            harm(site, site.s3.glob(f"{work_dir}/affinity-*/packed/c.*")[2])
    assert isinstance(fit.outcome, DamagedStoreError)
    assert "Run again" in str(fit.outcome)
    np.testing.assert_array_equal(Fit(source, "dense", work_dir).finish(), on_threads("dense"))


def test_a_second_run_is_refused_while_the_first_lives(site):
    source, work_dir = upload(site, "kmeans"), new_folder()
    first = Fit(source, "kmeans", work_dir, SHORT_LEASE)
    for stage in first:
        if stage == "survey":
            assert isinstance(Fit(source, "kmeans", work_dir).finish(), ClaimedError)
    np.testing.assert_array_equal(first.outcome, on_threads("kmeans"))


def test_a_run_that_died_on_another_host_is_cleared_away(site):
    source, work_dir, name = upload(site, "kmeans"), new_folder(), f"distcluster-{0:016}-1-{0:012}"
    site.s3.pipe({f"{work_dir}/claims/{name}": b"dead", f"{work_dir}/scratch/{name}/0": b"left"})
    labels = Fit(source, "kmeans", work_dir, SHORT_LEASE).finish()
    np.testing.assert_array_equal(labels, on_threads("kmeans"))
    assert not [path for path in site.s3.find(work_dir) if name in path]


def test_sigterm_leaves_no_claim_and_no_result(site):
    run, source = new_folder(), upload(site, "dense")
    command = "distcluster", *JOBS["dense"].arguments(), source, "-o", run, "--scheduler", SCHEDULER
    with Server(site.log("client"), *command) as client:
        client.says("affinity: done").process.send_signal(signal.SIGTERM)
        assert client.wait() == 128 + signal.SIGTERM, client.log.read_text()
    assert not site.s3.find(f"{run}/work/claims")
    with pytest.raises(ValueError, match="not finished"):
        distcluster.load(run)
    with Server(site.log("client"), *command) as client:
        assert client.wait() == 0, client.log.read_text()
    assert "affinity: found in work_dir" in client.log.read_text()
    np.testing.assert_array_equal(distcluster.load(run).labels_.compute(), on_threads("dense"))
