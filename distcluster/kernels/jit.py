"""How loops are compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
import xxhash
from numba.extending import overload

from distcluster.arrays import Array

# Loops are serial, since threads belong to the engine. They allocate nothing, so reference
# counting is off: it is slow to compile, and costs an atomic operation for each array passed.
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
OVERLOADED: Any = {"forceinline": True, "_nrt": False}
_SOURCES = xxhash.xxh3_64_hexdigest(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
)


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on the first call, and keep the machine code for later processes."""
    try:
        dispatcher: Any = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder can be written, as on a read-only root.
        return cast(Function, numba.njit(**_OPTIONS)(function))
    # numba checks only the function's own file, and its cache outlives an upgrade of the helpers.
    index = dispatcher._cache._cache_file
    index._source_stamp = index._source_stamp, _SOURCES
    load = dispatcher._cache.load_overload

    def load_if_right(types: Any, context: Any) -> Any:
        # Workers that compile for different types at once can overwrite each other's entry.
        found = load(types, context)
        return found if found and found.signature.args == tuple(types) else None

    dispatcher._cache.load_overload = load_if_right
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
    view.flags.writeable = False
    return view
