"""Publishing weights: to many replicas, as deltas, past failures, and with many tensors.

The interpreter that runs these needs NumPy and PyTorch, and transformers to make the real steps.
"""

from __future__ import annotations

import json
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from subprocess import Popen

from bench.harness import Network, Result, first_line, needs_gpu, output_of, report, running
from bench.harness import two_hosts as rails
from bench.python.cases import package_env
from bench.weights.switch import Switch, switched_hosts

TRAINERS, REPLICAS = 2, 8
PORT, PORT_BYTES_PER_S = "200mbit", 25e6
STEPS = 3
LLAMA_BYTES, RAIL, RAIL_BYTES_PER_S = 16_060_522_496, "10gbit", 1.25e9
SETTLING_S = 1.0  # as a trainer's next step would leave, for work in the background


def order(processes: Sequence[Popen[str]], line: str) -> None:
    for process in processes:
        print(line, file=process.stdin, flush=True)


def obeyed(processes: Sequence[Popen[str]], line: str) -> list[str]:
    order(processes, line)
    return [first_line(process) for process in processes]


def real_steps(options: Namespace) -> Path:
    directory: Path = options.values / "steps"
    if not (directory / "shapes.json").exists():
        output_of([sys.executable, "-m", "bench.weights.real_steps", directory, str(STEPS)])
    return directory


def one_copy_s(options: Namespace) -> float:
    return (real_steps(options) / "0.bin").stat().st_size / PORT_BYTES_PER_S


@contextmanager
def fleet(options: Namespace, way: str) -> Iterator[tuple[Switch, list[Popen[str]]]]:
    hosts, env = TRAINERS + REPLICAS, package_env(options) | {"OMP_NUM_THREADS": "1"}
    program = [sys.executable, "-m", "bench.weights.relay", way, str(real_steps(options))]
    with switched_hosts(hosts, PORT) as switch, ExitStack() as stack:
        commands = [switch.on(host, *program, str(host), str(hosts)) for host in range(hosts)]
        processes: list[Popen[str]] = []
        for host, command in enumerate(commands):
            processes.append(stack.enter_context(running(command, env | {"PLAIT_LOG": "error"})))
            if way == "plait" and host == TRAINERS:  # so that this one reads from the trainer
                obeyed(processes, "ready 0")
        yield switch, processes


def move(processes: list[Popen[str]], step: int, fate: signal.Signals | None = None) -> float:
    """From the order to publish until the last replica that is still there holds the step."""
    obeyed(processes, f"prepare {step}")
    time.sleep(SETTLING_S)
    began = time.monotonic()
    order(processes, f"move {step}")
    if fate:
        time.sleep(3)
        processes = processes.copy()
        processes.pop(TRAINERS).send_signal(fate)
    ended = max(float(first_line(process)) for process in processes)
    obeyed(processes, f"check {step}")
    return ended - began


def relays(options: Namespace) -> None:
    copy_s, wholes, deltas, shares = one_copy_s(options), [], [], []
    for _ in range(options.rounds):
        with fleet(options, "plait") as (switch, processes):
            wholes.append(move(processes, 0))
            for step in range(1, STEPS + 1):
                replicas = range(TRAINERS, len(processes))
                before = [switch.received_bytes(host) for host in replicas]
                deltas.append(move(processes, step))
                most = max(switch.received_bytes(h) - before[h - TRAINERS] for h in replicas)
                shares.append(most / PORT_BYTES_PER_S / copy_s)
    whole_s, delta_s = median(wholes), median(deltas)
    case = f"SmolLM2, {TRAINERS} ranks to {REPLICAS} replicas on {PORT} ports"
    beside = f"{whole_s / copy_s:.2f} of one raw copy ({copy_s:.1f} s)"
    report(case, f"{whole_s:.2f} s ({min(wholes):.2f} to {max(wholes):.2f})", beside)
    measured = f"{delta_s:.2f} s ({min(deltas):.2f} to {max(deltas):.2f})"
    report(
        "The next version, after an AdamW step", measured, f"{whole_s / delta_s:.1f} times faster"
    )
    report(
        "What the busiest port received for it",
        f"{min(shares):.2%} to {max(shares):.2%}",
        "of the weights",
    )
    for name, fate in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
        times = []
        for _ in range(options.rounds):
            with fleet(options, "plait") as (_, processes):
                times.append(move(processes, 0, fate))
        beside = f"{median(times) - whole_s:+.2f} s; at worst {max(times) - whole_s:+.2f} s"
        report(f"The first version, with a relay {name} midway", f"{median(times):.2f} s", beside)


def gloo(options: Namespace) -> None:
    for way, name in (("broadcast", "gloo's broadcast"), ("chain", "a fixed chain over gloo")):
        with fleet(options, way) as (_, processes):
            seconds = move(processes, 0)
        beside = f"{seconds / one_copy_s(options):.2f} of one raw copy"
        report(f"SmolLM2 to {REPLICAS} replicas by {name}", f"{seconds:.2f} s", beside)


def simulated(options: Namespace) -> None:
    sys.path.insert(0, str(options.build / "python"))
    from bench.weights.simulation import World

    for replicas in (100, 1000):
        outcome = World(replicas, failing=replicas // 50).run()
        if outcome.incomplete:
            raise RuntimeError(f"{outcome.incomplete} replicas never had the version")
        megabytes = outcome.most_control_bytes / 1e6
        beside = (
            f"for any one, {outcome.most_links} links and {megabytes:.2f} MB of messages; "
            f"the publisher sent {outcome.publisher_copies:.1f} copies"
        )
        report(f"{replicas} simulated replicas, 2% failing", f"{outcome.copies:.2f} copies", beside)


def versions(options: Namespace, network: Network, model: str, device: str) -> list[Result]:
    """The first is whole, and the others change 1% of the values."""
    address = "10.77.1.1:8888" if network.name else "127.0.0.1:18888"
    program, results = [sys.executable, "-m", "bench.weights.pair"], []
    env = package_env(options) | {
        "OMP_NUM_THREADS": "1",
        "PLAIT_BIND": "" if network.name else "127.0.0.1:0",
    }
    with (
        running(network.on("a", *program, "trainer", model, device, address), env) as trainer,
        running(network.on("b", *program, "replica", model, device, address), env) as replica,
    ):

        def ask(process: Popen[str], line: str) -> Result:
            answer: Result = json.loads(obeyed([process], line)[0])
            return answer

        for version in range(1, 2 + 2 * options.rounds):
            ask(trainer, f"step {version}")
            before = ask(replica, "rest 0")
            if version > 1:
                time.sleep(SETTLING_S)
                order([replica], f"commit {version}")
            published = ask(trainer, f"publish {version}")
            if version == 1:
                subscribed = ask(replica, "subscribe 0")
                order([replica], "commit 1")
            result = json.loads(first_line(replica))
            result["publish_s"] = published["ended"] - published["began"]
            result["commit_s"] = result["ended"] - result["arrived"]
            result["total_s"] = result["ended"] - published["began"]
            if version == 1:
                result["load_s"] = result["ended"] - subscribed["began"]
                result["trainer_gpu_bytes"] = before["free"] - published["free"]
                result["replica_gpu_bytes"] = published["free"] - result["free"]
            results.append(result)
            ask(replica, f"check {version}")
    return results


def range_of(results: list[Result], key: str, scale: float = 1) -> str:
    values = [result[key] * scale for result in results]
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


@needs_gpu
def llama(options: Namespace) -> None:
    with rails(options.build, RAIL) as network:
        first, *rest = versions(options, network, "llama", "cuda")
    beside = f"a raw copy: {LLAMA_BYTES / RAIL_BYTES_PER_S:.1f} s"
    case = f"Llama-3-8B's shapes, GPU to GPU over {RAIL}, 1% changed: publish to committed"
    report(case, f"{range_of(rest, 'total_s')} s", beside)
    report("publish() holds the trainer", f"{range_of(rest, 'publish_s')} s")
    report("commit()", f"{range_of(rest, 'commit_s', 1000)} ms")
    report("On the wire", f"{range_of(rest, 'nbytes', 1e-6)} MB")
    beside = f"publish() {first['publish_s']:.2f} s before that; commit() {first['commit_s']:.2f} s"
    report("The first version, whole", f"{first['load_s']:.1f} s", beside)
    sizes = [first[f"{end}_gpu_bytes"] >> 20 for end in ("trainer", "replica")]
    report("Extra GPU memory: trainer, replica", f"{sizes[0]} and {sizes[1]} MiB")


def many_tensors(options: Namespace) -> None:
    for count in (12_500, 50_000, 200_000):
        first, *rest = versions(options, Network(options.build), str(count), "cpu")
        beside = f"the first, with planning: {first['total_s']:.2f} s"
        case = f"{count:,} tensors of 1 KiB on loopback: publish to committed"
        report(case, f"{range_of(rest, 'total_s')} s", beside)


CASES = [relays, gloo, simulated, llama, many_tensors]
