"""The flows between communities, as a matrix."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wg_dask.algorithms.modularity import labelled
from wg_dask.graph.derive import restricted
from wg_dask.graph.expressions import ID, count, dst, src
from wg_dask.graph.graph import Graph, state_of
from wg_dask.graph.state import GraphState
from wg_dask.ops.counts import whole_number
from wg_dask.plot.canvas import LITERAL, axes, check_axes, say_empty, short
from wg_dask.runtime.errors import LimitError
from wg_dask.runtime.progress import progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COMMUNITIES, MOST_WITH_FIGURES = 50, 13
LOGARITHMIC_RATIO = 30
"""Flows that differ by more than this factor are coloured on a logarithmic scale."""


@progress("plot")
def community_flows(
    g: Graph, communities: Any, weight: str | None = "weight", top: int = 10, ax: "Axes | None" = None
) -> "Axes":
    """Plot the total weight of the edges from each community to each, as a matrix with a colour bar.

    An undirected edge counts once within a community, and in both cells between two. A pair with no edge is blank.

    Parameters
    ----------
    g
        The graph.
    communities
        A label for every vertex, as `modularity` takes them: the name of a vertex property, a frame such as
        `louvain` returns, or a dict or a series by id.
    weight
        The edge attribute to add up, or None to count edges.
    top
        So many of the communities with the most vertices are shown, at most 50. The rest share a row and a column.
    ax
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": [1, 1, 2], "dst": [2, 3, 3]})
    >>> wg.plot.community_flows(g, {1: "a", 2: "a", 3: "b"}).images[0].get_array().tolist()
    [[1.0, 2.0], [None, None]]
    """
    check_axes(ax)
    if whole_number(top, "top", 1) > MOST_COMMUNITIES:
        raise LimitError(f"top is {top:,}, and the limit is {MOST_COMMUNITIES}")
    state = replace(state_of(g), cudf=False)
    w = state.weight(weight)
    if not state.num_vertices:
        return say_empty(axes(ax, (6, 5)), "no edges")
    state, label = labelled(state, communities)
    name = label.args[0].name
    state, names = _ranked(state.keeping([]).with_property("label", state, name), top)
    flows = _matrix(state, count() if w.op == "constant" else w.astype(np.float64).sum(), len(names))
    ax = axes(ax, (side := max(5.5, 2 + 0.17 * len(names)), 0.85 * side))
    if np.isnan(flows).all():
        return say_empty(ax, "no edges")
    _draw(ax, flows, names, "edges" if w.op == "constant" else f"total {short(weight)}")
    name = short(name) if isinstance(communities, str) else "community"
    ax.set_ylabel(f"from {name}" if g.directed else name, **LITERAL)
    ax.set_xlabel(f"to {name}" if g.directed else name, **LITERAL)
    return ax


def _ranked(g: GraphState, top: int) -> tuple[GraphState, list[str]]:
    """The graph with each vertex's ``row`` of the matrix, and the rows' names."""
    members = Graph(g).vertices.to_backend("pandas")
    sizes = members["label"].value_counts(dropna=False, sort=False, split_out=1)
    # One more than is shown, since a lone community is better named than called the rest.
    largest = sizes.map_partitions(_largest, top + 2, meta=sizes._meta).compute().index
    shown = largest if len(largest) <= top + 1 else largest[:top]
    rows = members.map_partitions(_rows, shown, meta=_rows(members._meta, shown))
    names = ["(null)" if pd.isna(label) else short(label) for label in shown]
    return state_of(Graph(g).join(rows)), names + ["(the rest)"] * (len(largest) > len(shown))


def _largest(sizes: pd.Series, most: int) -> pd.Series:
    """Ties go to the least label."""
    return sizes.sort_index().sort_values(ascending=False, kind="stable").head(most)


def _rows(members: pd.DataFrame, shown: pd.Index) -> pd.DataFrame:
    rows = shown.get_indexer(pd.Index(members["label"]))
    return members[[ID]].assign(row=np.where(rows < 0, len(shown), rows))


def _matrix(g: GraphState, total: Any, size: int) -> NDArray[np.float64]:
    """NaN where there is no edge."""
    if not g.directed:
        g = restricted(g, (src("row") != dst("row")) | g.listed_once[0])
    cells = Graph(g).groupby(src("row"), dst("row")).agg(flow=total).to_backend("pandas").compute()
    flows = np.full((size, size), np.nan)
    flows[cells["src_row"], cells["dst_row"]] = cells["flow"]
    return flows


def _draw(ax: Any, flows: NDArray[np.float64], names: list[str], unit: str) -> None:
    from matplotlib import colors, ticker

    finite = flows[np.isfinite(flows)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low < 0:
        norm, palette = colors.CenteredNorm(halfrange=max(-low, high)), "RdBu"
    elif high > LOGARITHMIC_RATIO * low > 0:
        norm, palette = colors.LogNorm(low / 2, high), "Blues"  # type: ignore[assignment]
    else:
        norm, palette = colors.Normalize(0, high or 1), "Blues"  # type: ignore[assignment]
    image = ax.imshow(flows, norm=norm, cmap=palette, interpolation="nearest")
    bar = ax.figure.colorbar(image, ax=ax, shrink=0.8, format=ticker.FuncFormatter(lambda x, _: _figure(x)))
    bar.set_label(unit, **LITERAL)
    size = 9 if len(names) <= MOST_WITH_FIGURES else 7
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if sum(map(len, names)) > 36 else {}
    ax.set_xticks(range(len(names)), names, fontsize=size, **slant, **LITERAL)
    ax.set_yticks(range(len(names)), names, fontsize=size, **LITERAL)
    ax.tick_params(length=0)
    ax.grid(False)
    if len(names) <= MOST_WITH_FIGURES:
        for row, column in np.argwhere(~np.isnan(flows)):
            flow = flows[row, column]
            is_dark = np.isfinite(flow) and np.mean(image.to_rgba(flow)[:3]) < 0.55
            style = {"color": "white" if is_dark else "black", "fontsize": min(10, 72 / len(names))}
            ax.text(column, row, _figure(flow), ha="center", va="center", **style)


def _figure(value: float) -> str:
    """Three digits, with a suffix for thousands."""
    value = float(f"{value:.3g}")
    scale = next((power for power in (4, 3, 2, 1) if 1000**power <= abs(value) < 1e15), 0)
    return f"{value / 1000**scale:.3g}{' kMGT'[scale]}".strip()
