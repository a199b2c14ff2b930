"""Where a comparison runs: four rails, loopback or shared memory, on the host or a GPU."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import Popen

from bench.harness import Command, Network, Result, output_of, rails, serving, two_hosts

RAILS = 4
RAIL_GBIT = 25
GIB = 1 << 30
SECOND_PORT = 8889


@dataclass
class Testbed:
    """Even loopback is that of a network namespace, since some peers listen on every address."""

    network: Network
    memory: str  # "host" or "cuda"
    size: int  # of one transfer
    shares_memory: bool = False  # the ends may leave TCP for whatever one host allows
    values: Path | None = None  # real ones, which compress

    @property
    def on_rails(self) -> bool:
        return bool(self.network.server)

    @property
    def on_gpu(self) -> bool:
        return self.memory == "cuda"

    @property
    def title(self) -> str:
        if self.on_rails:
            return f"Four {RAIL_GBIT}gbit rails"
        return "Same host" if self.shares_memory else "Loopback"

    @property
    def nics(self) -> list[str]:
        return [f"eth{i + 1}" for i in range(RAILS)] if self.on_rails else ["lo"]

    def addresses(self, host: str) -> list[str]:
        on_rails = [f"10.77.{i + 1}.{1 if host == 'a' else 2}" for i in range(RAILS)]
        return on_rails if self.on_rails else ["127.0.0.1"]

    def near(self, *command: str | Path) -> Command:
        return self.network.on("a", *command)

    def far(self, *command: str | Path) -> Command:
        return self.network.on("b" if self.on_rails else "a", *command)

    def bench(self, flags: str = "") -> Result:
        return self.network.bench(f"--mem {self.memory} --size {self.size} {flags}")

    def bench_with(self, settings: dict[str, str], flags: str) -> Result:
        """With these at both ends."""
        bed = replace(self, network=replace(self.network, env=settings))
        if not self.on_rails:
            return bed.bench(flags)
        with serving(bed.network, SECOND_PORT) as network:
            return replace(bed, network=network).bench(flags)

    def program(self, name: str, *arguments: object) -> Result:
        """Runs one of build/bench, which starts its own far end."""
        command = self.near(self.network.build / "bench" / name, self.memory, *map(str, arguments))
        env = self.network.peer_env if self.on_rails else {}
        result: Result = json.loads(output_of(command, env))
        return result

    def bare_pipeline(self, sockets: int, chunk: str, mode: str = "plain") -> Result:
        return self.program("bare-pipeline", mode, self.size, sockets, chunk, *self.addresses("b"))

    def sealed_pipeline(self, sockets: int) -> Result:
        return self.bare_pipeline(sockets, "512KiB", "sealed")


@contextmanager
def on_loopback(build: Path, memory: str, size: int = GIB) -> Iterator[Testbed]:
    with two_hosts(build) as network:
        yield Testbed(network, memory, size)


@contextmanager
def on_one_host(build: Path, memory: str, size: int = GIB) -> Iterator[Testbed]:
    with two_hosts(build) as network:
        yield Testbed(network, memory, size, shares_memory=True)


@contextmanager
def on_four_rails(build: Path, memory: str, size: int = GIB) -> Iterator[Testbed]:
    with rails(build, *[f"{RAIL_GBIT}gbit"] * RAILS) as network:
        yield Testbed(network, memory, size)


def wait_for_listener(server: Popen[str], port: int) -> None:
    """Looks it up, since these servers would take a trial connection for their one client."""
    give_up = time.monotonic() + 30
    while server.poll() is None and time.monotonic() < give_up:
        for line in Path(f"/proc/{server.pid}/net/tcp").read_text().splitlines():
            _, address, _, state, *_ = line.split()
            if address.endswith(f":{port:04X}") and state == "0A":
                return
        time.sleep(0.02)
    raise RuntimeError(f"nothing came to listen on port {port}")
