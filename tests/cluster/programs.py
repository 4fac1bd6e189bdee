"""Starts real programs, and stops them by their process ids."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATH = os.pathsep.join(
    [str(Path(sys.executable).parent), os.environ["PATH"], str(ROOT / ".tools/servers/bin")]
)
PATIENCE = 180  # Seconds. Only a test that has already failed waits this long.


def find(program):
    path = shutil.which(str(program), path=PATH)
    assert path, f"{program} is not installed: run .ci/install."
    return path


def call(program, *arguments, env=None, check=True, **options):
    """Run a program to its end."""
    done = subprocess.run(
        [find(program), *map(str, arguments)],
        env={**os.environ, "PATH": PATH, **(env or {})},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **options,
    )
    assert not (check and done.returncode), f"{program}: {done.stdout}\n{done.stderr}"
    return done


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.05)
    return result


def listening(host, port):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0


class Server:
    """A program in the background, with its output in a file."""

    def __init__(self, log, program, *arguments, env=None, **options):
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [find(program), *map(str, arguments)],
                env={**os.environ, "PATH": PATH, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def until(self, condition, what):
        def met():
            assert self.process.poll() is None, f"It ended early:\n{self.log.read_text()}"
            return condition()

        until(met, what)
        return self

    def says(self, text):
        return self.until(lambda: text in self.log.read_text(), repr(text))

    def wait(self):
        return self.process.wait(PATIENCE)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
