"""A real NIXL agent as either side of the demo: `real_nixl.py server|client PORT`.

With NIXL_ETCD_ENDPOINTS set it uses etcd and ignores the port. It prints a line for each step.
"""

import os
import sys
import time

import numpy as np
from nixl._api import nixl_agent, nixl_agent_config

SIZE = 1 << 20
PATTERN = (ord("A") + np.arange(SIZE) % 26).astype(np.uint8)


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


def say(*words):
    print("step:", *words, flush=True)


def start(name, **config):
    return nixl_agent(name, nixl_agent_config(backends=["UCX"], **config))


def register(agent, buffer):
    agent.register_memory([(buffer.ctypes.data, SIZE, 0, "")], "DRAM")


def serve(port, etcd):
    """It offers its buffer only once it knows the client, which thus cannot leave unseen."""
    agent = start("real-server", enable_listen_thread=not etcd, listen_port=port)
    say("ready")
    if etcd:
        agent.send_local_metadata()
        agent.fetch_remote_metadata("nixl-demo-client")
    until(lambda: agent.check_remote_metadata("nixl-demo-client"))
    buffer = np.zeros(SIZE, np.uint8)
    register(agent, buffer)
    if etcd:
        agent.send_local_metadata()
    ((sender, messages),) = until(agent.get_new_notifs).items()
    say("notified by", sender, messages, "intact" if (buffer == PATTERN).all() else "damaged")
    until(lambda: not agent.check_remote_metadata(sender))
    say("forgot", sender)


def visit(port, etcd):
    where = () if etcd else ("127.0.0.1", port)
    agent = start("real-client", enable_listen_thread=not etcd, listen_port=0)
    register(agent, PATTERN)
    agent.fetch_remote_metadata("server-agent", *where)
    agent.send_local_metadata(*where)
    until(lambda: agent.check_remote_metadata("server-agent"))
    say("loaded")
    address = int(sys.stdin.readline(), 16)
    local = agent.get_xfer_descs([(PATTERN.ctypes.data, SIZE, 0)], "DRAM")
    remote = agent.get_xfer_descs([(address, SIZE, 0)], "DRAM")
    handle = agent.initialize_xfer("WRITE", local, remote, "server-agent", b"nixl-demo-complete")
    if agent.transfer(handle) != "DONE":
        until(lambda: agent.check_xfer_state(handle) == "DONE")
    agent.release_xfer_handle(handle)
    agent.invalidate_local_metadata(*where)
    until(lambda: not agent.check_remote_metadata("server-agent"))
    say("forgot server-agent")


if __name__ == "__main__":
    role = {"server": serve, "client": visit}[sys.argv[1]]
    role(int(sys.argv[2]), "NIXL_ETCD_ENDPOINTS" in os.environ)
    # The copy of libnl in NIXL's wheel can crash in its exit handler.
    os._exit(0)
