"""Report the store's use of memory."""

from wg_dask.runtime.config import current_client
from wg_dask.runtime.store import store

Stats = dict[str, dict[str, int]]


def _here(reset: bool) -> Stats:
    return store.stats(reset)


def memory_stats(reset: bool = False) -> Stats:
    """Each tier's current and peak bytes, and the bytes moved between tiers.

    On a cluster, ``current`` and ``peak`` are those of the fullest worker, since budgets are per worker,
    and ``moved`` is the sum over all.

    Parameters
    ----------
    reset
        Start the peaks and the moved counts afresh after reading them.

    Examples
    --------
    >>> import wg_dask as wg
    >>> sorted(wg.memory_stats())
    ['device', 'disk', 'host', 'moved']
    """
    client = current_client()
    reports = list(client.run(_here, reset).values()) if client else []
    reports = reports or [_here(reset)]
    return {
        group: {name: (sum if group == "moved" else max)(r[group][name] for r in reports) for name in figures}
        for group, figures in reports[0].items()
    }
