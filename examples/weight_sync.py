"""FSDP2 ranks train a model, and replicas follow its weights: whole, or as tensor-parallel ranks.

torchrun --nproc-per-node 2 examples/weight_sync.py trainer --subscribers 3 &
python examples/weight_sync.py replica &
python examples/weight_sync.py replica --rank 0 --ranks 2 &
python examples/weight_sync.py replica --rank 1 --ranks 2
"""

import os
from argparse import Namespace
from itertools import islice

import torch
import torch.distributed as dist
from common import encode, load_model, parser_for_a_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import plait

TEXTS = ["Plait moves weights.", "After the first version, it moves only what has changed."]


def trainer(options: Namespace) -> None:
    if options.device != "cpu":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo" if options.device == "cpu" else "nccl")
    is_first = dist.get_rank() == 0
    model = load_model(options.model, options.device).float().train()
    mesh = init_device_mesh(options.device, (dist.get_world_size(),))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)

    with (
        plait.Agent(
            f"trainer {dist.get_rank()}", listen=options.address if is_first else None
        ) as agent,
        plait.Publisher(agent, "policy", dtype=torch.bfloat16) as publisher,
    ):
        publisher.publish(model.state_dict(), version=0)
        if is_first:  # training would not need them, but this one ends in seconds
            for name, _ in islice(agent.notifications(), options.subscribers):
                print(f"{name} has the first version", flush=True)
        dist.barrier()
        for step in range(1, options.steps + 1):
            batch = encode(options.model, TEXTS[dist.get_rank() % 2]).to(options.device)
            model(batch, labels=batch, use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            publisher.publish(model.state_dict(), version=step)
        publisher.flush()

    if options.save:
        whole = {name: tensor.full_tensor() for name, tensor in model.state_dict().items()}
        if is_first:
            torch.save(whole, options.save)
    dist.destroy_process_group()


def shard(name: str, whole: torch.Tensor, rank: int, ranks: int) -> plait.Shard:
    """Room for one rank's part: rows of the matrices that widen, columns of those that narrow."""
    if whole.dim() < 2:
        return plait.Shard(torch.empty_like(whole))
    dim = 1 if "o_proj" in name or "down_proj" in name else 0
    return plait.Shard(torch.empty_like(whole.chunk(ranks, dim)[rank]), dim, rank, ranks)


def replica(options: Namespace) -> None:
    rank, ranks = options.rank, options.ranks
    model = load_model(options.model, options.device).bfloat16()
    tensors = model.state_dict()
    if ranks > 1:
        tensors = {name: shard(name, whole, rank, ranks) for name, whole in tensors.items()}

    with (
        plait.Agent(f"rank {rank} of {ranks}") as agent,
        plait.Subscriber(
            agent, "policy", tensors, [options.address], group=options.group, rank=rank, ranks=ranks
        ) as subscriber,
    ):
        while subscriber.version != options.steps:
            # A server would go on answering requests, and look between two of them.
            update = subscriber.wait(timeout=600, progress=print)
            update.commit()
            how = "as a delta" if update.is_delta else "whole"
            print(f"{agent.name}: version {update.version}, {how}, in {update.nbytes:,} bytes")
            if update.version == 0:
                agent.connect(options.address).notify(b"ready").wait()

    if options.save:
        torch.save({name: getattr(t, "tensor", t) for name, t in tensors.items()}, options.save)


if __name__ == "__main__":
    parser = parser_for_a_model(__doc__)
    parser.add_argument("role", choices=["trainer", "replica"])
    parser.add_argument("--address", default="127.0.0.1:8888", help="of the trainer's rank 0")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--subscribers", type=int, default=1, help="that the trainer waits for")
    parser.add_argument("--group", default="server", help="a name that a replica's ranks share")
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--save", metavar="FILE", help="for the last weights")
    arguments = parser.parse_args()
    (trainer if arguments.role == "trainer" else replica)(arguments)
