"""Replays a recorded run on more workers: what the work allows, given its span."""

import heapq
import math
from dataclasses import dataclass, replace

import numpy as np

from distcluster.engine.cluster import FAN_IN
from distcluster.engine.passes import MOST_TASKS_PER_SLOT
from distcluster.engine.schedulers import Workers
from distcluster.engine.tasks import share_out


@dataclass(frozen=True)
class Pass:
    """Seconds, as they were on one worker. A pass begins when the one before it has ended."""

    name: str
    client: float
    """From the end of the last pass to the start of this one."""
    blocks: list[float]
    repeated: float
    """Reading halos. Every worker is taken to read as much as the one did."""
    merge: float
    """For each summary that a merging task takes. Zero if there are none."""
    latency: float
    """What is left of the pass's time after its tasks, and the scheduler's time for each."""
    grows: bool
    """Whether its blocks are the input's, and not those of a sample or of a small problem."""

    def scaled(self, factor: int) -> Pass:
        if not self.grows:
            return self
        return replace(self, blocks=self.blocks * factor, repeated=self.repeated * factor)


def replay(passes: list[Pass], workers: int, per_task: float) -> dict[str, float]:
    """Return the seconds of the whole run, by what they are spent waiting for.

    The scheduler hands out one task every `per_task` seconds, to the first worker that is free.
    """
    parts = dict.fromkeys(["work", "client", "halos", "scheduler", "too few blocks"], 0.0)
    for one in passes:
        work = sum(one.blocks)
        each = min(max(1, int(work / workers / Workers.task_seconds)), MOST_TASKS_PER_SLOT)
        tasks = [
            sum(one.blocks[x.start : x.stop]) for x in share_out(len(one.blocks), each * workers)
        ]
        alone, handed = _makespan(tasks, workers, 0), _makespan(tasks, workers, per_task)
        levels = math.ceil(math.log(len(tasks), FAN_IN)) if one.merge else 0
        merging = levels * (one.merge * min(FAN_IN, len(tasks)) + per_task)
        spent = work / workers, one.client, one.repeated, handed - alone + merging + one.latency
        for name, seconds in zip(parts, (*spent, alone - work / workers), strict=True):
            parts[name] += seconds
    return parts


def _makespan(tasks: list[float], workers: int, per_task: float) -> float:
    free = [0.0] * min(workers, len(tasks))
    for handed, seconds in zip(per_task * np.arange(1, len(tasks) + 1), tasks, strict=True):
        heapq.heapreplace(free, max(free[0], handed) + seconds)
    return max(free)
