"""Many hosts on one switch, in network namespaces with no way out."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bench.harness import Command, output_of

# A burst of a few packets, so that no block of weights passes faster than the port.
_PORT = "root tbf rate {} burst 64kb latency 20ms"


class Switch:
    def __init__(self) -> None:
        self.name = f"plait-bench-{os.getpid()}"

    @staticmethod
    def address(host: int) -> str:
        return f"10.77.0.{host + 1}"

    def on(self, host: int | str, *command: str) -> Command:
        return ["ip", "netns", "exec", f"{self.name}-{host}", *command]

    def received_bytes(self, host: int) -> int:
        return int(output_of(self.on(host, "cat", "/sys/class/net/eth1/statistics/rx_bytes")))


@contextmanager
def switched_hosts(count: int, rate: str) -> Iterator[Switch]:
    """Each has one port, which carries `rate` in each direction."""
    switch, port = Switch(), _PORT.format(rate)
    with ExitStack() as stack:
        for host in ("switch", *range(count)):
            output_of(["ip", "netns", "add", f"{switch.name}-{host}"])
            stack.callback(output_of, ["ip", "netns", "del", f"{switch.name}-{host}"])
        output_of(switch.on("switch", "sh", "-c", "ip link add br0 up type bridge"))
        for host in range(count):
            far = f"""
                ip link add to{host} up mtu 8244 master br0 type veth \
                    peer name eth1 mtu 8244 netns {switch.name}-{host}
                tc qdisc add dev to{host} {port}"""
            near = f"""
                ip link set lo up; ip link set eth1 up gso_max_size 32768
                ip address add {switch.address(host)}/24 dev eth1
                tc qdisc add dev eth1 {port}"""
            output_of(switch.on("switch", "sh", "-ec", far))
            output_of(switch.on(host, "sh", "-ec", near))
        yield switch
