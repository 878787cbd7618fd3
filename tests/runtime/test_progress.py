import contextlib
import io
import os
import re
import subprocess
import sys
import threading

import dask
import numpy as np
import pytest
from distributed import Client, span
from jupyter_client.manager import run_kernel

import wg_dask as wg
from tests.support import run_python, skewed_edges
from wg_dask.runtime import progress

EDGES = skewed_edges(400, 3000, skew=2)
RATE = r"[\d.]+[kMG]? {}/s"
SWEEPS = rf"\d+ sweeps, {RATE.format('sweeps')}"
CALLS = {
    "build": (lambda g: wg.Graph.from_edges(EDGES, npartitions=2), f"sorting edges, .*{RATE.format('tasks')}"),
    "pagerank": (wg.pagerank, f"{SWEEPS}, residual .*, tol 1e-06"),
    "katz": (wg.katz, f"{SWEEPS}, residual"),
    "hits": (wg.hits, f"{SWEEPS}, residual"),
    "louvain": (lambda g: wg.louvain(g, tol=1, max_level=1), f"moving, {SWEEPS}, gain 0.*, vertices {{vertices}}"),
    "label-propagation": (wg.label_propagation, rf"1/10 rounds, {RATE.format('rounds')}, .* left, changed \d+"),
    "bfs": (lambda g: wg.bfs(g, EDGES["src"][0]), f"spreading, 1 rounds, {RATE.format('rounds')}"),
    "node2vec": (lambda g: wg.node2vec(g, 8, walks=1, length=4), f"training, .*{RATE.format('batches')}, .* left"),
}
SCRIPT = """
import wg_dask as wg
from wg_dask.runtime import progress

progress.QUIET_SECONDS = progress.REDRAW_SECONDS = 0
ranks = wg.pagerank(wg.Graph.from_edges({"src": [1, 2, 3], "dst": [0, 0, 0]}))
"""


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if text.strip():
            self.written.set()
        return super().write(text)


@pytest.fixture
def watching(monkeypatch):
    """A context in which standard error is a terminal, and every step is drawn."""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    return lambda: contextlib.redirect_stderr(Terminal())


@pytest.fixture(params=["alone", "cluster"])
def anywhere(request):
    is_alone = request.param == "alone"
    with (
        dask.config.set({"wg-dask.device": "cpu"}),
        contextlib.nullcontext() if is_alone else Client(request.getfixturevalue("two_workers")),
    ):
        yield request.param


@pytest.mark.parametrize("name", CALLS)
def test_a_call_shows_its_rate_on_one_line_and_clears_it(name, anywhere, watching):
    (call, expected), g = CALLS[name], wg.Graph.from_edges(EDGES, weight="weight")
    with watching() as terminal:
        call(g)
    lines = terminal.getvalue().split("\r")
    assert any(re.match(rf"{name}: \d\d:\d\d, .*{expected.format(vertices=g.num_vertices)}", line) for line in lines)
    assert "\n" not in terminal.getvalue()
    assert lines[-1] == "" and lines[-2].isspace()


def test_saves_count_what_they_write(anywhere, watching, tmp_path):
    g, table = wg.Graph.from_edges(EDGES, npartitions=2), wg.Embedding((1000, 4))
    with watching() as terminal:
        g.save(tmp_path / "graph")
        table.save(tmp_path / "table")
    assert re.search(r"save: .*writing, 3/3 tasks", terminal.getvalue())
    assert anywhere == "cluster" or "1,000/1,000 rows" in terminal.getvalue()


def test_a_step_that_never_reports_is_shown_all_the_same(watching):
    with watching() as terminal, progress.progress("outer"), progress.progress("inner"):
        assert terminal.written.wait(60)
    assert terminal.getvalue().split()[0] == "outer:"


def test_short_work_shows_nothing(watching, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)
    with watching() as terminal:
        wg.pagerank(wg.Graph.from_edges(EDGES))
    assert terminal.getvalue() == ""


def test_an_error_clears_the_line_and_ends_its_phase(watching):
    g = wg.Graph.from_edges(EDGES)
    with watching() as terminal, pytest.raises(wg.WgError, match="did not converge"):
        wg.pagerank(g, max_iter=2)
    assert terminal.getvalue().split("\r")[-2].isspace()
    with watching() as terminal:
        wg.katz(g)
    assert "katz: " in terminal.getvalue() and "pagerank" not in terminal.getvalue()


def test_the_setting_silences_a_terminal_and_is_checked(watching):
    with dask.config.set({"wg-dask.progress": False}), watching() as terminal:
        wg.Graph.from_edges(EDGES)
    assert terminal.getvalue() == ""
    with dask.config.set({"wg-dask.progress": "off"}), pytest.raises(ValueError, match="'auto', True or False"):
        wg.Graph.from_edges(EDGES)


def test_a_real_terminal_gets_progress_and_a_pipe_does_not():
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    shown = b""
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stderr=theirs), os.fdopen(ours, "rb", 0) as terminal:
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert re.search(f"pagerank: .*{SWEEPS}, residual", shown.decode())
    piped = run_python("-c", f"import ipykernel\n{SCRIPT}")
    assert (piped.returncode, piped.stdout, piped.stderr) == (0, "", "")


def test_a_kernel_shows_progress_only_to_a_front_end_that_takes_input():
    def outputs(allow_stdin):
        messages = []
        reply = kernel.execute_interactive(SCRIPT, allow_stdin=allow_stdin, output_hook=messages.append)
        assert reply["content"]["status"] == "ok"
        return [m["content"] for m in messages if m["msg_type"] not in ("status", "execute_input")]

    with run_kernel() as kernel:
        assert outputs(allow_stdin=False) == []
        lines = [content["data"]["text/plain"] for content in outputs(allow_stdin=True)]
    assert any(re.match(f"pagerank: .*{SWEEPS}, residual", line) for line in lines)
    assert lines[-1] == ""


@pytest.mark.filterwarnings("ignore:Dask annotations .*nightly")
def test_the_scheduler_knows_each_call_by_name(two_workers):
    with Client(two_workers), dask.config.set({"wg-dask.device": "cpu"}), span("nightly") as nightly:
        g = wg.Graph.from_edges(EDGES, npartitions=2)
        # The first result is still held while the second algorithm runs the same operators.
        results = wg.pagerank(g), wg.katz(g)
        assert all(np.isfinite(result.compute().iloc[:, 1]).all() for result in results)
    calls = {child.name[-1]: child for child in two_workers.scheduler.extensions["spans"].spans[nightly].children}
    assert list(calls) == ["build", "pagerank", "katz"]
    assert {"finding ids", "sorting edges"} <= {child.name[-1] for child in calls["build"].children}
    for name, call in calls.items():
        prefixes = {group.prefix.name for group in call.traverse_groups()}
        assert prefixes and all(re.fullmatch(rf"{name}\.[a-z-]+", prefix) for prefix in prefixes)
        assert name == "build" or f"{name}.map-vertices" in prefixes
