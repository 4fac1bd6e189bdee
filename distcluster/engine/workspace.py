"""Where one run writes: its claim on `work_dir`, and its scratch folder."""

import contextlib
import functools
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence

import dask

from distcluster.storage.claim import Claim, has_exited, run_name
from distcluster.storage.store import Store


class Workspace:
    """The scratch folder is named after the run, which tells a later run when to sweep it away."""

    def __init__(self, work_dir: Store | None) -> None:
        self.work_dir, self._name = work_dir, run_name()
        self._claim: Claim | None = None
        self._scratch: Store | None = None
        self._lock = threading.Lock()  # Tasks may ask at once, and the folder can have one owner.

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.work_dir:
                self._claim = stack.enter_context(Claim(self.work_dir, self._name))
                _sweep(self.work_dir / "scratch", self._claim.dead)
            try:
                yield
            finally:
                self._scratch = None  # From here on, only the results keep it.

    def require_claim(self) -> None:
        if self._claim:
            self._claim.require()

    def scratch(self) -> Store:
        """A private folder that is removed once no store in this process refers to it."""
        with self._lock:
            if self._scratch is None:
                parent = self.work_dir / "scratch" if self.work_dir else _swept(_temporary_root())
                self._scratch = (parent / self._name).disposable()
                if parent.is_local and not self.work_dir:  # Other users share this parent.
                    os.makedirs(self._scratch.url, mode=0o700, exist_ok=True)
            return self._scratch


def _temporary_root() -> str:
    settings = (dask.config.get(x, None) for x in ("distcluster.scratch", "temporary-directory"))
    return str(next(filter(None, settings), tempfile.gettempdir()))


@functools.cache
def _swept(root: str) -> Store:
    _sweep(store := Store(root))
    return store


def _sweep(parent: Store, dead: Sequence[str] = ()) -> None:
    """A run that ended well may have left a model that reads its scratch while it lives."""
    for name in parent.names():
        if name in dead or has_exited(name):
            (parent / name).discard()
