"""Read a text file as lines: its head, or the lines that start in a range of bytes."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

from wg_dask.ops.input_files import File
from wg_dask.runtime.errors import LimitError, WgError

MAX_LINE = 2**20
_SAMPLE_ROWS = 100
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
    comments: tuple[Line, ...]
    rows: tuple[Line, ...]
    marks: str  # the characters that can start a comment
    data: bytes  # the whole lines within the first MiB

    @property
    def has_multiline_value(self) -> bool:
        """Whether a quoted value seems to span lines, which makes a line end no place to cut the file."""
        body = self.data[self.rows[0].start :] if self.rows else b""
        return b'"' in body and any(line.count(b'"') % 2 for line in body.splitlines())


def read_head(file: File) -> Head:
    with file.open() as stream:
        data = stream.read(MAX_LINE)
    if b"\0" in data[:1024]:
        raise file.error("NUL bytes show that this is not UTF-8 text; save it as UTF-8, or unpack it")
    whole = len(data) < MAX_LINE
    if not whole:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1]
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
    return Head(file, tuple(comments), tuple(rows), marks, data)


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
    start: int
    stop: int | None
    first: bool  # whether ``start`` is known to be the start of a line

    @property
    def whole(self) -> bool:
        return self.first and self.stop is None

    def read(self, most_bytes: int) -> Generator[bytes | bytearray, None, None]:
        """The text, in runs of whole lines."""
        with self.file.open() as stream:
            if self.whole:
                yield from self._read_in_order(stream, most_bytes)
                return
            start = self._line_start(stream)
            size = None if self.stop is None else self._next_line(stream, self.stop) - start
            stream.seek(start)
            data = stream.read() if size is None else stream.read(size)
        for offset in range(0, len(data), MAX_LINE):
            self._find_line_end(data, offset)
        yield data

    def _read_in_order(self, stream: Any, most_bytes: int) -> Iterator[bytearray]:
        """An archive cannot seek and may be of any size, so an endless line has to be caught on the way."""
        stream.read(self.start)
        data = bytearray()
        for chunk in _chunks(stream, None):
            self._find_line_end(chunk)
            # The cut follows a line feed that no open quote precedes.
            cut = chunk.rfind(b"\n") + 1 if len(data) >= most_bytes else 0
            data += chunk[:cut]
            if cut and not data.count(b'"') % 2:
                yield data
                data = bytearray()
            data += chunk[cut:]
        yield data

    def error(self, problem: str, line: int) -> WgError:
        """An error at the span's ``line``, counted from 0. Earlier lines are counted only now."""
        with self.file.open() as stream:
            start = self._line_start(stream)
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        with self.file.open() as stream:
            before = sum(newlines.decode(chunk.decode("latin-1")).count("\n") for chunk in _chunks(stream, start))
        return self.file.error(problem, before + len(newlines.decode("", final=True)) + line + 1)

    def _line_start(self, stream: Any) -> int:
        return self.start if self.first else self._next_line(stream, self.start)

    def _next_line(self, stream: Any, offset: int) -> int:
        """Where the first line at or after ``offset`` starts."""
        stream.seek(offset - 1)
        return offset - 1 + self._find_line_end(stream.read(MAX_LINE))

    def _find_line_end(self, data: bytes, offset: int = 0) -> int:
        match = _LINE_END.search(data, offset, offset + MAX_LINE)
        if not match and len(data) >= offset + MAX_LINE:
            raise self.file.error("a line is longer than the limit of 1 MiB", kind=LimitError)
        return match.end() if match else len(data)


def _chunks(stream: Any, size: int | None) -> Iterator[bytes]:
    while chunk := stream.read(MAX_LINE if size is None else min(size, MAX_LINE)):
        yield chunk
        size = None if size is None else size - len(chunk)
