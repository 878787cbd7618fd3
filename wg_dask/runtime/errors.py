"""The package's exceptions. Each derives from the matching built-in and carries a stable ``code``."""


class WgError(Exception):
    """Base of every error that this package raises on purpose."""

    code = "error"

    def __str__(self) -> str:
        # KeyError would show the message in quotes, and OSError would parse it.
        return str(self.args[0]) if self.args else self.code


class ArgumentError(WgError, ValueError):
    """An argument has a value that the call cannot use."""

    code = "bad-argument"


class DTypeError(WgError, TypeError):
    """An argument or a column has a type that the call cannot use."""

    code = "bad-type"


class DataError(WgError, ValueError):
    """The rows themselves are wrong: a null id, a repeated vertex, a negative weight."""

    code = "bad-data"


class NotFoundError(WgError, KeyError):
    """A column, a property or a vertex does not exist."""

    code = "not-found"


class MissingFileError(WgError, FileNotFoundError):
    """A path or a pattern matches no file."""

    code = "missing-file"


class FileFormatError(WgError, ValueError):
    """A file is malformed, cut short or ambiguous, or changed while it was being read."""

    code = "bad-file"


class LimitError(WgError, ValueError):
    """The input is past a stated limit."""

    code = "limit"


class ConvergenceError(WgError, RuntimeError):
    """An iterative algorithm used up its iterations."""

    code = "no-convergence"


class OperatorError(WgError, RuntimeError):
    """An operator does not keep to what it declares: its outputs, its memory, or one answer for any tiles."""

    code = "bad-operator"


class ResourceError(WgError, RuntimeError):
    """The device or the workers that the call needs are not there."""

    code = "no-resource"


class MissingPackageError(WgError, ImportError):
    """An optional package that the call needs is not installed."""

    code = "missing-package"


class BudgetError(WgError, MemoryError):
    """A step cannot be cut small enough for the memory budget."""

    code = "over-budget"


class DiskError(WgError, OSError):
    """A write failed, as it does on a full disk."""

    code = "write-failed"


class PositionError(WgError, IndexError):
    """A position or a row is out of range."""

    code = "out-of-range"


class ClosedError(WgError, ValueError):
    """The object has been closed."""

    code = "closed"


class StaleError(WgError, RuntimeError):
    """A table was written to after a read of it was planned."""

    code = "stale-read"


class LostError(WgError, RuntimeError):
    """Data that only one worker held is gone."""

    code = "lost-shard"


class RankError(WgError, RuntimeError):
    """Another rank of the group has failed, or has gone."""

    code = "rank-failed"
