"""The ``wg-dask`` command."""

import atexit
import contextlib
import functools
import gc
import json
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

import wg_dask as wg
from wg_dask.runtime.errors import ArgumentError, ResourceError, WgError

Command = Callable[..., None]
CONNECT_SECONDS = 10


def _column(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
    """Digits give a column's position, and anything else its name."""
    if isinstance(value, tuple):
        return tuple(_column(context, parameter, one) for one in value)
    return int(value) if value is not None and value.isascii() and value.isdigit() else value


def _json_object(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    with contextlib.suppress(ValueError):
        if value is None or isinstance(value := json.loads(value), dict):
            return value
    raise click.BadParameter("it must be a JSON object")


def _with(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


storage_options = click.option(
    "--storage-options", metavar="JSON", callback=_json_object, help="Passed to fsspec, for URLs."
)
reader_options = _with(
    click.argument("edges"),
    click.option("--source", metavar="COLUMN", callback=_column, help="The sources: a name, or a position from 0."),
    click.option("--target", metavar="COLUMN", callback=_column, help="The destinations."),
    click.option("--weight", metavar="COLUMN", callback=_column, help="The weights; by default a column of that name."),
    click.option("--attr", "attrs", metavar="COLUMN", multiple=True, callback=_column, help="An attribute to keep."),
    click.option("--directed/--undirected", default=None, help="By default as the file says, else directed."),
    click.option("--vertices", metavar="FILE", help="A file that lists every vertex."),
    click.option("--duplicates", type=click.Choice(["keep", "merge", "sum", "min", "max"]), help="For parallel edges."),
    click.option("--npartitions", type=int, help="By default one for each worker."),
    storage_options,
)


def runs_on_dask(command: Command) -> Command:
    """Give a command the options that say where it runs, and apply them around it."""

    @_with(
        click.option("--device", type=click.Choice(["auto", "cpu", "gpu"]), help="By default a GPU if there is one."),
        click.option("--device-memory", metavar="SIZE", help="The GPU budget of each worker, such as 8GB."),
        click.option("--host-memory", metavar="SIZE", help="The RAM budget of each worker."),
        click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler."),
        click.option("--progress/--no-progress", default=None, help="By default shown on a terminal."),
    )
    @functools.wraps(command)
    def wrapped(scheduler: str | None, **options: Any) -> None:
        import dask

        given = {name: options.pop(name) for name in ("device", "device_memory", "host_memory", "progress")}
        chosen = {f"wg-dask.{name.replace('_', '-')}": value for name, value in given.items() if value is not None}
        with dask.config.set(chosen), _connected(scheduler):
            command(**options)

    return wrapped


@contextlib.contextmanager
def _connected(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    from distributed import Client
    from distributed.comm import parse_address, registry

    try:
        registry.get_backend(parse_address(address)[0])
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ResourceError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield


def _location(path: str, options: dict[str, Any]) -> Any:
    from wg_dask.runtime.files import Location

    return Location.of(path, options["storage_options"] if "://" in path else None)


def _graph(edges: str, options: dict[str, Any]) -> "wg.Graph":
    from wg_dask.ops.saved_folder import is_saved

    remote = options["storage_options"] if "://" in edges else None
    if not is_saved(_location(edges, options)):
        arguments: dict[str, Any] = {**options, "storage_options": remote}
        return wg.read_edges(edges, **arguments)
    if given := [name for name, value in options.items() if value not in (None, ()) and name != "storage_options"]:
        raise ArgumentError(f"{edges} is a saved graph, so the reader's option {given[0]} does not apply")
    return wg.Graph.open(edges, remote)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="wg-dask")
def command_line() -> None:
    """Graph analytics on a GPU, a CPU or a Dask cluster.

    EDGES is an edge file (Parquet, CSV, SNAP, KONECT, Matrix Market, Graphalytics), a folder, a quoted
    pattern or a URL of such files, or a graph saved by `build`.
    """


@command_line.command()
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
        check_output(_location(output, options), [edges, options["vertices"]], options["storage_options"])
    ranks = wg.pagerank(
        _graph(edges, options), alpha, tol, max_iter, dtype=dtype, weight=None if unweighted else "weight"
    )
    if output is not None:
        write_frame(ranks, _location(output, options))
    else:
        best = ranks.nlargest(top, "pagerank").compute()
        click.echo(best.to_string(index=False, float_format="{:.6g}".format) if len(best) else "vertex pagerank")


@command_line.command()
@click.option("-o", "--output", metavar="DIR", required=True, help="The folder to save the graph in.")
@reader_options
@runs_on_dask
def build(edges: str, output: str, **options: Any) -> None:
    """Build the graph of EDGES once, and save it for later commands."""
    from wg_dask.graph.storage import KIND, VERSION
    from wg_dask.ops.saved_folder import check_destination

    check_destination(_location(output, options), KIND, VERSION)
    g = _graph(edges, options)
    g.save(output, options["storage_options"] if "://" in output else None)
    click.echo(f"saved {g.num_vertices:,} vertices and {g.num_edges:,} edges in {output}")


@command_line.command()
@click.argument("folder", metavar="DIR")
@storage_options
def info(folder: str, **options: Any) -> None:
    """Describe a saved graph, from its manifest."""
    from wg_dask.graph.storage import summary

    for name, value in summary(_location(folder, options)).items():
        click.echo(f"{name + ':':19}{value}")


@command_line.command()
@click.option("--edges", type=click.IntRange(100, 10**9), default=2_000_000, show_default=True)
@runs_on_dask
def demo(edges: int) -> None:
    """Make a graph with planted communities, and run the package on it."""
    from wg_dask.demo import run

    run(edges, click.echo)


def main() -> None:
    """Run the command. Whatever the user can put right is one line on standard error."""
    # A batch system's SIGTERM unwinds like Ctrl-C, which removes unfinished output.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Most of a short job is importing, which makes many objects and no garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        sys.exit(command_line(prog_name="wg-dask", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except (click.ClickException, WgError, OSError, MemoryError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"wg-dask: {' '.join(message.splitlines()) or type(error).__name__}", err=True)
        sys.exit(getattr(error, "exit_code", 1))
