"""The stage: a named result that a later run can pick up, finished or not."""

import logging
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from distcluster.arrays import Block
from distcluster.storage.ownership import clear_nodes, in_the_way, require_own
from distcluster.storage.record import Copier, read_record, write_record
from distcluster.storage.rows import Rows, Span, WritableRows
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DamagedStoreError, StoredRows

MIN_CHECKPOINT_SECONDS = 0.25  # Less work is sooner done again than stored.
WORK_PER_CHECKPOINT = 30  # Work this many times as long as the last checkpoint took.
STAGE_NAME = re.compile(r"seed|[\w-]+-[0-9a-f]{32}")


class Stage:
    """A folder named by the fingerprint of all that its result came from.

    Without a store, nothing is kept and nothing is found.
    """

    def __init__(self, store: Store | None, copy: Copier) -> None:
        self.store, self._copy = store, copy
        self._resumed = store is not None and store.exists()
        if store and self._resumed:
            require_own(store)
            require_own(store / "checkpoints")
        self._due = time.monotonic() + MIN_CHECKPOINT_SECONDS

    def may_hold(self, output: object) -> bool:
        """Whether an earlier run can have written some blocks of a pass's output."""
        if not (self._resumed and self.store and isinstance(output, StoredRows)):
            return False
        return output.store.url.startswith(f"{self.store.url}/")

    def finished(self) -> dict[str, Any] | None:
        if not (self.store and self._resumed):
            return None
        fields = self._intact(self.store)
        if fields and "estimator" in fields.get("model", ()):  # A model that was saved as "seed".
            raise in_the_way(self.store.url)
        return fields

    def finish(self, fields: Mapping[str, Any]) -> None:
        if self.store:
            write_record(self.store, fields, self._copy)
            for checkpoint in _checkpoints(self.store):
                clear_nodes(checkpoint)
            (self.store / "checkpoints").remove_if_empty()

    def restore(self) -> dict[str, Any] | None:
        """Return the latest state that `checkpoint` kept."""
        if not (self.store and self._resumed):
            return None
        return next(filter(None, map(self._intact, _checkpoints(self.store)[::-1])), None)

    def checkpoint(self, iteration: int, state: Mapping[str, Any]) -> None:
        """Keep a loop's state, if enough work has been done since last time to pay for it."""
        if not self.store or (started := time.monotonic()) < self._due:
            return
        require_own(latest := self.store / "checkpoints" / f"{iteration:09}")
        write_record(latest, state, self._copy)
        # A resumed loop may still be reading the state before this one.
        for older in [x for x in _checkpoints(self.store) if x.url < latest.url][:-1]:
            clear_nodes(older)
        now = time.monotonic()
        self._due = now + max(MIN_CHECKPOINT_SECONDS, WORK_PER_CHECKPOINT * (now - started))

    def _intact(self, store: Store) -> dict[str, Any] | None:
        """Read a record and check every chunk of it, while its work can still be done again."""
        try:
            fields = read_record(store)
            for rows in _rows_in(fields):
                self._copy(rows, _Nowhere(rows))
        except DamagedStoreError as error:
            logging.getLogger("distcluster").warning("%s Its work will be done again.", error)
            clear_nodes(store)  # All, since one chunk may stand for others having been written.
            return None
        return fields


def _checkpoints(stage: Store) -> list[Store]:
    folder = stage / "checkpoints"
    return [folder / name for name in folder.names() if re.fullmatch(r"\d{9}", name)]


def _rows_in(value: Any) -> Iterator[Rows]:
    if isinstance(value, Rows):
        yield value
    elif isinstance(value, Mapping):
        for field in value.values():
            yield from _rows_in(field)


class _Nowhere(WritableRows):
    """Copying rows here only reads them."""

    def __init__(self, like: Rows) -> None:
        self.shape, self.dtype, self.grid = like.shape, like.dtype, like.grid
        self.sparse = True  # It takes no memory.

    def put(self, span: Span, block: Block) -> None: ...

    def read(self, start: int, stop: int) -> Block:
        raise TypeError("Nothing was kept.")
