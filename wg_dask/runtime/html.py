"""The card in which a notebook shows a graph, a tensor or an embedding.

Styles are inline, since notebooks strip style sheets, and colours are inherited or translucent, to suit any theme.
"""

import html
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dask.utils import format_bytes

from wg_dask.runtime.store import DEVICE, DISK, HOST

MOST_ROWS, MOST_CHARACTERS = 16, 120
WORKERS, NOT_LOADED, GONE = "workers", "not loaded", "cluster closed"
COLORS = {DEVICE: "#2fa866", HOST: "#3d8bdd", DISK: "#e0912f", WORKERS: "#9a6fdb"}
GREY = "rgba(128,128,128,0.4)"
MUTED = "opacity:0.7"
CELL = "padding:1px 18px 1px 0;text-align:left;border:none;color:inherit;overflow-wrap:anywhere"


@dataclass(frozen=True)
class Listing:
    """A table that is folded away. Only the rows that are shown are drawn from ``rows``."""

    title: str
    count: int
    header: Sequence[str]
    rows: Iterable[Sequence[object]]


def card(
    kind: str, summary: str, facts: Mapping[str, object], tiers: Mapping[str, int], listings: Sequence[Listing] = ()
) -> str:
    """``tiers`` has the bytes in each place. Facts that are None are left out. All text is escaped here."""
    title = f'<div style="margin-bottom:6px"><b>{_text(kind)}</b> <span style="{MUTED}">{_text(summary)}</span></div>'
    known = [
        f'<td style="{CELL};{MUTED};white-space:nowrap">{_text(name)}</td>{_cells([value])}'
        for name, value in facts.items()
        if value is not None
    ]
    body = [title, _table(known), _bar(tiers), *(_folded(listing) for listing in listings if listing.count)]
    frame = f"border:1px solid {GREY};border-radius:6px;padding:8px 12px;max-width:560px;font-size:13px;line-height:1.5"
    # The classes keep MathJax from typesetting whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{frame}">{"".join(body)}</div>'


def _text(value: object) -> str:
    text = f"{value:,}" if isinstance(value, int) else str(value)
    if len(text) > MOST_CHARACTERS:
        text = f"{text[: MOST_CHARACTERS // 2]}…{text[-MOST_CHARACTERS // 2 :]}"
    # A path may hold bytes that are not UTF-8.
    return html.escape(text.encode(errors="backslashreplace").decode())


def _cells(values: Iterable[object], tag: str = "td") -> str:
    return "".join(f'<{tag} style="{CELL}">{_text(value)}</{tag}>' for value in values)


def _table(rows: Iterable[str]) -> str:
    lines = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    style = "margin:0;border-collapse:collapse;table-layout:auto;font-size:13px;color:inherit"
    return f'<table style="{style}">{lines}</table>'


def _bar(tiers: Mapping[str, int]) -> str:
    order = [*COLORS, NOT_LOADED, GONE]
    held = [(tier, tiers[tier], COLORS.get(tier, GREY)) for tier in order if tiers.get(tier)]
    if not held:
        return ""
    whole = sum(tiers.values())
    # Rounded down, so that the pieces never wrap.
    pieces = "".join(
        f'<div style="float:left;height:8px;width:{1000 * nbytes // whole / 10}%;background:{color}"></div>'
        for _, nbytes, color in held
    )
    legend = "".join(
        f'<span style="margin-right:14px"><span style="color:{color}">■</span> {tier} {format_bytes(nbytes)}</span> '
        for tier, nbytes, color in held
    )
    return f'<div style="height:8px;margin:8px 0 2px">{pieces}</div><div style="margin-bottom:4px">{legend}</div>'


def _folded(listing: Listing) -> str:
    table = _table([_cells(listing.header, "th"), *map(_cells, itertools.islice(listing.rows, MOST_ROWS))])
    rest = f'<div style="{MUTED}">and {listing.count - MOST_ROWS:,} more</div>' if listing.count > MOST_ROWS else ""
    title = f'<summary style="cursor:pointer;display:list-item">{_text(listing.title)} ({listing.count:,})</summary>'
    return f'<details>{title}<div style="margin:2px 0 6px 14px">{table}{rest}</div></details>'
