"""Repeat a sweep over a graph until it settles, without waiting on every one."""

import math
from collections.abc import Callable

from wg_dask.graph.state import GraphState
from wg_dask.graph.vertex_maps import read_total
from wg_dask.runtime.errors import ConvergenceError
from wg_dask.runtime.progress import progress
from wg_dask.runtime.schedule import start

MOST_UNWATCHED = 8


def iterate(
    g: GraphState, sweep: Callable[[GraphState], GraphState], label: str, tol: float, max_iter: int
) -> GraphState:
    """Apply ``sweep`` until the total ``change`` that it leaves is under ``tol``; with 0, ``max_iter`` times.

    Reading the change stalls the GPU or the cluster, so sweeps that cannot be the last, to judge by how
    fast it has been falling, go unwatched.
    """
    due, before = (1 if tol else MOST_UNWATCHED), (0, math.inf)
    with progress(label, max_iter, "sweep") as step:
        for done in range(1, max_iter + 1):
            g = sweep(g)
            start([g.tables[g.totals["change"].table]], "arranging edges" if done == 1 else None)
            if done < min(due, max_iter):
                step()
                continue
            change = read_total(g, "change")
            step(change=change)
            if change < tol:
                return g
            due, before = done + _unwatched(before, (done, change), tol), (done, change)
    if tol:
        raise ConvergenceError(
            f"{label} did not converge in max_iter={max_iter} sweeps: the last changed it by {before[1]:.3g}, "
            f"and tol is {tol:g}. Raise either"
        )
    return g


def _unwatched(before: tuple[int, float], now: tuple[int, float], tol: float) -> int:
    """Half the sweeps that would reach ``tol`` at the present rate."""
    if not tol:
        return MOST_UNWATCHED
    if not now[1] < before[1] < math.inf:
        return 1
    rate = math.log(now[1] / before[1]) / (now[0] - before[0])
    return max(1, min(MOST_UNWATCHED, int(math.log(tol / now[1]) / rate / 2)))
