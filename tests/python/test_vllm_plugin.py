"""What vLLM's plugin does to a process. tests/vllm has it inside real servers."""

import os
import sys

import pytest

from plait.integrations.vllm import register


@pytest.mark.parametrize(
    ("typed", "used"),
    [
        ("9400", "9400-9463"),
        (' ":9500" ', ":9500-9563"),
        ("[::1]:65530", "[::1]:65530-65535"),
        ("On", "9400-9463"),
        *((kept, kept) for kept in ("", "off", "0", ":9400-9401", "70000", "nonsense")),
    ],
)
def test_one_metrics_port_becomes_a_range_for_the_workers(monkeypatch, typed, used):
    monkeypatch.setenv("PLAIT_METRICS", typed)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.delitem(sys.modules, "nixl", raising=False)
    for _ in ("the server", "a worker that inherits from it"):
        register()
        assert os.environ["PLAIT_METRICS"] == used
