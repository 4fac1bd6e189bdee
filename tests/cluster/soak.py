"""Brings on one mishap at a random moment of a job, for each seed, and checks the labels.

tests/cluster/isolated .venv/bin/python tests/cluster/soak.py --first 0 --count 100
"""

import argparse
import itertools
import random
import tempfile
from pathlib import Path

from jobs import JOBS, Fit, upload
from mishaps import MEMORY_LIMITS, MISHAPS, endure, new_folder
from sites import Site, make_network

SEEDS_PER_JOB = 5


def trial(site, seed):
    """Return what was done. A stage is drawn first, so that short ones get their share."""
    rng, name = random.Random(seed), list(JOBS)[seed // SEEDS_PER_JOB % len(JOBS)]
    stages = _stages(site, name)
    stage = rng.choice(sorted(set(stages)))
    moment = rng.choice([i for i, x in enumerate(stages) if x == stage])
    mishap, passes = rng.choice(MISHAPS), itertools.count()
    assert endure(site, name, mishap, lambda _: next(passes) == moment, rng.uniform(0, 0.06)) == 1
    return f"{name}: {mishap} in {stage}, at pass {moment + 1} of {len(stages)}"


_unbroken = {}


def _stages(site, name):
    if name not in _unbroken:
        site.staff(2)
        # The number of passes can depend on the memory, so it must be a trial's.
        fit = Fit(upload(site, name), name, new_folder(), memory_limit=MEMORY_LIMITS[0])
        _unbroken[name] = list(fit)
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
