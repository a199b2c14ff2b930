"""vLLM's plugin, which it finds by its entry point and loads in each of its processes."""

import os
import re

from .. import nixl

_METRICS_PORTS = 64
_LAST_PORT = 65535


def register() -> None:
    nixl.add_backend()
    _give_each_worker_a_metrics_port()


def _give_each_worker_a_metrics_port() -> None:
    """Workers are processes with one environment, so one port becomes the start of a range."""
    setting = os.environ.get("PLAIT_METRICS", "").strip().strip("\"'")
    if setting.lower() in ("on", "true", "yes", "y", "t", "enable", "enabled"):
        setting = "9400"
    single = re.fullmatch(r"(.*:)?([1-9][0-9]{0,4})", setting)
    if single and int(single[2]) < _LAST_PORT:
        last = min(int(single[2]) + _METRICS_PORTS - 1, _LAST_PORT)
        os.environ["PLAIT_METRICS"] = f"{setting}-{last}"
