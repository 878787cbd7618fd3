import contextlib

import pytest
from distributed import Client

from tests.cluster.fleet import Fleet, can_isolate


@pytest.fixture(scope="session")
def fleets():
    with contextlib.ExitStack() as stack:
        started = {}
        yield lambda *kind: started.get(kind) or started.setdefault(kind, stack.enter_context(Fleet(*kind)))


@pytest.fixture(params=["one host", "isolated"])
def fleet(request, device, fleets):
    isolated = request.param == "isolated"
    if isolated and (device == "gpu" or not can_isolate()):
        pytest.skip("it needs CPU workers in namespaces of their own")
    fleet = fleets(device, 2, isolated)
    with Client(fleet.cluster):
        yield fleet
