"""Turn columns of strings into ids, weights and attributes, without merging two spellings of an id."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wg_dask.io.rows import BadRow, has_empty

type Values = pa.ChunkedArray

_INTEGER = r"^(0|-?[1-9][0-9]*)$"
_FLOAT = r"^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|(?i:inf|infinity))$"
# A leading zero marks a code, and a float would round a long run of digits.
_CODE = r"^[-+]?(0[0-9]|[0-9]{17,}$)"
_TIMESTAMPS = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
_TRIAL_ROWS = 64


def refuse(bad: Values, values: Values, problem: str) -> None:
    """Raise for the first row that ``bad`` marks. Its value fills any braces in ``problem``."""
    if pc.any(bad).as_py():
        row = pc.index(bad, True).as_py()
        raise BadRow(row, problem.replace("{}", f"{values[row].as_py()!r:.200}"))


def to_ids(values: Values, name: str, as_text: bool) -> Values:
    values = _trim(values)
    if not as_text and (integers := _integers(values)) is not None:
        return integers
    if has_empty(values):
        refuse(pc.equal(values, ""), values, f"the id in column {name!r} is empty")
    if not _bytes_within(values, " ", "\xff"):
        broken = pc.match_substring_regex(values, r"[\r\n]")
        refuse(broken, values, f"the id {{}} in column {name!r} spans lines; is a quote left open?")
    return values


def to_indices(values: Values, name: str, last: int) -> Values:
    """Ids that the format requires to be whole numbers from 1 to ``last``."""
    problem = f"the id {{}} in column {name!r} is not a whole number from 1 to {last}"
    indices = _cast(values, pa.int64()) if _all(pc.ascii_is_decimal(values)) else None
    if indices is None:
        refuse(pc.invert(pc.match_substring_regex(values, r"^0*[0-9]{1,18}$")), values, problem)
        indices = values.cast(pa.int64())
    refuse(pc.or_(pc.less(indices, 1), pc.greater(indices, last)), values, problem)
    return indices


def to_weights(values: Values, name: str, decimal_comma: bool) -> Values:
    weights = None if decimal_comma else _cast(values, pa.float64())
    if weights is not None and not pc.any(pc.is_nan(weights)).as_py():
        return weights
    values = _trim(values)
    refuse(pc.equal(values, ""), values, f"the weight in column {name!r} is missing")
    plain = _plain_numbers(values, decimal_comma)
    bad = pc.invert(pc.match_substring_regex(plain, _FLOAT))
    problem = f"the weight {{}} in column {name!r} is not a number"
    if any(re.search(r"\d[.,' ]\d", value) for value in values.filter(bad)[:1].to_pylist()):
        mark = "comma" if decimal_comma else "point"
        problem += f"; write plain digits with a decimal {mark} and no mark between thousands"
    refuse(bad, values, problem)
    return plain.cast(pa.float64())


def to_attribute(values: Values, decimal_comma: bool, as_text: bool) -> Values:
    """The first of integers, floats, booleans and timestamps that fits, else strings. Empty is null."""
    values = _trim(values)
    values = pc.if_else(pc.equal(values, ""), pa.scalar(None, pa.string()), values)
    if as_text:
        return values
    if values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(values))])
    if (integers := _integers(values)) is not None:
        return integers
    plain = _plain_numbers(values, decimal_comma)
    if (floats := _cast(plain, pa.float64())) is not None:
        return values if pc.any(pc.match_substring_regex(plain, _CODE)).as_py() else floats
    typed = (_cast(values, kind) for kind in (pa.bool_(), *_TIMESTAMPS))
    return next((column for column in typed if column is not None), values)


def shows_decimal_comma(sample: Iterable[str]) -> bool:
    """Whether some value can only be a number with a decimal comma, as "1,5" is and "1,500" is not."""
    pattern = r"[-+]?(?![1-9]\d{0,2},\d{3}$)[\d.\s]*,\d+([eE][-+]?\d+)?"
    return any(re.fullmatch(pattern, value) for value in sample)


def _trim(values: Values) -> Values:
    return values if _bytes_within(values, "!", "~") else pc.utf8_trim_whitespace(values)


def _bytes_within(values: Values, low: str, high: str) -> bool:
    """A look at the raw bytes, which takes a fraction of the time of a string kernel."""
    data = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in values.chunks)
    return all(ord(low) <= codes.min() and codes.max() <= ord(high) for codes in data if len(codes))


def _plain_numbers(values: Values, decimal_comma: bool) -> Values:
    """Respell numbers with a decimal point. Thousands marks go only where decimals show what they are."""
    if decimal_comma:
        # Swapped, a point that is left over fails as a stray comma does in other files.
        for old, new in ((".", "\0"), (",", "."), ("\0", ",")):
            values = pc.replace_substring(values, old, new)
    mark = "[,' \u00a0\u202f]"
    grouped = pc.match_substring_regex(values, rf"^[-+]?[0-9]{{1,3}}({mark}[0-9]{{3}})+\.[0-9]+$")
    if not pc.any(grouped).as_py():
        return values
    return pc.if_else(grouped, pc.replace_substring_regex(values, mark, ""), values)


def _integers(values: Values) -> Values | None:
    """The values as integers, if each is spelled the one way in which that integer prints."""
    if not _all(pc.match_substring_regex(values[:_TRIAL_ROWS], _INTEGER)):
        return None
    # A regular expression is several times slower than these kernels, so it sees only what they leave.
    doubtful = pc.starts_with(values, "0")
    if not _bytes_within(values, "0", "9"):
        doubtful = pc.or_(doubtful, pc.invert(pc.ascii_is_decimal(values)))
    if not _all(pc.match_substring_regex(values.filter(doubtful), _INTEGER)):
        return None
    signed = _cast(values, pa.int64())
    return _cast(values, pa.uint64()) if signed is None else signed


def _cast(values: Values, kind: pa.DataType) -> Values | None:
    try:
        values[:_TRIAL_ROWS].cast(kind)  # a failing cast goes on to the end, slowly
        return values.cast(kind)
    except pa.ArrowInvalid:
        return None


def _all(mask: Values) -> bool:
    return pc.all(mask, min_count=0).as_py()
