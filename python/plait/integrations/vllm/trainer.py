"""The trainer's end of the weight-transfer engine `plait`. Importing it registers the engine."""

import base64
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from typing import ClassVar, Self

import torch
from vllm.distributed.weight_transfer import (
    ModuleSource,
    ParamMeta,
    Shard,
    TrainerWeightTransferEngine,
    VLLMWeightSyncClient,
    WeightSource,
)
from vllm.distributed.weight_transfer.base import TrainerInitInfo

import plait

from . import register_engines

# Every rank counts alike, so a new engine's ranks never meet those of one that is still closing.
_numbers = count(1)


@dataclass(kw_only=True)
class PlaitTrainerInitInfo(TrainerInitInfo):  # type: ignore[misc]
    backend: ClassVar[str] = "plait"

    ranks: int | None = None  # by default torch.distributed's, or else 1
    name: str | None = None
    timeout: float = 300
    # These are for several ranks without torch.distributed, as for plait.Publisher.
    agent: plait.Agent | None = None
    seeds: Sequence[str | bytes] = ()


def _start_of_part(parameter: ParamMeta, rank: int) -> tuple[int, ...]:
    """Each axis of the mesh splits what the one before left, as torch.chunk does."""
    start, size = [0] * len(parameter.shape), list(parameter.shape)
    position, within = parameter.owners.index(rank), len(parameter.owners)
    for ranks, placement in zip(parameter.mesh_shape, parameter.placements, strict=True):
        within //= ranks
        index, position = divmod(position, within)
        if isinstance(placement, Shard):
            chunk = -(-size[placement.dim] // ranks)
            skipped = min(index * chunk, size[placement.dim])
            start[placement.dim] += skipped
            size[placement.dim] = min(chunk, size[placement.dim] - skipped)
    return tuple(start)


class PlaitTrainerEngine(TrainerWeightTransferEngine):  # type: ignore[misc]
    """Every rank makes each call. Only rank 0 talks to vLLM."""

    init_info_cls = PlaitTrainerInitInfo

    def __init__(
        self, info: PlaitTrainerInitInfo, client: VLLMWeightSyncClient, source: WeightSource
    ) -> None:
        super().__init__(client=client, source=source, is_sender=info.is_sender, rank=info.rank)
        self._ranks = info.ranks or 1
        place = {"rank": info.rank, "ranks": self._ranks}
        if info.ranks is None and torch.distributed.is_initialized():
            if info.rank != torch.distributed.get_rank():
                raise ValueError(f"rank {info.rank} is not torch.distributed's; give ranks too")
            # The ranks then find each other through its store.
            self._ranks, place = torch.distributed.get_world_size(), {}
        name = info.name or f"vllm-{next(_numbers)}"
        self._timeout = info.timeout
        self._on_host: dict[str, torch.Tensor] = {}
        self._unsent_version: int | None = None
        self._workers_subscribe = False
        with ExitStack() as opened:
            agent = info.agent or opened.enter_context(plait.Agent(f"trainer-rank{info.rank}"))
            publisher = plait.Publisher(agent, name, info.seeds, **place)
            self._publisher = opened.enter_context(publisher)
            if self.is_sender:
                tensors = [(each.name, str(each.dtype), each.shape) for each in source.metadata]
                metadata = base64.b64encode(agent.metadata()).decode()
                client.init_weight_transfer_engine(
                    dict(name=name, tensors=tensors, metadata=metadata, timeout=info.timeout)
                )
            self._opened = opened.pop_all()

    @classmethod
    def trainer_init(
        cls,
        init_info: PlaitTrainerInitInfo,
        *,
        client: VLLMWeightSyncClient,
        source: WeightSource | None = None,
    ) -> Self:
        if source is None:
            raise ValueError("the engine plait needs a source, such as ModuleSource(model)")
        return cls(init_info, client, source)

    def publish(self) -> None:
        """Optional: does the transfer of the next send_weights() now, while vLLM goes on serving.

        The first version is the exception, and moves only when it is sent.
        """
        self._unsent_version = self._publish()
        if self._workers_subscribe:
            self._publisher.flush(timeout=self._timeout)

    def send_weights(self) -> None:
        if self._unsent_version is None:
            self._unsent_version = self._publish()
        version, self._unsent_version = self._unsent_version, None
        if self.is_sender:
            try:
                self.client.start_weight_update()
                self.client.update_weights({"version": version})
            finally:
                self._publisher._expect_subscribers(False)
            self.client.finish_weight_update()
        else:
            # The workers read from this rank too, which must not exit before they have.
            self._publisher.flush(timeout=self._timeout)
        self._workers_subscribe = True

    def shutdown(self) -> None:
        self._opened.close()

    def _publish(self) -> int:
        if self.is_sender and not self._workers_subscribe:
            # Else the other ranks could leave once the quickest worker has the first version.
            self._publisher._expect_subscribers(True)
        return self._publisher.publish(self._own_shards())

    def _own_shards(self) -> dict[str, plait.Shard]:
        local = self.source.implements_iter_local()
        tensors = self.source.iter_local() if local else self.source.iter_full()
        declared = {each.name: (index, each) for index, each in enumerate(self.source.metadata)}
        shards = {}
        for name, tensor in tensors:
            index, parameter = declared[name]
            is_part = local and parameter.placements is not None
            owners = parameter.owners or range(self._ranks)
            # Those who all hold a tensor take turns.
            if not is_part and owners[index % len(owners)] != self.rank:
                continue
            start = _start_of_part(parameter, self.rank) if is_part else (0,) * tensor.ndim
            # Any other may be a temporary on the GPU, or a buffer that the next one overwrites.
            lasts = type(self.source) is ModuleSource and (is_part or parameter.owners is None)
            kept = tensor.detach() if lasts else self._copy_to_host(parameter, tensor)
            shards[name] = plait.Shard(kept, start=start, shape=parameter.shape)
        return shards

    def _copy_to_host(self, parameter: ParamMeta, tensor: torch.Tensor) -> torch.Tensor:
        if parameter.name not in self._on_host:
            self._on_host[parameter.name] = torch.empty(
                tensor.shape, dtype=parameter.dtype, device="cpu"
            )
        return self._on_host[parameter.name].copy_(tensor.detach())


register_engines()
