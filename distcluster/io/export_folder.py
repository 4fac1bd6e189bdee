"""Labels as a folder of Parquet parts, which the workers write.

Few readers look for `_SUCCESS`. So until all parts are whole, the folder also holds a file that
is Parquet only by name, at which every reader stops. The record counts the parts before they exist.
"""

import os
import re
import tempfile
import uuid
from functools import partial
from pathlib import Path

from distcluster.engine.runtime import Runtime
from distcluster.io.export_table import ExportTable, write_parquet
from distcluster.storage.ownership import in_the_way, require_writable
from distcluster.storage.rows import Grid, Span
from distcluster.storage.store import DRAFT, Store

UNFINISHED, SUCCESS = "UNFINISHED.parquet", "_SUCCESS"
UNFINISHED_TEXT = b"This export has not finished. Run the same distcluster command again.\n"
PARTS_TO_SHARE = 64  # Up to so many parts, each is one block, to keep a small cluster busy.
MOST_BLOCKS_PER_PART = 32  # Some tens of MB, as a data lake likes its files.
_OURS = re.compile(rf"part-\d{{6}}\.parquet|{UNFINISHED}|{SUCCESS}")
_RECORD = re.compile(r"_distcluster-(\d+)-parts")
"""An empty file, since Polars takes a folder only if all that has content in it is Parquet."""


class PartsFolder:
    """A folder that is new, empty or an earlier export. Files that others have added stay."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        store = Store(path)
        self.store = Store(os.path.realpath(store.url)) if store.is_local else store

    def listed(self) -> int | None:
        """How many parts may be ours, or None if we have never written here."""
        if counts := [int(record[1]) for record in self._records()]:
            return max(counts)
        begun = (self.store / UNFINISHED).is_file() and self.store.get(UNFINISHED)
        return 0 if begun and begun.startswith(UNFINISHED_TEXT) else None

    def check(self) -> bool:
        """Refuse a place that is not ours to write at. Return whether a whole export is there."""
        store, count = self.store, self.listed()
        if store.is_file():
            raise FileExistsError(f"{store.url} is a file, not a folder. Choose another name.")
        require_writable(store)
        names = {x for x in store.names() if not re.fullmatch(DRAFT, x)}
        if names and count is None:
            raise FileExistsError(
                f"{store.url} is not empty and is not an earlier export. Choose another folder."
            )
        unlisted = names - {UNFINISHED, SUCCESS, *map(_part_name, range(count or 0))}
        for name in filter(_OURS.fullmatch, sorted(names)):
            place = store / name
            if name in unlisted or place.is_link() or (store.is_local and not place.is_file()):
                raise in_the_way(place.url)
        return SUCCESS in names and UNFINISHED not in names

    def write(self, table: ExportTable, runtime: Runtime) -> None:
        store, before, parts = self.store, self.listed() or 0, _parts(table)
        store.commit(UNFINISHED, mark := UNFINISHED_TEXT + uuid.uuid4().hex.encode())
        store.remove([SUCCESS])
        self._list(max(before, len(parts)))
        table.each(runtime, partial(self._write_part, table, mark), parts, self._is_private)
        self._require_mark(mark)
        drafts = [name for name in store.names() if re.fullmatch(DRAFT, name)]
        store.remove([*drafts, *map(_part_name, range(len(parts), before))])
        store.sync([])
        self._list(len(parts))
        store.remove([UNFINISHED])
        store.commit(SUCCESS, b"")

    def holds(self, table: ExportTable, runtime: Runtime) -> bool:
        """Whether the parts that are here are just those that `write` would write."""
        parts, same = _parts(table), partial(self._has_part, table)
        return self.listed() == len(parts) and all(
            table.each(runtime, same, parts, self._is_private)
        )

    @property
    def _is_private(self) -> bool:
        return self.store.url.startswith("memory://")

    def _list(self, count: int) -> None:
        self.store.commit(name := f"_distcluster-{count}-parts", b"")
        self.store.remove([record[0] for record in self._records() if record[0] != name])

    def _records(self) -> list[re.Match[str]]:
        return list(filter(None, map(_RECORD.fullmatch, self.store.names())))

    def _write_part(self, table: ExportTable, mark: bytes, part: Span) -> None:
        self._require_mark(mark)
        with self.store.drafting(_part_name(part.number)) as draft:
            _encode(table, part, draft)
            self._require_mark(mark)  # A task may outlive its command.

    def _has_part(self, table: ExportTable, part: Span) -> bool:
        with tempfile.TemporaryDirectory(prefix="distcluster-") as folder:
            _encode(table, part, draft := Path(folder, "draft"))
            return draft.read_bytes() == self.store.get(_part_name(part.number))

    def _require_mark(self, mark: bytes) -> None:
        if self.store.get(UNFINISHED) != mark:
            raise OSError(
                f"{self.store.url} is not the same folder for every worker, or another command is "
                "writing there. Export to a shared disk, to a bucket, or to one file."
            )


def _part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


def _parts(table: ExportTable) -> list[Span]:
    blocks = min(max(len(table.grid) // PARTS_TO_SHARE, 1), MOST_BLOCKS_PER_PART)
    return list(Grid(table.grid.n, blocks * table.grid.step))


def _encode(table: ExportTable, part: Span, path: Path) -> None:
    write_parquet(path, map(table.block, table.grid.covering(part.start, part.stop)))
