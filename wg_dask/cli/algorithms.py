"""A subcommand for each algorithm."""

from typing import Any

import click

import wg_dask as wg
from wg_dask.cli.options import load_graph, location, reader_options, runs_on_dask


@click.command()
@click.option("-o", "--output", metavar="FILE", help="A .parquet or .csv file for every row.")
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="Rows to print without -o.")
@click.option("--alpha", type=float, default=0.85, show_default=True, help="The chance of following an edge.")
@click.option("--tol", type=float, default=1e-6, show_default=True, help="0 runs exactly --max-iter sweeps.")
@click.option("--max-iter", type=int, default=100, show_default=True, help="Fail after this many sweeps.")
@click.option("--dtype", type=click.Choice(["float32", "float64"]), default="float32", show_default=True)
@click.option("--unweighted", is_flag=True, help="Ignore the weights.")
@reader_options
@runs_on_dask
def pagerank(
    edges: str,
    output: str | None,
    top: int,
    alpha: float,
    tol: float,
    max_iter: int,
    dtype: str,
    unweighted: bool,
    **options: Any,
) -> None:
    """Rank the vertices of EDGES."""
    from wg_dask.io.write import check_output, write_frame

    if output is not None:
        check_output(location(output, options), [edges, options["vertices"]], options["storage_options"])
    ranks = wg.pagerank(
        load_graph(edges, options), alpha, tol, max_iter, dtype=dtype, weight=None if unweighted else "weight"
    )
    if output is not None:
        write_frame(ranks, location(output, options))
    else:
        best = ranks.nlargest(top, "pagerank").compute()
        click.echo(best.to_string(index=False, float_format="{:.6g}".format) if len(best) else "vertex pagerank")


COMMANDS = [pagerank]
