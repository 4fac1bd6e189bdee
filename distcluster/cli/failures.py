"""Ends every failure and interruption in one message and an exit status."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distcluster.engine.progress import printable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds just as Ctrl-C does."""


def guarded(run: Callable[[], None], traceback: bool, resumable: bool) -> int:
    again = " The same command resumes from the work done so far." if resumable else ""
    try:
        with _stopping_on_sigterm():
            run()
    except KeyboardInterrupt as stop:
        _say(f"Stopped.{again}")
        return 128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
    except BrokenPipeError:  # As under `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if traceback:
            raise
        _say(f"error: {_explain(error, again)}")
        return 1
    return 0


def _explain(error: Exception, again: str) -> str:
    from distcluster.io.files import redact

    text = redact(str(error)).strip()
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        if error.strerror != os.strerror(error.errno):  # A store's own message names the disk.
            return redact(f"{error.strerror}.{again}")
        return f"The disk is full ({error.strerror}). Make room, or write to another.{again}"
    if isinstance(error, MemoryError):
        return f"Memory ran out. Give a --memory-limit below what is free.{again}"
    if isinstance(error, OSError) and error.filename:
        return redact(f"{error.filename}: {error.strerror}.")
    if isinstance(error, ValueError | OSError | ImportError) and text:
        return text
    return f"{type(error).__name__}: {text.rstrip('.')}.{again} --traceback shows where it arose."


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
