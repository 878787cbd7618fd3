import pytest
from distributed import Client

from tests.cluster.fleet import Fleet, can_isolate


@pytest.fixture
def fleets(clusters):
    return lambda *kind: clusters.get(kind, lambda: Fleet(*kind))


@pytest.fixture(params=["one host", "isolated"])
def fleet(request, device, fleets):
    isolated = request.param == "isolated"
    if isolated and (device == "gpu" or not can_isolate()):
        pytest.skip("it needs CPU workers in namespaces of their own")
    fleet = fleets(device, 2, isolated)
    with Client(fleet.cluster):
        yield fleet
