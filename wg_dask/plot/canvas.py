"""What the plots share: their axes, and the way that they write users' text."""

from typing import Any

from wg_dask.runtime.errors import DTypeError, MissingPackageError

MOST_CHARACTERS = 20
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Options for any text that holds an id, a label or a column's name."""


def check_axes(ax: Any) -> None:
    """Raise before any work is done, unless there will be something to draw on."""
    try:
        from matplotlib.axes import Axes
    except ImportError:
        raise MissingPackageError("wg.plot needs Matplotlib: pip install matplotlib, or the extra 'notebook'") from None
    if not isinstance(ax, Axes | None):
        raise DTypeError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")


def axes(ax: Any, size: tuple[float, float]) -> Any:
    """The caller's, or those of a new figure of so many inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def say_empty(ax: Any, message: str) -> Any:
    ax.text(0.5, 0.5, message, transform=ax.transAxes, ha="center", va="center")
    ax.set(xticks=[], yticks=[])
    return ax


def short(value: object) -> str:
    """One line, cut in the middle, since long ids often differ only at their ends."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    half = MOST_CHARACTERS // 2
    return text if len(text) <= MOST_CHARACTERS else f"{text[: half - 1]}…{text[-half:]}"
