"""The words that a case is written in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal


class Unavailable(Exception):
    """This machine lacks the data or the disk for a case."""


@dataclass(frozen=True)
class Settings:
    scratch: Path
    data: Path | None = None
    scale: float = 1.0
    repeat: int = 3
    time_limit: float = 1800.0
    only: tuple[str, ...] = ()


@dataclass(frozen=True)
class Problem:
    """What every contender is handed. Only metrics may look at the true labels."""

    X: Any
    """An array, a sparse matrix, or the path of an input that stays on disk."""
    k: int
    y: Any = None
    """True labels, with -1 for rows that are not scored."""
    weights: Any = None
    held_out: Problem | None = None
    folder: Path | None = None
    """Files that are read on the clock. They leave the page cache before it starts."""
    seed: int = 0
    work_dir: Path | None = None
    """An empty folder, deleted after the run."""


class Input:
    """A source of problems. If there are several, times are summed and scores averaged."""

    def check(self, settings: Settings) -> None:
        """Raise `Unavailable` if the input cannot be had."""

    def build(self, settings: Settings) -> None:
        """Write whatever `problems` and `tiny` will read."""

    def problems(self, settings: Settings) -> Sequence[Problem]:
        raise NotImplementedError

    def tiny(self, settings: Settings) -> Problem:
        """Return a problem of the same kind that is quick enough to warm up on."""
        return self.problems(settings)[0]

    def discard(self, settings: Settings) -> None:
        """Delete what is too large to keep."""


Prepare = Callable[[Problem], Callable[[], Any]]


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Prepare
    """Does the untimed set-up and returns the call to time, whose result the metrics score."""
    role: Literal["ours", "peer", "shown"] = "peer"
    """A contender that is only "shown" is never taken as the best peer."""
    needs: tuple[str, ...] = ()
    """Modules without which it is reported as not installed."""
    slow: bool = False
    """Run once, however many repeats were asked for."""
    opt_in: bool = False
    """Run only when `--only` matches it."""
    warm_ups: tuple[Prepare, ...] | None = None
    """What to run on the tiny problem first. By default, `prepare`."""
    per: Callable[[Problem, Any], float] | None = None
    """What to divide the time by, such as the passes that were made."""
    one_process: bool = True
    """If not, this process's memory would mislead, and none is reported."""


@dataclass(frozen=True)
class Metric:
    """A score that the harness computes, and optionally the bar that it has to reach."""

    name: str
    score: Callable[[Problem, Any], float | None]
    """Returns None for a result that it does not apply to."""
    at_least: float | None = None
    at_most: float | None = None
    versus: str | None = None
    """A contender's name. The bar is then on the difference from its score, with the same seeds."""
    relative: bool = False
    """Whether that difference is a share of the other's score."""


@dataclass(frozen=True)
class Case:
    name: str
    """`group/case`. Each group gets a table and a geometric mean."""
    input: Input
    contenders: Sequence[Contender]
    metrics: Sequence[Metric] = ()
    calls: int = 1
    """Timed calls in each process, of which the median counts. For times near the clock's noise."""
    grows_from: str | None = None
    """The same case on fewer rows, to report how our time grows."""

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]
