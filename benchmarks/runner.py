"""Runs cases: which contenders, in what order, and what is cleaned up afterwards."""

import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from importlib.util import find_spec

from benchmarks.case import Case, Contender, Settings, Unavailable
from benchmarks.isolation import Failed, isolated
from benchmarks.results import Entry, Outcome
from benchmarks.trial import run_trial


def run_cases(cases: Sequence[Case], settings: Settings) -> Iterator[Outcome]:
    settings.scratch.mkdir(parents=True, exist_ok=True)
    for case, following in zip(cases, [*cases[1:], None], strict=True):
        keep = False
        try:
            yield _run_case(case, settings)
            keep = following is not None and following.input is case.input
        finally:
            if not keep:
                case.input.discard(settings)


def _run_case(case: Case, settings: Settings) -> Outcome:
    entries = [Entry(c) for c in case.contenders if _is_chosen(c, settings.only)]
    if not entries:
        return Outcome(case, skipped="no contender was chosen")
    try:
        case.input.check(settings)
        isolated(partial(case.input.build, settings), settings.scratch)
    except Unavailable as reason:
        return Outcome(case, skipped=str(reason))
    except Failed as failure:
        _say(f"{case.name}: {failure}\n{failure.log}")
        return Outcome(case, skipped=f"building the input {failure}", broken=True)

    for entry in entries:
        if not all(map(find_spec, entry.contender.needs)):
            entry.failure = "not installed"
    # Taking turns spreads the machine's slow spells over all contenders.
    for seed in range(settings.repeat):
        for entry in entries:
            if not entry.failure and not (seed and entry.contender.slow):
                _take_turn(case, entry, seed, settings)
    broken = any(entry.failure and entry.contender.role == "ours" for entry in entries)
    return Outcome(case, entries, broken=broken)


def _take_turn(case: Case, entry: Entry, seed: int, settings: Settings) -> None:
    call = partial(run_trial, case, entry.contender, seed, settings)
    try:
        entry.trials.append(isolated(call, settings.scratch, settings.time_limit))
        news = f"{entry.trials[-1].seconds:.3f} s"
    except Failed as failure:
        entry.failure = str(failure)
        news = f"{failure}\n{failure.log}".rstrip()
    _say(f"{case.name}, {entry.contender.name}, seed {seed}: {news}")


def _is_chosen(contender: Contender, only: Sequence[str]) -> bool:
    if only:
        return any(fnmatchcase(contender.name, pattern) for pattern in only)
    return not contender.opt_in


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
