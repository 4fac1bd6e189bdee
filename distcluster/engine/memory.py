"""The memory limit, and what each process may keep between passes."""

import threading
import uuid
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from dask.utils import format_bytes, parse_bytes

from distcluster.arrays import Block
from distcluster.storage.rows import BlockRows, Rows, Span, size_of

LIBRARIES = 350_000_000  # The interpreter, with NumPy, SciPy, numba and Dask loaded.
DEFAULT_PER_THREAD = 480_000_000  # Half for a thread's tasks, and half for what it keeps.
SMALLEST_LIMIT = 1_000_000  # A smaller number was most likely meant in other units.
CACHE_SHARE = 2 / 3  # Of a pool. The rest is left for hints, which save far more for their size.


@dataclass(frozen=True)
class Budget:
    """Bytes for one process."""

    limit: int
    """Work that cannot be done within this is refused."""
    target: int
    """What to stay within when there is a choice."""
    most: int
    """How far to go beyond that, rather than leave threads idle."""

    @classmethod
    def of(cls, memory_limit: int | str | None, available: int, threads: int) -> Budget:
        if memory_limit is None:
            # More than this buys little: the page cache holds whatever is left in the store.
            enough = LIBRARIES + DEFAULT_PER_THREAD * max(threads, 2)
            return cls(available, min(available // 2, enough), available // 2)
        try:
            limit = parse_bytes(memory_limit)
        except ValueError:
            limit = 0
        if limit < SMALLEST_LIMIT:
            raise ValueError(f"memory_limit must be a size such as '2GB', not {memory_limit!r}.")
        return cls(limit, limit, limit)

    @property
    def half(self) -> int:
        """Half of the working memory is for running tasks, and half for what is kept."""
        return int(max(self.target - LIBRARIES, self.target / 4)) // 2

    def stretched(self) -> Budget:
        return replace(self, target=self.most)

    def require(self, needed: float, what: str, advice: str) -> None:
        if needed > self.limit:
            raise ValueError(
                f"{what} would need about {format_bytes(int(needed))} of memory, but the limit is "
                f"{format_bytes(self.limit)}. {advice}, or raise memory_limit."
            )


@dataclass
class _Holdings:
    used: int = 0
    cached: dict[Hashable, tuple[Any, int]] = field(default_factory=dict)


_holdings: dict[str, _Holdings] = {}
_lock = threading.RLock()  # A finalizer may give memory back while this thread holds the lock.


def release(token: str) -> None:
    _holdings.pop(token, None)


@dataclass(frozen=True)
class Pool:
    """One fit's allowance, in whichever process it is used.

    What is cached saves time and never changes a result, so losing it costs only time. Nothing
    is evicted to admit another block, because a pass would evict each block just before its turn.
    """

    size: int
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def _here(self) -> _Holdings:
        return _holdings.setdefault(self.token, _Holdings())

    def reserve(self, nbytes: int, share: float = 1.0) -> bool:
        with _lock:
            if fits := self._here.used + nbytes <= share * self.size:
                self._here.used += nbytes
            return fits

    def charge(self, holder: object, nbytes: int) -> bool:
        """Reserve memory, if there is room, for as long as its holder lives."""
        if fits := self.reserve(nbytes):
            weakref.finalize(holder, self.give_back, nbytes)
        return fits

    def give_back(self, nbytes: int) -> None:
        with _lock:
            if self.token in _holdings:
                self._here.used -= nbytes

    def keep(self, key: Hashable, value: Any, nbytes: int, share: float = 1.0) -> None:
        with _lock:
            self.take(key)
            if self.reserve(nbytes, share):
                self._here.cached[key] = value, nbytes

    def shared[Value](self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What the tasks of one pass have in common, and so is charged to them."""
        with _lock:
            if key not in self._here.cached:
                self._here.cached[key] = make(), 0
            return self._here.cached[key][0]  # type: ignore[no-any-return]

    def peek(self, key: Hashable) -> Any:
        return self._here.cached.get(key, (None, 0))[0]

    def take(self, key: Hashable) -> Any:
        with _lock:
            value, nbytes = self._here.cached.pop(key, (None, 0))
            self.give_back(nbytes)
            return value

    def forget(self, name: str) -> None:
        """Drop the blocks that one `Memo` or `CachedRows` left in this process."""
        with _lock:
            cached = _holdings[self.token].cached if self.token in _holdings else {}
            for key in [key for key in cached if isinstance(key, tuple) and key[0] == name]:
                self.take(key)


@dataclass(frozen=True)
class Memo:
    """As an input to a pass, gives the kernel a place to leave hints for the next pass.

    A kernel takes its hint away before changing it, so a task that runs twice does no harm.
    """

    pool: Pool
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    place: Span | None = None

    def block(self, span: Span) -> Memo:
        return Memo(self.pool, self.name, span)

    def take(self) -> Any:
        return self.pool.take((self.name, self.place))

    def keep(self, hint: Any, nbytes: int) -> None:
        self.pool.keep((self.name, self.place), hint, nbytes)


class CachedRows(Rows):
    """Rows whose blocks stay in the process that read them, while there is room."""

    def __init__(self, source: Rows, pool: Pool, share: float = CACHE_SHARE) -> None:
        self.source, self.pool, self.share, self.name = source, pool, share, uuid.uuid4().hex
        self.shape, self.dtype, self.grid = source.shape, source.dtype, source.grid
        self.sparse, self.in_memory = source.sparse, source.in_memory

    def uncached(self) -> Rows:
        self.pool.forget(self.name)
        return self.source

    def read(self, start: int, stop: int) -> Block:
        key = self.name, start, stop
        if (block := self.pool.peek(key)) is None:
            block = self.source.read(start, stop)
            values = block.data if self.sparse else block
            if isinstance(values.base, np.ndarray) and values.base.nbytes > 2 * values.nbytes:
                block = block.copy()  # A view would keep alive more than it is charged for.
            self.pool.keep(key, block, size_of(block), self.share)
        return block

    def excerpt(self, start: int, stop: int) -> Block:
        return self.source.excerpt(start, stop)

    def expect(self, span: Span) -> None:
        if self.pool.peek((self.name, span.start, span.stop)) is None:
            self.source.expect(span)


class HeldRows(BlockRows):
    """Blocks whose size is not known beforehand: in memory while there is room, then in `spill`."""

    in_memory = True

    def __init__(self, spill: BlockRows, pool: Pool) -> None:
        self.spill, self.pool = spill, pool
        self.shape, self.dtype, self.grid, self.sparse = spill.shape, spill.dtype, spill.grid, True
        self._held: dict[int, Block] = {}

    def put(self, span: Span, block: Block) -> None:
        block = block.astype(self.dtype, copy=False)
        if self.pool.charge(self, size_of(block)):
            self._held[span.number] = block
            self.held_bytes = sum(map(size_of, list(self._held.values())))
        else:
            self.spill.put(span, block)

    def load(self, span: Span) -> Block:
        return self._held[span.number] if span.number in self._held else self.spill.load(span)
