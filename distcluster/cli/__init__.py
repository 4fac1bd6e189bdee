"""The `distcluster` command. Nothing heavy is imported until the arguments have been parsed."""

import atexit
import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from types import ModuleType

from distcluster.cli.failures import guarded
from distcluster.cli.parser import parse

UNUSED = "scipy.stats"  # scikit-learn imports it for functions that are not called here.


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    request = parse(argv)

    def run() -> None:
        with _importing() if argv is None else nullcontext():
            from distcluster.cli.commands import execute
        execute(request)

    return guarded(run, request.traceback, resumable=request.fits and not request.dry_run)


@contextmanager
def _importing() -> Iterator[None]:
    """Shorten the start of a process of our own.

    The collector is spared its sweeps over modules, which are never garbage. And `scipy.stats`,
    which is half of all the imports' time, waits until something in it is used.
    """
    gc.disable()
    sys.modules.setdefault(UNUSED, deferred := _Deferred(UNUSED))
    try:
        yield
    finally:
        deferred.withdraw()
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


class _Deferred(ModuleType):
    """Satisfies an `import`, and gives way to the real module when asked for anything."""

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> object:
        self.withdraw()
        return getattr(import_module(self.__name__), name)
