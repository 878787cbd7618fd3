"""The command's entry point."""

import atexit
import gc
import signal
import sys

import click

from wg_dask.cli import algorithms, graphs, sampling
from wg_dask.runtime.errors import WgError


@click.group(
    commands=[*algorithms.COMMANDS, *graphs.COMMANDS, *sampling.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="wg-dask")
def command_line() -> None:
    """Graph analytics on a GPU, a CPU or a Dask cluster.

    EDGES is an edge file (Parquet, CSV, SNAP, KONECT, Matrix Market, Graphalytics), a folder, a quoted
    pattern or a URL of such files, or a graph saved by `build`.
    """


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
