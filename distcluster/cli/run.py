"""RUN.zarr: what may be done to it, and how long its work is kept."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from distcluster.cli.views import Views, consolidate
from distcluster.engine.runtime import Runtime
from distcluster.io.files import reaching, redact
from distcluster.storage.claim import RUN_NAME, Claim, run_name
from distcluster.storage.ownership import clear_nodes, require_writable
from distcluster.storage.record import write_record
from distcluster.storage.result import Result
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import DamagedStoreError

PARSED_AT_ONCE = 2**20  # Fewer bytes of input are parsed again faster than the command starts.


class Run(Result):
    """A folder that is new, or holds this program's work or result. Any other is refused."""

    def __init__(self, path: str, overwrite: bool) -> None:
        super().__init__(Store(path))
        self.name, self._overwrite, self._found = redact(path), overwrite, False
        with reaching(self.name):
            if self.store.filesystem.isfile(self.store.url):
                raise ValueError(f"{self.name} is a file. -o names a folder, such as run.zarr.")
        require_writable(self.store)
        if self.is_foreign():
            raise FileExistsError(
                f"{self.name} holds files that distcluster did not write, so it is left alone. "
                "Choose another place."
            )

    def finished(self) -> dict[str, Any] | None:
        """The result that is there, unless it is to be replaced."""
        try:
            record = None if self._overwrite else self.read()
        except DamagedStoreError as error:
            raise DamagedStoreError(f"{error} Replace the run with --overwrite.") from None
        self._found = record is not None
        return record

    @contextlib.contextmanager
    def running(self, runtime: Runtime) -> Iterator[None]:
        """Enter the runtime, and clear the work away after a success or a false start."""
        elsewhere = runtime.work_dir is None or runtime.work_dir.url != self.work.url
        with self.working(*[Claim(self.work, run_name())] * elsewhere, runtime) as resumed:
            try:
                yield
            except BaseException as error:
                if not resumed and self._is_false_start(error, read=bool(runtime.timings)):
                    self._clear_work()
                elif self._found:  # The run is finished, so it must not be marked otherwise.
                    self.abandon(resumed)
                raise
            # A command that only found its result leaves the work of one that is to replace it.
            if not (self._found and resumed and self.stages()):
                self._clear_work()

    def publish(self, runtime: Runtime, views: Views, fields: Mapping[str, Any]) -> None:
        with self.replacing() as draft:
            write_record(draft, fields, runtime.copy)
            views.write(runtime, draft, fields["labels"])
            consolidate(draft)

    def _is_false_start(self, error: BaseException, read: bool) -> bool:
        """Whether bad input was met with no more done than to draw a seed and parse a little."""
        unreadable = type(error) is OSError and error.errno is None and not read
        bad_input = unreadable or isinstance(
            error, ValueError | FileExistsError | FileNotFoundError
        )
        return bad_input and all(
            name.partition("-")[0] in ("seed", "read_input")
            and (self.work / name).used_bytes() < PARSED_AT_ONCE
            for name in self.stages()
        )

    def _clear_work(self) -> None:
        """The mark goes last: it vouches for the rest."""
        for name in self.stages():
            clear_nodes(self.work / name)
        for name in filter(RUN_NAME.fullmatch, (self.work / "scratch").names()):
            (self.work / "scratch" / name).discard()
        self.abandon(resumed=False)
