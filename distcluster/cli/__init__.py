"""The `distcluster` command. Nothing heavy is imported until the arguments have been parsed."""

from __future__ import annotations

from collections.abc import Sequence

from distcluster.cli.failures import guarded
from distcluster.cli.parser import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    request = parse(argv)

    def run() -> None:
        from distcluster.cli.commands import execute

        execute(request)

    return guarded(run, request.traceback, resumable=request.fits and not request.dry_run)
