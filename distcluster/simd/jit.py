"""How loops are compiled."""

import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
import xxhash
from numba.core.caching import IndexDataCacheFile
from numba.core.codegen import get_host_cpu_features
from numba.extending import overload

from distcluster.arrays import Array

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise ImportError(
        "NUMBA_DISABLE_JIT is set, but distcluster's loops use vector instructions that exist only "
        "when compiled. Unset it, or set it to 0."
    )

# Loops are serial, since threads belong to the engine. They allocate nothing, so reference
# counting is off: it is slow to compile, and costs an atomic operation for each array passed.
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
OVERLOADED: Any = {"forceinline": True, "_nrt": False}
_PACKAGE = Path(__file__).parents[1]
_FILES = [*_PACKAGE.glob("simd/*.py"), *_PACKAGE.glob("*/kernels/*.py")]
_SOURCES = xxhash.xxh3_64_hexdigest(b"".join(map(Path.read_bytes, sorted(_FILES))))
_GIVEN = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
FEATURES = set((get_host_cpu_features() if _GIVEN is None else _GIVEN).split(","))
HAS_FLOAT16 = "+f16c" in FEATURES or platform.machine().lower() in ("arm64", "aarch64")


class _CheckedCache(IndexDataCacheFile):
    """Stores with each piece of machine code what it was made for, and loads it only for that.

    numba numbers its files with no lock. So when processes that share a folder compile at once,
    its index can point to code for other types, for another CPU, or from before an upgrade.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._made_for(key), data))  # type: ignore[no-untyped-call]

    def load(self, key: Any) -> Any:
        found = super().load(key)  # type: ignore[no-untyped-call]
        return found[1] if found and found[0] == self._made_for(key) else None

    def _made_for(self, key: Any) -> Any:
        return self._version, self._source_stamp, key  # The key has the types and the CPU.


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on the first call, and keep the machine code for later processes."""
    try:
        dispatcher: Any = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder can be written, as on a read-only root.
        return cast(Function, numba.njit(**_OPTIONS)(function))
    # numba checks only the function's own file, and its cache outlives an upgrade of the helpers.
    cache = dispatcher._cache
    stamp = cache._cache_file._source_stamp, _SOURCES
    cache._cache_file = _CheckedCache(cache.cache_path, cache._impl.filename_base, stamp)  # type: ignore[no-untyped-call]
    return cast(Function, dispatcher)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper into the loops that call it."""
    options: Any = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(**options)(function))


def by_type(functions: dict[type, Any]) -> Any:
    """A helper that is one of these, by the named tuple it gets first. Only that is compiled."""

    def helper(*arguments: Any) -> None: ...

    def choose(*kinds: Any) -> Any:
        function = functions[(kinds[0][0] if len(kinds) == 1 else kinds[0]).instance_class]
        return lambda *arguments: function(*arguments)

    overload(helper, strict=False, jit_options=OVERLOADED)(choose)
    return helper


def frozen(values: Array, dtype: Any = None) -> Array:
    """A contiguous, read-only view, so that stored and in-memory blocks share one compilation."""
    view = np.require(values, dtype, ["C", "A", "E"]).view()
    if view.dtype == np.float16:
        view = view.view(np.uint16) if HAS_FLOAT16 else view.astype(np.float32)
    view.flags.writeable = False
    return view
