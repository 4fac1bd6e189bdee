"""Text files, as pieces of UTF-8 that end where a line does."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distcluster.io.files import File
from distcluster.io.options import flag
from distcluster.io.spool import PIECE_BYTES

LONGEST_LINE = 2**28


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


def read_lines(file: File, encoding: str | None, quoted: bool = False) -> Iterator[Lines]:
    """Read a file without its byte-order mark. If `quoted`, pieces do not end inside quotes."""
    rest, offset = b"", 0
    for i, piece in enumerate(_utf8(file, encoding)):
        piece = piece if i else piece.removeprefix(codecs.BOM_UTF8)
        if len(rest) + len(piece) < PIECE_BYTES // 2 or not (
            end := _end_of_lines(rest, piece, quoted)
        ):
            if len(rest := rest + piece) > LONGEST_LINE:
                raise ValueError(f"{file.name} has a line of over {LONGEST_LINE >> 20} MiB.")
            continue
        text, rest = b"".join([rest, memoryview(piece)[:end]]), piece[end:]
        yield Lines(text, file, offset, encoding)
        offset += len(text)
    if rest:
        yield Lines(rest, file, offset, encoding)


def _utf8(file: File, encoding: str | None) -> Iterator[bytes]:
    with file.stream() as stream:
        pieces = iter(lambda: stream.read(PIECE_BYTES), b"")
        if codecs.lookup(encoding or "utf-8").name == "utf-8":
            yield from pieces
            return
        try:
            yield from map(str.encode, codecs.iterdecode(pieces, str(encoding)))
        except UnicodeError:
            raise _not_text(file.name, encoding) from None


def _end_of_lines(before: bytes, piece: bytes, quoted: bool) -> int:
    last = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
    if not quoted or (b'"' not in piece and b'"' not in before):
        return last
    end, quotes = last, before.count(b'"') + piece.count(b'"', 0, last)
    while quotes % 2 and end > last - 2**16:  # Beyond that, it was an inch sign and no quote.
        previous = piece.rfind(b"\n", 0, max(end - 1, 0)) + 1
        end, quotes = previous or -(2**16), quotes - piece.count(b'"', previous, end)
    return last if quotes % 2 or end <= 0 else end


def single_spaced(text: bytes) -> bytes:
    """Leave one space between fields, and none at the ends of a line."""
    codes = np.frombuffer(text.replace(b"\t", b" "), np.uint8)
    for ahead in (False, True):
        gap = np.ones(len(codes), bool)
        np.less_equal(codes[1:] if ahead else codes[:-1], 32, out=gap[:-1] if ahead else gap[1:])
        gap &= codes == 32
        codes = codes[~gap] if gap.any() else codes
    return codes.tobytes()


def without_comments(text: bytes, start: bytes) -> bytes:
    """Empty the lines that begin with the pattern `start`, so that others keep their numbers."""
    if b"#" not in text and b"%" not in text:
        return text
    return re.sub(rb"(?<![^\r\n])[ \t]*(?:" + start + rb")[^\r\n]*", b"", text)
