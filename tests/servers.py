"""Real servers on loopback, for the tests to start and stop."""

import socket
import subprocess
import time


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def start(command, **settings):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(list(map(str, command)), **quiet | settings)


def stop(*processes):
    for process in processes:
        process.kill()
        process.wait()


def has_journalled(folder):
    return any(journal.stat().st_size for journal in folder.glob(".*.pipeprep/*/journal"))
