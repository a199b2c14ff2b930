"""Starts NIXL agents that have the backend PLAIT."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def nixl_env(plait_bin, tmp_path_factory):
    """The environment that docs/nixl.md sets up, with all traffic on loopback."""
    if not importlib.util.find_spec("nixl"):
        pytest.skip("needs the package nixl")
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
        "NIXL_PLUGIN_DIR": "",
        "OPENBLAS_NUM_THREADS": "1",  # or each node starts by spinning on every core
        "PLAIT_BIND": "127.0.0.1:0",
        "UCX_TLS": "tcp",
        "UCX_NET_DEVICES": "lo",
    }
    command = [plait_bin, "nixl-plugin-dir"]
    directory = subprocess.check_output(command, env=env, text=True, timeout=120).strip()
    return {**env, "NIXL_PLUGIN_DIR": directory}


@pytest.fixture
def start(nixl_env, tmp_path):
    """Makes a Node. `on` changes its command, and `config` goes to nixl_agent_config."""
    from nixl_remote import COMMAND, Node

    nodes = []

    def start_node(name, env=None, on=list, backends=("PLAIT",), **config):
        node = Node(name, on(COMMAND), {**nixl_env, **(env or {})}, tmp_path / f"{len(nodes)}.log")
        nodes.append(node)
        node.start(name, backends=list(backends), **config)
        return node

    yield start_node
    for node in nodes:
        with node.process:
            node.process.kill()
        print(f"--- {node.name!r}\n{node.log}")


@pytest.fixture
def simulated_gpu(simulated_gpu_env):
    return {"LD_LIBRARY_PATH": simulated_gpu_env["LD_LIBRARY_PATH"]}
