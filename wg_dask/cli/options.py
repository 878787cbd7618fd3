"""The options that subcommands share, and what they stand for."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

import click

import wg_dask as wg
from wg_dask.runtime.errors import ArgumentError, ResourceError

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
UNWEIGHTED = click.option("--unweighted", is_flag=True, help="Ignore the weights.")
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


def remote_options(path: str, options: dict[str, Any]) -> Any:
    """``--storage-options`` is for URLs, and a command may name local files too."""
    return options["storage_options"] if "://" in path else None


def location(path: str, options: dict[str, Any]) -> Any:
    from wg_dask.runtime.files import Location

    return Location.of(path, remote_options(path, options))


def checked_output(output: str, inputs: list[str | None], options: dict[str, Any]) -> Any:
    from wg_dask.io.write import check_output

    check_output(file := location(output, options), [*inputs, options["vertices"]], options["storage_options"])
    return file


def load_graph(edges: str, options: dict[str, Any]) -> "wg.Graph":
    from wg_dask.ops.saved_folder import is_saved

    remote = remote_options(edges, options)
    if not is_saved(location(edges, options)):
        arguments: dict[str, Any] = {**options, "storage_options": remote}
        return wg.read_edges(edges, **arguments)
    if given := [name for name, value in options.items() if value not in (None, ()) and name != "storage_options"]:
        raise ArgumentError(f"{edges} is a saved graph, so the reader's option {given[0]} does not apply")
    return wg.Graph.open(edges, remote)
