"""A trainer, run by vLLM's interpreter: trainer.py sharded|generated URL...

Each line of its input names a method of the engine, and perhaps a file of weights to take first.
It answers "done". The method "manual" runs the manual's sample, as a new trainer for each server.
"""

import os
import sys
import tempfile
from functools import cached_property

import torch
from manual import samples
from safetensors.torch import load_file
from tiny_llama import SHAPES
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from vllm.distributed.weight_transfer import (
    HTTPVLLMWeightSyncClient,
    ModuleSource,
    ParamMeta,
    WeightSource,
    WeightTransferTrainerFactory,
)

from plait.integrations.vllm.trainer import PlaitTrainerInitInfo

# Three ranks split no tensor evenly, and along other lines than the servers' two.
RANKS = 3
# vLLM must cast this one as it loads.
WIDER = "model.layers.1.self_attn.o_proj.weight"


class EveryServer:
    def __init__(self, urls):
        self.clients = list(map(HTTPVLLMWeightSyncClient, urls))

    def __getattr__(self, name):
        return lambda *arguments: [getattr(each, name)(*arguments) for each in self.clients]


class Generated(WeightSource):
    """Gives whole tensors one at a time, in the same buffer."""

    def load(self, weights):
        self.weights = weights

    @cached_property
    def metadata(self):
        return [ParamMeta(f"{name}.weight", torch.float32, shape) for name, shape in SHAPES.items()]

    def iter_full(self):
        buffer = torch.empty(max(tensor.numel() for tensor in self.weights.values()))
        for parameter in self.metadata:
            tensor = self.weights[parameter.name]
            yield parameter.name, buffer[: tensor.numel()].view(tensor.shape).copy_(tensor)


def sharded_model(mesh):
    model = torch.nn.Module()
    for index, (name, shape) in enumerate(SHAPES.items()):
        module = model
        for part in name.split("."):
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = getattr(module, part)
        whole = torch.zeros(shape, dtype=torch.float64 if f"{name}.weight" == WIDER else None)
        if len(shape) == 2:
            whole = distribute_tensor(whole, mesh, [Shard(index % 2)], src_data_rank=None)
        module.weight = torch.nn.Parameter(whole, requires_grad=False)
    return model


def load_sharded(model, weights):
    for name, parameter in model.named_parameters():
        values = weights[name].to(parameter.dtype)
        if values.ndim == 2:
            placed = (parameter.device_mesh, parameter.placements)
            values = distribute_tensor(values, *placed, src_data_rank=None)
        parameter.copy_(values)


def join_ranks():
    store = tempfile.mkdtemp() + "/store"
    rank = next((rank for rank in range(1, RANKS) if os.fork() == 0), 0)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    return rank


def commands(rank):
    while True:
        line = [sys.stdin.readline() if rank == 0 else None]
        if torch.distributed.is_initialized():
            torch.distributed.broadcast_object_list(line)
        if not line[0]:
            return
        yield line[0].split()


def main(kind, *urls):
    if kind == "sharded":
        rank = join_ranks()
        model = sharded_model(DeviceMesh("cpu", range(RANKS)))
        source, load = ModuleSource(model), lambda weights: load_sharded(model, weights)
    else:
        rank, source = 0, Generated()
        load = source.load
    engine = WeightTransferTrainerFactory.trainer_init(
        PlaitTrainerInitInfo(rank=rank), client=EveryServer(urls), source=source
    )
    for method, *files in commands(rank):
        for file in files:
            load(load_file(file))
        if method == "manual":
            for url in urls:
                exec(*samples("python", "vllm.md"), {"rank": rank, "url": url, "model": model})
        else:
            getattr(engine, method)()
        if rank == 0:
            print("done", flush=True)
    engine.shutdown()


main(*sys.argv[1:])
