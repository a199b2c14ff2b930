"""verl's checkpoint engine "plait". Importing this registers it: see docs/integrations.md."""

import asyncio
import hashlib
import heapq
import uuid
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any

import torch
from verl.checkpoint_engine import CheckpointEngine, CheckpointEngineRegistry
from verl.utils.device import get_device_name, get_torch_device

from .. import Agent, InvalidError, Publisher, Subscriber
from .._settings import Setting

Arguments = dict[str, list[Any]]

# Tensors are published as "POSITION/NAME", since servers' loaders rely on the trainer's order.
# Every rank adds "end/DIGEST" of what it was given, so ranks that disagree publish two of those.
_END = "end"


@CheckpointEngineRegistry.register("plait")
class PlaitCheckpointEngine(CheckpointEngine):  # type: ignore[misc]
    """Each trainer rank publishes its share of the tensors, and each rollout worker gets them all.

    `timeout` is how many seconds a rollout worker waits for an update. Other keywords are the
    agent's settings. verl's `bucket_size` and `is_master` mean nothing here.
    """

    def __init__(
        self,
        bucket_size: int = 0,
        is_master: bool = False,
        timeout: float | None = 1800,
        **settings: Setting,
    ) -> None:
        self.agent = Agent(None, **settings)  # type: ignore[arg-type]
        self._timeout = timeout
        self._id = uuid.uuid4().hex
        self._channel: str | None = None
        self._publisher: Publisher | None = None
        self._subscriber: Subscriber | None = None
        self._rank, self._ranks = 0, 1
        self._share: dict[str, torch.Tensor] = {}
        # verl's own step may be missing, be repeated, or go back.
        self._version = 0

    def prepare(self) -> dict[str, Any]:
        return {"id": self._id, "version": self._version, "metadata": self.agent.metadata()}

    @classmethod
    def build_topology(
        cls, actor_wg_world_size: int, rollout_world_size: int, metadata: list[dict[str, Any]]
    ) -> tuple[Arguments, Arguments]:
        trainers = metadata[:actor_wg_world_size]
        # Other trainers get another channel, so no worker can take an earlier trainer's weights.
        identity = hashlib.sha256(" ".join(each["id"] for each in trainers).encode())
        common = {
            "channel": f"verl/{identity.hexdigest()[:32]}",
            "seed": trainers[0]["metadata"],
            "ranks": actor_wg_world_size,
            "version": max(each["version"] for each in metadata),
        }

        def for_each(ranks: list[int | None]) -> Arguments:
            return {"rank": ranks, **{name: [value] * len(ranks) for name, value in common.items()}}

        return for_each(list(range(actor_wg_world_size))), for_each([None] * rollout_world_size)

    def init_process_group(
        self, channel: str, seed: bytes, rank: int | None, ranks: int, version: int
    ) -> None:
        """`rank` is a trainer's, and None in a rollout worker. verl calls this for each update."""
        self._version = version
        if channel == self._channel:
            return
        self._leave()
        if rank is None:
            self._subscriber = Subscriber(self.agent, channel, _allocate, seed)
        else:
            self._rank, self._ranks = rank, ranks
            seeds = [seed] if rank > 0 else []
            self._publisher = Publisher(self.agent, channel, seeds, rank=rank, ranks=ranks)
        self._channel = channel

    def finalize(self) -> None:
        """Keeps everything, since the next update is a delta against this one."""

    async def send_weights(
        self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int | None = None
    ) -> None:
        if not self._publisher:
            raise InvalidError("send_weights() is for a trainer, after init_process_group()")
        self._version += 1
        self._share = self._take_share(weights)
        await asyncio.to_thread(self._publisher.publish, self._share, self._version)

    async def receive_weights(
        self, global_steps: int | None = None
    ) -> AsyncGenerator[tuple[str, torch.Tensor], None]:
        """Yields nothing until the whole update is here and checked."""
        if not self._subscriber:
            raise InvalidError(
                "receive_weights() is for a rollout worker, after init_process_group()"
            )
        self._version += 1
        update = await asyncio.to_thread(
            self._subscriber.wait, self._timeout, version=self._version
        )
        await asyncio.to_thread(update.commit)
        # Servers take the tensors by CUDA IPC. verl names a device even where there is none.
        device = get_device_name() if get_torch_device().is_available() else "cpu"
        for name, tensor in _in_order(self._subscriber.tensors):
            yield name, tensor.to(device)

    def close(self) -> None:
        """Frees the host memory and the port. verl leaves that to the end of the process."""
        self._leave()
        self.agent.close()

    def _leave(self) -> None:
        for member in (self._publisher, self._subscriber):
            if member:
                member.close()
        self._channel = self._publisher = self._subscriber = None
        self._share = {}

    def _take_share(self, weights: Iterable[tuple[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        """Each tensor goes to the rank that has the fewest bytes so far.

        Every rank walks them all, since making one is a collective, and copies its own at once,
        since the next may take its memory.
        """
        share = {}
        loads = [(0, rank) for rank in range(self._ranks)]
        digest = hashlib.sha256()
        for position, (name, weight) in enumerate(weights):
            digest.update(repr((name, weight.dtype, tuple(weight.shape))).encode())
            load, owner = loads[0]
            heapq.heapreplace(loads, (load + weight.nbytes, owner))
            if owner != self._rank:
                continue
            key = f"{position}/{name}"
            kept = self._share.pop(key, None)
            if kept is None or (kept.dtype, kept.shape) != (weight.dtype, weight.shape):
                kept = torch.empty(weight.shape, dtype=weight.dtype, device="cpu")
            share[key] = kept.copy_(weight.detach())
        share[f"{_END}/{digest.hexdigest()}"] = torch.zeros(1, dtype=torch.uint8, device="cpu")
        return share


def _allocate(name: str, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")


def _in_order(published: Mapping[str, torch.Tensor]) -> list[tuple[str, torch.Tensor]]:
    places = [key.split("/", 1) for key in published]
    if sum(position == _END for position, _ in places) != 1:
        raise InvalidError(
            "the trainer's ranks were given different tensors; each must get the same names, "
            "shapes and element types in the same order"
        )
    named = sorted((int(position), name) for position, name in places if position != _END)
    return [(name, published[f"{position}/{name}"]) for position, name in named]
