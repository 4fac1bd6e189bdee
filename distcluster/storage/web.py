"""Files on a web server, for which one failed request decides nothing."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
from fsspec.implementations.http import HTTPFileSystem

from distcluster.storage.outage import Patience, passing_cause

# aiohttp's own limit is on the whole request, and would end a long download after five minutes.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=120)


async def _patiently(action: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any) -> Any:
    patience = Patience()
    while True:
        try:
            return await action(*arguments, **options)
        except Exception as error:
            if not (cause := passing_cause(error)):
                raise
        await asyncio.sleep(patience.pause(cause))


class WebFileSystem(HTTPFileSystem):  # type: ignore[misc]
    """Repeats the requests that Zarr and xarray make, in whichever process they make them.

    fsspec's own takes a server that is busy for a file that is absent, or a folder that is empty.
    """

    client_kwargs: dict[str, Any]

    def __init__(self, *arguments: Any, retries: int = 0, **options: Any) -> None:
        # fsspec's retries would run inside ours, and log each URL with its signature.
        super().__init__(*arguments, retries=retries, **options)

    async def set_session(self) -> Any:
        if self._session is None:
            self.client_kwargs = {"timeout": _TIMEOUT, **self.client_kwargs}
            session = await super().set_session()
            if self.asynchronous:  # Zarr's copy, which would complain at exit of being left open.
                weakref.finalize(self, self.close_session, asyncio.get_running_loop(), session)
        return self._session

    async def _cat_file(self, *arguments: Any, **options: Any) -> Any:
        return await _patiently(super()._cat_file, *arguments, **options)

    async def _ls_real(self, *arguments: Any, **options: Any) -> Any:
        return await _patiently(super()._ls_real, *arguments, **options)

    async def _exists(self, path: str, strict: bool = False, **options: Any) -> Any:
        try:
            return await _patiently(super()._exists, path, strict=True, **options)
        except aiohttp.ClientResponseError:  # A bucket that lists nothing answers 403, not 404.
            return False

    def _walk(self, path: str, maxdepth: int | None = None, **options: Any) -> Any:
        return super()._walk(path, maxdepth, **options | {"on_error": "raise"})
