"""The geometry of the page's charts, in the units of their SVG view boxes."""

import colorsys
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distcluster.arrays import Array
from distcluster.report.phrases import number

PALETTE = (
    "#3b6fd4", "#ee8a2b", "#2fa37c", "#d9485f", "#8d5fd3", "#2bb3cf",
    "#a3683f", "#e377b8", "#8fa824", "#5f6b7c", "#d6b117", "#1f4e79",
)  # fmt: skip
GOLDEN_TURN = 0.381966  # The golden angle, in turns: no multiple of it is a whole turn.
LABEL_BOX = 20, 13  # The width and height of a cluster's number.
MOST_TICKS = 6  # More would run into each other.
MOST_STEPS = 300  # One for each unit of the chart's width.
DARKEST_SHIFT = 2.5  # Standard deviations. Hardly any cluster's mean lies farther out.


def color(label: int) -> str:
    """A cluster's colour. Past the palette, each hue is far from those just before it."""
    if label < len(PALETTE):
        return PALETTE[label]
    rgb = colorsys.hls_to_rgb(label * GOLDEN_TURN % 1, (0.40, 0.52, 0.63)[label % 3], 0.58)
    return "#" + "".join(f"{round(255 * x):02x}" for x in rgb)


@dataclass(frozen=True)
class Axis:
    """Maps the values from `low` to `high` onto the coordinates from `start` to `stop`."""

    low: float
    high: float
    start: float
    stop: float
    log: bool = False
    whole: bool = False

    @classmethod
    def around(
        cls, values: Any, start: float, stop: float, log: bool = False, whole: bool = False
    ) -> Axis:
        values = np.log10(values) if log else np.asarray(values, float)
        low, high = float(values.min()), float(values.max())
        margin = 0.05 * (high - low) or 0.5 * (abs(high) or 1.0)
        return cls(low - margin, high + margin, start, stop, log, whole)

    def __call__(self, values: Any) -> Any:
        share = ((np.log10(values) if self.log else values) - np.float64(self.low)) / self._range
        return np.round(self.start + share * (self.stop - self.start), 1)

    @property
    def _range(self) -> float:
        return self.high - self.low

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """About five round values, as their coordinates and their text."""
        power = 10.0 ** math.floor(math.log10(self._range / MOST_TICKS))
        step = next(x * power for x in (1, 2, 5, 10) if self._range / (x * power) <= MOST_TICKS)
        step = max(step, 1.0) if self.whole or (self.log and self._range > 1.5) else step
        values = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        if self.log:
            return [(self(x), f"{x:.2g}") for x in 10**values]
        # Enough digits to tell each tick from the next.
        digits = max(4, 1 + math.ceil(math.log10(max(abs(self.low), abs(self.high), step) / step)))
        plain = 1000 <= abs(values).max(initial=0) < 1e8 and step >= 1
        return [(self(x), f"{x:,.0f}" if plain else f"{x + 0.0:.{digits}g}") for x in values]


class Curve(NamedTuple):
    x: Axis
    y: Axis
    dots: list[tuple[float, float, bool, str]]
    """Each with whether it is marked, and its tooltip."""

    @classmethod
    def of(
        cls, xs: Any, ys: Sequence[float | None], marked: Any, log: bool = False
    ) -> Curve | None:
        """Return None unless there are two values to draw."""
        known = [
            (a, b) for a, b in zip(xs, ys, strict=True) if b is not None and (b > 0 or not log)
        ]
        if len(known) < 2:
            return None
        across, up = zip(*known, strict=True)
        x, y = Axis.around(across, 76, 488, whole=True), Axis.around(up, 226, 10, log)
        return cls(x, y, [(x(a), y(b), a in marked, f"{a}: {number(b)}") for a, b in known])


class Picture(NamedTuple):
    x: Axis
    y: Axis
    dots: dict[int, str]
    """Each cluster's points as one path, the largest cluster first so that it hides none."""
    edges: str
    names: list[tuple[int, float, float]]
    radius: float

    @classmethod
    def of(cls, xy: Array, labels: Array, edges: Array, named: list[int], axes: bool) -> Picture:
        x = Axis.around(xy[:, 0], 62 if axes else 0, 640)
        y = Axis.around(xy[:, 1], 474 if axes else 520, 6)
        places = np.column_stack([x(xy[:, 0]), y(xy[:, 1])])
        present, counts = np.unique(labels, return_counts=True)
        members = {int(c): places[labels == c] for c in present[np.argsort(-counts, kind="stable")]}
        dots = {c: "".join(f"M{a:g} {b:g}h0" for a, b in own) for c, own in members.items()}
        lines = "".join("M{:g} {:g} {:g} {:g}".format(*ends.ravel()) for ends in places[edges])
        names = _names(members, named)
        radius = float(np.clip(13 / len(xy) ** 0.22, 2.3, 7))
        return cls(x, y, dots, lines, names, round(radius, 1))


def _names(members: dict[int, Array], named: list[int]) -> list[tuple[int, float, float]]:
    """Put each number on its cluster, or above one that it would hide, unless another is there."""
    placed: list[tuple[int, float, float]] = []
    for label in (x for x in named if x in members):
        own = members[label]
        x, y = own[((own - np.median(own, axis=0)) ** 2).sum(axis=1).argmin()]
        near = own[np.hypot(*(own - (x, y)).T) < 2 * LABEL_BOX[1]]
        if len(near) > 0.75 * len(own):
            y = round(near[:, 1].min() - LABEL_BOX[1] * 0.8, 1)
        if all(abs(x - a) > LABEL_BOX[0] or abs(y - b) > LABEL_BOX[1] for _, a, b in placed):
            placed.append((label, x, y))
    return placed


def size_steps(sizes: Sequence[int]) -> tuple[Axis, str]:
    """The outline of a column for each cluster, largest first."""
    ranked = np.sort(sizes)[::-1]
    shown = np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_STEPS))
    ranked = ranked[shown.round().astype(int)]
    y, xs = Axis(0, 1.05 * ranked[0], 92, 4, whole=True), np.linspace(56, 356, len(ranked) + 1)
    steps = "".join(f"V{top:g}H{right:.1f}" for top, right in zip(y(ranked), xs[1:], strict=True))
    return y, f"M56 92{steps}V92z"


def shade(shift: float | None) -> str:
    """A cell's background: blue below the overall mean, and orange above."""
    strength = min(abs(shift or 0) / DARKEST_SHIFT, 1) ** 0.9
    return f"rgba({'226,112,30' if (shift or 0) > 0 else '52,110,214'},{0.62 * strength:.2f})"
