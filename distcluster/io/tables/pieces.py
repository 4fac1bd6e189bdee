"""A table is read in pieces, each by a task of its own."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from distcluster.engine.runtime import Runtime
from distcluster.engine.shipping import Keeper
from distcluster.io.files import PIECE_BYTES, redact
from distcluster.io.tables.cells import CellError
from distcluster.storage.outage import OutageError

UNKNOWN_SIZE = 2**32  # What cannot be measured may be of any size.
COPIES_OF_A_BATCH = 8  # Its bytes, the parser's state, its columns and its rows, some in float64.


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of one file."""

    file: str
    load: Callable[[], Any]
    """Gives a `pyarrow.Table` or `Lines`, or an iterator of them if one would be too large."""
    here: bool = False
    """Whether only this process can load it."""
    size: int = PIECE_BYTES
    """About how many bytes it loads in all."""

    def batches(self) -> Iterator[Any]:
        return loaded if isinstance(loaded := self.load(), Iterator) else iter([loaded])

    def map(self, function: Callable[[Any], Any]) -> Piece:
        """Apply a function to each batch as it is loaded."""
        return replace(self, load=partial(self._mapped, function))

    def _mapped(self, function: Callable[[Any], Any]) -> Iterator[Any]:
        return map(function, self.batches())


@contextmanager
def reported(what: str, errors: Any = (pa.ArrowException, OSError)) -> Iterator[None]:
    """Say which input a library's error is about."""
    try:
        yield
    except OutageError:
        raise
    except errors as error:
        raise OSError(f"{what}: {redact(str(error))}") from None


def convert_pieces[Result](
    pieces: Sequence[Piece], convert: Callable[[Keeper, Any], Result | None], runtime: Runtime
) -> tuple[list[int], list[Result]]:
    """Return each piece's number of rows, and the batches' results that are not None.

    `convert` runs in tasks, and keeps what is large with the keeper. A faulty cell gets its place.
    """
    keep = runtime.keeper(max(1, sum(-(-piece.size // PIECE_BYTES) for piece in pieces)))
    task, here = partial(_convert, partial(convert, keep)), any(piece.here for piece in pieces)
    done = runtime.each("read", task, pieces, COPIES_OF_A_BATCH * PIECE_BYTES, here)
    seen = Counter[str]()
    for piece, (count, _, fault) in zip(pieces, done, strict=True):
        seen[piece.file] += count
        if fault:
            raise ValueError(f"{piece.file}, row {seen[piece.file] + 1:,}: {fault}")
    return [count for count, _, _ in done], [x for _, results, _ in done for x in results]


def _convert[Result](
    convert: Callable[[Any], Result | None], piece: Piece
) -> tuple[int, list[Result], str | None]:
    """Return the rows before any fault, their results, and the fault."""
    count, results = 0, []
    try:
        for batch in piece.batches():
            rows = getattr(batch, "num_rows", None)  # Lines are not counted until they are parsed.
            if rows != 0 and (result := convert(batch)) is not None:
                results.append(result)
            count += rows or 0
    except CellError as error:
        return count + error.row, [], error.text
    return count, results, None
