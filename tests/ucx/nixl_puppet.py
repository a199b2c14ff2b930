"""A real NIXL agent in a process of its own, with its own UCX. It takes pickled calls of its
methods on standard input and answers on the descriptor named by its argument."""

import os
import pickle
import sys
import time

import numpy as np
from nixl._api import nixl_agent, nixl_agent_config

PATIENCE_S = 40


def eventually(attempt):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := attempt()):
        assert time.monotonic() < deadline, "NIXL waited in vain"
        time.sleep(0.001)
    return result


class Puppet:
    def start(self, name):
        self.agent = nixl_agent(name, nixl_agent_config(backends=["UCX"]))
        self.buffers = []

    def register(self, contents):
        """Returns the region's partial metadata."""
        self.buffers.append(np.frombuffer(bytearray(contents), np.uint8))
        region = (self.buffers[-1].ctypes.data, len(contents), 0, "")
        return self.agent.get_partial_agent_metadata(self.agent.register_memory([region], "DRAM"))

    def contents(self, index):
        return self.buffers[index].tobytes()

    def metadata(self):
        return self.agent.get_agent_metadata()

    def load(self, metadata):
        return self.agent.add_remote_agent(metadata)

    def transfer(self, operation, peer, pieces, notification):
        """`pieces` are (offset in the first buffer, remote address, length)."""
        base = self.buffers[0].ctypes.data
        local = self.agent.get_xfer_descs([(base + at, n, 0) for at, _, n in pieces], "DRAM")
        remote = self.agent.get_xfer_descs([(at, n, 0) for _, at, n in pieces], "DRAM")
        handle = self.agent.initialize_xfer(operation, local, remote, peer, notification)
        self.agent.transfer(handle)
        eventually(lambda: self.agent.check_xfer_state(handle) == "DONE")
        handle.release()

    def notify(self, peer, message):
        self.agent.send_notif(peer, message)

    def notifications(self):
        return eventually(self.agent.get_new_notifs)


def main():
    puppet = Puppet()
    with os.fdopen(int(sys.argv[1]), "wb") as answers:
        while sys.stdin.buffer.peek():
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = getattr(puppet, method)(*arguments)
            except Exception as error:
                answer = RuntimeError(repr(error))
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    main()
