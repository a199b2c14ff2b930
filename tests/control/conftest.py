"""Starts the demo programs, real NIXL agents and a real etcd, with all traffic on loopback."""

import importlib.util
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from demo_tools import Etcd, free_port


@pytest.fixture
def env(source_dir):
    library = source_dir / ".deps/ucx/lib/libucp.so.0"
    if not library.exists():
        pytest.skip("needs UCX, from tools/setup peers")
    ours = {name: value for name, value in os.environ.items() if not name.startswith("NIXL_")}
    return {
        **ours,
        "PLAIT_UCX_LIBRARY": str(library),
        "PLAIT_BIND": "127.0.0.1:0",
        "UCX_TLS": "tcp",
        "UCX_NET_DEVICES": "lo",
    }


@pytest.fixture
def start(env):
    """Starts a process. Keywords are variables, but `stderr` is Popen's."""
    processes = []

    def start_process(*argv, stderr=subprocess.PIPE, **variables):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        argv = [str(word) for word in argv]
        processes.append(subprocess.Popen(argv, env={**env, **variables}, text=True, **pipes))
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def server(build_dir):
    return build_dir / "bin/nixl_demo_server"


@pytest.fixture
def client(build_dir):
    return build_dir / "bin/nixl_demo_client"


@pytest.fixture
def start_nixl(start):
    if not importlib.util.find_spec("nixl"):
        pytest.skip("needs the package nixl")
    script = Path(__file__).with_name("real_nixl.py")
    # gRPC would send even loopback traffic to a proxy.
    direct = {"no_grpc_proxy": "127.0.0.1", "no_proxy": "127.0.0.1"}
    return lambda *argv, **variables: start(
        sys.executable, script, *argv, stderr=None, **direct, **variables
    )


@pytest.fixture(scope="session")
def etcd(source_dir, build_dir, tmp_path_factory):
    program = source_dir / ".deps/etcd/bin/etcd"
    if not (program.exists() and (build_dir / "lib/libplait_etcd.so").exists()):
        pytest.skip("needs the etcd module, and etcd from tools/setup peers")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    argv = [
        *(program, "--data-dir", tmp_path_factory.mktemp("etcd"), "--listen-client-urls", url),
        *("--advertise-client-urls", url, "--listen-peer-urls", f"http://127.0.0.1:{free_port()}"),
        *("--heartbeat-interval=20", "--election-timeout=100"),
    ]
    with subprocess.Popen(argv, env={}, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.01)
            yield Etcd(url)
        finally:
            process.kill()
