"""What can befall a run, and running again until it is done."""

import time
import uuid

import numpy as np
from jobs import Fit, on_threads, upload

from distcluster.engine.cluster import ClusterError

MISHAPS = ("lose a worker", "gain a worker", "kill the client", "kill the scheduler")


def new_folder():
    return f"s3://bucket/{uuid.uuid4().hex}"


def endure(site, name, mishap, is_time, delay=0.01):
    """Bring on the mishap whenever `is_time(stage)`, and check the labels in the end."""
    source, work_dir, struck = upload(site, name), new_folder(), 0
    for attempt in range(20):
        site.staff(2)
        before = struck
        fit = Fit(source, name, work_dir, memory_limit=("2GB", "400MB")[attempt % 2])
        for stage in fit.stages(held=False):
            if struck > before and mishap.startswith("kill"):
                continue
            if is_time(stage):
                time.sleep(delay)  # The pass gets under way.
                _strike(site, fit, mishap)
                struck += 1
        if isinstance(fit.outcome, np.ndarray):
            np.testing.assert_array_equal(fit.outcome, on_threads(name))
            site.s3.rm(work_dir, recursive=True)
            return struck
        allowed = {"kill the client": type(None), "kill the scheduler": ClusterError}.get(
            mishap, ()
        )
        assert struck > before, repr(fit.outcome)
        assert isinstance(fit.outcome, allowed), repr(fit.outcome)
    raise AssertionError("The run gets no further.")


def _strike(site, fit, mishap):
    match mishap:
        case "lose a worker":
            site.kill_worker()
            site.staff(2)
        case "gain a worker":
            site.staff(min(len(site.workers), 3))
            site.add_worker().says("Registered to")
        case "kill the client":
            fit.kill()
        case "kill the scheduler":
            site.kill_scheduler()
