"""The tensor transport "plait" beside Ray's object store and its NIXL transport.

The interpreter that runs these needs Ray, PyTorch and NIXL: tools/setup torch peers ray.
"""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from statistics import median

from bench.harness import first_line, report, running, spread, two_hosts
from bench.ray.cluster import confined, scratch

RAILS = ["1gbit"] * 4
ZERO_COPY = {"RAY_ENABLE_ZERO_COPY_TORCH_TENSORS": "1"}
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}  # for PyTorch's allocator
# Both hosts are one machine, so UCX would otherwise go around the rails.
OVER_RAILS = {"UCX_TLS": "tcp"}
EVERY_RAIL = {
    "UCX_NET_DEVICES": ",".join(f"eth{i + 1}" for i in range(len(RAILS))),
    "UCX_MAX_RMA_RAILS": "4",
    "UCX_MAX_RNDV_RAILS": "4",
    "UCX_TCP_TX_SEG_SIZE": "64k",
    "UCX_TCP_RX_SEG_SIZE": "64k",
}

Contenders = dict[str, tuple[str | None, dict[str, str]]]


def compare(options: Namespace, title: str, sink: str, baselines: Contenders) -> None:
    contenders: Contenders = {"Plait": ("plait", {"PLAIT_SAME_HOST": "auto"}), **baselines}
    env = {"PYTHONPATH": str(options.build / "python"), "NIXL_LOG_LEVEL": "ERROR"}
    with two_hosts(options.build, *RAILS) as network, scratch() as directory:
        arguments = [network.name, directory, sink, str(options.rounds)]
        command = confined(network.name, sys.executable, "-m", "bench.ray.driver", *arguments)
        with running(command, env) as driver:
            ours = 0.0
            for label, (transport, variables) in contenders.items():
                asked = json.dumps({"transport": transport, "env": variables})
                print(asked, file=driver.stdin, flush=True)
                seconds = json.loads(first_line(driver))
                measured = spread([{"ms": 1000 * each} for each in seconds], "ms", "ms")
                beside = f"{median(seconds) / ours:.2f} times Plait's" if ours else ""
                report(f"256 MiB {title}: {label}", measured, beside)
                ours = ours or median(seconds)


def one_host(options: Namespace) -> None:
    baselines: Contenders = {
        "the object store": (None, {}),
        "the object store, zero-copy": (None, ZERO_COPY),
        "NIXL": ("nixl", {}),
        "NIXL, huge pages": ("nixl", HUGE_PAGES),
    }
    compare(options, "on one host", "a", baselines)


def over_rails(options: Namespace) -> None:
    baselines: Contenders = {
        "the object store, zero-copy": (None, ZERO_COPY),
        "NIXL": ("nixl", OVER_RAILS),
        "NIXL, every rail": ("nixl", OVER_RAILS | EVERY_RAIL | HUGE_PAGES),
    }
    compare(options, "over four 1gbit rails", "b", baselines)


CASES = [one_host, over_rails]
