"""One of the trainer's two ranks, or a replica. It obeys lines of input, and answers each.

bench.weights.relay plait|broadcast|chain DIRECTORY HOST HOSTS

    prepare STEP    readies that step's weights
    move STEP       publishes or receives them; a replica answers when its tensors hold them
    check STEP      compares every byte
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy

import plait
from bench.weights.real_steps import load
from bench.weights.switch import Switch

TRAINERS = 2
SEED = f"{Switch.address(0)}:8888"
CHAIN_CHUNK_VALUES = 1 << 18
CHAIN_AHEAD = 8

Tensors = dict[str, Any]
Move = Callable[[int], None]


def over_plait(host: int, tensors: Tensors) -> Move:
    agent = plait.Agent(f"host {host}", listen=":8888", secret="bench")
    if host >= TRAINERS:
        subscriber = plait.Subscriber(agent, "policy", tensors, [SEED])
        return lambda step: subscriber.wait(version=step).commit()
    publisher = plait.Publisher(agent, "policy", [SEED], rank=host, ranks=TRAINERS)
    shards = {
        name: plait.Shard(numpy.split(tensor, TRAINERS)[host], 0, host, TRAINERS)
        for name, tensor in tensors.items()
    }

    def publish(step: int) -> None:
        publisher.publish(shards, step)

    return publish


def over_gloo(way: str, host: int, hosts: int, values: Any) -> Move:
    """At its best: one flat buffer, which both trainers have whole, so nothing is gathered."""
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "eth1"
    dist.init_process_group("gloo", f"tcp://{SEED}", rank=host, world_size=hosts)
    flat = torch.from_numpy(values.view("i1"))
    chain = [0, *range(TRAINERS, hosts)]
    group = dist.new_group(chain)

    def pass_along(_: int) -> None:
        place, chunks = chain.index(host), flat.split(2 * CHAIN_CHUNK_VALUES)
        receives: list[Any] = []
        sends = []
        for number, chunk in enumerate(chunks):
            if place > 0:
                ahead = chunks[len(receives) : number + CHAIN_AHEAD]
                receives += [dist.irecv(each, chain[place - 1]) for each in ahead]
                receives[number].wait()
            if place + 1 < len(chain):
                sends.append(dist.isend(chunk, chain[place + 1]))
        for send in sends:
            send.wait()

    if host not in chain:
        return lambda _: None
    return pass_along if way == "chain" else lambda _: dist.broadcast(flat, 0, group)


def main(way: str, directory: Path, host: int, hosts: int) -> None:
    shapes = {name: tensor.shape for name, tensor in load(directory, 0).items()}
    ends = numpy.cumsum([numpy.prod(shape) for shape in shapes.values()])
    values = numpy.ones(ends[-1], "u2")
    parts = zip(shapes.items(), numpy.split(values, ends[:-1]), strict=True)
    tensors = {name: part.reshape(shape) for (name, shape), part in parts}
    move = over_plait(host, tensors) if way == "plait" else over_gloo(way, host, hosts, values)
    for line in sys.stdin:
        verb, step = line.split()
        if verb == "move":
            move(int(step))
        elif verb == "prepare" and host < TRAINERS:
            for name, tensor in load(directory, int(step)).items():
                tensors[name][...] = tensor
        elif verb == "check":
            for name, tensor in load(directory, int(step)).items():
                if not numpy.array_equal(tensors[name], tensor):
                    sys.exit(f"wrong bytes in {name}")
        print(time.monotonic(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
