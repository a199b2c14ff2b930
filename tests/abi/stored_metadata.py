"""Writes or opens a directory of sample metadata.

    stored_metadata.py write DIRECTORY     for a new format; never replace an old one's files
    stored_metadata.py open FILE [EXPORT]  prints what it holds, as JSON

Write on host b of tools/rails. Open on host a, since opening connects to the stored addresses.
"""

import json
import sys
from pathlib import Path

import plait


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


def describe(metadata, export=None):
    with plait.Agent(backends="tcp,ucx", log="off") as agent:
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
        write_nixls(*paths)
    else:
        print(json.dumps(describe(*(path.read_bytes() for path in paths))))
