"""Loading UCX, which a process does once, and what that does to the process."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

PROGRAM = """
import ctypes, os, plait

def caught():
    return [line for line in open("/proc/self/status") if line.startswith("SigCgt")]

with plait.Agent(bind="127.0.0.1:0"):  # libc takes a signal with its first thread
    before = caught()
with plait.Agent("guest", backends="ucx", bind="127.0.0.1:0") as agent:
    agent.connect(agent.metadata()).notify(b"").wait(40)
    assert caught() == before
# The libnl in NIXL's wheel crashes in its destructor, with or without Plait.
ctypes.CDLL(None).fflush(None)
os._exit(0)
"""


@pytest.fixture
def start_agent(build_dir):
    def start(library, **env):
        env |= {"PYTHONPATH": str(build_dir / "python"), "PLAIT_UCX_LIBRARY": str(library)}
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.run(
            command, env={**os.environ, **env}, capture_output=True, text=True, timeout=90
        )

    return start


@pytest.mark.parametrize(
    ("library", "cause"),
    [("/nowhere/libucp.so", "needs UCX 1.19 or later"), ("libm.so.6", "lacks ucp_get_version")],
)
def test_an_agent_says_why_ucx_does_not_load(start_agent, library, cause):
    result = start_agent(library)
    assert result.returncode != 0
    assert cause in result.stderr
    assert library in result.stderr


@pytest.mark.parametrize("pattern", [".deps/ucx/lib/libucp.so.0", "nixl_cu*.libs/libucp-*"])
def test_ucx_gets_neither_signals_nor_standard_output(start_agent, source_dir, pattern):
    places = [source_dir, Path(sysconfig.get_path("platlib"))]
    found = [library for place in places for library in place.glob(pattern)]
    if not found:
        pytest.skip(f"needs {pattern}: run tools/setup")
    result = start_agent(found[0], UCX_NET_DEVICES="lo,absent0")
    assert result.returncode == 0, result.stderr
    assert result.stdout == ""
    assert "guest: UCX: network device 'absent0' is not available" in result.stderr
