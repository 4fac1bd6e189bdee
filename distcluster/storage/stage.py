"""The stage: a named result that a later run can pick up, finished or not."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from distcluster.storage.record import Copier, read_record, write_record
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DamagedStoreError

MIN_CHECKPOINT_SECONDS = 0.25
WORK_PER_CHECKPOINT = 30  # Work this many times as long as the last checkpoint took.


class Stage:
    """A folder named by the fingerprint of all that its result came from.

    Without a store, nothing is kept and nothing is found.
    """

    def __init__(self, store: Store | None, copy: Copier) -> None:
        self.store, self._copy = store, copy
        self._due = time.monotonic() + MIN_CHECKPOINT_SECONDS

    def finished(self) -> dict[str, Any] | None:
        return _intact(self.store) if self.store else None

    def finish(self, fields: Mapping[str, Any]) -> None:
        if self.store:
            write_record(self.store, fields, self._copy)
            (self.store / "checkpoints").remove()

    def restore(self) -> dict[str, Any] | None:
        """Return the latest state that `checkpoint` kept."""
        if not self.store:
            return None
        folder = self.store / "checkpoints"
        return next(filter(None, (_intact(folder / x) for x in reversed(folder.names()))), None)

    def checkpoint(self, iteration: int, state: Mapping[str, Any]) -> None:
        """Keep a loop's state, if enough work has been done since last time to pay for it."""
        if not self.store or (started := time.monotonic()) < self._due:
            return
        folder, name = self.store / "checkpoints", f"{iteration:09}"
        write_record(folder / name, state, self._copy)
        # A resumed loop may still be reading the state before this one.
        for older in [x for x in folder.names() if x < name][:-1]:
            (folder / older).remove()
        now = time.monotonic()
        self._due = now + max(MIN_CHECKPOINT_SECONDS, WORK_PER_CHECKPOINT * (now - started))


def _intact(store: Store) -> dict[str, Any] | None:
    try:
        return read_record(store)
    except DamagedStoreError:
        return None  # Work can be done again.
