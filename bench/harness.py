"""Runs programs on loopback or on two test hosts, and collects a table of results."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
STEP_LIMIT_S = 150
OPS = ("write", "read")

Result = dict[str, Any]
Command = Sequence[str | Path]
Case = Callable[[Namespace], None]


def environment(settings: Mapping[str, str]) -> dict[str, str]:
    """In which `python -m bench.SUITE.PROGRAM` works from any directory."""
    env = {**os.environ, **settings}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(ROOT)]))
    return env


def output_of(command: Command, env: Mapping[str, str] | None = None) -> str:
    return subprocess.run(
        command,
        env=environment(env or {}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=STEP_LIMIT_S,
    ).stdout


def gpu_name() -> str:
    """Empty without one. This process must not start CUDA, since it forks NCCL's ranks."""
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
    return "" if answer.returncode else answer.stdout.partition("\n")[0]


@contextmanager
def running(command: Command, env: Mapping[str, str]) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        command, env=environment(env), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def first_line(process: subprocess.Popen[str]) -> str:
    line: str = process.stdout.readline() if process.stdout else ""
    if not line:
        raise RuntimeError(f"{process.args!r} ended before it was ready")
    return line


def last_words(process: subprocess.Popen[str]) -> str:
    """Ends its input and reads the rest. communicate() would lose what first_line() read ahead."""
    assert process.stdin and process.stdout
    process.stdin.close()
    output: str = process.stdout.read()
    process.wait(STEP_LIMIT_S)
    return output


@dataclass
class Network:
    """Loopback, or with a name the two hosts of tools/rails."""

    build: Path
    name: str = ""
    server: list[str] = field(default_factory=list)
    env: Mapping[str, str] = field(default_factory=dict)  # for Plait at both ends

    def on(self, host: str, *command: str | Path) -> Command:
        return ["ip", "netns", "exec", f"{self.name}-{host}", *command] if self.name else command

    @property
    def peer_env(self) -> dict[str, str]:
        return {"PEER_NETNS": f"/run/netns/{self.name}-b"} if self.name else {}

    def control(self, verb: str, *arguments: str) -> None:
        output_of([ROOT / "tools/rails", verb, self.name, *arguments])

    def counted_bytes(self) -> int:
        """What the near host's interfaces have received and sent."""
        rows = output_of(self.on("a", "cat", "/proc/net/dev")).splitlines()[2:]
        counts = [row.partition(":")[2].split() for row in rows]
        return sum(int(row[0]) + int(row[8]) for row in counts)

    def bench(self, flags: str, env: Mapping[str, str] | None = None) -> Result:
        command = self.on("a", self.build / "bin/plait", "bench", *self.server, "--json")
        env = {**self.env, **(env or {})}
        before = self.counted_bytes()
        result: Result = json.loads(output_of([*command, *flags.split()], env))
        if not result["verified"]:
            raise RuntimeError(f"wrong bytes: {flags}")
        may_share = environment(env).get("PLAIT_SAME_HOST") != "off"
        crossed = self.counted_bytes() - before >= (result.get("wire_bytes") or result["bytes"])
        if not (crossed or may_share or result["backend"] == "ucx"):
            raise RuntimeError(f"the interfaces did not count the payload: {flags}")
        return result

    def rate(self, flags: str, env: Mapping[str, str] | None = None) -> float:
        return float(self.bench(flags, env)["gbytes_per_s"])

    def scene_command(self, scene: str, op: str) -> Command:
        return self.on("a", self.build / "bench/plait-scenes", scene, op)

    def scene(self, scene: str, op: str = "write", on_loopback: bool = False) -> Result:
        env = {**self.env} if on_loopback else {**self.env, **self.peer_env}
        result: Result = json.loads(output_of(self.scene_command(scene, op), env))
        return result


@contextmanager
def two_hosts(build: Path, *rates: str, kind: str = "up") -> Iterator[Network]:
    """Joined by one rail for each rate, on a network of tools/rails. Its options may come first."""
    network = Network(build, f"plait-bench-{os.getpid()}")
    network.control(kind, *rates)
    try:
        # NCCL and UCX pass over a new NIC until the kernel notices its carrier, within a second.
        for host in "ab":
            listing = network.on(host, "ip", "-brief", "link", "show", "type", "veth")
            while any(" UP " not in nic for nic in output_of(listing).splitlines()):
                time.sleep(0.1)
        yield network
    finally:
        network.control("down")


@contextmanager
def serving(network: Network, port: int = 8888) -> Iterator[Network]:
    """With `plait serve` on the far host."""
    flags = ["--open", "--quiet", "--port", str(port)]
    serve = network.on("b", network.build / "bin/plait", "serve", *flags)
    with running(serve, network.env) as server:
        first_line(server)
        yield replace(network, server=[f"10.77.1.2:{port}"])


@contextmanager
def rails(build: Path, *rates: str, env: Mapping[str, str] | None = None) -> Iterator[Network]:
    """Two hosts, with `plait serve` on the far one. `env` is the server's alone."""
    with two_hosts(build, *rates) as network, serving(replace(network, env=env or {})) as served:
        yield replace(served, env={})


def middle(results: list[Result], key: str) -> float:
    return float(median(result[key] for result in results))


def figure(value: float) -> str:
    """Three digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def spread(results: list[Result], key: str, unit: str) -> str:
    """The median, then the least and the most if there are several."""
    values = [result[key] for result in results]
    center, least, most = map(figure, (median(values), min(values), max(values)))
    if len(values) == 1:
        return f"{center} {unit}"
    return f"{center} {unit} ({least} to {most})"


def report(case: str, measured: str, beside: str = "") -> None:
    """One row of a Markdown table."""
    print(f"| {case} | {measured} | {beside} |", flush=True)


def needs_gpu(case: Case) -> Case:
    """Lets the rest of its suite run on a machine without one."""

    @wraps(case)
    def run_or_say_why(options: Namespace) -> None:
        if gpu_name():
            case(options)
        else:
            report(case.__name__, "not run", "it needs a GPU")

    return run_or_say_why


def report_rate(case: str, rate: float, baseline: float, baseline_name: str) -> None:
    report(case, f"{rate:.3g} GB/s", f"{rate / baseline:.1%} of {baseline_name}")
