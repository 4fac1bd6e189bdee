"""Rides out a short loss of an object store."""

import logging
import time
from collections.abc import Callable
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
_BUSY = (429, 500, 502, 503, 504)


class OutageError(OSError):
    """A store stayed out of reach for longer than is worth waiting."""


def seconds(setting: str, default: float) -> float:
    """A duration from the `distcluster` section of Dask's configuration."""
    return float(parse_timedelta(dask.config.get(f"distcluster.{setting}", default)))


def patiently[Result](action: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Call something that is safe to repeat, again and again while the network fails it."""
    deadline, pause = None, 0.25
    while True:
        try:
            return action(*arguments, **options)
        except Exception as error:
            if not (cause := _passing_cause(error)):
                raise
        if deadline is None:
            deadline = time.monotonic() + seconds("outage", 120)
            logging.getLogger("distcluster").warning("Storage is out of reach (%s).", cause)
        if time.monotonic() >= deadline:
            raise OutageError(
                f"Storage is still out of reach ({cause}). When it is back, run again: what was "
                "finished in work_dir is kept. DASK_DISTCLUSTER__OUTAGE sets how long to wait."
            )
        time.sleep(pause)
        pause = min(2 * pause, 5)


def _passing_cause(error: BaseException | None) -> str | None:
    """Name the fault if waiting may cure it. Its own text is left out: it may hold a signed URL."""
    while error and not isinstance(error, OutageError | FileNotFoundError):
        if _PASSING & {kind.__name__ for kind in type(error).__mro__}:
            return type(error).__name__
        response = getattr(error, "response", None)
        metadata = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
        if (status := metadata.get("HTTPStatusCode")) in _BUSY:
            return f"HTTP {status}"
        error = error.__cause__ or error.__context__
    return None
