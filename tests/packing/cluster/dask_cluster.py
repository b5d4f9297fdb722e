"""A real `dask scheduler` and `dask worker` processes, on loopback."""

import sys
from contextlib import contextmanager

from distributed import Client

from tests.servers import free_ports, start, stop, wait_until

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_cluster(**scheduler_settings):
    """Yields the scheduler's address, and a function that starts workers and returns them."""
    (port,) = free_ports(1)
    address = f"tcp://127.0.0.1:{port}"
    processes = [start([*DASK, "scheduler", "--port", port, *LOOPBACK], **scheduler_settings)]

    def add_workers(count, wrapper=(), **settings):
        command = [*wrapper, *DASK, "worker", address, "--nthreads", 1, "--no-nanny", *LOOPBACK]
        with Client(address, timeout=60) as client:
            before = set(client.nthreads())
            processes.extend(start(command, **settings) for _ in range(count))
            wait_until(lambda: len(set(client.nthreads()) - before) == count)
        return processes[-count:]

    try:
        yield address, add_workers
    finally:
        stop(*processes)
