import contextlib
import uuid
from collections import Counter

import dask
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

from tests.support import LOOPBACK
from wg_dask.operators.check import check_table
from wg_dask.ops.operator import Planned
from wg_kernels.compiler.kernel import Kernel
from wg_kernels.compiler.source import module_text
from wg_kernels.targets import get_target, has_gpu

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
# A scheduler in this process would keep its last messages, and their tables would count in later tests' peaks.
dask.config.set({"distributed.admin.low-level-log-length": 0})


def pytest_addoption(parser):
    parser.addoption("--device", action="append", choices=["cpu", "gpu"], help="by default, each one that is here")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        devices = metafunc.config.getoption("device") or ["cpu", *["gpu"] * has_gpu()]
        metafunc.parametrize("device", devices, indirect=True)


@pytest.fixture
def device(request):
    with dask.config.set({"wg-dask.device": request.param}):
        yield request.param


@pytest.fixture
def target(device):
    return get_target(device, 3)


@pytest.fixture(params=[1, 3, 8], ids=lambda count: f"{count}-parts")
def npartitions(request):
    return request.param


@pytest.fixture
def budget(device):
    """Limit the memory of the tier that the device computes in."""
    name = "wg-dask.device-memory" if device == "gpu" else "wg-dask.host-memory"
    return lambda size: dask.config.set({name: size})


@pytest.fixture
def launches(monkeypatch):
    """How often each kernel is launched, and under ``work`` the elements that all of them were given."""
    seen, launch = Counter(), Kernel.__call__

    def counted(kernel, target, count, *arguments, **options):
        seen.update({kernel.function.__name__: 1, "work": max(count, options.get("work", 0))})
        launch(kernel, target, count, *arguments, **options)

    monkeypatch.setattr(Kernel, "__call__", counted)
    return seen


@pytest.fixture
def nothing_runs(monkeypatch):
    @contextlib.contextmanager
    def guard():
        with monkeypatch.context() as patch:
            patch.setattr(Planned, "__call__", lambda task, *inputs: pytest.fail(f"{task.operator.name} ran"))
            yield

    return guard


@pytest.fixture(autouse=True, scope="session")
def also_compile_for_the_gpu():
    """With no GPU here, every kernel that the tests run on the CPU must still compile for sm_90."""
    try:
        from wg_kernels.targets import cuda_compiler
    except ImportError:
        cuda_compiler = None
    compiled, build = set(), Kernel.build

    def build_both(kernel, target, parameters):
        text = module_text(kernel.function, kernel.filling, cuda_compiler.DIALECT)
        if kernel.function.__module__ != "wg_kernels.rows.files":
            assert cuda_compiler.machine_code(kernel.function.__name__, text, parameters, "90").startswith(b"\x7fELF")
        compiled.add(kernel.function)
        return build(kernel, target, parameters)

    with pytest.MonkeyPatch.context() as patch:
        if cuda_compiler and not has_gpu():
            patch.setattr(Kernel, "build", build_both)
        yield compiled


@pytest.fixture(autouse=True, scope="session")
def hold_operators_to_their_specs():
    run = Planned._run

    def checked(task, tier, inputs):
        check_table(task, result := run(task, tier, inputs))
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Planned, "_run", checked)
        yield


class Clusters(contextlib.ExitStack):
    """Each kind is started once, and kept for later tests."""

    def __init__(self):
        super().__init__()
        self.started = {}

    def get(self, kind, start):
        if kind not in self.started:
            self.started[kind] = self.enter_context(start())
            self.callback(self.started.pop, kind)
        return self.started[kind]


@pytest.fixture(scope="session")
def clusters():
    with Clusters() as running:
        yield running


@pytest.fixture
def no_cluster(clusters):
    """For tests that trace allocations: an idle scheduler's thread makes 300 kB of its own."""
    clusters.close()


@pytest.fixture
def two_workers(clusters):
    return clusters.get("cpu", lambda: LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK))


@pytest.fixture
def cluster(request, device, clusters):
    if device == "cpu":
        return request.getfixturevalue("two_workers")
    return clusters.get("gpu", lambda: pytest.importorskip("dask_cuda").LocalCUDACluster(**LOOPBACK))


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture
def s3():
    """A bucket in an S3 mock on loopback: its URL, and the options that reach it."""
    s3fs, server = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    mock = server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    mock.start()
    endpoint = "http://{}:{}".format(*mock.get_host_and_port())
    options = {"key": "test", "secret": "test", "endpoint_url": endpoint, "client_kwargs": {"region_name": "eu-west-1"}}
    bucket = f"graphs-{uuid.uuid4().hex}"
    s3fs.S3FileSystem(**options).mkdir(bucket)
    yield f"s3://{bucket}", options
    mock.stop()
