"""The subcommands that save and describe graphs, and the demo."""

from typing import Any

import click

from wg_dask.cli.options import load_graph, location, reader_options, remote_options, runs_on_dask, storage_options


@click.command()
@click.option("-o", "--output", metavar="DIR", required=True, help="The folder to save the graph in.")
@reader_options
@runs_on_dask
def build(edges: str, output: str, **options: Any) -> None:
    """Build the graph of EDGES once, and save it for later commands."""
    from wg_dask.graph.storage import KIND, VERSION
    from wg_dask.ops.saved_folder import check_destination

    check_destination(location(output, options), KIND, VERSION)
    g = load_graph(edges, options)
    g.save(output, remote_options(output, options))
    click.echo(f"saved {g.num_vertices:,} vertices and {g.num_edges:,} edges in {output}")


@click.command()
@click.argument("folder", metavar="DIR")
@storage_options
def info(folder: str, **options: Any) -> None:
    """Describe a saved graph, from its manifest."""
    from wg_dask.graph.storage import summary

    for name, value in summary(location(folder, options)).items():
        click.echo(f"{name + ':':19}{value}")


@click.command()
@click.option("--edges", type=click.IntRange(100, 10**9), default=3_000_000, show_default=True)
@runs_on_dask
def demo(edges: int) -> None:
    """Run the whole pipeline on a made-up graph, by default under a budget smaller than its edges."""
    from wg_dask.demo import run

    run(edges, click.echo)


COMMANDS = [build, info, demo]
