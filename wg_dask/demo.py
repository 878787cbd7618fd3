"""A tour of the package on a made-up graph with planted communities."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import wg_dask as wg
from wg_dask.runtime.config import settings

INSIDE = 0.9
"""The chance that an edge stays in its community."""


def planted(vertices: int, edges: int, communities: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Weighted edges, and each vertex's community. Within a community, the low ids are the popular ones."""
    rng = np.random.default_rng(seed)
    src = rng.integers(vertices, size=edges)
    community = np.where(rng.random(edges) < INSIDE, src % communities, rng.integers(communities, size=edges))
    dst = (rng.random(edges) ** 3 * (vertices // communities)).astype(np.int64) * communities + community
    ids = np.arange(vertices)
    names = pd.Categorical.from_codes(ids % communities, [f"team {i}" for i in range(communities)])
    frame = pd.DataFrame({"src": src, "dst": dst, "weight": rng.random(edges, dtype=np.float32)})
    return frame, pd.DataFrame({"vertex": ids, "team": names})


def run(edges: int, say: Callable[[str], None]) -> None:
    @contextlib.contextmanager
    def step(title: str) -> Iterator[None]:
        say(f"\n== {title}")
        began = time.perf_counter()
        yield
        say(f"({time.perf_counter() - began:.2f} s)")

    say(f"Running on the {settings().target_name.upper()}. The first run also compiles the kernels.")
    frame, teams = planted(max(edges // 16, 4), edges, communities=4)
    with step("Build a graph from a frame of edges, and join each vertex's team"):
        g = wg.Graph.from_edges(frame, weight="weight", vertices=teams)
        say(repr(g))
    with step("The flow between teams: groupby on two keys"):
        flows = g.groupby(wg.src("team"), wg.dst("team")).agg(flow=wg.edge("weight").sum()).compute()
        say(flows.pivot(index="src_team", columns="dst_team", values="flow").round().to_string())
    with step("Each team's heaviest edge to another team: a filter, and an argmax by key"):
        between = g.filter(wg.src("team") != wg.dst("team"))
        heaviest = wg.transform_reduce_e_by_src_key(
            between, "team", lambda s, d, _, __, w: (w, s, d), edge_value="weight", reduce_op="maximum"
        ).compute()
        say(heaviest.set_axis(["team", "weight", "src", "dst"], axis=1).to_string(index=False))
    with step("PageRank"):
        ranks = wg.pagerank(g)
        say(ranks.nlargest(4, "pagerank").compute().to_string(index=False))
    with step("Join the ranks, save and open the graph, and query it"), tempfile.TemporaryDirectory() as folder:
        g.join(ranks).save(Path(folder, "graph"))
        opened = wg.Graph.open(Path(folder, "graph"))
        reach = opened.groupby(wg.src("team")).agg(edges=wg.count(), mean_rank=wg.dst("pagerank").mean())
        say(reach.compute().to_string(index=False))
