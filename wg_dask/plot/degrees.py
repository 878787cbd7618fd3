"""The degree distribution."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from wg_dask.graph.graph import Graph, state_of
from wg_dask.plot.canvas import axes, check_axes, say_empty
from wg_dask.runtime.progress import progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BINS = np.unique(np.r_[0:16, np.round(2 ** np.arange(4, 62, 0.25))].astype(np.int64))
"""The least degree in each bin: one for each degree under 16, then four for each doubling."""


@progress("plot")
def degree_distribution(g: Graph, cumulative: bool = False, ax: "Axes | None" = None) -> "Axes":
    """Plot how many vertices have each degree, on logarithmic axes: in and out, if the graph is directed.

    Degrees from 16 up share bins, four to a doubling, so a series has under 250 points. The legend counts the
    vertices of degree 0, which the axes cannot show.

    Parameters
    ----------
    g
        The graph.
    cumulative
        Plot the vertices that have at least each degree. Otherwise a bin's point is its vertices over its
        width, at their mean degree.
    ax
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import wg_dask as wg
    >>> star = wg.Graph.from_edges({"src": [0, 0, 0], "dst": [1, 2, 3]}, directed=False)
    >>> wg.plot.degree_distribution(star).lines[0].get_xydata().tolist()
    [[1.0, 3.0], [3.0, 1.0]]
    """
    check_axes(ax)
    degrees = Graph(replace(state_of(g), cudf=False)).degrees().to_backend("pandas")
    parts = degrees.map_partitions(_binned, meta=_binned(degrees._meta)).compute()
    bins = parts.groupby(["series", "bin"]).agg({"vertices": "sum", "total": "sum", "least": "min"})
    ax = axes(ax, (6, 4))
    ax.set(xlabel="degree", ylabel="vertices with at least this degree" if cumulative else "vertices per degree")
    if not bins["total"].any():
        return say_empty(ax, "no edges")
    for (name, series), marker in zip(bins.groupby("series"), "os", strict=False):
        _draw(ax, str(name).replace("_", "-"), series.droplevel("series"), marker, cumulative)
    ax.set(xscale="log", yscale="log")
    _label_plainly(ax)
    ax.grid(alpha=0.25)
    ax.legend()
    return ax


def _binned(degrees: pd.DataFrame) -> pd.DataFrame:
    """A row for each bin of each column that has any vertices."""
    found = []
    for name in degrees.columns[1:]:
        bins = degrees[name].groupby(np.searchsorted(BINS, degrees[name], side="right") - 1)
        found.append(bins.agg(vertices="size", total="sum", least="min").reset_index(names="bin").assign(series=name))
    return pd.concat(found, ignore_index=True)


def _draw(ax: Any, name: str, bins: pd.DataFrame, marker: str, cumulative: bool) -> None:
    zeros, bins = bins["vertices"].get(0, 0), bins.drop(0, errors="ignore")
    vertices = bins["vertices"].to_numpy()
    if cumulative:
        x, y = bins["least"], vertices[::-1].cumsum()[::-1]
    else:
        x, y = bins["total"] / vertices, vertices / np.diff(BINS)[bins.index]
    label = f"{name} ({zeros:,} at zero)" if zeros else name
    ax.plot(np.asarray(x), y, marker=marker, markersize=4.5, alpha=0.8, linestyle="none", label=label)


def _label_plainly(ax: Any) -> None:
    """Write 20, not 2 x 10^1, and mark no more of a short axis than has room."""
    from matplotlib import ticker

    for axis, (low, high) in ((ax.xaxis, ax.get_xlim()), (ax.yaxis, ax.get_ylim())):
        if high < 300 * low:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
        axis.set_minor_formatter(ticker.NullFormatter())
