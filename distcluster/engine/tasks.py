"""A pass as a Dask graph: tasks that each fold a range of blocks, and a tree that merges them."""

import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from dask.task_spec import Task, TaskRef

from distcluster.engine.job import Forest

type Graph = dict[Any, Any]


def share_out(count: int, tasks: int) -> list[range]:
    """Cut `count` blocks into at most `tasks` ranges of nearly equal length."""
    tasks = min(count, tasks)
    return [range(count * i // tasks, count * (i + 1) // tasks) for i in range(tasks)]


class PassGraph:
    """`fold(*shared, blocks)` for each range, then `join(*shared, *forests)` until few are left."""

    def __init__(
        self, name: str, fold: Callable[..., Forest], ranges: Sequence[range], *shared: Any
    ) -> None:
        # Dask shows a key without its token, so the iterations of one loop appear as one.
        self.name = "-".join(word for word in name.split() if not word.isdecimal())
        self.token, self.shared = uuid.uuid4().hex, shared
        self.folds = {(f"{self.name}-{self.token}", i): x for i, x in enumerate(ranges)}
        self.tasks: Graph = {key: Task(key, fold, *shared, x) for key, x in self.folds.items()}
        self.roots: list[Any] = list(self.folds)

    def merge(self, join: Callable[..., Forest], fan_in: int, most_roots: int) -> None:
        while len(self.roots) > most_roots:
            groups, self.roots = itertools.batched(self.roots, fan_in, strict=False), []
            for group in groups:
                self.roots.append(key := (f"merge-{self.name}-{self.token}", len(self.tasks)))
                self.tasks[key] = Task(key, join, *self.shared, *map(TaskRef, group))
