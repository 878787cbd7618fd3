"""Find a table's delimiter: from its ids or its column names if they show it, else with CleverCSV."""

import csv
import re
import threading
from collections.abc import Sequence

from wg_dask.io.columns import Request
from wg_dask.io.lines import Head

Cells = list[str]

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
BLANKS = " "
MAX_TITLE_ROWS = 20
# Those that are least likely to be part of a value come first.
_DELIMITERS = ("\t", ";", ",", "|", BLANKS)
_SNIFFED_ROWS, _SNIFFED_CHARACTERS = 40, 400
_SNIFFING = threading.Lock()  # CleverCSV changes a global limit as it works


def split(text: str, delimiter: str) -> Cells:
    if delimiter == BLANKS:
        text = text.replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]


def starts_with_numbers(row: Cells) -> bool:
    return len(row) > 1 and all(map(NUMBER.fullmatch, row[:2]))


def find_delimiter(head: Head, request: Request) -> str:
    lines = [line.text for line in head.rows]
    tables = {mark: [split(line, mark) for line in lines] for mark in _DELIMITERS}
    for mark, rows in tables.items():
        if 2 * sum(map(starts_with_numbers, rows)) > len(rows):
            return mark
    offered = [mark for mark, rows in tables.items() if 2 * sum(len(row) > 1 for row in rows) >= len(rows)]
    for rank, mark in enumerate(offered):
        for line, row in zip(lines[:MAX_TITLE_ROWS], tables[mark], strict=False):
            # Prose in a value, as in "ann,bob,from me to you", is no header.
            if request.names_columns(row) and not any(likelier in line for likelier in offered[:rank]):
                return mark
    even = [mark for mark in offered if len(set(map(len, tables[mark]))) <= 1]
    if len(offered) < 2 or "\t" in even:
        return next(iter(offered), BLANKS)
    mark = next((mark for mark in even if _are_edges(tables[mark])), None) or _sniff(lines, even or offered)
    if even and mark != even[0]:
        problem = f"cannot tell whether {even[0]!r} or {mark!r} separates the values; add a header that names them"
        raise head.file.error(problem, head.rows[0].number)
    return mark


def _are_edges(rows: Sequence[Cells]) -> bool:
    """Whether an id stands at both ends, or the rows end in weights whose comma would pass for a delimiter."""
    sources, targets, *others = zip(*rows, strict=True)
    weights = others[-1] if others else ()
    return not set(sources).isdisjoint(targets) or ("," in "".join(weights) and all(map(NUMBER.fullmatch, weights)))


def _sniff(lines: Sequence[str], offered: Sequence[str]) -> str:
    import clevercsv  # takes longer than reading a small file does

    sample = "\n".join(line[:_SNIFFED_CHARACTERS] for line in lines[:_SNIFFED_ROWS])
    with _SNIFFING:
        found = clevercsv.Detector().detect(sample, delimiters=offered)
    return (found and found.delimiter) or offered[0]
