"""The whole pipeline on a made-up graph with planted communities, under a budget smaller than its edges."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from dask.utils import format_bytes, parse_bytes

import wg_dask as wg
from wg_dask.ops.counts import ranges
from wg_dask.runtime.config import option, settings

TEAMS, DEGREE, INSIDE = 4, 128, 0.9
"""``INSIDE`` is the chance that an edge is bound to stay in its team."""
FILE_EDGES = 1 << 18
EDGE_BYTES = 8
"""A stored arc is its int32 destination and its float32 weight."""
BUDGET_SHARE, LEAST_BUDGET = 2, 1 << 21
QUERIES = 200

Say = Callable[[str], None]


def write_planted(folder: Path, vertices: int, edges: int) -> None:
    """Write weighted edges. A vertex's team is its id modulo ``TEAMS``, and the low ids are the popular ones."""
    rng = np.random.default_rng(0)
    for start, stop in ranges(edges, FILE_EDGES):
        size = stop - start
        src = rng.integers(vertices, size=size)
        team = np.where(rng.random(size) < INSIDE, src % TEAMS, rng.integers(TEAMS, size=size))
        dst = (rng.random(size) ** 2 * (vertices // TEAMS)).astype(np.int64) * TEAMS + team
        frame = pd.DataFrame({"src": src, "dst": dst, "weight": rng.random(size, dtype=np.float32)})
        frame.to_parquet(folder / f"edges-{start}.parquet", row_group_size=FILE_EDGES // 16)


def run(edges: int, say: Say) -> None:
    tier = "device" if settings().device_memory else "host"
    budget = parse_bytes(option(f"{tier}-memory") or max(edges * EDGE_BYTES // BUDGET_SHARE, LEAST_BUDGET))
    began = time.perf_counter()
    with dask.config.set({f"wg-dask.{tier}-memory": budget}), tempfile.TemporaryDirectory() as folder:
        say(f"Running on the {settings().target_name.upper()}. The first run also compiles the kernels.")
        say(f"The {tier} budget is {format_bytes(budget)}, and the edges take {format_bytes(edges * EDGE_BYTES)}.")
        wg.memory_stats(reset=True)
        _tour(Path(folder), edges, say)
        stats = wg.memory_stats()
    say(f"\n== Memory\n{tier} budget: {format_bytes(budget)}")
    peaks = {f"{name} peak": stats[name]["peak"] for name in (tier, "disk")}
    for name, nbytes in (peaks | stats["moved"]).items():
        if nbytes:
            say(f"{name.replace('_', ' ')}: {format_bytes(nbytes)}")
    say(f"({time.perf_counter() - began:.1f} s in all)")


def _tour(folder: Path, edges: int, say: Say) -> None:
    @contextlib.contextmanager
    def step(title: str) -> Iterator[None]:
        say(f"\n== {title}")
        began = time.perf_counter()
        yield
        say(f"({time.perf_counter() - began:.2f} s)")

    ids = np.arange(max(edges // DEGREE, 4 * TEAMS))
    with step(f"Write edge files, with {TEAMS} planted teams"):
        write_planted(folder, len(ids), edges)
        sizes = [file.stat().st_size for file in folder.iterdir()]
        say(f"{format_bytes(sum(sizes))} of Parquet")
    with step("Read them into a graph, and join each vertex's team"):
        teams = pd.DataFrame({"vertex": ids, "team": [f"team {i % TEAMS}" for i in ids]})
        g = wg.read_edges(folder / "*.parquet", weight="weight", vertices=teams)
        say(repr(g))
    with step("The flow between teams: a reduction by two keys"):
        flows = g.groupby(wg.src("team"), wg.dst("team")).agg(flow=wg.edge("weight").sum()).compute()
        say(flows.pivot(index="src_team", columns="dst_team", values="flow").round().to_string())
    with step("PageRank"):
        leaders = wg.pagerank(g).nlargest(4, "pagerank").compute()
        say(leaders.to_string(index=False))
    with step("Communities by Louvain, which is not told the teams"):
        found = wg.louvain(g)
        members = pd.crosstab(teams["team"], found["community"].compute().to_numpy(), colnames=["community"])
        say(members[members.sum().nlargest(2 * TEAMS).index].to_string())
        say(f"modularity: {wg.modularity(g, found):.3f}")
    with step("Sample two hops around the leaders"):
        say(repr(wg.sample_neighbors(g, leaders["vertex"].to_numpy(), [15, 10], weight="weight", seed=0)))
    with step("Train an embedding by node2vec"):
        table = wg.node2vec(g, dim=16, seed=0, length=10, walks=3, lr=0.05, weight=None)
        say(repr(table))
    with step("Search it for each vertex's nearest others"), table:
        queries = ids[:: max(len(ids) // QUERIES, 1)]
        nearest = table.nearest(table.gather(queries), k=6)[0][:, 1:]
        say(f"nearest to {queries[1]}, of team {queries[1] % TEAMS}: {nearest[1]}, of teams {nearest[1] % TEAMS}")
        say(f"in the same team, over {len(queries)} vertices: {np.mean((nearest - queries[:, None]) % TEAMS == 0):.0%}")
