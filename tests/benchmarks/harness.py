"""Workloads, a timer and a table of results, for the benchmarks beside this file."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np


def rmat(xp, scale, edges=None, seed=0):
    """Graph500's R-MAT edges, by default 16 for each id, with the ids shuffled."""
    rng, count = xp.random.default_rng(seed), edges or 16 << scale
    src, dst = xp.zeros(count, np.int32), xp.zeros(count, np.int32)
    for _ in range(scale):
        draw = rng.random(count, dtype=np.float32)
        src = 2 * src + (draw >= 0.76)
        dst = 2 * dst + (((draw >= 0.57) & (draw < 0.76)) | (draw >= 0.95))
    names = xp.argsort(xp.random.default_rng(scale).random(1 << scale)).astype(np.int32)
    return names[src], names[dst]


def timed(call, wait=lambda: None):
    """The seconds that a call takes, and its result."""
    wait()
    began = time.perf_counter()
    result = call()
    wait()
    return time.perf_counter() - began, result


def race(make_calls, check, repeats, wait=lambda: None, pause=0):
    """Each contestant's median and first time. Every round has fresh inputs, and its answers are checked.

    A ``pause`` before each call lets the threads of the one before stop spinning.
    """
    times = {}
    for round_ in range(repeats + 1):
        results = {}
        for name, call in make_calls(round_).items():
            time.sleep(pause)
            seconds, results[name] = timed(call, wait)
            times.setdefault(name, []).append(seconds)
        check(results)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}, times["ours"][0]


def peak_bytes():
    """This process's most resident memory, mapped files included."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def ms(seconds):
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


_columns = []


def show(cells):
    """Print a row of a Markdown table, under a new header if its columns are not the last row's."""
    if _columns != [*cells]:
        _columns[:] = cells
        print(f"\n| {' | '.join(cells)} |\n|{'---|' * len(cells)}")
    print(f"| {' | '.join(map(str, cells.values()))} |", flush=True)


@dataclass
class Report:
    missed: int = 0

    def row(self, work, peer, ours, theirs, floor=None, goal=None, note=""):
        ratio = theirs / ours
        verdict = (
            "BELOW FLOOR" if floor and ratio < floor else "goal" if goal and ratio >= goal else "floor" if floor else ""
        )
        self.missed += verdict == "BELOW FLOOR"
        figures = {"work": work, "ms": ms(ours), "peer": peer, "peer ms": ms(theirs), "ratio": f"{ratio:.2f}"}
        targets = f"{floor or '-'} / {goal or '-'}" if floor or goal else ""
        show(figures | {"floor / goal": targets, "reached": verdict, "note": note})


def same_sums(results):
    ours = results.pop("ours")
    for theirs in results.values():
        assert np.array_equal(ours.iloc[:, 0], theirs.iloc[:, 0])
        np.testing.assert_allclose(ours.iloc[:, 1], theirs.iloc[:, 1], rtol=2e-3, atol=1e-6)


def same_ranks(results):
    ours = results.pop("ours")
    for theirs in results.values():
        assert np.array_equal(ours["vertex"], theirs["vertex"])
        assert np.abs(ours["pagerank"].to_numpy(float) - theirs["pagerank"].to_numpy(float)).sum() < 1e-4
