"""Keeps two runs from writing to one folder, and tells which runs are dead."""

import contextlib
import functools
import logging
import os
import re
import socket
import threading
import time
import uuid
from pathlib import Path

import psutil
import xxhash

from distcluster.storage.outage import seconds
from distcluster.storage.ownership import in_the_way
from distcluster.storage.store import Store

RENEWALS_PER_LEASE = 10  # So that a few slow requests do not lose the lease.
RUN_NAME = re.compile(r"distcluster-(?P<machine>[0-9a-f]{16})-(?P<pid>\d+)-[0-9a-f]{12}")


class ClaimedError(OSError):
    """Another run is writing to the folder."""


@functools.cache
def _machine() -> str:
    """Stands for the set of processes whose ids this one can look up."""
    facts = [socket.gethostname()]
    with contextlib.suppress(OSError):  # Containers may share a name, and yet not their processes.
        facts.append(os.readlink("/proc/self/ns/pid"))
        facts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return xxhash.xxh3_64_hexdigest(" ".join(facts).encode())


def run_name() -> str:
    """A new name from which `has_exited` can tell the process that made it."""
    return f"distcluster-{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:12]}"


def has_exited(name: str) -> bool:
    """Whether this is the name of a run whose process is known to be gone."""
    run = RUN_NAME.fullmatch(name)
    return bool(run and run["machine"] == _machine() and not psutil.pid_exists(int(run["pid"])))


class Claim:
    """A file in `claims/`, named after the run.

    A run writes its own before it looks for others, so of two that start together at least one
    sees the other. On a disk the file is locked, and the system lets go when the process dies.
    Elsewhere it is a lease: it is rewritten all the time, and one that stops changing is dead. No
    clocks are compared.
    """

    def __init__(self, store: Store, name: str) -> None:
        self.dead: list[str] = []
        """The runs whose claims were left behind."""
        self._store, self._folder, self._name = store, store / "claims", name
        self._lease = seconds("lease", 30)
        self._lock: int | None = None
        self._renewer: threading.Thread | None = None
        self._released, self._lost = threading.Event(), False

    def __enter__(self) -> Claim:
        for folder in (self._store, self._folder, self._store / "scratch"):
            if folder.is_local and os.path.lexists(folder.url) and not os.path.isdir(folder.url):
                raise in_the_way(folder.url)
        self._made_folder = not self._store.has("claims")
        try:
            self._write()
            self._lock = self._try_lock(self._name)
            if self._lock is None:
                self._renewer = threading.Thread(target=self._renew, daemon=True)
                self._renewer.start()
            for other in self._folder.names():
                if other != self._name and RUN_NAME.fullmatch(other):
                    self._outlive(other)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        if self._renewer:
            self._renewer.join(self._lease)
        if self._lock is not None:
            os.close(self._lock)
        with contextlib.suppress(Exception):  # Without waiting out an outage: a lease lapses.
            self._folder.filesystem.rm_file(f"{self._folder.url}/{self._name}")
        if self._made_folder or self.dead:
            self._folder.remove_if_empty()

    def require(self) -> None:
        """Stop a run that was silent for so long that another has taken its place."""
        if self._lost:
            raise ClaimedError(f"Another run has taken over {self._store.url}, so this one stops.")

    def _write(self) -> None:
        text = f"process {os.getpid()} on {socket.gethostname()}\n{uuid.uuid4().hex}"
        self._folder.write(self._name, [text.encode()])

    def _read(self, name: str) -> str:
        return (self._folder.get(name) or b"").decode(errors="replace")

    def _try_lock(self, name: str) -> int | None:
        """Return a descriptor that holds a file's lock, or None if the file system has no locks."""
        if not self._folder.is_local:
            return None
        try:
            import fcntl

            descriptor = os.open(f"{self._folder.url}/{name}", os.O_RDWR)
        except ImportError, OSError:
            return None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                raise self._refusal(name) from None
            return None
        return descriptor

    def _renew(self) -> None:
        while not (self._lost or self._released.wait(self._lease / RENEWALS_PER_LEASE)):
            with contextlib.suppress(OSError):  # The run itself will meet the fault, and report it.
                self._lost = not self._folder.has(self._name)
                if not (self._lost or self._released.is_set()):
                    self._write()

    def _outlive(self, other: str) -> None:
        """Clear another run's claim if that run is dead, and otherwise refuse to go on."""
        if (lock := self._try_lock(other)) is not None:
            os.close(lock)
        elif not has_exited(other) and not self._lapses(other):
            return
        self.dead.append(other)
        self._folder.remove([other])

    def _lapses(self, other: str) -> bool:
        """Watch a lease until it runs out (True) or is given up (False)."""
        first, deadline = self._read(other), time.monotonic() + self._lease
        logging.getLogger("distcluster").warning(
            "Waiting up to %g s to see if the run that claimed %s is still alive.",
            self._lease,
            self._store.url,
        )
        while first and (text := self._read(other)):
            if text != first:
                raise self._refusal(other)
            if time.monotonic() > deadline:
                return True
            time.sleep(self._lease / RENEWALS_PER_LEASE / 2)
        return False

    def _refusal(self, other: str) -> ClaimedError:
        holder = self._read(other).partition("\n")[0] or "just ended"
        return ClaimedError(
            f"{self._store.url} is in use by another run ({holder}). Wait for it to end, stop it, "
            "or write somewhere else."
        )
