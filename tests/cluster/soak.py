"""Brings on one mishap at a random moment of a job, for each seed, and checks the labels.

tests/cluster/isolated .venv/bin/python tests/cluster/soak.py --first 0 --count 100
"""

import argparse
import random
import tempfile
from pathlib import Path

from jobs import JOBS, Fit, upload
from mishaps import MISHAPS, endure, new_folder
from sites import Site, make_network

SEEDS_PER_JOB = 5


def trial(site, seed):
    """Return what was done. A stage is drawn first, so that short ones get their share."""
    rng, name = random.Random(seed), list(JOBS)[seed // SEEDS_PER_JOB % len(JOBS)]
    stages = _stages(site, name)
    stage = rng.choice(sorted(set(stages)))
    moment, mishap = rng.randrange(stages.count(stage)), rng.choice(MISHAPS)
    seen, hit = [], []

    def is_time(now):
        # Checkpoints follow the clock and add passes, so this run may have fewer than that one.
        seen.append(now)
        if due := not hit and (seen.count(stage) > moment or now == stages[-1]):
            hit.append(f"in {now}, at pass {len(seen)}")
        return due

    assert endure(site, name, mishap, is_time, rng.uniform(0, 0.06)) == 1
    return f"{name}: {mishap} {hit[0]}"


_unbroken = {}


def _stages(site, name):
    if name not in _unbroken:
        site.staff(2)
        _unbroken[name] = list(Fit(upload(site, name), name, new_folder()))
    return _unbroken[name]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    arguments = parser.parse_args()
    make_network()
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site:
        site.open()
        for seed in range(arguments.first, arguments.first + arguments.count):
            print(f"seed {seed}: same labels after {trial(site, seed)}", flush=True)


if __name__ == "__main__":
    main()
