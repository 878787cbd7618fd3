"""A sampled neighbourhood, as rings around its seeds."""

from collections.abc import Sequence, Sized
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wg_dask.graph.graph import Graph, state_of
from wg_dask.ops.interchange import take
from wg_dask.plot.canvas import LITERAL, axes, check_axes, say_empty, short
from wg_dask.runtime.errors import DTypeError, LimitError
from wg_dask.sampling.neighbors import sample_neighbors
from wg_dask.sampling.sample import Sample
from wg_dask.sampling.sampler import Recipe
from wg_kernels.targets.base import to_numpy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_EDGES, MOST_SEEDS, MOST_LABELS, MOST_IN_LEGEND = 1000, 50, 80, 8
INCHES = 6, 6
RADIUS_CHARACTERS, LEAST_GAP = 42, 12
"""How many characters of full size fit the radius of such a figure, and the least between two rings."""
Indices = NDArray[np.int64]


def neighborhood(
    g: Graph,
    seeds: Any,
    fanouts: Sequence[int] = (8, 4),
    weight: str | None = None,
    direction: str = "out",
    seed: int | None = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a sample of the vertices near some seeds, with a ring for each hop.

    The edge that first reached a vertex is solid, and other sampled edges are faint. Rings are labelled with their
    ids, from the centre outward, as long as that makes at most 80 labels.

    Parameters
    ----------
    g
        The graph.
    seeds
        An id, or up to 50.
    fanouts, weight, direction, seed
        As in `sample_neighbors`; each vertex is expanded once. Fan-outs that could draw over 1,000 edges are refused.
    ax
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import wg_dask as wg
    >>> g = wg.Graph.from_edges({"src": ["a", "a", "b", "x"], "dst": ["b", "c", "d", "a"]})
    >>> [label.get_text() for label in wg.plot.neighborhood(g, "a").texts]
    ['a', 'b', 'c', 'd']
    """
    check_axes(ax)
    seeds = [seeds] if np.isscalar(seeds) else seeds
    if not isinstance(seeds, Sized):
        raise DTypeError(f"seeds must be an id or a list of ids, not {type(seeds).__name__}")
    fanouts = Recipe.check(fanouts, "new", direction).fanouts
    _check_size(len(seeds), fanouts, state_of(g).num_arcs)
    if not len(seeds):
        return say_empty(axes(ax, INCHES), "no seeds")
    sample = sample_neighbors(
        g, g.ids(pd.unique(g.positions(_on_host(seeds)))), fanouts, weight, direction, "new", seed
    )
    assert isinstance(sample, Sample)
    ax = axes(ax, INCHES)
    _draw(ax, sample, g.directed, direction == "in")
    return ax


def _on_host(seeds: Any) -> Any:
    return to_numpy(take(seeds)) if hasattr(seeds, "__dlpack__") else seeds


def _draw(ax: Any, sample: Sample, directed: bool, inward: bool) -> None:
    counts = sample.node_counts
    hops = np.repeat(np.arange(len(counts)), np.diff([0, *counts]))
    reached, first = np.unique(sample.edge_index[0], return_index=True)
    tree = first[reached >= counts[0]]
    names = [short(name) for name in sample.nodes[: max(count for count in counts if count <= MOST_LABELS)]]
    rings, reach = _rings(hops, names)
    angles, radii = _angles(sample.edge_index[1][tree], counts[0]), rings[hops]
    places = radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    sizes = np.clip(1500 * (radii / reach + 0.1) / np.bincount(hops)[hops], 4, 90 / (1 + hops / 2))

    _draw_edges(ax, places, sizes, sample.edge_index if inward else sample.edge_index[::-1], tree, directed)
    for hop in range(len(rings)):
        ring = hops == hop
        label = f"{f'hop {hop}' if hop else 'seeds'}: {ring.sum():,}"
        ax.scatter(*places[ring].T, sizes[ring], f"C{hop}", linewidths=0, zorder=3, label=label)
    # Arrows that point inward have their heads where a label would start.
    gaps = np.where(np.isin(np.arange(len(hops)), sample.edge_index[1]) & directed & inward, 15, 7)
    _draw_labels(ax, names, places, angles, gaps, float(np.clip(8 * RADIUS_CHARACTERS / reach, 5, 8)))
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    ax.set_axis_off()
    if len(rings) <= MOST_IN_LEGEND:
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=4, frameon=False, fontsize=9)


def _rings(hops: Indices, names: Sequence[str]) -> tuple[NDArray[np.float64], float]:
    """The radius of each hop's ring, and of the whole, in characters: each leaves room for its labels."""
    room = np.full(hops[-1] + 1, 3)
    np.maximum.at(room, hops[: len(names)], [len(name) + 3 for name in names])
    is_alone = np.count_nonzero(hops == 0) == 1
    if is_alone:
        room[0] = 0
    radii = np.cumsum([0.0 if is_alone else 0.6 * LEAST_GAP, *np.maximum(room[:-1], LEAST_GAP)])
    return radii, max(radii[-1] + room[-1], LEAST_GAP)


def _check_size(seeds: int, fanouts: Sequence[int], arcs: int) -> None:
    if seeds > MOST_SEEDS:
        raise LimitError(f"seeds has {seeds:,} ids, and a plot takes at most {MOST_SEEDS}")
    edges, centres = 0, seeds
    for fanout in fanouts:
        centres = min(centres * (arcs if fanout < 0 else fanout), arcs)
        edges = min(edges + centres, arcs)
    if edges > MOST_EDGES:
        raise LimitError(
            f"these seeds and fanouts could draw {edges:,} edges, and a plot takes at most {MOST_EDGES:,}: "
            "give fewer seeds or smaller fanouts"
        )


def _angles(parents: Indices, seeds: int) -> NDArray[np.float64]:
    """Each vertex has a wedge of its parent's, as wide as its leaves need. A parent comes before its children."""
    parent = np.r_[np.full(seeds, -1), parents]
    # The last place stands for the whole circle, which is the seeds' parent.
    leaves = np.zeros(len(parent) + 1)
    for i in reversed(range(len(parent))):
        leaves[i] = max(leaves[i], 1)
        leaves[parent[i]] += leaves[i]
    starts, free = np.zeros(len(parent)), np.zeros(len(parent) + 1)
    for i in range(len(parent)):
        starts[i] = free[i] = free[parent[i]]
        free[parent[i]] += leaves[i]
    return 2 * np.pi * (starts + leaves[:-1] / 2) / leaves[-1]


def _draw_edges(ax: Any, places: Any, sizes: Any, edges: Indices, tree: Indices, directed: bool) -> None:
    """Parallel edges are drawn once, and a loop is a circle around its vertex."""
    from matplotlib import patches, rcParams

    pairs = [tuple(pair) for pair in (edges if directed else np.sort(edges, axis=0)).T.tolist()]
    solid, color = {pairs[i] for i in tree}, rcParams["text.color"]
    for a, b in dict.fromkeys(pairs):
        if a == b:
            ax.plot(*places[a], "o", markersize=sizes[a] ** 0.5 + 5, fillstyle="none", color=color, alpha=0.3)
            continue
        arrow = patches.FancyArrowPatch(
            places[a],
            places[b],
            arrowstyle="-|>" if directed else "-",
            connectionstyle=f"arc3,rad={0 if (a, b) in solid else 0.15}",
            mutation_scale=min(sizes[b] ** 0.5 + 2, 9),
            shrinkA=sizes[a] ** 0.5 / 2,
            shrinkB=sizes[b] ** 0.5 / 2,
            color=color,
            alpha=0.5 if (a, b) in solid else 0.15,
            linewidth=0.8 if len(pairs) < 200 else 0.4,
        )
        # Unlike add_patch, this does not work out the data's limits from each curve.
        ax.add_artist(arrow).set_in_layout(False)


def _draw_labels(ax: Any, names: Sequence[str], places: Any, angles: Any, gaps: Any, size: float) -> None:
    """Each points away from the centre."""
    from matplotlib import patheffects, rcParams

    halo = [patheffects.withStroke(linewidth=2.5, foreground=rcParams["axes.facecolor"])]
    for name, place, angle, gap in zip(names, places, angles, gaps, strict=False):
        outward = np.array([np.cos(angle), np.sin(angle)])
        is_left = outward[0] < 0
        style = {"rotation": np.degrees(angle) + 180 * is_left, "ha": "right" if is_left else "left"}
        offset, style = (gap * outward, style) if place.any() else ((0, 12), {"ha": "center", "weight": "bold"})
        style |= {"va": "center", "rotation_mode": "anchor", "fontsize": size, "path_effects": halo, **LITERAL}
        ax.annotate(name, place, offset, textcoords="offset points", zorder=4, **style)
