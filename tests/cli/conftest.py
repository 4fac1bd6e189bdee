import json
from typing import NamedTuple

import pandas as pd
import pytest

from distcluster.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(line, *more):
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return command


@pytest.fixture
def summary_of(command):
    def summary_of(line, *more):
        outcome = command(f"{line} --json", *more)
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return summary_of


@pytest.fixture
def refusal(command):
    """The one line with which a command fails."""

    def refusal(line, *more):
        outcome = command(f"{line} --quiet", *more)
        assert outcome.status in (1, 2)
        assert outcome.out == ""
        (message,) = outcome.err.splitlines()
        assert message.startswith("error: ")
        return message

    return refusal


@pytest.fixture
def table(tmp_path, blobs):
    """table.csv: three clear groups, with ids and their true kinds."""
    X, y = blobs(n=120, d=3)
    frame = pd.DataFrame(X.round(4), columns=["a", "b", "c"])
    frame.insert(0, "name", [f"r{i:03}" for i in range(len(X))])
    frame["kind"] = [f"kind {i}" for i in y]
    frame.to_csv(tmp_path / "table.csv", index=False)
    return frame
