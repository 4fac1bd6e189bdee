"""The folder of a saved model or a run, and how a new result takes the place of the old.

The new one is written whole in `work/result`. Then a journal lists the old one's files, which are
removed, and the new files are linked or copied in, the record last. The draft stays whole until
that is over, so after a crash readers turn to it, and the next writer starts again at the journal.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from distcluster.storage.claim import RUN_NAME
from distcluster.storage.ownership import (
    RUN_OPENING,
    clear_nodes,
    in_the_way,
    own_files,
    require_own,
)
from distcluster.storage.record import files_of, parse_record, read_record
from distcluster.storage.stage import STAGE_NAME
from distcluster.storage.store import DRAFT, Store
from distcluster.storage.zarr_rows import DamagedStoreError

RECORD = "zarr.json"
VIEWS = ("id", "map")
"""The parts of a run that are no fields of its record."""
PARTS = ("labels", "model", "report", "distance", "probability", "log_density", "embedding", *VIEWS)
JOURNAL = "distcluster-replacing.json"
MARK = "UNFINISHED"
MARK_TEXT = b"This distcluster run has not finished. Run the same command again to resume it.\n"
_HALF_COPIED = re.compile(rf"(?!work/)(.*/)?{DRAFT}")
_BEFORE_MARK = re.compile(rf"((claims|scratch)/)?({DRAFT}|{RUN_NAME.pattern}(/.*)?)")


class Result:
    """A folder that holds a model or a run, or is to."""

    def __init__(self, store: Store) -> None:
        self.store, self.work = store, store / "work"
        self._draft = self.work / "result"

    def read(self) -> dict[str, Any] | None:
        """The record, even if a crash kept it from being put in place."""
        return read_record(self.store) or (read_record(self._draft) if self._pending() else None)

    def is_occupied(self) -> bool:
        """Whether a result is here, perhaps a damaged one."""
        return self._pending() or bool(self._listed())

    def is_foreign(self) -> bool:
        """Whether something is here, and nothing shows that we were here first."""
        if self.is_occupied() or self.work.get(MARK) == MARK_TEXT:
            return False
        others = (self.store / name for name in self.store.names() if name != "work")
        return (
            (self.store.is_file() and not self.store.is_link())
            or any(other.exists() for other in others)
            or not all(map(_BEFORE_MARK.fullmatch, self.work.files(links=True)))
        )

    def stages(self) -> list[str]:
        return list(filter(STAGE_NAME.fullmatch, self.work.names()))

    def require_room(self, parts: Iterable[str] = ()) -> None:
        """Refuse now if something of a user's has a name that the work or these parts need."""
        if self.work.is_file():
            raise in_the_way(self.work.url)
        if self.work.get(MARK) not in (None, MARK_TEXT):
            raise in_the_way(f"{self.work.url}/{MARK}")
        require_own(self._draft)
        if not self._pending():
            ours = {name.partition("/")[0] for name in self._listed()}
            for part in (self.store / name for name in (RECORD, *parts)):
                if part.is_link() or (part.url.rpartition("/")[2] not in ours and part.exists()):
                    raise in_the_way(part.url)

    @contextlib.contextmanager
    def working(self, *claims: contextlib.AbstractContextManager[Any]) -> Iterator[bool]:
        """Hold `work`, and tell whether an unfinished run was there."""
        emptied = [self.work / "scratch", self.work] + [self.store] * (not self.store.has(""))
        try:
            with contextlib.ExitStack() as stack:
                for claim in claims:
                    stack.enter_context(claim)
                if journal := self.work.get(JOURNAL):
                    self._swap(*json.loads(journal))
                if not (resumed := self.work.has(MARK)):
                    self.work.commit(MARK, MARK_TEXT)
                yield resumed
        finally:
            for folder in emptied:
                folder.remove_if_empty()

    @contextlib.contextmanager
    def replacing(self) -> Iterator[Store]:
        """Give a place to write a record at, which then replaces any earlier result."""
        clear_nodes(self._draft)
        yield self._draft
        old, new = self._listed(), own_files(self._draft, sorted(self._draft.files()))
        others = set(self.store.files(links=True)) - (old & set(self.store.files()))
        # A file can be in the way of a folder, and a folder in the way of a file.
        if clashes := sorted((others & _with_folders(new)) | (_with_folders(others) & set(new))):
            raise in_the_way(f"{self.store.url}/{clashes[0]}")
        self._draft.sync(new)
        self.work.commit(JOURNAL, json.dumps([sorted(old), new]).encode())
        self._swap(old, new)

    def abandon(self, resumed: bool) -> None:
        """Remove the draft unless it is the only whole result, and the mark if it is ours."""
        if not self._pending():
            clear_nodes(self._draft)
            self.work.remove([] if resumed else [MARK])

    def _pending(self) -> bool:
        return self.work.get(JOURNAL) is not None

    def _swap(self, old: Iterable[str], new: Iterable[str]) -> None:
        new = set(new) & set(self._draft.files())
        listed = {*old, *new}
        going = {x for x in self.store.files() if x in listed or _HALF_COPIED.fullmatch(x)}
        self.store.remove([RECORD])
        self.store.sync([])
        self.store.remove(going - {RECORD})
        self._draft.copy_to(self.store, new - {RECORD})
        self._draft.copy_to(self.store, [RECORD])
        self.work.remove([MARK, JOURNAL])
        self.work.sync([])
        self.work.remove([f"result/{name}" for name in sorted(new)])

    def _listed(self) -> set[str]:
        """The files of the result that is here."""
        if not (text := self.store.get(RECORD)) or b'"distcluster"' not in text:
            return set()
        try:
            fields = parse_record(self.store, text) or {}
        except DamagedStoreError:
            return {RECORD, *self._recognized(PARTS)}
        if "model" not in fields:
            return set()
        # The index may list a user's arrays too, once another program has rewritten it.
        views = _indexed(text) if text.startswith(RUN_OPENING) else self._recognized(VIEWS)
        return {*files_of(self.store, fields), *views}

    def _recognized(self, parts: Iterable[str]) -> list[str]:
        names = [name for name in self.store.files() if name.partition("/")[0] in parts]
        return own_files(self.store, names)


def _indexed(text: bytes) -> Iterator[str]:
    """The files of the views that a run's consolidated metadata lists."""
    index = json.loads(text).get("consolidated_metadata") or {}
    for node, metadata in index.get("metadata", {}).items():
        if node.partition("/")[0] in VIEWS:
            yield f"{node}/zarr.json"
            if metadata["node_type"] == "array":
                sizes = metadata["shape"], metadata["chunk_grid"]["configuration"]["chunk_shape"]
                counts = [
                    range(-(-size // max(step, 1))) for size, step in zip(*sizes, strict=True)
                ]
                separator = metadata["chunk_key_encoding"]["configuration"]["separator"]
                for place in itertools.product(*counts):
                    yield f"{node}/" + separator.join(["c", *map(str, place)])


def _with_folders(names: Iterable[str]) -> set[str]:
    paths = [PurePosixPath(name) for name in names]
    return {str(x) for path in paths for x in (path, *path.parents[:-1])}
