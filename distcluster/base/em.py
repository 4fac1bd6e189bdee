"""The one loop of k-means and EM: map blocks to statistics, merge them, update the parameters.

The E-step makes Jensen's bound on the objective tight, and the M-step optimises that bound, so
the objective never gets worse. k-means is the case in which assignments are hard.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

from distcluster.arrays import Array, Block
from distcluster.engine.job import Input
from distcluster.engine.memory import Memo
from distcluster.engine.runtime import Runtime
from distcluster.storage.rows import Rows
from distcluster.storage.stage import Stage


class History(list[float]):
    """The objective, or the residual, at each iteration.

    `reseeded` lists the iterations whose M-step moved an empty cluster.
    """

    def __init__(self, values: Iterable[float] = (), reseeded: Iterable[int] = ()) -> None:
        super().__init__(values)
        self.reseeded = list(reseeded)


class Data(NamedTuple):
    """Rows (n, d), and their weights (n,) unless all are one."""

    rows: Rows
    weights: Rows | None = None

    @property
    def inputs(self) -> list[Input]:
        return [self.rows, self.weights] if self.weights else [self.rows]


class Update(NamedTuple):
    model: Any
    objective: float
    """Of the parameters before this step."""
    converged: bool
    reseeded: bool = False


class Model(Protocol):
    @property
    def task_bytes(self) -> int: ...

    def expect(self, memo: Memo, block: Block, weights: Array | None) -> Any:
        """The E-step: a summary of one block, which has a method `merge`."""

    def maximize(self, summary: Any, runtime: Runtime, data: Data) -> Update:
        """The M-step, from the summary of all blocks."""

    def state(self) -> dict[str, Any]: ...

    def restored(self, state: dict[str, Any]) -> Self: ...


@dataclass
class Restart[M: Model]:
    """One restart."""

    model: M
    memo: Memo
    history: History = field(default_factory=History)
    converged: bool = False

    def state(self) -> dict[str, Any]:
        progress = {"history": list(self.history), "reseeded": self.history.reseeded}
        return {"model": self.model.state(), "converged": self.converged, **progress}

    def restore(self, state: dict[str, Any]) -> None:
        self.model, self.converged = self.model.restored(state["model"]), state["converged"]
        self.history = History(state["history"], state["reseeded"])


def iterate[M: Model](
    runtime: Runtime, data: Data, models: Sequence[M], max_iter: int, stage: Stage | None = None
) -> list[Restart[M]]:
    """Take each model to convergence. All of them share one pass an iteration."""
    runs = [Restart(model, runtime.memo()) for model in models]
    for number, state in ((stage and stage.restore()) or {}).items():
        runs[int(number)].restore(state)
    while active := [run for run in runs if not run.converged and len(run.history) < max_iter]:
        iteration = len(active[0].history)
        summaries = runtime.run(
            f"iteration {iteration + 1}",
            partial(_expect, [run.model for run in active]),
            *(run.memo for run in active),
            *data.inputs,
            merge=_merge,
            grid=data.rows.grid,
            task_bytes=sum(run.model.task_bytes for run in active),
        )
        for run, summary in zip(active, summaries, strict=True):
            run.model, objective, run.converged, reseeded = run.model.maximize(
                summary, runtime, data
            )
            run.history.append(objective)
            run.history.reseeded += [iteration] * reseeded
        if stage:
            stage.checkpoint(iteration, {str(i): run.state() for i, run in enumerate(runs)})
    return runs


def _expect(models: Sequence[Model], *inputs: Any) -> list[Any]:
    memos, (block, weights, *_) = inputs[: len(models)], (*inputs[len(models) :], None)
    return [model.expect(memo, block, weights) for model, memo in zip(models, memos, strict=True)]


def _merge(left: list[Any], right: list[Any]) -> list[Any]:
    return [a.merge(b) for a, b in zip(left, right, strict=True)]
