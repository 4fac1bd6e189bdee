"""RUN.zarr: what may be done to it, and how a result takes the place of the work."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from distcluster.cli import flags
from distcluster.cli.views import consolidate, write_ids, write_map
from distcluster.engine.runtime import Runtime
from distcluster.readers.dataset import Dataset
from distcluster.readers.files import reaching, redact
from distcluster.storage.record import read_record, write_record
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DamagedStoreError

# The record comes first, because without it the others are no result.
PARTS = ("zarr.json", "labels", "model", "report", "id", "map", *flags.OUTPUTS)
MARK = "UNFINISHED"
MARK_TEXT = b"This distcluster run has not finished. Run the same command again to resume it.\n"


class Run:
    """A folder that is new, or holds this program's work or result. Any other is refused."""

    def __init__(self, path: str, overwrite: bool) -> None:
        self.store, self.name, self._overwrite = Store(path), redact(path), overwrite
        self.work = self.store / "work"
        with reaching(self.name):
            self._check_writable()
            self.resumed = self.work.has(MARK)
            names = self.store.names()
        ours = self.resumed or self._has_record()
        if (set(names) - {"work"} and not ours) or not (self.resumed or self._work_is_unused()):
            raise FileExistsError(
                f"{self.name} holds files that distcluster did not write, so it is left alone. "
                "Choose another place."
            )

    def finished(self) -> dict[str, Any] | None:
        """The result that is there, unless it is to be replaced."""
        try:
            return None if self._overwrite else read_record(self.store)
        except DamagedStoreError as error:
            raise DamagedStoreError(f"{error} Replace the run with --overwrite.") from None

    @contextlib.contextmanager
    def working(self, runtime: Runtime) -> Iterator[None]:
        """Enter the runtime, and clear the work away after a success or a false start."""
        clear, existed = False, os.path.isdir(self.store.url)
        try:
            with contextlib.ExitStack() as stack:
                if runtime.work_dir is None or runtime.work_dir.url != self.work.url:
                    stack.enter_context(Runtime(self.work.url))  # For its claim on this folder.
                stack.enter_context(runtime)
                try:
                    self.work.write(MARK, [MARK_TEXT])
                    yield
                    clear = True
                except (ValueError, OSError) as error:
                    clear = not self.resumed and _is_bad_input(error, bool(runtime.timings))
                    raise
                finally:
                    if clear:
                        self._clear_work()
        finally:
            folders = [self.work / "scratch", self.work] + [self.store] * (not existed)
            for folder in folders if self.store.is_local else ():
                with contextlib.suppress(OSError):  # Only what is empty goes.
                    os.rmdir(folder.url)

    def publish(self, runtime: Runtime, dataset: Dataset, fields: Mapping[str, Any]) -> None:
        """Write a result aside, and only then move it into the place of any earlier one."""
        draft = self.work / "result"
        draft.remove()
        write_record(draft, fields, runtime.copy)
        if dataset.ids:
            write_ids(draft / "id", dataset.ids)
        if dataset.layout:
            write_map(draft / "map", dataset.layout, fields["labels"])
        consolidate(draft)
        present, written = self.store.names(), draft.names()
        for name in (x for x in PARTS if x in present):
            (self.store / name).remove()
        for name in (x for x in reversed(PARTS) if x in written):
            (draft / name).move_to(self.store / name)

    def _clear_work(self) -> None:
        """The claim is the runtime's to remove. The mark goes last: it vouches for the rest."""
        for name in sorted(set(self.work.names()) - {"claims"}, key=MARK.__eq__):
            (self.work / name).remove()

    def _work_is_unused(self) -> bool:
        """Whether it holds at most what a runtime writes before the mark can be."""
        return all(
            name in ("claims", "scratch")
            and all("distcluster-" in x for x in (self.work / name).names())
            for name in self.work.names()
        )

    def _has_record(self) -> bool:
        try:
            text = self.store.read("zarr.json").tobytes()
        except FileNotFoundError:
            return False
        try:
            return "model" in json.loads(text)["attributes"]["distcluster"]["fields"]
        except KeyError, TypeError:
            return False
        except ValueError:  # A record of ours that is cut short can still be replaced.
            return b'"distcluster"' in text

    def _check_writable(self) -> None:
        if self.store.filesystem.isfile(self.store.url):
            raise ValueError(f"{self.name} is a file. -o names a folder, such as run.zarr.")
        if not self.store.is_local:
            return
        folder = self.store.url
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise PermissionError(f"{self.name} cannot be written: {folder} is no writable folder.")


def _is_bad_input(error: Exception, read: bool) -> bool:
    """Whether the same command is bound to fail again, so that its work is of no use."""
    unreadable = type(error) is OSError and error.errno is None and not read
    return unreadable or isinstance(error, ValueError | FileExistsError | FileNotFoundError)
