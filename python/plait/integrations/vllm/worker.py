"""The workers' end of the weight-transfer engine `plait`."""

import base64
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from vllm.distributed import get_dp_group, get_pcp_group, get_pp_group, get_tp_group
from vllm.distributed.weight_transfer.base import (
    ParamMeta,
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)
from vllm.logger import init_logger
from vllm.model_executor.model_loader import reload

import plait

from ..._weights.directory import MAX_GROUP_RANKS
from .destinations import Destinations

# vLLM shows only what is logged under its own name.
logger = init_logger("vllm.plait")


@dataclass
class PlaitInitInfo(WeightTransferInitInfo):  # type: ignore[misc]
    name: str  # the publisher's
    tensors: list[tuple[str, str, list[int]]]  # each one's name, dtype and whole shape
    seeds: list[str] = field(default_factory=list)  # addresses, or "etcd"
    metadata: str = field(default="", repr=False)  # or else a member's agent.metadata(), in base64
    timeout: float = 300


@dataclass
class PlaitUpdateInfo(WeightTransferUpdateInfo):  # type: ignore[misc]
    version: int | None = None  # by default the newest, which must be new


def _parameter(name: str, dtype_name: str, shape: list[int]) -> ParamMeta:
    dtype = getattr(torch, dtype_name.removeprefix("torch."), None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"tensor {name!r} has the dtype {dtype_name!r}, which PyTorch does not")
    return ParamMeta(name, dtype, tuple(shape))


def _place_in_model(has_experts: bool) -> tuple[str, int, int]:
    """A name for the workers that hold one model between them, this one's rank, and their number.

    It is a collective, so generation must be paused: replicas that run are in others of their own.
    """
    axes = [get_tp_group(), get_pcp_group(), get_pp_group()]
    if has_experts:
        axes.append(get_dp_group())
    # Workers on other hosts build their own configuration, so nothing in that names the server.
    name, rank, ranks = uuid.uuid4().hex, 0, 1
    for axis in axes:
        name = axis.broadcast_object(name)
        rank += ranks * axis.rank_in_group
        ranks *= axis.world_size
    return name, rank, ranks


class PlaitWorkerEngine(WeightTransferEngine):  # type: ignore[misc]
    init_info_cls = PlaitInitInfo
    update_info_cls = PlaitUpdateInfo
    # A subscription is to one model's tensors.
    supports_draft_weight_update = False

    _seeds: Sequence[str | bytes] = ()
    _place: tuple[str, int, int] | None = None
    _agent: plait.Agent | None = None
    _subscriber: plait.Subscriber | None = None
    _destinations: Destinations | None = None

    def init_transfer_engine(self, info: PlaitInitInfo) -> None:
        parameters = [_parameter(*tensor) for tensor in info.tensors]
        seeds: list[str | bytes] = [info.seeds] if isinstance(info.seeds, str) else [*info.seeds]
        if info.metadata:
            seeds.append(base64.b64decode(info.metadata, validate=True))
        if not seeds or not parameters:
            raise ValueError("init_info needs the trainer's tensors, and its seeds or metadata")
        self.shutdown()
        self._info, self._parameters, self._seeds = info, parameters, seeds

    def start_weight_update(self) -> None:
        if not self._seeds:
            raise RuntimeError("call init_weight_transfer_engine first")
        if self._subscriber:
            return
        # Kept, so that a worker that failed alone does not repeat the collective alone.
        self._place = self._place or _place_in_model(self.model_config.is_moe)
        group, rank, ranks = self._place
        if ranks > MAX_GROUP_RANKS:
            raise ValueError(f"the model has {ranks} workers, and the limit is {MAX_GROUP_RANKS}")
        self._agent = self._agent or plait.Agent(f"vllm-{group[:8]}-rank{rank}")
        # vLLM can tell where a checkpoint's values go only during a reload.
        reload.start_reload(self.model)
        self._destinations = Destinations(self.model, self._parameters)
        self._subscriber = plait.Subscriber(
            self._agent,
            self._info.name,
            self._destinations.shards,
            self._seeds,
            group=group,
            rank=rank,
            ranks=ranks,
        )

    def update_weights(self, update_info: dict[str, Any]) -> None:
        self.receive_weights(self.parse_update_info(update_info))
        # The base class waits for an accelerator even where there is none.
        if self.device.type != "cpu":
            torch.accelerator.synchronize()

    def receive_weights(self, info: PlaitUpdateInfo) -> None:
        if not (self._subscriber and self._destinations):
            raise RuntimeError("call start_weight_update first")
        update = self._subscriber.wait(timeout=self._info.timeout, version=info.version)
        if info.version is not None and update.version != info.version:
            update.discard()
            raise RuntimeError(f"version {info.version} has been replaced by {update.version}")
        # It spoils the model, which must stay fit to serve if no version comes. It may be repeated.
        reload.start_reload(self.model)
        update.commit(timeout=self._info.timeout)
        self._destinations.load()
        how = "as a delta" if update.is_delta else "whole"
        logger.info("Loaded version %d, %s in %d bytes", update.version, how, update.nbytes)

    def finish_weight_update(self) -> None:
        reload.finish_reload(self.model, self.model_config, self.device)

    def shutdown(self) -> None:
        if self._subscriber:
            self._subscriber.close()
        if self._agent:
            self._agent.close()
        self._place = self._agent = self._subscriber = self._destinations = None
        self._seeds = ()
