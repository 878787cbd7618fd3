"""The subcommands that sample a graph, and embed it."""

import itertools
from collections.abc import Iterator
from typing import Any

import click

import wg_dask as wg
from wg_dask.cli.options import UNWEIGHTED, checked_output, load_graph, reader_options, remote_options, runs_on_dask
from wg_dask.runtime.errors import ArgumentError

seed_option = click.option("--seed", type=click.IntRange(0, 2**64 - 1), help="Repeats a run. By default each differs.")


def _fanouts(context: click.Context, parameter: click.Parameter, value: str) -> list[int]:
    try:
        return [int(part) for part in value.split(",")]
    except ValueError:
        raise click.BadParameter("it must be whole numbers with commas between, such as 15,10") from None


@click.command()
@click.option("-o", "--output", metavar="FILE", required=True, help="A .parquet or .csv file for the batches.")
@click.option("--fanouts", default="15,10", show_default=True, callback=_fanouts, help="For each hop; -1 takes all.")
@click.option("--seeds", metavar="FILE", help="A file that lists the ids to start from. By default every vertex.")
@click.option("--batch-size", type=click.IntRange(1), default=1024, show_default=True, help="The seeds in a batch.")
@click.option("--direction", type=click.Choice(["out", "in"]), default="out", show_default=True)
@click.option("--expand", type=click.Choice(["all", "new"]), default="all", show_default=True)
@click.option("--weighted", is_flag=True, help="Draw edges in proportion to their weights.")
@click.option("--shuffle", is_flag=True, help="Take the seeds in a random order.")
@seed_option
@reader_options
@runs_on_dask
def sample(edges: str, output: str, seeds: str | None, weighted: bool, **options: Any) -> None:
    """Sample the neighbours of batches of seeds in EDGES, as rows of batch, hop, src, dst and edge."""
    import pyarrow as pa

    from wg_dask.io.read import read_ids
    from wg_dask.io.write import write_tables

    names = "fanouts", "batch_size", "direction", "expand", "shuffle", "seed"
    chosen, file = {name: options.pop(name) for name in names}, checked_output(output, [edges, seeds], options)
    g = load_graph(edges, options)
    ids = g.ids(range(g.num_vertices))
    if seeds is not None:
        ids = read_ids(seeds, ids.dtype == object, remote_options(seeds, options))
    if not len(ids):
        raise ArgumentError("there are no seeds to sample from")
    loader = wg.NeighborLoader(g, ids, weight="weight" if weighted else None, **chosen)

    def tables() -> Iterator[pa.Table]:
        for number, batch in enumerate(loader):
            frame = batch.sample.to_frame().reset_index(names="edge").assign(batch=number)
            yield pa.Table.from_pandas(frame[["batch", "hop", "src", "dst", "edge"]], preserve_index=False)

    write_tables(tables(), len(loader), file)


@click.command()
@click.option("-o", "--output", metavar="FILE", required=True, help="A .parquet or .csv file for the vectors.")
@click.option("--dim", type=int, default=128, show_default=True, help="The width of the vectors.")
@click.option("--walks", type=int, default=10, show_default=True, help="How many start at each vertex.")
@click.option("--length", type=int, default=40, show_default=True, help="The steps in a walk.")
@click.option("--window", type=int, default=5, show_default=True, help="How many steps apart vertices count as near.")
@click.option("-p", type=float, default=1.0, show_default=True, help="Above 1, walks seldom turn back.")
@click.option("-q", type=float, default=1.0, show_default=True, help="Above 1, walks seldom stray.")
@UNWEIGHTED
@seed_option
@reader_options
@runs_on_dask
def embed(edges: str, output: str, unweighted: bool, **options: Any) -> None:
    """Train node2vec on EDGES. Parquet gets the columns vertex and vector; CSV, one for each dimension."""
    import pyarrow as pa

    from wg_dask.io.write import write_tables

    chosen = {name: options.pop(name) for name in ("dim", "walks", "length", "window", "p", "q", "seed")}
    file = checked_output(output, [edges], options)
    e = wg.node2vec(load_graph(edges, options), weight=None if unweighted else "weight", **chosen)
    pieces = list(itertools.pairwise(itertools.accumulate(e.table.to_dask_array().chunks[0], initial=0)))

    def tables() -> Iterator[pa.Table]:
        for start, stop in pieces:
            rows = e.table[start:stop].compute()
            if output.lower().endswith(".csv"):
                vectors = {str(j): column for j, column in enumerate(rows.T)}
            else:
                vectors = {"vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), e.shape[1])}
            yield pa.table({"vertex": e.ids[start:stop], **vectors})

    write_tables(tables(), len(pieces), file)


COMMANDS = [sample, embed]
