"""Calls a function in a fresh Python process."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import cloudpickle

from benchmarks import machine


class Failed(Exception):
    """The process gave no result. `log` is the end of what it printed."""

    def __init__(self, reason: str, log: str = "") -> None:
        super().__init__(reason)
        self.log = log


def isolated[T](call: Callable[[], T], scratch: Path, time_limit: float | None = None) -> T:
    """Return `call()`. Its temporary files go under `scratch`, and go away even if it crashes."""
    with tempfile.TemporaryDirectory(prefix="run-", dir=scratch) as name:
        folder = Path(name)
        (folder / "call").write_bytes(cloudpickle.dumps(call))
        with (folder / "log").open("wb") as log:
            try:
                code = subprocess.run(
                    [sys.executable, "-m", "benchmarks.isolation", name],
                    cwd=Path(__file__).parent.parent,
                    env={**os.environ, "TMPDIR": name},
                    stdout=log,
                    stderr=log,
                    timeout=time_limit,
                ).returncode
            except subprocess.TimeoutExpired:
                raise Failed(f"passed the time limit of {time_limit:g} s") from None
        if code == 0:
            return pickle.loads((folder / "result").read_bytes())
        printed = (folder / "log").read_text(errors="replace")[-4000:]
        if (folder / "error").exists():
            reason = (folder / "error").read_text()
        else:
            reason = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        raise Failed(f"crashed: {reason}", printed)


def _serve(folder: Path) -> None:
    machine.volunteer_for_oom()
    try:
        result = pickle.loads((folder / "call").read_bytes())()
    except Exception as error:
        (folder / "error").write_text(" ".join(f"{type(error).__name__}: {error}".split())[:120])
        raise
    (folder / "result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
