"""A Ray cluster on the two hosts of tools/rails, which asks nothing of the outside. Needs root.

Ray has no switch for some of what it sends, so nodes start here and not by `ray start`:

- Its dashboard's process asks the clouds' metadata addresses, even with no dashboard and usage
  reports off, and then reports that they are off. That process is never started.
- It finds its own address by a route to a public name server. Each node is told its address, and
  with clusters "disabled", as on macOS, the processes that ignore that take loopback.
- It asks Google's metadata server about any TPUs that it finds, so it is told that there are none.
- It looks its host's name up, which is therefore one that /etc/hosts has.
"""

from __future__ import annotations

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ADDRESSES = {"a": "10.77.1.1", "b": "10.77.1.2"}
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_worker_prestart": "0",
}
OBJECT_STORE_BYTES = 1 << 30
STARTUP_LIMIT_S = 120


def confined(rails: str, *command: str | Path) -> list[str | Path]:
    """Runs a driver on host a. Killing it ends every process of Ray's, on both hosts."""
    alone = ["unshare", "--pid", "--kill-child", "--mount-proc", "--uts"]
    # The first process of a namespace inherits its orphans, and a shell reaps them.
    under_a_shell = ["sh", "-c", '"$@"; exit', "sh"]
    return ["ip", "netns", "exec", f"{rails}-a", *alone, *under_a_shell, *command]


def _check_confinement() -> None:
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    # The kernel writes an address with its first byte last: these are in 10.77.0.0/16.
    if not routes or not all(route.split()[1].endswith("4D0A") for route in routes):
        raise RuntimeError("Ray starts only on a host of tools/rails, which has no way out")


def _start_node(host: str, directory: str, head: str | None) -> object:
    _check_confinement()
    os.environ.update(QUIET)
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class NodeWithoutDashboard(Node):  # type: ignore[misc]
        def start_api_server(self, **_: object) -> None:
            pass

    parameters = RayParams(
        node_ip_address=ADDRESSES[host],
        gcs_address=head,
        num_cpus=8,
        resources={host: 100, "TPU": 0},
        object_store_memory=OBJECT_STORE_BYTES,
        temp_dir=directory,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
    )
    return NodeWithoutDashboard(parameters, head=head is None, spawn_reaper=False)


@contextmanager
def cluster(rails: str, directory: str) -> Iterator[None]:
    """Makes this process, started by `confined`, a driver. Hosts are the resources "a" and "b"."""
    if os.getppid() != 1:
        raise RuntimeError("start the driver with confined()")
    socket.sethostname("localhost")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    head = _start_node("a", directory, None).gcs_address  # type: ignore[attr-defined]
    import ray

    far = [sys.executable, "-m", __name__, directory, head]
    with subprocess.Popen(["ip", "netns", "exec", f"{rails}-b", *far]) as node:
        try:
            ray.init(
                head, _node_ip_address=ADDRESSES["a"], log_to_driver=False, logging_level="WARNING"
            )
            deadline = time.monotonic() + STARTUP_LIMIT_S
            while "b" not in ray.cluster_resources():
                if node.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the node on host b did not start")
                time.sleep(0.1)
            yield
        finally:
            node.kill()


def scratch() -> tempfile.TemporaryDirectory[str]:
    """For Ray's logs and sockets, whose paths must be short."""
    return tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)


if __name__ == "__main__":
    kept = _start_node("b", *sys.argv[1:3])
    while True:
        time.sleep(3600)
