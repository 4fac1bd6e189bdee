"""Gets rows from one process to another: by value if they are few, and otherwise by the store."""

import functools
import io
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle

from distcluster.arrays import Block
from distcluster.engine.memory import Pool
from distcluster.storage.rows import Grid, MemoryRows, Rows, size_of
from distcluster.storage.store import Store
from distcluster.storage.zarr_rows import zarr_rows

BY_VALUE_BYTES = 2**18  # Sending more with every pass costs more than reading it once.


def dumps(value: Any, stand_in: Callable[[Rows], Rows]) -> bytes:
    """Pickle a value, with `stand_in(rows)` in the place of any rows in it."""

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, Rows) and (other := stand_in(part)) is not part:
                return identity, (other,)
            return super().reducer_override(part)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def identity[Value](value: Value) -> Value:
    return value


class Lazy[Value]:
    """What the tasks of a pass have in common. Each process makes it once, when it is needed."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make, self._made, self._lock = make, functools.cache(make), threading.Lock()

    def __call__(self) -> Value:
        with self._lock:
            return self._made()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, (self._make,)


class LazyFolder(Lazy[Store]):
    """A folder that is made only if something is written to it, or if it is sent to a worker."""

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (identity, self())


@dataclass(frozen=True)
class Keeper:
    """Lets a kernel keep a block whose size nobody knew, and name it in its summary."""

    folder: Callable[[], Store]
    pool: Pool | None
    """None in a worker, whose memory the others cannot read."""
    by_value: int
    """The size up to which a block is part of the summary in any case."""

    def __call__(self, block: Block) -> Rows:
        grid, nbytes = Grid(block.shape[0], max(block.shape[0], 1)), size_of(block)
        held = MemoryRows(block, grid)
        if nbytes <= self.by_value or not grid.n or (self.pool and self.pool.charge(held, nbytes)):
            return held
        place = self.folder() / uuid.uuid4().hex  # A task that runs twice disturbs no reader.
        stored = zarr_rows(place, grid, block.shape[1:], block.dtype, held.sparse)
        stored.put(grid.span(0), block)
        return stored
