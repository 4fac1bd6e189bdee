"""Writes outcomes as Markdown or JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import geometric_mean

from benchmarks import machine
from benchmarks.case import Metric, Settings
from benchmarks.results import Entry, Outcome

COLUMNS = ("case", "contender", "runs", "median s", "peak GB", "quality", "time / ours")


def as_markdown(outcomes: Sequence[Outcome], settings: Settings) -> str:
    lines = []
    for group in dict.fromkeys(outcome.case.group for outcome in outcomes):
        members = [outcome for outcome in outcomes if outcome.case.group == group]
        lines += [f"## {group}", "", _row(*COLUMNS), _row(*["---"] * len(COLUMNS))]
        for outcome in members:
            lines += _rows(outcome)
        lines += ["", *_growth(members), *_mean(members)]
    lines += ["## Summary", "", *_summary(outcomes), "", *_mean(outcomes)]
    lines += [
        "A ratio above 1 is in our favour. The best peer is the fastest to reach the bar.",
        "",
    ]
    lines += [f"- {name}: {value}" for name, value in machine.describe().items()]
    if settings.scale != 1:
        lines.append(f"- Generated inputs have {settings.scale:g} times the rows in their names.")
    return "\n".join(lines)


def as_json(outcomes: Sequence[Outcome], settings: Settings) -> str:
    cases = {
        outcome.case.name: {
            "skipped": outcome.skipped,
            "best_peer": outcome.best_peer and outcome.best_peer.contender.name,
            "speedup": outcome.speedup,
            "contenders": {
                entry.contender.name: {
                    "failure": entry.failure,
                    "reaches_bar": not entry.failure and outcome.qualifies(entry),
                    "trials": [asdict(trial) for trial in entry.trials],
                }
                for entry in outcome.entries
            },
        }
        for outcome in outcomes
    }
    return json.dumps({**machine.describe(), "scale": settings.scale, "cases": cases}, indent=2)


def _row(*cells: object) -> str:
    padded = [*cells, *[""] * (len(COLUMNS) - len(cells))]
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in padded) + " |"


def _rows(outcome: Outcome) -> Iterator[str]:
    case = outcome.case.name.partition("/")[2]
    if outcome.skipped:
        yield _row(case, "", 0, "", "", f"skipped: {outcome.skipped}")
    for entry in outcome.entries:
        start = case, entry.contender.name, len(entry.trials)
        if entry.failure:
            yield _row(*start, "", "", entry.failure)
            continue
        quality = [_score(outcome, entry, metric) for metric in outcome.case.metrics]
        if raised := max(trial.raised for trial in entry.trials):
            quality.append(f"raised on {raised} sets, scored 0")
        ratio = f"{entry.seconds / outcome.ours.seconds:.2f}" if outcome.ours else ""
        yield _row(
            *start,
            f"{entry.seconds:.4g}",
            f"{entry.peak_bytes / 1e9:.2f}" if entry.peak_bytes else "",
            ", ".join(filter(None, quality)),
            f"**{ratio}** (best peer)" if ratio and entry is outcome.best_peer else ratio,
        )


def _summary(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """One line for each case, as in the manual."""
    yield "| Case | Ours | GB | Best peer | Its time | Ratio | Our quality |"
    yield "|---" * 7 + "|"
    for outcome in outcomes:
        if not (ours := outcome.ours):
            continue
        peer, memory = outcome.best_peer, ours.peak_bytes and f"{ours.peak_bytes / 1e9:.1f}"
        quality = (_score(outcome, ours, metric) for metric in outcome.case.metrics)
        yield _row(
            outcome.case.name,
            _time(ours.seconds),
            memory or "",
            *((peer.contender.name, _time(peer.seconds)) if peer else ("", "")),
            f"{peer.seconds / ours.seconds:.1f}" if peer else "",
            ", ".join(filter(None, quality)),
        )


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if round(seconds, 3) >= 1 else f"{1e3 * seconds:.3g} ms"


def _score(outcome: Outcome, entry: Entry, metric: Metric) -> str:
    if (score := entry.score(metric)) is None:
        return ""
    text = f"{metric.name} {score:.4g}"
    difference = outcome.difference(entry, metric)
    if difference is not None and entry.contender.name != metric.versus:
        text += f" ({difference:+.2%})" if metric.relative else f" ({difference:+.4f})"
    return text if outcome.reaches(entry, metric) else f"{text} **misses the bar**"


def _growth(outcomes: Sequence[Outcome]) -> Iterator[str]:
    seconds = {outcome.case.name: outcome.ours.seconds for outcome in outcomes if outcome.ours}
    for case in (outcome.case for outcome in outcomes):
        if case.name in seconds and case.grows_from in seconds:
            growth = seconds[case.name] / seconds[case.grows_from]
            yield f"{case.name} takes {growth:.1f} times as long as {case.grows_from}.\n"


def _mean(outcomes: Sequence[Outcome]) -> Iterator[str]:
    if speedups := [outcome.speedup for outcome in outcomes if outcome.speedup]:
        yield (
            f"Geometric mean against the best peer: **{geometric_mean(speedups):.2f}**, lowest "
            f"{min(speedups):.2f}, over the {len(speedups)} of {len(outcomes)} cases in which we "
            "and a peer both reach the bar.\n"
        )
    if long := [x.speedup for x in outcomes if x.speedup and x.best_peer.seconds > 1]:
        yield f"Over the {len(long)} where it takes over a second: {geometric_mean(long):.2f}.\n"
