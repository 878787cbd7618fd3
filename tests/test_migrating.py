"""docs/migrating.md names only what exists, and leaves out none of the other libraries' names."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from wg_dask.runtime.config import DEFAULTS

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT.parent / "shared" / "reference"
PAGE = re.sub(r"```.*?```", "", (ROOT / "docs" / "migrating.md").read_text(), flags=re.DOTALL)
HEADER = ["theirs", "ours", "difference"]
NAME = re.compile(r"(?P<path>\w+(?:\.\w+)*)(?:\((?P<keywords>\w+=(?:, \w+=)*)\))?")


def quoted(text):
    assert text.count("`") % 2 == 0, f"a backtick is not closed in {text!r}"
    return re.findall(r"`([^`]*)`", text)


def rows_of(page):
    rows = []
    for table in re.findall(r"(?:^ *\|.*\n?)+", page, re.MULTILINE):
        header, _, *body = ([cell.strip() for cell in line.strip()[1:-1].split("|")] for line in table.splitlines())
        assert header == HEADER, f"a table has the columns {header}"
        for row in body:
            assert len(row) == len(HEADER) and all(row), f"a row has the cells {row}"
            assert quoted(row[1]) or row[1] == "none needed", f"{row[1]!r} names nothing of ours"
        rows += body
    return rows


def fields_of(cls):
    """What a class only annotates, or sets on its instances."""
    found = set()
    for base in cls.__mro__:
        if base.__module__.startswith("wg_dask."):
            found |= inspect.get_annotations(base).keys()
            for node in ast.walk(ast.parse(inspect.getsource(base))):
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                    found |= {node.attr} if ast.unparse(node.value) == "self" else set()
    return found


def resolve(text):
    """Raise LookupError unless this is a setting, a dotted name, or one with keywords that it takes."""
    if text.startswith("wg-dask."):
        if text.removeprefix("wg-dask.") not in DEFAULTS:
            raise LookupError(f"{text} is not a setting")
        return
    if not (match := NAME.fullmatch(text)):
        raise LookupError(f"{text!r} is not of a form that can be checked")
    path = re.sub(r"^wg\.", "wg_dask.", match["path"]) if "." in match["path"] else f"builtins.{match['path']}"
    owner, _, last = path.rpartition(".")
    try:
        parent = pkgutil.resolve_name(owner)
    except (ImportError, AttributeError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            pytest.skip("it needs PyTorch")
        raise LookupError(f"{text}: {error}") from None
    if not hasattr(parent, last):
        if match["keywords"] or not (inspect.isclass(parent) and last in fields_of(parent)):
            raise LookupError(f"{owner} has no {last}")
    elif match["keywords"]:
        value = getattr(parent, last)
        parameters = inspect.signature(value).parameters.values() if callable(value) else ()
        known = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        if unknown := set(re.findall(r"\w+", match["keywords"])) - known:
            raise LookupError(f"{path} does not take {sorted(unknown)}")


def our_names():
    """All of the middle column, and whatever looks like ours elsewhere."""
    elsewhere = [text for text in quoted(PAGE) if text.startswith(("wg.", "wg_dask.", "wg-dask."))]
    return sorted({*elsewhere, *(text for _, ours, _ in rows_of(PAGE) for text in quoted(ours))})


@pytest.mark.parametrize("text", our_names())
def test_each_of_our_names_exists(text):
    resolve(text)


@pytest.mark.parametrize(
    "text",
    [
        "wg.Tensor.collect",
        "wg.Matrix.gather",
        "wg.Communicator.world",
        "wg.Communicator.id(of=)",
        "wg.Tensor.shape(of=)",
        "wg.Tensor.gather(ids=, stream=)",
        "wg.Communicator.run(options=)",
        "wg.operator(function=)",
        "wg_dask.interop.jax.custom_op",
        "wg-dask.pool",
        "gather",
        "t[a:b]",
        "wg.Cache(access='sometimes')",
    ],
)
def test_a_made_up_or_uncheckable_name_fails(text):
    with pytest.raises(LookupError):
        resolve(text)


@pytest.mark.parametrize("row", ["| `a` | `wg.Tensor` |", "| `a` | wg.Tensor | b |", "| `a` | `wg.Tensor | b |"])
def test_a_row_that_would_hide_a_name_fails(row):
    with pytest.raises(AssertionError):
        rows_of(f"| theirs | ours | difference |\n|---|---|---|\n{row}\n")


def wholegraph_names(text):
    return re.findall(r"^\.\. doxygen\w+:: (\w+)", text, re.MULTILINE)


def cugraph_names(text):
    functions = r"^template<.*? (\w+) ?\( ?(?:raft|rmm|edge_partition)"
    patterns = [functions, r"constexpr (\w+)", r"^(\w+) \u2013 ", r"cugraph::(\w+)", r"\b(update_edge_\w+)"]
    return [name for pattern in patterns for name in re.findall(pattern, text, re.MULTILINE)]


def cann_names(text):
    """The second column. Two entries are titles, of which one has a name in brackets."""
    entries = re.findall(r"^[^\t\n]*\t([^\t\n]+)\t", text, re.MULTILINE)
    return [match[1] for entry in entries if (match := re.fullmatch(r"(?:ge::|.*\()?(\w+)\)?", entry))]


@pytest.mark.skipif(not REFERENCE.is_dir(), reason=f"the lists of their names are not in {REFERENCE}")
@pytest.mark.parametrize(
    ("file", "section", "extract", "count"),
    [
        ("wholegraph-api.txt", "WholeGraph", wholegraph_names, 93),
        ("cugraph-key-reduction.txt", "cuGraph", cugraph_names, 37),
        ("cann-operator-api.txt", "CANN", cann_names, 75),
    ],
)
def test_each_of_their_names_has_a_row(file, section, extract, count):
    names = set(extract((REFERENCE / file).read_text(encoding="utf-8")))
    rows = rows_of(PAGE.split(f"\n## {section}\n")[1].split("\n## ")[0])
    listed = {text.rpartition("::")[2] for theirs, _, _ in rows for text in quoted(theirs)}
    assert not names - listed
    assert len(names) == count
