"""Tell a text table's title and header from its first edge."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

from wg_dask.io.columns import Request
from wg_dask.io.delimiter import BLANKS, MAX_TITLE_ROWS, NUMBER, Cells, find_delimiter, split, starts_with_numbers
from wg_dask.io.lines import Head, Line
from wg_dask.io.rows import Dialect
from wg_dask.runtime.errors import LimitError

_NOT_A_NAME = re.compile(r"^(NA|NaN|null|NULL|None)$|\w[@#]|^@|://|\d.*\d.*\d")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    header: tuple[str, ...] | None
    start: int  # the byte at which the rows start
    sample: tuple[Cells, ...]  # the first rows that have the table's width
    row_bytes: float


def find_layout(head: Head, request: Request) -> Layout:
    """The layout of a table that no format dictates."""
    try:
        delimiter = find_delimiter(head, request)
    except csv.Error as error:
        raise head.file.error(f"a value in the first rows is too long ({error})", kind=LimitError) from None
    rows = [split(line.text, delimiter) for line in head.rows]
    first = _title_rows(head.rows, rows, request)
    if request.min_width == 1 and rows and len(rows[0]) == 1 and (delimiter == BLANKS or not first):
        # In a plain list, a space or a comma is part of an id.
        delimiter, rows = "\t", [split(line.text, "\t") for line in head.rows]
        first = _title_rows(head.rows, rows, request)
    if rows and _is_header(head, head.rows[first], rows[first:], request):
        header, start = [name.removeprefix("#").strip() for name in rows[first]], head.rows[first].end
        return _layout(head, delimiter, len(header), head.rows[first + 1 :], header, start)
    width = len(rows[first]) if rows else request.min_width
    comments = [line for line in head.comments if not rows or line.start < head.rows[first].start]
    names = _commented_header(comments[-1], delimiter, width, request) if comments else None
    if comments and names is None and rows and not NUMBER.fullmatch(rows[first][0]):
        _refuse_marked_ids(head, comments, delimiter, width)
    return _layout(head, delimiter, width, head.rows[first:], names, None)


def fixed_layout(head: Head, skip: int, width: int | None, min_width: int) -> Layout:
    """The layout of a format that has no header and puts blanks between its values."""
    lines = head.rows[skip:]
    width = width or max(min_width, len(lines[0].text.split()) if lines else 0)
    return _layout(head, BLANKS, width, lines, None, None)


def _layout(
    head: Head, delimiter: str, width: int, lines: Sequence[Line], header: Cells | None, start: int | None
) -> Layout:
    sample = tuple(row for line in lines if len(row := split(line.text, delimiter)) == width)
    # Where ids may be words, "#python" is one of them, so a comment needs a blank after its mark.
    strict = start is not None or not (sample and NUMBER.fullmatch(sample[0][0]))
    dialect = Dialect(delimiter, width, head.marks, comment_needs_blank=strict)
    if start is None:
        start = lines[0].start if lines else len(head.data)
    row_bytes = sum(line.end - line.start for line in lines) / len(lines) if lines else 1
    return Layout(dialect, None if header is None else tuple(header), start, sample, row_bytes)


def _title_rows(lines: Sequence[Line], rows: list[Cells], request: Request) -> int:
    """How many rows stand above the table. A row that could be one of the table's is never a title."""
    filled = [[cell for cell in row if cell] for row in rows[:MAX_TITLE_ROWS]]
    for at, cells in enumerate(filled):
        above = filled[:at]
        if request.names_columns(cells):
            set_apart = at > 0 and lines[at].number > lines[at - 1].number + 1
            unlike = all(len(row) != len(cells) for row in above)
            return at if (unlike or set_apart) and not any(map(starts_with_numbers, above)) else 0
        if starts_with_numbers(cells):
            break
    if request.min_width > 1:
        words = (len(cells) == 1 and not NUMBER.match(cells[0]) for cells in filled)
        first = next((at for at, is_word in enumerate(words) if not is_word), 0)
        if any(map(starts_with_numbers, filled[first : first + 2])):
            return first
    return 0


def _is_header(head: Head, line: Line, rows: list[Cells], request: Request) -> bool:
    first, below = rows[0], [row for row in rows[1:] if len(row) == len(rows[0])]
    if request.names_columns(first):
        return True
    # Digits are masked so that "u1" counts as met again in "u2".
    shapes = {re.sub(r"\d+", "0", cell) for row in below for cell in row if cell}
    if any(NUMBER.fullmatch(cell) or re.sub(r"\d+", "0", cell) in shapes for cell in first):
        return False
    if all(map(_NOT_A_NAME.search, first[:2])):
        return False
    if any(all(map(NUMBER.fullmatch, column)) for column in zip(*below, strict=True)):
        return True
    if request.expects_header is not None:
        return request.expects_header
    if any(map(_NOT_A_NAME.search, first)) or len(first) < request.min_width:
        return False
    problem = f"cannot tell whether {line.text!r:.200} is a header; {request.header_hint}"
    raise head.file.error(problem, line.number)


def _commented_header(line: Line, delimiter: str, width: int, request: Request) -> Cells | None:
    """The names in a last comment such as ``# FromNodeId  ToNodeId``, if it is not prose."""
    text = line.text.lstrip("#% ")[:10_000]
    for names in (split(text, delimiter), text.split()) if text else ():
        if len(names) == width and request.names_columns(names):
            return names
    if delimiter != BLANKS and text.count(delimiter) == width - 1 > 1 and not re.search(r"[:.]", text):
        return split(text, delimiter)
    return None


def _refuse_marked_ids(head: Head, comments: list[Line], delimiter: str, width: int) -> None:
    for line in comments:
        if re.match(r"[#%]\w", line.text) and len(split(line.text[:10_000], delimiter)) == width:
            problem = (
                f"cannot tell whether {line.text!r:.200} is a comment or a row; "
                f"put a blank after {line.text[0]!r} if it is a comment, or a header above it if it is a row"
            )
            raise head.file.error(problem, line.number)
