"""The modules for Ray and verl, on stand-ins for their base classes, so that PyTorch is enough.

tests/ray and tests/verl have the real hosts, and no GPU.
"""

import asyncio
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from pairs import PATIENCE_S, wait_until

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class RayDirectTransportError(Exception):
    pass


@dataclass
class TensorTransportMetadata:
    tensor_meta: list
    tensor_device: str | None = None


@dataclass
class FetchRequest:
    obj_id: str
    tensors: list


@pytest.fixture
def load(monkeypatch):
    monkeypatch.setenv("PLAIT_BIND", "127.0.0.1:0")
    loaded = []

    def load(host, modules):
        for name, members in modules.items():
            monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
        loaded.append(f"plait.integrations.{host}")
        return importlib.import_module(loaded[-1])

    yield load
    for name in loaded:
        sys.modules.pop(name, None)


@pytest.fixture
def transports(load):
    context = SimpleNamespace(get_actor_id=lambda: "actor")
    modules = {
        "ray": {"get_runtime_context": lambda: context},
        "ray.exceptions": {"RayDirectTransportError": RayDirectTransportError},
        "ray.experimental": {
            "CommunicatorMetadata": object,
            "TensorTransportManager": object,
            "TensorTransportMetadata": TensorTransportMetadata,
            "register_tensor_transport": None,
        },
        "ray.experimental.rdt.tensor_transport_manager": {"FetchRequest": FetchRequest},
    }
    module = load("ray", modules)
    made = module.PlaitTensorTransport(), module.PlaitTensorTransport()
    yield made
    for transport in made:
        transport.agent.close()


def late(tensor):
    """On a GPU, a copy that is written only after a while, on a stream that is not the current."""
    if not tensor.is_cuda:
        return tensor
    copy = torch.zeros_like(tensor)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        return copy.copy_(tensor)


@pytest.mark.parametrize("device", DEVICES)
def test_ray_moves_what_a_task_has_computed(transports, device):
    source, receiver = transports
    values = torch.randn(1100, 1000, generator=torch.Generator().manual_seed(1))
    there = values.to(device)
    expected = [there, there.bfloat16().T, values[:3], there[:0]]
    given = [late(tensor) for tensor in expected]
    metadata = source.extract_tensor_transport_metadata("id", given)
    got = receiver.recv_multiple_tensors("id", metadata, None)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)

    buffers = [torch.zeros(tensor.shape, dtype=tensor.dtype) for tensor in expected]
    receiver.recv_multiple_tensors("id", metadata, None, buffers)
    torch.testing.assert_close(buffers, expected, rtol=0, atol=0, check_device=False)


def test_ray_aborts_only_the_fetch_that_it_names(transports, relay, monkeypatch):
    source, receiver = transports
    with monkeypatch.context() as patch:
        patch.setenv("PLAIT_ADVERTISE", relay.address)
        relay.open(source.agent.port)
    metadata = source.extract_tensor_transport_metadata("id", [torch.ones(100)])
    receiver.recv_multiple_tensors("id", metadata, None)
    relay.hold_answers()
    buffer = torch.zeros(100)
    spared = receiver.fetch_multiple_tensors("other", metadata, None)
    with ThreadPoolExecutor(1) as thread:
        aborted = thread.submit(receiver.recv_multiple_tensors, "id", metadata, None, [buffer])
        wait_until(lambda: receiver.abort_transport("id", None) or aborted.done())
    with pytest.raises(RayDirectTransportError, match="CancelledError"):
        aborted.result()
    relay.release()
    assert receiver.wait_fetch_complete(spared, PATIENCE_S)[0].all()
    assert not buffer.any()


@pytest.mark.parametrize("device", DEVICES)
def test_verl_takes_weights_from_a_device_and_gives_them_on_it(load, device):
    modules = {
        "verl": {},
        "verl.checkpoint_engine": {
            "CheckpointEngine": object,
            "CheckpointEngineRegistry": SimpleNamespace(register=lambda _: lambda engine: engine),
        },
        "verl.utils.device": {
            "get_device_name": lambda: device,
            "get_torch_device": lambda: getattr(torch, device),
        },
    }
    engine = load("verl", modules).PlaitCheckpointEngine
    trainer, rollout = engine(), engine(timeout=PATIENCE_S)
    weights = torch.randn(3, 64, 64, generator=torch.Generator().manual_seed(1)).to(device)

    def gathered():
        bucket = torch.empty_like(weights[0])
        for position, weight in enumerate(weights):
            yield f"layer.{position}", bucket.copy_(weight)

    async def update():
        sides = engine.build_topology(1, 1, [trainer.prepare(), rollout.prepare()])
        for member, arguments in zip((trainer, rollout), sides, strict=True):
            member.init_process_group(**{name: each[0] for name, each in arguments.items()})
        await trainer.send_weights(gathered())
        return [(name, tensor.clone()) async for name, tensor in rollout.receive_weights()]

    try:
        for _ in range(2):
            names, tensors = zip(*asyncio.run(update()), strict=True)
            assert names == ("layer.0", "layer.1", "layer.2")
            torch.testing.assert_close(torch.stack(tensors), weights, rtol=0, atol=0)
            weights[:, 5, 7] += 1
    finally:
        rollout.close()
        trainer.close()
