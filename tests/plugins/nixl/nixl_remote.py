"""The test's end of nixl_node.py. NIXL reads its environment once, so it never runs in pytest."""

import os
import pickle
import select
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from nixl_node import PATIENCE_S

COMMAND = [sys.executable, "-c", "import nixl_node; nixl_node.serve()"]


class NixlError(Exception):
    """Its text starts with the name of the exception in the node."""


class Node:
    """Has the methods of a NIXL agent and of nixl_node.Helpers."""

    def __init__(self, name, command, env, log_file):
        self.name, self.log_file = name, log_file
        with log_file.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen(command, env=env, cwd=Path(__file__).parent, **pipes)

    def __getattr__(self, method):
        return partial(self.call, method)

    def call(self, method, *arguments, **keywords):
        pickle.dump((method, arguments, keywords), self.process.stdin)
        self.process.stdin.flush()
        answered, _, _ = select.select([self.process.stdout], [], [], 2 * PATIENCE_S)
        assert answered and self.process.stdout.peek(1), f"no answer to {method}\n{self.log}"
        succeeded, result = pickle.load(self.process.stdout)
        if not succeeded:
            raise NixlError(result)
        return result

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def exit(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_S) == 0, self.log

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def register(self, buffer):
        return self.register_memory([(*buffer.whole, "")], buffer.kind)

    def offer(self, data, memory="host", device=0):
        buffer = self.allocate(data, memory, device)
        self.register(buffer)
        return buffer

    def meet(self, peer):
        self.add_remote_agent(peer.get_agent_metadata())

    def prepare(self, op, local, peer, remote, notification=b"", kinds=("DRAM", "DRAM")):
        lists = map(self.get_xfer_descs, (local, remote), kinds)
        return self.initialize_xfer(op, *lists, peer.name, notification)

    def complete(self, handle, notification=b""):
        self.transfer(handle, notification)
        self.finish(handle)

    def await_notifications(self, sender, count):
        messages = []
        wait_until(
            lambda: (
                messages.extend(self.get_new_notifs().get(sender.name, []))
                or len(messages) >= count
            )
        )
        return messages


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
