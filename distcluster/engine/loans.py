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
from typing import Any

ARRIVAL_SECONDS = 120  # A copy that takes longer was not on its way to the scheduler.
QUESTION_SECONDS = 5  # The scheduler logs each question, so it takes its time to answer.

_lock = threading.Lock()
_lent: dict[Any, dict[str, tuple[Any, float]]] = {}
"""For each client, by ticket: the value, and when it was sent."""
_copies: dict[str, weakref.WeakSet[Loan]] = {}
"""In the scheduler's process, by ticket."""


class Loan:
    """A value that outlives the copies of it on any scheduler that this process is a client of."""

    def __init__(self, value: Any, ticket: str | None = None) -> None:
        self.value, self.ticket = value, ticket
        if ticket:
            _copies.setdefault(ticket, weakref.WeakSet()).add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        ticket = self.ticket or uuid.uuid4().hex
        distributed = sys.modules.get("distributed")
        for client in list(distributed.Client._instances) if distributed else ():
            if client.status == "running":
                _lend(client, ticket, self.value)
        return Loan, (self.value, ticket)


def _lend(client: Any, ticket: str, value: Any) -> None:
    with _lock:
        if client not in _lent:
            threading.Thread(target=_watch, args=[client], daemon=True).start()
        _lent.setdefault(client, {})[ticket] = value, time.monotonic()


def _watch(client: Any) -> None:
    while True:
        with _lock:
            if not _lent[client] or client.status != "running":
                del _lent[client]
                return
            now = time.monotonic()
            overdue = {key: now - x[1] > ARRIVAL_SECONDS for key, x in _lent[client].items()}
        with contextlib.suppress(Exception):  # The client is closing, or will reconnect.
            for ticket in client.run_on_scheduler(_returned, overdue):
                del _lent[client][ticket]
        time.sleep(0.1)


async def _returned(overdue: dict[str, bool], dask_scheduler: Any) -> list[str]:
    """Wait a while for tickets of which no copy is left, or none has come in time."""
    deadline = time.monotonic() + QUESTION_SECONDS
    while True:
        for stream in dask_scheduler.stream_comms.values():
            stream.recent_message_log.clear()  # This aid to debugging holds on to past tasks.
        done = [x for x, late in overdue.items() if (not _copies[x] if x in _copies else late)]
        if done or time.monotonic() > deadline:
            for ticket in done:
                _copies.pop(ticket, None)
            return done
        await asyncio.sleep(0.1)
