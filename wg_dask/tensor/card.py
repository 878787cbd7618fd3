"""What a notebook shows of a tensor, or of a table with others beside it. It asks no worker."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from dask.utils import format_bytes

from wg_dask.runtime.html import GONE, Listing, card
from wg_dask.tensor.access import View
from wg_dask.tensor.description import PLAIN


def table_card(
    kind: str, view: View, facts: Mapping[str, object], states: View | None = None, closed: bool = False
) -> str:
    whole, layout = view.whole, view.whole.description.layout
    shape = " \N{MULTIPLICATION SIGN} ".join(f"{dim:,}" for dim in view.shape)
    summary = f"{shape} {view.dtype}" + ("" if layout == PLAIN else f", stored as int{layout.sub}")
    if closed or not whole.homes:
        return card(kind, f"{summary}, closed", {"checkpoint": whole.checkpoint}, {})
    is_gone = whole.lease is not None and whole.lease.client.status != "running"
    tiers: Counter[str] = Counter()
    sizes = {}
    for name, held in {"table": view, "optimizer states": states}.items():
        if held:
            tier, nbytes = GONE if is_gone else held.whole.location, held.window.rows * _row_bytes(held)
            tiers[tier] += nbytes
            sizes[name] = format_bytes(nbytes) + ("" if is_gone else f" on the {tier}")
    shards = (
        (i, b - a, format_bytes((b - a) * _row_bytes(view)), whole.location if whole.is_local else _worker(view, i))
        for i, (a, b) in enumerate(pairwise(view.offsets))
    )
    notes = {"sharing": None if whole.is_local else whole.sharing, "checkpoint": whole.checkpoint}
    listing = Listing("Shards", len(whole.plan) - 1, ["", "rows", "size", "where"], shards)
    return card(kind, summary, {**sizes, **facts, **notes}, tiers, [listing])


def _row_bytes(view: View) -> int:
    return view.whole.description.codec.row_bytes(view.window.width)


def _worker(view: View, shard: int) -> str:
    return view.whole.homes[shard].shard.address
