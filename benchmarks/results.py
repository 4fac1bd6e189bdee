"""What the trials add up to: medians, who reached the quality bar, and who is the best peer."""

from dataclasses import dataclass, field
from statistics import fmean, median

from benchmarks.case import Case, Contender, Metric
from benchmarks.trial import Trial


@dataclass
class Entry:
    """One contender's trials in one case. Trial i used seed i."""

    contender: Contender
    trials: list[Trial] = field(default_factory=list)
    failure: str | None = None

    @property
    def seconds(self) -> float:
        return median(trial.seconds for trial in self.trials)

    @property
    def peak_bytes(self) -> int | None:
        return max((trial.peak_bytes for trial in self.trials if trial.peak_bytes), default=None)

    def score(self, metric: Metric, seeds: int | None = None) -> float | None:
        scores = [t.scores[metric.name] for t in self.trials[:seeds] if metric.name in t.scores]
        return fmean(scores) if scores else None


@dataclass(frozen=True)
class Outcome:
    case: Case
    entries: list[Entry] = field(default_factory=list)
    skipped: str | None = None
    broken: bool = False
    """Whether the fault is ours, as opposed to a peer's or the machine's."""

    @property
    def finished(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.failure]

    @property
    def ours(self) -> Entry | None:
        return next((entry for entry in self.finished if entry.contender.role == "ours"), None)

    @property
    def best_peer(self) -> Entry | None:
        peers = [e for e in self.finished if e.contender.role == "peer" and self.qualifies(e)]
        return min(peers, key=lambda entry: entry.seconds, default=None)

    @property
    def speedup(self) -> float | None:
        """The best peer's time over ours, if both reached the bar."""
        ours, peer = self.ours, self.best_peer
        return peer.seconds / ours.seconds if ours and peer and self.qualifies(ours) else None

    def difference(self, entry: Entry, metric: Metric) -> float | None:
        """Return how far a score is above that of `metric.versus`, on the seeds that both ran.

        If that contender did not finish, ours sets the bar.
        """
        other = next((e for e in self.finished if e.contender.name == metric.versus), self.ours)
        if other is None or metric.versus is None:
            return None
        seeds = min(len(entry.trials), len(other.trials))
        score, reference = entry.score(metric, seeds), other.score(metric, seeds)
        if score is None or reference is None:
            return None
        return (score - reference) / (abs(reference) if metric.relative else 1)

    def reaches(self, entry: Entry, metric: Metric) -> bool:
        value = self.difference(entry, metric) if metric.versus else entry.score(metric)
        return value is None or (
            (metric.at_least is None or value >= metric.at_least)
            and (metric.at_most is None or value <= metric.at_most)
        )

    def qualifies(self, entry: Entry) -> bool:
        return all(self.reaches(entry, metric) for metric in self.case.metrics)
