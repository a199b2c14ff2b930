"""Writes or opens a directory of sample metadata.

    stored_metadata.py write DIRECTORY     for a new release; never replace an old one's files
    stored_metadata.py open FILE [EXPORT]  prints what it holds, as JSON

Write on host b of tools/rails. Open on host a, since opening connects to the stored addresses.
"""

import base64
import json
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import plait

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/python"))

from etcd_cluster import Cluster  # noqa: E402

KEY = base64.b64encode(b"/nixl/agents//stored/metadata").decode()


@contextmanager
def running_etcd():
    """Gives the cluster, and the settings with which an agent seals its entry there."""
    with tempfile.TemporaryDirectory() as folder, Cluster(ROOT / ".deps/etcd/bin", folder) as etcd:
        etcd.wait_until_healthy()
        yield etcd, {"etcd": etcd.members[0].url, "secret": "made-up"}


def write_plaits(directory):
    with plait.Agent("stored", backends="tcp,ucx", bind="10.77.1.2:18888") as agent:
        hidden = agent.register(bytearray(512), "hidden", access="none")
        weights = agent.register(bytearray(8192), "wéights", access="read")
        agent.register(bytearray(4096), "kv", ucx=True)
        (directory / "agent.bin").write_bytes(agent.metadata())
        (directory / "agent-for-nixl.bin").write_bytes(agent.nixl_metadata())
        (directory / "region.bin").write_bytes(weights.export())
        with agent.grant([hidden, weights], access="write") as grant:
            (directory / "grant.bin").write_bytes(grant.export())


def write_entry(directory):
    with (
        running_etcd() as (etcd, sealed),
        plait.Agent("stored", bind="10.77.1.2:18888", **sealed) as agent,
    ):
        weights = agent.register(bytearray(8192), "wéights", access="read")
        agent.publish()
        [entry] = etcd.call("kv/range", {"key": KEY})["kvs"]
        weights.close()
    (directory / "etcd-sealed.bin").write_bytes(base64.b64decode(entry["value"]))


def write_nixls(directory):
    import numpy as np
    from nixl._api import nixl_agent

    agent, memory = nixl_agent("theirs"), np.zeros(4096, np.uint8)
    agent.register_memory([(memory.ctypes.data, memory.nbytes, 0, "")], "DRAM")
    (directory / "nixl-agent.bin").write_bytes(agent.get_agent_metadata())


def is_open_to_ucx(agent, region):
    """Posting refuses at once a region that came with no key of UCX's."""
    try:
        agent.read(agent.register(bytearray(8), ucx=True), region[0:8], backend="ucx")
    except plait.InvalidError:
        return False
    return True


def describe(metadata, export=None, **settings):
    with plait.Agent(backends="tcp,ucx", log="off", **settings) as agent:
        peer = agent.connect(metadata)
        regions = peer.import_regions(export) if export else peer.regions()
        return {
            "name": peer.name,
            "addresses": sorted({rail.remote_address for rail in peer.rails()}),
            "regions": [
                [region.name, region.nbytes, region.access, is_open_to_ucx(agent, region)]
                for region in regions
            ],
        }


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[2:]]
    if sys.argv[1] == "write":
        write_plaits(*paths)
        write_entry(*paths)
        write_nixls(*paths)
    elif paths[0].name == "etcd-sealed.bin":
        with running_etcd() as (etcd, sealed):
            value = base64.b64encode(paths[0].read_bytes()).decode()
            etcd.call("kv/put", {"key": KEY, "value": value})
            print(json.dumps(describe("name://stored", **sealed)))
    else:
        print(json.dumps(describe(*(path.read_bytes() for path in paths))))
