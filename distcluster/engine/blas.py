"""Keeps BLAS to one thread while tasks run, since the threads belong to the scheduler."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before it can be limited.
from threadpoolctl import OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_holders: list[dict[Any, int]] = []
"""For each thread that is inside, the process-wide limits to put back."""


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A limit that holds for the whole process lasts until the last thread that asked leaves."""
    per_thread, shared = _libraries()
    own = _limit(per_thread)
    with _lock:
        _holders.append(_holders[0] if _holders else _limit(shared))
    try:
        yield
    finally:
        _restore(own)
        with _lock:
            if (before := _holders.pop()) and not _holders:
                # threadpoolctl heeds only the thread that set a limit, which may have left first.
                OpenBLASController.clear_controlling_thread(force=True)
                _restore(before)
                OpenBLASController.clear_controlling_thread()


@functools.cache
def _libraries() -> tuple[list[Any], list[Any]]:
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    per_thread = [
        x for x in found if x.internal_api == "mkl" or x.info().get("threading_layer") == "openmp"
    ]
    return per_thread, [x for x in found if x not in per_thread]


def _limit(libraries: list[Any]) -> dict[Any, int]:
    before = {library: count for library in libraries if (count := library.num_threads) > 1}
    _restore(dict.fromkeys(before, 1))
    return before


def _restore(counts: dict[Any, int]) -> None:
    for library, count in counts.items():
        library.set_num_threads(count)
