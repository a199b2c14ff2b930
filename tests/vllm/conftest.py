"""Real vLLM servers on two hosts. Starting them is most of the cost, so the tests share them."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
import tiny_llama
from faults.rails import Rails, why_no_namespaces

sys.path.append(str(Path(__file__).resolve().parents[2]))

from bench.vllm.server import Server

RATE = "200mbit"
FLAGS = [
    "--dtype=float32",
    "--block-size=128",
    "--kv-cache-memory-bytes=100000000",
    '--weight-transfer-config={"backend": "plait"}',
]
CONNECTORS = {"pull": "NixlConnector", "push": "NixlPushConnector"}
# The others fork their processes, which is quicker, and reload their weights in place.
NEIGHBOUR_ENV = {
    "pull": {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"},
    "push": {"VLLM_RELOAD_MODE": "layerwise"},
}
PREFILL_RANKS = {"pull": 2, "push": 1}


@dataclass
class Site:
    pulls: bool
    rails: Rails
    prefill: Server  # on host a
    decode: Server  # on host b, with two ranks
    neighbour: Server  # another decode, on prefill's host


@pytest.fixture(scope="session", params=list(CONNECTORS))
def site(request, build_dir, tmp_path_factory):
    if reason := why_no_namespaces():
        pytest.skip(reason)
    model = tiny_llama.save(tmp_path_factory.mktemp("model"))
    with Rails() as rails, ExitStack() as running:
        rails.up(*[RATE] * 4)

        def serve(host, role, ranks, **env):
            transfer = {
                "kv_connector": CONNECTORS[request.param],
                "kv_role": role,
                "kv_connector_extra_config": {"backends": ["PLAIT"]},
            }
            env["VLLM_SERVER_DEV_MODE"] = "1"
            place = (f"{rails.name}-{host}", rails.address(host))
            server = Server(build_dir, *place, model, transfer, FLAGS, env, ranks)
            running.callback(server.kill)
            return server

        servers = [
            serve("a", "kv_producer", PREFILL_RANKS[request.param]),
            serve("b", "kv_consumer", 2),
            serve("a", "kv_consumer", 1, **NEIGHBOUR_ENV[request.param]),
        ]
        yield Site(request.param == "pull", rails, *(server.ready() for server in servers))
