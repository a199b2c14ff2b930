"""Two agents in one process, and a way to run a function in an interpreter of its own."""

import functools
import inspect
import os
import subprocess
import sys
import time
from pathlib import Path

import plait

PATIENCE_S = 60


class Pair:
    def __init__(self, advertise=None, **settings):
        self.agent = plait.Agent("initiator", bind="127.0.0.1:0", **settings)
        self.target = plait.Agent("target", listen="127.0.0.1:0", advertise=advertise, **settings)
        self.peer = self.agent.connect(self.target.metadata())
        self.offered = []

    def offer(self, memory, **options):
        """Registers memory with the target, and returns it as the initiator sees it."""
        self.offered.append(self.target.register(memory, **options))
        (remote,) = self.peer.import_regions(self.offered[-1].export())
        return remote

    def bytes_of(self, pieces):
        """What a local list sends."""
        received = bytearray(pieces.nbytes)
        self.agent.write(pieces, self.offer(received)).wait(PATIENCE_S)
        return bytes(received)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.agent.close()
        self.target.close()


def is_invalidated(peer):
    try:
        peer.region("text")
    except plait.StaleError:
        return True
    return False


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def run_alone(function, env=None):
    """Passes if a fresh interpreter runs the function, and exits, with no complaint."""
    file = Path(inspect.getfile(function))
    module, path = file.stem, f"{os.environ['PYTHONPATH']}:{file.parent}"
    code = f"import {module}, inspect; kept = inspect.unwrap({module}.{function.__name__})()"
    command = [sys.executable, "-X", "dev", "-W", "ignore", "-c", code]
    env = {**(env or os.environ), "PYTHONPATH": path, "PLAIT_LOG": "error"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


def alone(test):
    """Runs a test in its own interpreter. What it returns stays alive until that exits."""

    @functools.wraps(test)
    def run():
        run_alone(test)

    return run
