"""Which parts of a checkpoint one vLLM worker needs, and where they go."""

from collections.abc import Sequence

import torch
from vllm.distributed.weight_transfer.base import ParamMeta
from vllm.logger import init_logger
from vllm.model_executor.model_loader import reload
from vllm.model_executor.model_loader.reload.direct import mark_loaded

import plait

logger = init_logger("vllm.plait")


class Destinations:
    """Make it, and load it, between vLLM's start_reload() and finish_reload().

    Most of `shards` are views of the model's own parameters. What vLLM must cast, rearrange or
    quantize as it loads comes to host memory instead, so the GPU never holds a second copy.
    """

    def __init__(self, model: torch.nn.Module, parameters: Sequence[ParamMeta]) -> None:
        self.shards: dict[str, list[plait.Shard]] = {}
        self._model = model
        self._written: set[str] = set()
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._whole: dict[str, torch.Tensor] = {}
        try:
            plan = reload.plan_loads(model, parameters)
        except RuntimeError as refusal:
            logger.warning("This worker needs every tensor whole, in host memory: %s", refusal)
            plan = None
        for parameter in parameters:
            if plan is None or (parts := plan.get_dest(parameter.name)) is None:
                self._add_whole(parameter)
                continue
            for box, target in parts:
                self._add_part(parameter, box, target)
            for write in plan.entries[parameter.name].writes:
                self._written.add(f"{write.module}.{write.tensor}".removeprefix("."))

    def _add_whole(self, parameter: ParamMeta) -> None:
        tensor = torch.empty(parameter.shape, dtype=parameter.dtype, device="cpu")
        self._whole[parameter.name] = tensor
        self._want(parameter, tensor, (0,) * tensor.ndim)

    def _add_part(
        self, parameter: ParamMeta, box: tuple[tuple[int, int], ...], target: torch.Tensor
    ) -> None:
        shape = tuple(stop - start for start, stop in box)
        received = target
        if target.dtype != parameter.dtype or target.shape != shape:
            received = torch.empty(shape, dtype=parameter.dtype, device="cpu")
            self._copies.append((target, received.view(target.shape)))
        self._want(parameter, received, tuple(start for start, _ in box))

    def _want(self, parameter: ParamMeta, tensor: torch.Tensor, start: tuple[int, ...]) -> None:
        # Without the shape, a corner of a larger tensor would pass for it.
        shard = plait.Shard(tensor, start=start, shape=parameter.shape)
        self.shards.setdefault(parameter.name, []).append(shard)

    def load(self) -> None:
        """Once `shards` hold a version."""
        with torch.no_grad():
            for target, received in self._copies:
                target.copy_(received)
            if self._whole:
                self._model.load_weights(self._whole.items())
        for name in self._written:
            mark_loaded(self._model, name)
