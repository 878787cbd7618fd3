"""Ids in a text file that a program has respelled, and that would silently be other vertices."""

import pyarrow as pa
import pyarrow.compute as pc

from wg_dask.ops.dictionary import VALUE
from wg_dask.ops.table import Table

_INTEGER = "-?(0|[1-9][0-9]*)"
_AS_FLOAT = rf"{_INTEGER}([.,]0+|([.,][0-9]+)?[eE]\+[0-9]+)"
_IN_THOUSANDS = "-?[1-9][0-9]{0,2}([.,' \u00a0\u202f][0-9]{3}){1,2}"
_TRIAL_IDS = 64


def misspelling(ids: Table) -> str | None:
    """What is wrong with a graph's string ids, if anything."""
    labels = ids[VALUE].labels
    strings = labels.arrow() if labels else pa.array([], pa.string())
    return _formatted_number(strings) or _two_forms(strings)


def _formatted_number(strings: pa.Array) -> str | None:
    formatted = f"{_AS_FLOAT}|{_IN_THOUSANDS}"
    for some in (strings[:_TRIAL_IDS], strings):
        if not pc.all(pc.match_substring_regex(some, f"^({_INTEGER}|{formatted})$")).as_py():
            return None
    found = strings.filter(pc.match_substring_regex(strings, f"^({formatted})$"))[:1].to_pylist()
    if not found:
        return None
    return (
        f"the ids look like whole numbers, but some have a decimal point or separators, as {found[0]!r} has; "
        "write them as plain integers or, if they are names, pass them to Graph.from_edges as strings"
    )


def _two_forms(strings: pa.Array) -> str | None:
    """Ids that look the same, as one has an accented letter where another has a letter and an accent."""
    strings = strings.filter(pc.invert(pc.string_is_ascii(strings)))
    plain = pc.utf8_normalize(strings, "NFD")
    counts = pc.value_counts(plain)
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not (twins := strings.filter(pc.is_in(plain, repeated[:1])).to_pylist()):
        return None
    return (
        f"the id {twins[0]!r} is written in two Unicode forms, {twins[0]!a} and {twins[1]!a}, "
        "which would be two vertices; normalise the text to one form, such as NFC"
    )
