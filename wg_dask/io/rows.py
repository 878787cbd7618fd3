"""Parse lines of delimited text into columns of strings, with Arrow's CSV reader."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

_QUOTED = rb'"[^"]*(?:""[^"]*)*"'
_LAST_VALUE = "~end~of~text~"
_OPEN_QUOTE = "a quote is never closed, or its value spans lines where a large file is cut into pieces"


class BadRow(Exception):
    """A fault in a row, counted from 0 among the rows of one piece, whose line is yet to be found."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem


@dataclass(frozen=True)
class Dialect:
    delimiter: str  # a space stands for any run of spaces and tabs
    width: int
    marks: str  # the characters that start a comment line
    comment_needs_blank: bool

    def parse(self, text: bytes, positions: Sequence[int], ids: Sequence[int]) -> dict[int, pa.ChunkedArray]:
        """The columns at ``positions``, of which ``ids`` should have no empty value."""
        if self.delimiter == " ":
            # An empty value anywhere shows a run of blanks, which has shifted the columns.
            positions = ids = range(self.width)
            text = text.replace(b"\t", b" ") if b"\t" in text else text
        # Most files need no tidying, which costs more than parsing does.
        if not self._looks_untidy(text):
            try:
                columns = self._read(text, positions)
                if not any(has_empty(columns[at]) for at in ids):
                    return columns
            except (pa.ArrowInvalid, BadRow):
                pass
        try:
            return self._read(self._tidy(text), positions)
        except pa.ArrowInvalid as error:
            raise _explain(str(error)) from None

    def line_of(self, text: bytes, row: int) -> int:
        """The line, counted from 0, on which a row starts."""
        tidy = self._tidy(text.replace(b"\t", b" ") if self.delimiter == " " else text)
        record = rb"(?:%s|[^\n])+" % self._quoted_value if b'"' in tidy else rb"[^\n]+"
        match = next(islice(re.finditer(record, tidy), row, None), None)
        return tidy.count(b"\n", 1, match.start() if match else -1)

    @property
    def _quoted_value(self) -> bytes:
        return rb"(?<=[\n%s]) *(%s)" % (self.delimiter.encode(), _QUOTED)

    @property
    def _after_mark(self) -> bytes:
        return rb"(?=[\s#%]|\Z)" if self.comment_needs_blank else b""

    def _looks_untidy(self, text: bytes) -> bool:
        """Whether there is a comment line or a blank before a quote, which could parse as a wrong row."""
        marks = [mark for mark in self.marks.encode() if mark in text]
        has_comment = any(re.search(rb"%c(?<![^\r\n].)%s" % (mark, self._after_mark), text) for mark in marks)
        return has_comment or (b'"' in text and b" " in text and b' "' in text)

    def _tidy(self, text: bytes) -> bytes:
        """Empty the comments and blank rows, and drop spare blanks. Every line moves down by one."""
        tidy = b"\n%s\n" % text
        if b"\r" in tidy:
            tidy = tidy.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if self.delimiter == " ":
            tidy = _squeeze(tidy)
            if not any(byte in tidy for byte in b'"' + self.marks.encode()):
                return tidy
        parts = (self.marks.encode(), self._after_mark, self.delimiter.encode())
        no_row = rb'(?:[ \t]*[%s]%s[^\n]*|(?:[ \t%s]|"")+)(?=\n)' % parts
        if b'"' in tidy:
            return re.sub(rb"(?<=\n)%s|%s" % (no_row, self._quoted_value), rb"\1", tidy)
        return re.sub(rb"\n" + no_row, b"\n", tidy)

    def _read(self, text: bytes, positions: Sequence[int]) -> dict[int, pa.ChunkedArray]:
        quoted = b'"' in text
        if quoted:
            # Arrow lets an open quote swallow the rest of the text. It would swallow this row too.
            text += b"\n" + self.delimiter.join([_LAST_VALUE] * self.width).encode()
        names = [str(position) for position in positions]
        table = csv.read_csv(
            pa.py_buffer(text or b"\n"),
            csv.ReadOptions(
                column_names=[str(position) for position in range(self.width)],
                use_threads=False,
                block_size=len(text) + 1,
            ),
            csv.ParseOptions(delimiter=self.delimiter),
            csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pa.string())),
        )
        if quoted:
            if table[0][-1].as_py() != _LAST_VALUE:
                raise BadRow(len(table) - 1, _OPEN_QUOTE)
            table = table[:-1]
        return dict(zip(positions, table.columns, strict=True))


def has_empty(strings: pa.ChunkedArray) -> bool:
    return pc.min(pc.binary_length(strings)).as_py() == 0


def _squeeze(text: bytes) -> bytes:
    """Leave one space between values and none around a line, in text that starts and ends with a line end."""
    codes = np.frombuffer(text, np.uint8)
    space, newline = codes == ord(" "), codes == ord("\n")
    space[:-1] &= space[1:] | newline[1:]
    return codes[~space].tobytes().replace(b"\n ", b"\n")


def _explain(message: str) -> BadRow:
    """Reword one of Arrow's errors."""
    match = re.search(r"Row #(\d+): ", message)
    row = int(match[1]) - 1 if match else 0
    if "invalid UTF8" in message:
        return BadRow(row, "this is not UTF-8 text; save the file as UTF-8")
    counts = re.search(r"Expected (\d+) columns, got (\d+): (.*)", message, re.DOTALL)
    if counts and "\n" not in counts[3]:
        return BadRow(row, f"expected {counts[1]} values but found {counts[2]} in {counts[3]!r}")
    if counts:
        return BadRow(row, _OPEN_QUOTE)
    return BadRow(row, message)
