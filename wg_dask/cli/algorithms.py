"""A subcommand for each algorithm."""

from collections.abc import Callable
from typing import Any

import click

import wg_dask as wg
from wg_dask.cli.options import UNWEIGHTED, Command, checked_output, load_graph, location, reader_options, runs_on_dask
from wg_dask.cli.results import Summary, highest, largest_groups, nearest, read_labels, show, typed_ids

COMMANDS: list[click.Command] = []
Option = Callable[[Command], Command]


def _option(name: str, default: Any, text: str, kind: Any = None) -> Option:
    return click.option(name, type=kind, default=default, show_default=default is not None, help=text)


def _sweeps(tol: float, max_iter: int) -> list[Option]:
    return [
        _option("--tol", tol, "0 runs exactly --max-iter sweeps."),
        _option("--max-iter", max_iter, "Fail after this many sweeps."),
    ]


START = click.option("--start", metavar="ID", multiple=True, required=True, help="A source; repeat it for several.")
RESOLUTION = _option("--resolution", 1.0, "Above 1 favours smaller communities.")
SEARCH = [
    _option("--seed", 0, "One seed gives one result."),
    RESOLUTION,
    _option("--tol", 1e-3, "Stop moving once a sweep gains no more modularity."),
    _option("--max-level", None, "The most graphs to work on.", int),
    UNWEIGHTED,
]


def _algorithm(name: str, text: str, summary: Summary, *own_options: Option) -> None:
    """Add the subcommand for ``wg.<name>``. Its own options are that function's arguments."""

    def run(edges: str, output: str | None, top: int, **options: Any) -> None:
        from wg_dask.io.write import write_frame

        arguments = {name: options.pop(name) for name in own_names}
        file = None if output is None else checked_output(output, [edges], options)
        g = load_graph(edges, options)
        if arguments.pop("unweighted", False):
            arguments["weight"] = None
        if "start" in arguments:
            arguments["source"] = typed_ids(g, arguments.pop("start"))
        result = getattr(wg, name)(g, **arguments)
        if file is None:
            show(summary(result, top))
        else:
            write_frame(result, file)

    command = reader_options(runs_on_dask(run))
    shared = len(command.__click_params__)  # type: ignore[attr-defined]
    for option in reversed(own_options):
        command = option(command)
    own_names = [parameter.name for parameter in command.__click_params__[shared:]]  # type: ignore[attr-defined]
    command = _option("--top", 10, "Rows to print without -o.", click.IntRange(1))(command)
    command = click.option("-o", "--output", metavar="FILE", help="A .parquet or .csv file for every row.")(command)
    COMMANDS.append(click.command(name.replace("_", "-"), help=text)(command))


_algorithm(
    "pagerank",
    "Rank the vertices of EDGES.",
    highest,
    _option("--alpha", 0.85, "The chance of following an edge."),
    *_sweeps(1e-6, 100),
    _option("--dtype", "float32", "Sums are always in float64.", click.Choice(["float32", "float64"])),
    UNWEIGHTED,
)
_algorithm(
    "katz",
    "Score each vertex by the walks that end there.",
    highest,
    _option("--alpha", None, "The factor for each edge of a walk; by default one that converges.", float),
    _option("--beta", 1.0, "What each vertex has of its own."),
    *_sweeps(1e-6, 1000),
    _option("--normalized/--raw", True, "Whether the squares sum to 1."),
    UNWEIGHTED,
)
_algorithm("hits", "Score hubs and authorities.", highest, *_sweeps(1e-8, 1000), UNWEIGHTED)
_algorithm(
    "bfs",
    "Count the edges from a source to each vertex.",
    nearest,
    START,
    _option("--direction", "out", "Along the edges, or against them.", click.Choice(["out", "in"])),
    _option("--max-depth", None, "Go no further.", int),
)
_algorithm("sssp", "Find the shortest paths from a source.", nearest, START, UNWEIGHTED)
_algorithm("connected_components", "Find the weakly connected components.", largest_groups)
_algorithm("louvain", "Find communities by the Louvain method.", largest_groups, *SEARCH)
_algorithm("leiden", "Find connected communities by the Leiden method.", largest_groups, *SEARCH)
_algorithm(
    "label_propagation",
    "Find communities by votes among neighbours.",
    largest_groups,
    _option("--max-iter", 10, "The number of rounds."),
)
_algorithm("triangles", "Count the triangles at each vertex.", highest)
_algorithm("clustering", "Give each vertex's local clustering coefficient.", highest)
_algorithm("core_number", "Give the deepest core that each vertex is in.", highest)


@click.command()
@RESOLUTION
@UNWEIGHTED
@reader_options
@click.argument("communities")
@runs_on_dask
def modularity(edges: str, communities: str, resolution: float, unweighted: bool, **options: Any) -> None:
    """Score a partition: a .parquet or .csv file of vertices and labels, as `louvain -o` writes."""
    g = load_graph(edges, options)
    labels = read_labels(g, location(communities, options))
    click.echo(f"{wg.modularity(g, labels, resolution, None if unweighted else 'weight'):.6f}")


COMMANDS.append(modularity)
