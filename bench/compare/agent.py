"""One end of a large WRITE through NIXL's or Mooncake's Python API.

    bench.compare.agent nixl|mooncake target|initiator SETUP

SETUP is a JSON object with the fields of Setup. The target prints a line for the initiator's input,
and the initiator then prints the median seconds. After a line of input, the target prints whether
its bytes are right. The target starts empty.
"""

from __future__ import annotations

import importlib
import json
import os
import select
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from bench.nixl.agent import Job, Pool, start_agent

ROUNDS = 3
Span = tuple[int, int, int]  # a local address, a remote one, and bytes


@dataclass
class Setup:
    gpu: bool
    size: int
    pieces: int  # consecutive ones, which a library may give to different threads or sockets
    address: str
    threads: int = 0
    protocol: str = "tcp"  # Mooncake's


class Nixl:
    """Both ends poll, which was faster than NIXL's progress thread."""

    def __init__(self, role: str, setup: Setup, job: Job, pool: Pool) -> None:
        if setup.threads:
            job.parameters = {"num_threads": str(setup.threads), "split_batch_size": "1"}
            job.progress_thread = True
        self.agent, self.kind = start_agent(role, job, pool), pool.kind
        self.contact = self.agent.get_agent_metadata().hex()
        self.polls = not job.progress_thread

    def serve(self) -> None:
        while not select.select([sys.stdin], [], [], 0 if self.polls else None)[0]:
            for _ in range(100):
                self.agent.get_new_notifs()

    def prepare(self, contact: str, spans: list[Span]) -> Callable[[], None]:
        peer = self.agent.add_remote_agent(bytes.fromhex(contact))
        local, remote = (
            self.agent.get_xfer_descs([(span[side], span[2], 0) for span in spans], self.kind)
            for side in (0, 1)
        )
        handle = self.agent.initialize_xfer("WRITE", local, remote, peer)

        def write() -> None:
            state = self.agent.transfer(handle)
            while state == "PROC":
                if not self.polls:
                    time.sleep(250e-6)
                state = self.agent.check_xfer_state(handle)
            if state != "DONE":
                raise RuntimeError(f"the WRITE ended as {state}")

        return write


class Mooncake:
    def __init__(self, _role: str, setup: Setup, _job: Job, pool: Pool) -> None:
        module = importlib.import_module("mooncake.engine")
        if setup.gpu and not module.SUPPORT_CUDA:
            raise RuntimeError("this build of Mooncake has no CUDA")
        self.engine = module.TransferEngine()
        # The two ends find each other with no metadata server.
        self.check(self.engine.initialize(setup.address, "P2PHANDSHAKE", setup.protocol, ""))
        self.check(self.engine.register_memory(pool.address, setup.size))
        self.contact = f"{setup.address}:{self.engine.get_rpc_port()}"

    @staticmethod
    def check(status: int) -> None:
        if status:
            raise RuntimeError(f"Mooncake returned {status}")

    def serve(self) -> None:
        select.select([sys.stdin], [], [])

    def prepare(self, contact: str, spans: list[Span]) -> Callable[[], None]:
        columns = [list(column) for column in zip(*spans, strict=True)]
        return lambda: self.check(self.engine.batch_transfer_sync_write(contact, *columns))


def seconds_of(write: Callable[[], None]) -> float:
    start = time.perf_counter()
    write()
    return time.perf_counter() - start


def run(library: str, role: str, setup: Setup, tell: Callable[[Any], None]) -> None:
    piece = setup.size // setup.pieces
    job = Job("UCX", {}, False, 0, setup.gpu, 1, setup.pieces, piece)
    pool = Pool(job)
    end = (Nixl if library == "nixl" else Mooncake)(role, setup, job, pool)
    if role == "target":
        pool.clear()
        tell({"contact": end.contact, "address": pool.address})
        end.serve()
        in_order = np.arange(setup.pieces)
        tell({"verified": pool.check_and_clear(in_order, in_order)})
        return
    target = json.loads(input())
    offsets = range(0, setup.size, piece)
    spans = [(pool.address + offset, target["address"] + offset, piece) for offset in offsets]
    write = end.prepare(target["contact"], spans)
    write()
    tell({"seconds": median(seconds_of(write) for _ in range(ROUNDS))})


def main() -> None:
    # The libraries log to standard output.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def tell(message: Any) -> None:
        print(json.dumps(message), file=results, flush=True)

    try:
        run(sys.argv[1], sys.argv[2], Setup(**json.loads(sys.argv[3])), tell)
    except Exception as error:
        tell({"error": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    main()
