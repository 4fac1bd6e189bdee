"""The `distcluster` command. Nothing heavy is imported until the arguments have been parsed."""

import atexit
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from distcluster.cli.failures import guarded
from distcluster.cli.forking import start_fork_server
from distcluster.cli.parser import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    request = parse(argv)

    def run() -> None:
        if argv is None and request.workers:
            start_fork_server()
        with _importing() if argv is None else nullcontext():
            from distcluster.cli.commands import execute
        execute(request)

    return guarded(run, request.traceback, resumable=request.fits and not request.dry_run)


@contextmanager
def _importing() -> Iterator[None]:
    """Spare the collector its sweeps over modules, which are never garbage, for a quicker start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)
