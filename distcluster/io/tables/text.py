"""Text files, as pieces of UTF-8 that end where a line does."""

import codecs
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distcluster.engine.runtime import Runtime
from distcluster.io import files
from distcluster.io.files import File, per_file
from distcluster.io.options import flag
from distcluster.io.tables.pieces import UNKNOWN_SIZE, Piece

PIECE_BYTES = files.PIECE_BYTES // 2  # Parsed numbers can take twice the room of their text.
LONGEST_LINE = 2**28
_LINE_END = re.compile(rb"\n|\r(?=[^\n])")
_DATA = re.compile(rb"(?<![^\r\n])[^#%\r\n\w]*+\w")


class Lines(NamedTuple):
    text: bytes
    file: File
    offset: int
    """The bytes of UTF-8 that come before."""
    encoding: str | None

    def place(self, line: int) -> str:
        """Name one of these lines, counted from 0. Counting is left until an error needs it."""
        for earlier in read_lines(self.file, self.encoding):
            if earlier.offset >= self.offset:
                break
            line += len(earlier.text[: self.offset - earlier.offset].splitlines())
        return f"{self.file.name}, line {line + 1:,}"

    def after(self, size: int) -> Lines:
        return self._replace(text=self.text[size:], offset=self.offset + size)

    def decode(self) -> str:
        try:
            if b"\0" not in self.text:
                return self.text.decode()
            at = self.text.index(b"\0")
        except UnicodeDecodeError as error:
            at = error.start
        place = self.place(len(self.text[: at + 1].splitlines()) - 1)
        raise _not_text(place, self.encoding)


def _not_text(place: str, encoding: str | None) -> ValueError:
    return ValueError(
        f"{place}: this is not {encoding or 'UTF-8'} text. Give its {flag('encoding')}, such as "
        f"'cp1252' or 'utf-16', or if it is not text, its {flag('format')}."
    )


def row_pattern(delimiter: str, comment: bool) -> str:
    """A pattern for whole rows. As in Arrow, only a quote at the start of a cell opens it."""
    marks = "".join(f"\\x{ord(mark):02x}" for mark in delimiter.replace(" ", " \t"))
    bare = rf'(?:[^"{marks}\r\n][^{marks}\r\n]*)?'
    cell = rf'(?:"[^"]*(?:""[^"]*)*")?{bare}'
    comments = r"[ \t]*[#%]+[ \t][^\r\n]*[\r\n]|" * comment
    return rf"(?:{comments}{cell}(?:[{marks}]{cell})*[\r\n])*"


def _ends_a_row(text: bytes, rows: str | None) -> bool:
    if rows is None or b'"' not in text:
        return True
    return bool(pc.match_substring_regex(pa.scalar(text), f"^{rows}$").as_py())


def _end_of_rows(text: bytes, rows: str | None) -> int:
    end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
    if rows is None or _ends_a_row(text[:end], rows):
        return end
    # Python's engine is far slower than Arrow's, but it says where a match ends.
    found = re.match(rows.replace("*", "*+").encode(), text[:end])
    return found.end() if found else 0


@dataclass(frozen=True)
class Stretch:
    """Consecutive lines of a file, between two offsets in its UTF-8."""

    file: File
    encoding: str | None
    start: int = 0
    rows: str | None = None
    """The `row_pattern`, if a line may end inside quotes."""
    stop: int | None = None
    """None for a file that can only be read from its beginning to its end."""
    last: bool = True
    stamp: Sequence[int] = ()

    @property
    def size(self) -> int:
        return UNKNOWN_SIZE if self.stop is None else self.stop - self.start

    def __iter__(self) -> Iterator[Lines]:
        with self.file.unchanged(self.stamp):
            yield from self._lines()

    def _lines(self) -> Iterator[Lines]:
        text, offset = b"", self.start
        for chunk in self._utf8():
            if not offset and not text and chunk.startswith(codecs.BOM_UTF8):
                chunk, offset = chunk[3:], 3
            text += chunk
            if len(text) < PIECE_BYTES or offset + len(text) == self.stop:
                continue
            if end := _end_of_rows(text, self.rows):
                yield Lines(text[:end], self.file, offset, self.encoding)
                text, offset = text[end:], offset + end
            elif len(text) > LONGEST_LINE:
                raise ValueError(
                    f"{self.file.name} has a line of over {LONGEST_LINE >> 20} MiB, or a quote "
                    "that is never closed."
                )
        if text:
            yield Lines(text, self.file, offset, self.encoding)

    def _utf8(self) -> Iterator[bytes]:
        if self.stop is not None:  # A range is a little longer than planned, and is read at once.
            yield from self.file.chunks(PIECE_BYTES * 5 // 4, self.start, self.stop)
            return
        chunks, skip = self.file.chunks(PIECE_BYTES), self.start
        if not _is_utf8(self.encoding):
            chunks = map(str.encode, codecs.iterdecode(chunks, str(self.encoding)))
        try:
            for chunk in chunks:
                yield chunk[skip:]
                skip = max(0, skip - len(chunk))
        except UnicodeError:
            raise _not_text(self.file.name, self.encoding) from None


def _is_utf8(encoding: str | None) -> bool:
    return codecs.lookup(encoding or "utf-8").name == "utf-8"


def read_lines(file: File, encoding: str | None) -> Iterator[Lines]:
    """Read a file from its beginning, without its byte-order mark."""
    return iter(Stretch(file, encoding))


def line_pieces(
    files: Sequence[File], encoding: str | None, runtime: Runtime, start: int = 0
) -> list[Piece]:
    """Pieces that load `Lines`, from the offset `start` of each file."""
    stretches = cut([Stretch(file, encoding, start) for file in files], runtime)
    return [Piece(x.file.name, partial(iter, x), x.file.here, x.size) for x in stretches]


def cut(wholes: Sequence[Stretch], runtime: Runtime, footer: bool = False) -> list[Stretch]:
    """Cut files, where they allow it, into stretches that each begin with a row.

    Only all that comes before can tell whether a line ends inside quotes. So tasks say how each
    range would end from either state, and those answers are chained.
    """
    measure = partial(_measure, wholes[0].encoding)
    found = per_file("measure files", measure, [x.file for x in wholes], runtime)
    wholes = [replace(x, stop=n, stamp=stamp) for x, (n, stamp) in zip(wholes, found, strict=True)]
    starts = [range(x.start, (x.stop or 0) - PIECE_BYTES // 4, PIECE_BYTES) for x in wholes]
    ranges = [(x, at) for x, ats in zip(wholes, starts, strict=True) if ats[1:] for at in ats]
    scans = iter(runtime.each("find rows", _scan, ranges, here=wholes[0].file.here))
    stretches = []
    for whole, ats in zip(wholes, starts, strict=True):
        cuts, pending, inside = [whole.start], whole.start, False
        for start, has_data, ends_inside in itertools.islice(scans, len(ats) if ats[1:] else 0):
            pending = pending if inside else start
            if has_data and pending > cuts[-1]:  # The last stretch must have the last row.
                cuts.append(pending)
            inside = ends_inside[inside]
        if footer and cuts[1:]:  # What seemed to be the last row may be the footer.
            cuts.pop()
        stretches += [
            replace(whole, start=start, stop=stop, last=stop == whole.stop)
            for start, stop in zip(cuts, [*cuts[1:], whole.stop], strict=True)
        ]
    return stretches


def _measure(encoding: str | None, file: File) -> tuple[int | None, list[int]]:
    size = file.seekable_size() if _is_utf8(encoding) and not file.compression else None
    return size, file.stamp() if size and size > PIECE_BYTES else []


def _scan(part: tuple[Stretch, int]) -> tuple[int, bool, tuple[bool, bool]]:
    """Of the lines that begin in a range, give the start, whether there are data, and whether they
    end inside quotes if they begin outside and if they begin inside.
    """
    whole, at = part
    start = at if at == whole.start else _next_line(whole, at)
    stop = (
        _next_line(whole, at + PIECE_BYTES) if whole.rows else min(start + 2**12, whole.stop or 0)
    )
    text = b"".join(whole.file.chunks(LONGEST_LINE, start, stop))
    plain = text.removeprefix(codecs.BOM_UTF8)
    stays_inside = b'"' not in text or not _ends_a_row(b'"' + text, whole.rows)
    return start, bool(_DATA.search(text)), (not _ends_a_row(plain, whole.rows), stays_inside)


def _next_line(whole: Stretch, at: int) -> int:
    for chunk in whole.file.chunks(2**16, at, whole.stop):
        if found := _LINE_END.search(chunk):
            return at + found.end()
        at += len(chunk)
    return whole.stop or 0


def single_spaced(text: bytes) -> bytes:
    """Leave one space between fields, and none at the ends of a line."""
    codes = np.frombuffer(text.replace(b"\t", b" "), np.uint8)
    for ahead in (False, True):
        gap = np.ones(len(codes), bool)
        np.less_equal(codes[1:] if ahead else codes[:-1], 32, out=gap[:-1] if ahead else gap[1:])
        gap &= codes == 32
        codes = codes[~gap] if gap.any() else codes
    return codes.tobytes()
