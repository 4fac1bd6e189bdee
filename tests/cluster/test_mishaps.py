"""Workers, clients and schedulers are killed in the middle of each stage."""

from collections import Counter

import pytest
import soak
from mishaps import MISHAPS, endure

# Which pass of a stage is hit. Stages that jobs have in common are hit in only one of them.
MOMENTS = {
    "kmeans": {"survey": 1, "seeding": 1, "k-means": 2},
    "gmm": {"mixture": 4},
    "dense": {"scales": 2, "affinity": 1, "eigenvectors": 12, "clusters": 1, "labels": 1},
    "large graph": {"affinity": 8, "eigenvectors": 12},
    "landmarks": {"affinity": 1},
}


@pytest.mark.parametrize("name", MOMENTS)
@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_mishap_in_each_stage_changes_no_label(site, name, mishap):
    passes = Counter()

    def is_time(stage):
        passes[stage] += 1
        return passes[stage] == MOMENTS[name].get(stage)

    assert endure(site, name, mishap, is_time) == len(MOMENTS[name])


@pytest.mark.parametrize("seed", range(3))
def test_a_mishap_at_a_random_moment_changes_no_label(site, seed):
    soak.trial(site, seed)
