"""Tells the user what a fit is doing."""

from __future__ import annotations

import sys
import time
from typing import Any


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a file cannot drive the terminal."""
    return "".join(x if x.isprintable() or x == "\xa0" else ascii(x)[1:-1] for x in text)


class Progress:
    """Says nothing."""

    def begin_stage(self, name: str) -> None: ...

    def end_stage(self, name: str, seconds: float) -> None: ...

    def begin_pass(self, name: str, blocks: int) -> None: ...

    def advance(self, blocks: int) -> None: ...

    def note(self, text: str) -> None: ...

    def close(self) -> None: ...


class Lines(Progress):
    """Plain log lines, for a pod or a pipe."""

    SECONDS_BETWEEN_LINES = 10

    def __init__(self) -> None:
        self._last = self._started = time.monotonic()
        self._name, self._done, self._total = "", 0, 0

    def end_stage(self, name: str, seconds: float) -> None:
        self.note(f"{name}: done in {seconds:.1f} s")

    def begin_pass(self, name: str, blocks: int) -> None:
        self._name, self._done, self._total, self._started = name, 0, blocks, time.monotonic()

    def advance(self, blocks: int) -> None:
        self._done += blocks
        if (now := time.monotonic()) - self._last >= self.SECONDS_BETWEEN_LINES:
            left = (now - self._started) * (self._total / self._done - 1)
            self.note(f"{self._name}: {self._done}/{self._total} blocks, about {left:.0f} s left")

    def note(self, text: str) -> None:
        self._last = time.monotonic()
        print(time.strftime("%H:%M:%S"), printable(text), file=sys.stderr, flush=True)


class Bars(Progress):
    """A bar for each stage that follows its current pass, for a terminal or a notebook."""

    def __init__(self, console: Any) -> None:
        from rich import progress

        self._bars = progress.Progress(
            progress.TextColumn("{task.fields[stage]:<13}", style="bold", markup=False),
            progress.BarColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
        )
        self._open: list[Any] = []
        self._bars.start()

    def begin_stage(self, name: str) -> None:
        self._open.append(self._bars.add_task("", total=None, stage=name))

    def end_stage(self, name: str, seconds: float) -> None:
        self._bars.update(self._open.pop(), total=1, completed=1, description=f"{seconds:.1f} s")

    def begin_pass(self, name: str, blocks: int) -> None:
        if self._open:  # Not `reset`, which redraws at once: a pass may last a millisecond.
            self._bars.update(self._open[-1], total=blocks + 1e-9, completed=0, description=name)

    def advance(self, blocks: int) -> None:
        if self._open:
            self._bars.advance(self._open[-1], blocks)

    def note(self, text: str) -> None:
        self._bars.console.print(printable(text), markup=False, highlight=False, emoji=False)

    def close(self) -> None:
        self._bars.stop()


def progress_for(verbose: int) -> Progress:
    if not verbose:
        return Progress()
    from rich.console import Console

    console = Console(stderr=True)
    return Bars(console) if console.is_terminal or console.is_jupyter else Lines()
