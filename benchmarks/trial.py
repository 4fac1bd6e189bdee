"""One contender's turn: warm up, time, note the memory, and only then score."""

import gc
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median

from benchmarks import machine
from benchmarks.case import Case, Contender, Problem, Settings


@dataclass(frozen=True)
class Trial:
    seconds: float
    peak_bytes: int | None
    """Of the whole process, so with its imports and any input that is in memory."""
    scores: dict[str, float]
    raised: int = 0
    """Problems of a collection on which the contender raised an error, each scored as 0."""


def run_trial(case: Case, contender: Contender, seed: int, settings: Settings) -> Trial:
    for prepare in (contender.prepare,) if contender.warm_ups is None else contender.warm_ups:
        prepare(_handed_over(case.input.tiny(settings), seed))()

    problems = case.input.problems(settings)
    parts, errors = [], []
    for problem in problems:
        try:
            parts.append(_measure(case, contender, _handed_over(problem, seed)))
        except Exception as error:
            errors.append(error)
    # A peer that gives up on some sets still has a mean worth showing. For us it is a bug.
    if errors and (not parts or contender.role == "ours"):
        raise errors[0]
    share = len(parts) / len(problems)
    return Trial(
        seconds=sum(part.seconds for part in parts),
        peak_bytes=max((part.peak_bytes for part in parts if part.peak_bytes), default=None),
        scores={name: share * fmean(p.scores[name] for p in parts) for name in parts[0].scores},
        raised=len(errors),
    )


def _handed_over(problem: Problem, seed: int) -> Problem:
    return replace(problem, seed=seed, work_dir=Path(tempfile.mkdtemp()))


def _measure(case: Case, contender: Contender, problem: Problem) -> Trial:
    call = contender.prepare(problem)
    if problem.folder:
        machine.evict(problem.folder)
    gc.collect()
    machine.reset_peak_memory()
    times = []
    for _ in range(case.calls):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    peak = machine.peak_memory() if contender.one_process else None

    seconds = median(times) / (contender.per(problem, result) if contender.per else 1)
    scores = {metric.name: metric.score(problem, result) for metric in case.metrics}
    return Trial(seconds, peak, {name: float(s) for name, s in scores.items() if s is not None})
