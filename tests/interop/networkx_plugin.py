"""Loaded into NetworkX's own test suite, to make it reach our functions and to count that it did.

With no fallback, a test is given up at its first call of anything that the backend lacks, which is mostly a helper
that builds its graph. So those functions are left undispatched. Ours still have no fallback.
"""

import functools
import json
from collections import Counter
from pathlib import Path

from networkx.utils.backends import _registered_algorithms

from wg_dask.interop.networkx import backend
from wg_dask.interop.networkx_info import NOTES

passed, given_up, called = Counter(), {}, set()


def pytest_collection_finish():
    def noted(name, function, *arguments, **options):
        called.add(name)
        return function(*arguments, **options)

    for name, function in _registered_algorithms.items():
        if name in NOTES:
            setattr(backend, name, functools.partial(noted, name, getattr(backend, name)))
        else:
            function.__wrapped__._is_testing = False


def pytest_runtest_logreport(report):
    if hasattr(report, "wasxfail"):
        given_up[report.nodeid] = report.wasxfail
    elif report.when == "call" and report.passed:
        passed.update(called)
    if report.when == "teardown":
        called.clear()


def pytest_sessionfinish():
    Path("summary.json").write_text(json.dumps({"passed": passed, "given up": given_up}))
