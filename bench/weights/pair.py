"""A trainer or a replica with made-up bf16 weights. Each line of input is a verb and a version.

bench.weights.pair trainer|replica llama|COUNT DEVICE ADDRESS
"""

from __future__ import annotations

import json
import sys
import time
from typing import Any

import torch

import plait
from bench.python.weights import SHAPES

CHANGED = 0.01
SMALL_SHAPE = (16, 32)


def fill(tensor: Any, number: int, version: int, since: int) -> Any:
    """Normal values, of which each version moves a share to the next representable one."""
    generator = torch.Generator(tensor.device)
    if not since:
        tensor.normal_(0, 0.02, generator=generator.manual_seed(number))
    for step in range(max(since, 1) + 1, version + 1):
        generator.manual_seed(step << 32 | number)
        chosen = torch.rand(tensor.shape, generator=generator, device=tensor.device) < CHANGED
        tensor.view(torch.int16).add_(chosen)
    return tensor


def free_gpu_bytes(device: str) -> int:
    if device == "cpu":
        return 0
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info()[0])


def main(role: str, model: str, device: str, address: str) -> None:
    shapes = SHAPES if model == "llama" else [(int(model), *SMALL_SHAPE)]
    blocks = [torch.zeros(shape, dtype=torch.bfloat16, device=device) for shape in shapes]
    listed = blocks if model == "llama" else blocks[0].unbind()
    tensors = {f"model.layers.{i}.weight": tensor for i, tensor in enumerate(listed)}
    agent = plait.Agent(role, listen=address if role == "trainer" else None, secret="bench")
    member: Any = None
    for line in sys.stdin:
        verb, version = line.split()[0], int(line.split()[1])
        result: dict[str, float] = {"began": time.monotonic()}
        if verb == "step":
            for number, block in enumerate(blocks):
                fill(block, number, version, version - 1)
        elif verb == "publish":
            member = member or plait.Publisher(agent, "policy")
            member.publish(tensors, version)
        elif verb == "subscribe":
            member = plait.Subscriber(agent, "policy", tensors, [address])
        elif verb == "commit":
            update = member.wait(version=version)
            result |= {"arrived": time.monotonic(), "nbytes": update.nbytes}
            update.commit()
        elif verb == "check":
            for number, block in enumerate(blocks):
                expected = fill(torch.empty_like(block), number, version, 0)
                if not torch.equal(block.view(torch.int16), expected.view(torch.int16)):
                    sys.exit(f"wrong bytes in tensor {number} of version {version}")
                del expected
        result["ended"] = time.monotonic()
        if verb != "publish" or version == 1:
            result["free"] = free_gpu_bytes(device)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
