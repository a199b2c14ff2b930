"""vLLM's plugin, which it finds by its entry point and loads in each of its processes."""

import os
import re
from contextlib import suppress
from functools import cache

from .. import nixl

_METRICS_PORTS = 64
_LAST_PORT = 65535


def register() -> None:
    nixl.add_backend()
    _give_each_worker_a_metrics_port()
    # An older vLLM has no such engines, and must start all the same.
    with suppress(ImportError):
        register_engines()


@cache
def register_engines() -> None:
    """By name, so that only a process that uses one imports it."""
    from vllm.distributed.weight_transfer.factory import (
        WeightTransferEngineFactory,
        WeightTransferTrainerFactory,
    )

    WeightTransferEngineFactory.register_engine("plait", f"{__name__}.worker", "PlaitWorkerEngine")
    WeightTransferTrainerFactory.register_engine(
        "plait", f"{__name__}.trainer", "PlaitTrainerEngine"
    )


def _give_each_worker_a_metrics_port() -> None:
    """Workers are processes with one environment, so one port becomes the start of a range."""
    setting = os.environ.get("PLAIT_METRICS", "").strip().strip("\"'")
    if setting.lower() in ("on", "true", "yes", "y", "t", "enable", "enabled"):
        setting = "9400"
    single = re.fullmatch(r"(.*:)?([1-9][0-9]{0,4})", setting)
    if single and int(single[2]) < _LAST_PORT:
        last = min(int(single[2]) + _METRICS_PORTS - 1, _LAST_PORT)
        os.environ["PLAIT_METRICS"] = f"{setting}-{last}"
