"""What SNAP, KONECT, Matrix Market and Graphalytics files declare about themselves."""

import re
from dataclasses import dataclass

from wg_dask.io.lines import MAX_LINE, Head, Line
from wg_dask.ops.dictionary import MOST_VALUES
from wg_dask.ops.input_files import File
from wg_dask.runtime.errors import LimitError

_MAX_ENTRIES = 2**40
_MAX_KONECT_ID = 10**18 - 1
_SIZE = r"\s*([0-9]{1,100})\s+([0-9]{1,100})\s+([0-9]{1,100})\s*"
_KONECT_WEIGHTED = re.compile(r"(multi)?(posweighted|weighted|signed)")


@dataclass(frozen=True)
class Format:
    """A file's declarations. The defaults are those of a plain table."""

    directed: bool | None = None
    duplicates: str | None = None
    names: tuple[str, ...] | None = None  # set by formats with blanks between values and no header
    width: int | None = None  # the number of values in a row, where the first row does not decide it
    weighted: bool = False  # a third column holds weights
    skip: int = 0  # rows at the top that are not edges
    last_id: int | None = None  # ids are whole numbers from 1 to this
    bipartite: bool = False
    entries: int | None = None
    vertices: range | File | None = None


def find_format(head: Head) -> Format:
    words = head.comments[0].text.lstrip("% \t").lower().split() if head.comments else []
    if words[:1] == ["matrixmarket"]:
        return _matrix_market(head, words[1:])
    if head.file.suffix == ".mtx":
        raise head.file.error("a Matrix Market file must start with '%%MatrixMarket matrix coordinate'", 1)
    if "%" in head.marks and words[:1] in (["sym"], ["asym"], ["bip"]):
        return _konect(head, words[0], "".join(words[1:2]))
    if head.file.suffix == ".e":
        return _graphalytics(head.file)
    if head.file.suffix == ".v":
        return Format(names=())
    return _snap(head)


def _snap(head: Head) -> Format:
    # A comment must open with the word: prose such as "a directed edge means" declares nothing.
    pattern = r"[#%\s]*(un)?directed\b(?!\s*[:=?])"
    said = (re.match(pattern, line.text, re.IGNORECASE) for line in head.comments)
    return next((Format(directed=not match[1]) for match in said if match), Format())


def _konect(head: Head, structure: str, weights: str) -> Format:
    if weights == "dynamic":
        raise head.file.error("a dynamic KONECT file lists additions and removals, not the edges of a graph", 1)
    for line in head.comments[1:2]:
        if size := re.fullmatch("%" + _SIZE, line.text.strip()):
            edges, *sides = map(int, size.groups())
            _check_size(head, line, max(sides), edges)
    # "positive" is KONECT's word for parallel edges; a third column then says how many a row stands for.
    parallel = weights == "positive" or weights.startswith("multi")
    declared = bool(_KONECT_WEIGHTED.fullmatch(weights))
    if declared and head.rows and len(head.rows[0].text.split()) < 3:
        raise head.file.error(f"the header says {weights!r}, but the row has no weight", head.rows[0].number)
    return Format(
        directed=structure == "asym",
        duplicates="keep" if parallel else None,
        names=("source", "target", "weight" if declared or parallel else "", "time"),
        weighted=declared or parallel,
        last_id=_MAX_KONECT_ID if structure == "bip" else None,
        bipartite=structure == "bip",
    )


def _matrix_market(head: Head, banner: list[str]) -> Format:
    kind = " ".join(banner)
    match = re.fullmatch("matrix coordinate (pattern|integer|real) (general|symmetric)", kind)
    if not match:
        raise head.file.error(
            f"{kind!r:.200} is not read as a graph; that takes a coordinate matrix "
            "of pattern, integer or real values that is general or symmetric",
            head.comments[0].number,
        )
    size, entries = _size_line(head)
    weighted = match[1] != "pattern"
    return Format(
        directed=match[2] == "general",
        names=("row", "column", "weight"),
        width=2 + weighted,
        weighted=weighted,
        skip=1,
        last_id=size,
        entries=entries,
        vertices=range(1, size + 1),
    )


def _size_line(head: Head) -> tuple[int, int]:
    text, number = (head.rows[0].text, head.rows[0].number) if head.rows else ("", None)
    if not re.fullmatch(_SIZE, text):
        raise head.file.error(f"expected the size line (rows, columns, entries), not {text!r:.200}", number)
    rows, columns, entries = map(int, text.split())
    _check_size(head, head.rows[0], max(rows, columns), entries)
    if rows != columns:
        raise head.file.error(f"the matrix is {rows} x {columns}, but a graph's matrix is square", number)
    return rows, entries


def _check_size(head: Head, line: Line, vertices: int, entries: int) -> None:
    if vertices > MOST_VALUES or entries > _MAX_ENTRIES:
        problem = f"the size {line.text!r} is past the limit of {MOST_VALUES:,} vertices and {_MAX_ENTRIES:,} entries"
        raise head.file.error(problem, line.number, LimitError)


def _graphalytics(file: File) -> Format:
    directed = None
    if properties := file.beside(".properties"):
        with properties.open() as stream:
            match = re.search(rb"(?mi)^[ \t]*[\w.-]*\bdirected\s*[=:]\s*(true|false)", stream.read(MAX_LINE))
        directed = match[1].lower() == b"true" if match else None
    return Format(directed, names=("source", "target", "weight"), weighted=True, vertices=file.beside(".v"))
