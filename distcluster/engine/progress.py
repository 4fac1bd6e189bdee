"""Tells the user what a fit is doing."""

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


class Timed(Progress):
    """Follows the current pass. A solver's passes are not known ahead, so it alone has an end."""

    def __init__(self) -> None:
        self._name, self._done, self._total, self._started = "", 0, 0, time.monotonic()

    def begin_pass(self, name: str, blocks: int) -> None:
        self._name, self._done, self._total, self._started = name, 0, blocks, time.monotonic()

    def _advanced(self, blocks: int) -> str:
        self._done += blocks
        if not self._total:  # A file of unknown length counts rows.
            return f"{self._name}: {self._done:,} rows"
        text = f"{self._name}: {self._done}/{self._total} blocks"
        if (seconds := time.monotonic() - self._started) < 1 or not self._done:
            return text
        left = seconds * (self._total / self._done - 1)
        return f"{text}, about {f'{left:.0f} s' if left < 180 else f'{left / 60:.0f} min'} left"


class LogLines(Timed):
    """Plain log lines, for a pod or a pipe."""

    SECONDS_BETWEEN_LINES = 10

    def __init__(self) -> None:
        super().__init__()
        self._last = time.monotonic()

    def end_stage(self, name: str, seconds: float) -> None:
        self.note(f"{name}: done in {seconds:.1f} s")

    def advance(self, blocks: int) -> None:
        text = self._advanced(blocks)
        if time.monotonic() - self._last >= self.SECONDS_BETWEEN_LINES:
            self.note(text)

    def note(self, text: str) -> None:
        self._last = time.monotonic()
        print(time.strftime("%H:%M:%S"), printable(text), file=sys.stderr, flush=True)


class Bars(Timed):
    """A bar for each stage that follows its current pass, for a terminal or a notebook."""

    def __init__(self, console: Any) -> None:
        from rich import progress

        super().__init__()
        self._bars = progress.Progress(
            progress.TextColumn("{task.fields[stage]:<13}", style="bold", markup=False),
            progress.BarColumn(24),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=not console.is_jupyter,
            redirect_stdout=False,
            refresh_per_second=5,
        )
        self._open: list[Any] = []
        self._bars.start()

    def begin_stage(self, name: str) -> None:
        self._open.append(self._bars.add_task("", total=None, stage=name))

    def end_stage(self, name: str, seconds: float) -> None:
        self._bars.update(self._open.pop(), total=1, completed=1, description="")

    def begin_pass(self, name: str, blocks: int) -> None:
        super().begin_pass(name, blocks)
        self.advance(0)

    def advance(self, blocks: int) -> None:
        text = self._advanced(blocks)
        if self._open:  # A bar that reached its total would stop its clock before the stage ends.
            total, done = self._total + 1e-9, min(self._done, self._total)
            self._bars.update(self._open[-1], total=total, completed=done, description=text)

    def note(self, text: str) -> None:
        self._bars.console.print(printable(text), markup=False, highlight=False, emoji=False)

    def close(self) -> None:
        self._bars.stop()


def progress_for(verbose: int) -> Progress:
    if not verbose:
        return Progress()
    from rich.console import Console

    console = Console(stderr=True)
    return Bars(console) if console.is_terminal or console.is_jupyter else LogLines()
