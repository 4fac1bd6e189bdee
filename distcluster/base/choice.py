"""The evidence for a number of clusters that was chosen."""

from dataclasses import dataclass
from typing import Any

from distcluster.arrays import Array


@dataclass(frozen=True)
class Choice:
    criterion: str
    candidates: Array
    scores: Array
    higher_is_better: bool
    chosen: int
    clear: bool
    """Whether the chosen number stands out."""

    @property
    def notes(self) -> list[str]:
        if self.clear:
            return []
        return [
            f"No number of clusters from {self.candidates[0]} to {self.candidates[-1]} stands out "
            f"by {self.criterion}; {self.chosen} was the best. The report has the scores. Try "
            "another max_clusters (--max-clusters), or give the number yourself."
        ]


@dataclass(frozen=True)
class Chosen:
    choice: dict[str, Any]
    model: dict[str, Array]
    """Centres, or the fields of `Gaussians`."""
