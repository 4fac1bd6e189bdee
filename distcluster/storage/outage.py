"""Rides out a short loss of an object store or a web server."""

import io
import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import dask
from dask.utils import parse_timedelta

# By name, since botocore and aiohttp are optional and share no base class with the built-in errors.
_PASSING = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "TimeoutError",
}
_BUSY = (408, 429, 500, 502, 503, 504)


class OutageError(OSError):
    """A store stayed out of reach for longer than is worth waiting."""


def seconds(setting: str, default: float) -> float:
    """A duration from the `distcluster` section of Dask's configuration."""
    return float(parse_timedelta(dask.config.get(f"distcluster.{setting}", default)))


class Patience:
    """The waiting that one action is given: `most` seconds from its first failure, or less."""

    def __init__(self, most: float = math.inf) -> None:
        self._most, self._pause = most, 0.125
        self._deadline: float | None = None

    def call[Result](self, action: Callable[..., Result], *args: Any, **options: Any) -> Result:
        while True:
            try:
                return action(*args, **options)
            except Exception as error:
                if not (cause := passing_cause(error)):
                    raise
            time.sleep(self.pause(cause))

    def pause(self, cause: str) -> float:
        """Return how long to wait before the next try, unless it is time to give up."""
        if self._deadline is None:
            self._deadline = time.monotonic() + min(seconds("outage", 120), self._most)
            logging.getLogger("distcluster").warning("Storage is out of reach (%s).", cause)
        if time.monotonic() >= self._deadline:
            setting = " DASK_DISTCLUSTER__OUTAGE sets how long to wait."
            raise OutageError(
                f"Storage is still out of reach ({cause}). When it is back, run again: what was "
                f"finished in work_dir is kept.{setting if self._most == math.inf else ''}"
            )
        self._pause = min(2 * self._pause, 5)
        return self._pause


def patiently[Result](action: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Call something that is safe to repeat, again and again while the network fails it."""
    return Patience().call(action, *arguments, **options)


def passing_cause(error: BaseException | None) -> str | None:
    """Name the fault if waiting may cure it. Its own text is left out: it may hold a signed URL."""
    while error and not isinstance(error, OutageError):
        if _PASSING & {kind.__name__ for kind in type(error).__mro__}:
            return type(error).__name__
        response = getattr(error, "response", None)  # botocore's
        metadata = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
        if (status := metadata.get("HTTPStatusCode", getattr(error, "status", None))) in _BUSY:
            return f"HTTP {status}"
        # Whatever keeps fsspec from a web file's size, it raises FileNotFoundError from that.
        absent = isinstance(error, FileNotFoundError)
        error = error.__cause__ or (None if absent else error.__context__)
    return None


class PatientFile(io.RawIOBase):
    """A remote file that is opened again, at the same place, when the network fails a read."""

    _file: Any = None

    def __init__(self, open: Callable[[], Any]) -> None:
        self._open, self._position = open, 0
        self._file = patiently(open)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._file.seek(0, io.SEEK_END)
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = patiently(self._read, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read(self, size: int) -> bytes:
        file, self._file = self._file or self._open(), None
        with ExitStack() as on_failure:
            on_failure.callback(file.close)
            try:
                file.seek(self._position)
            except ValueError:  # A plain download cannot seek, so what came before is read again.
                while (gap := self._position - file.tell()) != 0:
                    if gap < 0 or not file.read(min(gap, 2**22)):
                        raise
            data: bytes = file.read(size)
            on_failure.pop_all()
        self._file = file
        return data

    def close(self) -> None:
        if self._file:
            self._file.close()
        super().close()
