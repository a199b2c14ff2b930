"""PyTorch's tensors as weights, on the CPU and on a GPU."""

import multiprocessing
import os
import random

import numpy as np
import pytest
import torch
from members import Members, take
from pairs import PATIENCE_S

import plait

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def bits(tensor):
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)


def random_bits(shape, dtype, device):
    size = torch.Size(shape).numel() * dtype.itemsize
    return torch.randint(256, (size,), dtype=torch.uint8).view(dtype).view(shape).to(device)


def step(tensor, share=0.01):
    chosen = torch.rand(tensor.shape, device=tensor.device) < share
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32}[tensor.element_size()]
    tensor.view(integers).add_(chosen.to(integers) * (65537 if integers == torch.int32 else 1))


def relaid(tensor, device, chance):
    """The same values, transposed in memory or out of alignment."""
    order = chance.sample(range(tensor.dim()), tensor.dim()) if chance.random() < 0.3 else None
    order, skip = order or list(range(tensor.dim())), chance.choice([0, 0, 1, 3])
    room = torch.empty(tensor.numel() + skip, dtype=tensor.dtype, device=device)[skip:]
    view = room.view([tensor.shape[dim] for dim in order]).permute(np.argsort(order).tolist())
    return view.copy_(tensor)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("device", DEVICES)
def test_shards_of_any_type_and_layout_pass_between_any_devices(members, device, seed):
    chance, model, dims = random.Random(seed), {}, {}
    torch.manual_seed(seed)
    shapes = [(), (0, 4), (33,), (700, 1024), (301, 777), (9, 50, 130), (4, 3)]
    shapes += [(5000, 4096)] * (device == "cuda")  # more than the kernels take at once
    for name, shape in enumerate(shapes * 2):
        dtype = chance.choice([torch.bfloat16, torch.bfloat16, torch.float32, torch.float8_e4m3fn])
        model[str(name)] = random_bits(shape, dtype, "cpu")
        dims[str(name)] = chance.randrange(len(shape)) if shape and 0 not in shape else None

    def somewhere(tensor):
        return relaid(tensor, chance.choice([device] * 5 + ["cpu"]), chance)

    def part(name):
        return model[name] if dims[name] is None else model[name].chunk(2, dims[name])[1]

    publisher, state = members.publisher(), chance.getstate()
    whole = {name: somewhere(tensor) for name, tensor in model.items()}
    halves = {name: somewhere(part(name)) for name in model}
    shards = {n: t if dims[n] is None else plait.Shard(t, dims[n], 1, 2) for n, t in halves.items()}
    for tensor in (*whole.values(), *halves.values()):
        step(tensor, 1)
    subscribers = members.subscriber(whole), members.subscriber(shards)
    for version, share in enumerate([0, 0.01, 0.03, 1, 0.01]):
        for tensor in model.values():
            step(tensor, share)
        chance.setstate(state)
        publisher.publish({name: somewhere(tensor) for name, tensor in model.items()})
        step(whole["3"], 0.001)
        for subscriber in subscribers:
            assert take(subscriber).is_delta == (version > 0 and share < 1)
        for name, tensor in model.items():
            assert torch.equal(bits(whole[name]), bits(tensor))
            assert torch.equal(bits(halves[name]), bits(part(name)))


@pytest.mark.parametrize("device", DEVICES)
def test_the_cast_to_bfloat16_rounds_as_pytorch_does(members, device):
    edges = torch.tensor([0x8000, 0x7FFF, 0x8001, 0], dtype=torch.int32)
    every = (torch.arange(1 << 16, dtype=torch.int32)[:, None] << 16 | edges).view(torch.float32)
    model = {
        "w": every.to(device),
        "odd": every.to(device)[1:, 1:],
        "bias": torch.randn(5, device=device),
    }
    tensors = {name: torch.zeros_like(t, dtype=torch.bfloat16) for name, t in model.items()}
    tensors["bias"] = torch.zeros(5, device=device)
    publisher = members.publisher(dtype=torch.bfloat16, uncast=["bias"])
    subscriber = members.subscriber(tensors)
    for _ in range(2):
        publisher.publish(model)
        update = take(subscriber)
        for name, tensor in model.items():
            expected = tensor.to(tensors[name].dtype)
            assert torch.equal(tensors[name].isnan(), tensor.isnan())
            assert torch.equal(
                bits(tensors[name][~tensor.isnan()]), bits(expected[~tensor.isnan()])
            )
        step(model["w"])
    assert update.is_delta
    with pytest.raises(plait.InvalidError, match="float16"):
        members.publisher(dtype=torch.float16)


@pytest.mark.parametrize("device", DEVICES)
def test_a_modules_parameters_may_be_tied_and_given_new_storage(members, device):
    def module():
        made = torch.nn.Sequential(torch.nn.Embedding(500, 64), torch.nn.Linear(64, 500)).to(device)
        made[1].weight = made[0].weight
        return made

    trained, served = module(), module()
    publisher = members.publisher()
    subscriber = members.subscriber(dict(served.named_parameters(remove_duplicate=False)))
    for version in range(2):
        for parameter in (*trained.parameters(), *served.parameters()):
            parameter.data = parameter.data.clone()
            step(parameter.data)
        publisher.publish(trained.state_dict())
        update = take(subscriber)
        assert update.is_delta == bool(version)
        assert update.nbytes <= 4 * (500 * 64 + 500)
        assert torch.equal(bits(served[1].weight), bits(trained[0].weight))


def freed():
    tensor = torch.zeros(4)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    "make",
    [
        freed,
        lambda: torch.zeros(4, device="meta"),
        lambda: torch.zeros(4).to_sparse(),
        lambda: torch.zeros(4, dtype=torch.complex64).conj(),
        lambda: torch.zeros(4, dtype=torch.complex64).conj().imag,
    ],
)
def test_a_tensor_whose_values_are_not_in_memory_is_named(members, make):
    with pytest.raises(plait.InvalidError, match="'bad'"):
        members.publisher().publish({"a": torch.zeros(4), "bad": make(), "c": torch.zeros(4)})


@pytest.mark.gpu
def test_both_ends_follow_their_streams(members):
    model = {"w": torch.zeros(1 << 29, dtype=torch.int16, device="cuda")}
    tensors = {"w": torch.zeros_like(model["w"])}
    publisher, subscriber = members.publisher(), members.subscriber(tensors)
    with torch.cuda.stream(torch.cuda.Stream()):
        for version in (1, 2):
            torch.cuda._sleep(200_000_000)
            model["w"][::100] = version
            publisher.publish(model)
            update = subscriber.wait(PATIENCE_S)
            torch.cuda._sleep(200_000_000)
            before = tensors["w"][::100].max()
            update.commit()
            assert before.item() == version - 1
            assert torch.equal(tensors["w"], model["w"])


def publish_dtensors(rank, meeting, seed, taken):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.placement_types import _StridedShard

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=4)
    mesh = init_device_mesh("cpu", (2, 2))
    placements = {
        "fsdp": [Replicate(), Shard(0)],
        "tiny": [Shard(0), Shard(0)],
        "row parallel": [Shard(0), Shard(1)],
        "column parallel": [_StridedShard(0, split_factor=2), Shard(0)],
    }
    wholes = dtensor_wholes()
    model = {name: distribute_tensor(wholes[name], mesh, placements[name]) for name in wholes}
    received = {name: torch.zeros_like(tensor) for name, tensor in model.items()}
    with Members() as members:
        publisher = members.publisher(seeds=[seed] * (rank == 3))
        with pytest.raises(plait.InvalidError, match=r"'sum'.*Partial"):
            publisher.publish({"sum": DTensor.from_local(torch.ones(2), mesh, [Partial()] * 2)})
        publisher.publish(model)
        take(members.subscriber(received))
        assert all(torch.equal(received[name].full_tensor(), wholes[name]) for name in wholes)
        assert taken.wait(PATIENCE_S)
    torch.distributed.destroy_process_group()


def dtensor_wholes():
    torch.manual_seed(0)
    shapes = {"fsdp": (7, 5), "tiny": (1, 3), "row parallel": (5, 9), "column parallel": (12, 3)}
    return {name: torch.randn(shape) for name, shape in shapes.items()}


def test_dtensors_are_published_and_received_by_ranks_that_find_each_other(members, tmp_path):
    wholes = dtensor_wholes()
    subscriber = members.subscriber({name: torch.zeros_like(t) for name, t in wholes.items()})
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch.distributed.tensor"])
    taken = context.Event()
    arguments = [(rank, tmp_path / "meeting", members.seed, taken) for rank in range(4)]
    ranks = [context.Process(target=publish_dtensors, args=each, daemon=True) for each in arguments]
    for rank in ranks:
        rank.start()
    take(subscriber)
    taken.set()
    assert all(torch.equal(subscriber.tensors[name], wholes[name]) for name in wholes)
    for rank in ranks:
        rank.join(PATIENCE_S)
    assert [rank.exitcode for rank in ranks] == [0] * 4


@pytest.mark.parametrize("jobs", [1, 2])
def test_ranks_of_two_publishers_of_one_name_never_make_one_version(members, monkeypatch, jobs):
    stores = [torch.distributed.HashStore() for _ in range(jobs)]
    subscriber = members.subscriber(tensors := {"w": torch.full((8,), 0)})
    distributed = torch.distributed

    def start(store, rank, value):
        with monkeypatch.context() as patch:
            patch.setattr(distributed, "is_initialized", lambda: True)
            patch.setattr(distributed, "get_rank", lambda: rank)
            patch.setattr(distributed, "get_world_size", lambda: 2)
            patch.setattr(distributed.distributed_c10d, "_get_default_store", lambda: store)
            publisher = members.publisher()
        if value:
            publisher.publish({"w": plait.Shard(torch.full((4,), value), 0, rank, 2)})

    start(stores[0], 0, 1), start(stores[0], 1, None)
    start(stores[-1], 1, 2)
    with pytest.raises(plait.PendingError):
        subscriber.wait(0.3)
    start(stores[-1], 0, 2)
    take(subscriber)
    assert torch.equal(tensors["w"], torch.full((8,), 2))
