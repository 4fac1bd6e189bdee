"""Keeps alive, in this process, what a graph on a scheduler still refers to.

A temporary store lasts while this process refers to it. After `persist`, only futures are left
here, yet the scheduler may run their tasks at any time: later, or again if a worker dies.
"""

import asyncio
import contextlib
import sys
import threading
import time
import uuid
import weakref
from collections import Counter
from typing import Any, NamedTuple

ARRIVAL_SECONDS = 120  # A copy that takes longer was not on its way to the scheduler.
QUESTION_SECONDS = 5  # The scheduler logs each question, so it takes its time to answer.

_lock = threading.Lock()
_lent: dict[Any, dict[str, _Lent]] = {}
"""For each client, by ticket."""
_copies: dict[str, weakref.WeakSet[Loan]] = {}
_arrivals = Counter[str]()
"""These two are in the scheduler's process, by ticket."""


class _Lent(NamedTuple):
    value: Any
    copies: int
    last_sent: float


class Loan:
    """A value that outlives the copies of it on any scheduler that this process is a client of.

    All its pickles are the same, or Dask could not name a task that refers to it.
    """

    def __init__(self, value: Any, ticket: str | None = None) -> None:
        self.value, self.ticket = value, ticket or uuid.uuid4().hex
        if ticket:
            _copies.setdefault(ticket, weakref.WeakSet()).add(self)
            _arrivals[ticket] += 1

    def __reduce__(self) -> tuple[Any, ...]:
        distributed = sys.modules.get("distributed")
        for client in list(distributed.Client._instances) if distributed else ():
            if client.status == "running":
                _lend(client, self.ticket, self.value)
        return Loan, (self.value, self.ticket)


def _lend(client: Any, ticket: str, value: Any) -> None:
    with _lock:
        if client not in _lent:
            threading.Thread(target=_watch, args=[client], daemon=True).start()
        earlier = _lent.setdefault(client, {}).get(ticket)
        _lent[client][ticket] = _Lent(value, earlier.copies + 1 if earlier else 1, time.monotonic())


def _watch(client: Any) -> None:
    while True:
        with _lock:
            if not _lent[client] or client.status != "running":
                del _lent[client]
                return
            late = time.monotonic() - ARRIVAL_SECONDS
            sent = {key: x.copies for key, x in _lent[client].items()}
            awaited = {key: x.copies * (x.last_sent > late) for key, x in _lent[client].items()}
        with contextlib.suppress(Exception):  # The client is closing, or will reconnect.
            for ticket in client.run_on_scheduler(_returned, awaited):
                with _lock:
                    if _lent[client][ticket].copies == sent[ticket]:
                        del _lent[client][ticket]
        time.sleep(0.1)


async def _returned(awaited: dict[str, int], dask_scheduler: Any) -> list[str]:
    """Wait a while for tickets of which so many copies have come, and none is left."""
    deadline = time.monotonic() + QUESTION_SECONDS
    while True:
        for stream in dask_scheduler.stream_comms.values():
            stream.recent_message_log.clear()  # This aid to debugging holds on to past tasks.
        done = [x for x, count in awaited.items() if _arrivals[x] >= count and not _copies.get(x)]
        if done or time.monotonic() > deadline:
            for ticket in done:
                _copies.pop(ticket, None)
                del _arrivals[ticket]
            return done
        await asyncio.sleep(0.1)
