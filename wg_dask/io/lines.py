"""Read a text file as lines: its head, or the lines that start in a range of bytes."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from wg_dask.ops.input_files import File
from wg_dask.runtime.errors import FileFormatError, LimitError, WgError

MAX_LINE = 2**20
BLOCK_BYTES = 2**21
"""Small enough to stay in a core's cache while it is checked, parsed and converted."""
_SAMPLE_ROWS = 100
_LONG_LINE = "a line is longer than the limit of 1 MiB"
_LINE_END = re.compile(rb"\r\n?|\n")
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|\Z)")


@dataclass(frozen=True)
class Line:
    number: int
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Head:
    """The first lines of a file that are not blank."""

    file: File
    utf16: bool
    comments: tuple[Line, ...]
    rows: tuple[Line, ...]
    marks: str  # the characters that can start a comment
    data: bytes  # the whole lines within the first MiB

    @property
    def can_be_cut(self) -> bool:
        """Whether a reader can start at any line: not so if it must decode from the top, or a value spans lines."""
        body = self.data[self.rows[0].start :] if self.rows else b""
        multiline = b'"' in body and any(line.count(b'"') % 2 for line in body.splitlines())
        return not (self.file.compression or self.utf16 or multiline)


@contextmanager
def _as_utf8(file: File, utf16: bool) -> Iterator[Any]:
    with file.open() as stream:
        yield pa.transcoding_input_stream(pa.input_stream(stream), "utf-16", "utf-8") if utf16 else stream


def read_head(file: File, utf16: bool = False) -> Head:
    with _as_utf8(file, utf16) as stream:
        data = stream.read(MAX_LINE)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return read_head(file, utf16=True)
    if b"\0" in data[:1024]:
        raise file.error("NUL bytes show that this is not UTF-8 text; save it as UTF-8, or unpack it")
    whole = len(data) < MAX_LINE
    if not whole:
        data = data[: _after_last_line(data)]
    # Elsewhere a percent sign starts an id: that is how URLs spell accents.
    marks = "#%" if data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"%") else "#"
    comments: list[Line] = []
    rows: list[Line] = []
    for line in _split(data):
        (comments if line.text.lstrip()[0] in marks else rows).append(line)
        if len(rows) == _SAMPLE_ROWS:
            break
    if not rows and not whole:
        raise file.error("no row ends within the first MiB, which is the limit", kind=LimitError)
    if not rows and not comments:
        raise file.error("the file is empty")
    return Head(file, utf16, tuple(comments), tuple(rows), marks, data)


def _split(data: bytes) -> Iterator[Line]:
    for number, match in enumerate(_LINE.finditer(data), 1):
        # Comments may be in any encoding. The rows are checked when they are read in bulk.
        text = match[1].decode("utf-8-sig", "replace")
        if text.strip(' \t,;|"'):
            yield Line(number, match.start(), match.end(), text)


@dataclass(frozen=True)
class Span:
    """The lines that start in ``[start, stop)``. With no ``stop``, the rest of the file."""

    file: File
    utf16: bool
    start: int
    stop: int | None
    first: bool  # whether ``start`` is known to be the start of a line

    def blocks(self) -> Generator[tuple[int, bytes], None, None]:
        """Runs of whole rows, each with the byte at which it starts. There is at least one."""
        with _as_utf8(self.file, self.utf16) as stream:
            if self.first and self.stop is None:
                at, size = len(stream.read(self.start)), None  # an archive cannot seek
            else:
                at = self.start if self.first else self._next_line(stream, self.start)
                size = None if self.stop is None else self._next_line(stream, self.stop) - at
                stream.seek(at)
            top, text = at, b""
            for chunk in _chunks(stream, size):
                text += chunk
                if len(text) >= BLOCK_BYTES:
                    cut = _after_last_row(text)
                    if len(text) - cut > MAX_LINE:
                        raise self.error(_LONG_LINE, at + cut, kind=LimitError)
                    yield at, text[:cut]
                    at, text = at + cut, text[cut:]
        if text or at == top:
            yield at, text

    def error(self, problem: str, offset: int, lines: int = 0, kind: type[WgError] = FileFormatError) -> WgError:
        """An error so many ``lines`` below the byte at ``offset``. Earlier lines are counted only now."""
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        with _as_utf8(self.file, self.utf16) as stream:
            before = sum(newlines.decode(chunk.decode("latin-1")).count("\n") for chunk in _chunks(stream, offset))
        return self.file.error(problem, before + len(newlines.decode("", final=True)) + lines + 1, kind)

    def _next_line(self, stream: Any, offset: int) -> int:
        """Where the first line at or after ``offset`` starts."""
        stream.seek(offset - 1)
        match = _LINE_END.search(data := stream.read(MAX_LINE + 2))
        if not match and len(data) > MAX_LINE:
            raise self.error(_LONG_LINE, offset, kind=LimitError)
        return offset - 1 + (match.end() if match else len(data))


def _chunks(stream: Any, size: int | None) -> Iterator[bytes]:
    while chunk := stream.read(BLOCK_BYTES if size is None else min(size, BLOCK_BYTES)):
        yield chunk
        size = None if size is None else size - len(chunk)


def _after_last_line(text: bytes) -> int:
    feed = text.rfind(b"\n")
    return max(feed, text.rfind(b"\r", feed + 1, -1)) + 1


def _after_last_row(text: bytes) -> int:
    """The last line end outside quotes. If there is none nearby, the odd quote is a character, as in 5" disk."""
    cut = _after_last_line(text)
    codes = np.frombuffer(text, np.uint8, cut)
    if b'"' not in text or not np.count_nonzero(quotes := codes == ord('"')) % 2:
        return cut
    ends = np.flatnonzero(~np.logical_xor.accumulate(quotes) & ((codes == ord("\n")) | (codes == ord("\r"))))
    return int(ends[-1]) + 1 if len(ends) and len(text) - ends[-1] <= MAX_LINE else cut
