import json
import os
import sys
import time

import numpy as np
import pytest

from benchmarks.case import Case, Contender, Metric, Settings
from benchmarks.generated import Points
from benchmarks.generators import Blobs
from benchmarks.inputs import Public
from benchmarks.report import as_json, as_markdown
from benchmarks.runner import run_cases


def test_the_best_peer_is_the_fastest_that_reaches_the_bar(tmp_path):
    def toy(name, seconds, quality, **options):
        def prepare(problem):
            return lambda: time.sleep(seconds) or quality + problem.seed

        return Contender(name, prepare, warm_ups=(), **options)

    def greedy_score(problem, result):
        return result * np.ones(50_000_000).max()  # 400 MB, which must not count as the peak.

    contenders = [
        toy("us", 0.01, 1, role="ours"),
        toy("sloppy", 0, 0, slow=True),
        toy("careful", 0.05, 1, slow=True),
        toy("absent", 0, 1, needs=("no_such_peer",)),
        toy("unasked", 0, 1, opt_in=True),
        Contender("dying", lambda problem: os._exit(3)),
    ]
    cases = [
        Case("toy/a", Points(Blobs(2, 3), 1000), contenders, [Metric("q", greedy_score, 1)]),
        Case("toy/b", Public("real/absent"), contenders),
    ]
    settings = Settings(tmp_path, repeat=2)
    outcomes = list(run_cases(cases, settings))

    ran, skipped = json.loads(as_json(outcomes, settings))["cases"].values()
    us, careful = (ran["contenders"][name]["trials"] for name in ("us", "careful"))
    assert [trial["scores"]["q"] for trial in us] == [1, 2]
    assert len(careful) == 1
    assert ran["best_peer"] == "careful"
    assert ran["speedup"] == pytest.approx(
        careful[0]["seconds"] / np.median([trial["seconds"] for trial in us])
    )
    if sys.platform == "linux":
        assert 1e6 < us[0]["peak_bytes"] < 300e6
    assert "unasked" not in ran["contenders"]
    assert "--data" in skipped["skipped"]
    table = as_markdown(outcomes, settings)
    for words in ("misses the bar", "not installed", "crashed: exit status 3", "Geometric mean"):
        assert words in table
    assert not list(tmp_path.glob("run-*"))
