"""Workers started by their own commands on loopback, so that a test can add or kill any of them."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from distributed import Client, LocalCluster

from tests.support import LOOPBACK

ROOT = Path(__file__).parents[2]
ISOLATE = ["unshare", "--user", "--map-root-user", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"]


def can_isolate():
    with contextlib.suppress(OSError):
        return subprocess.run([*ISOLATE, "true"], capture_output=True).returncode == 0
    return False


class Fleet:
    """On a GPU, all its workers share the one card. ``isolated`` ones see neither each other's processes nor files."""

    def __init__(self, device, workers, isolated=False):
        self.device, self.isolated, self.processes = device, isolated, {}
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.cluster = LocalCluster(n_workers=0, **LOOPBACK)
        self.observer = Client(self.cluster, set_as_default=False)
        self.add(workers)

    def add(self, count, wait=True):
        size = len(self.observer.nthreads()) + count
        for _ in range(count):
            name = f"worker-{len(self.processes)}"
            command = [sys.executable, "-m", "distributed.cli.dask_worker", "--no-nanny", "--memory-limit", "4GB"]
            if self.device == "gpu":
                command = [sys.executable, "-c", "from dask_cuda.cli import worker; worker()", "--no-dashboard"]
            command += [self.cluster.scheduler_address, "--host", "127.0.0.1", "--nthreads", "1", "--name", name]
            command += ["--local-directory", self.folder.name, "--dashboard-address", "127.0.0.1:0"]
            if self.isolated:
                command = [*ISOLATE, "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', self.folder.name, *command]
            path = os.pathsep.join([str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH", "")])
            self.processes[name] = subprocess.Popen(
                command, env={**os.environ, "PYTHONPATH": path}, stderr=subprocess.DEVNULL
            )
        if wait:
            self.observer.wait_for_workers(size, timeout=120)

    def names(self):
        """By address, in the order of the ranks."""
        workers = self.observer.scheduler_info(n_workers=-1)["workers"]
        return {address: workers[address]["name"] for address in sorted(workers)}

    def kill(self, name):
        if self.processes[name].poll() is None:
            parent = psutil.Process(self.processes[name].pid)
            for process in [parent, *parent.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            self.processes[name].wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for name in self.processes:
            self.kill(name)
        self.observer.close()
        self.cluster.close()
        self.folder.cleanup()
