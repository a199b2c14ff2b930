"""Transfers show as ranges to a profiler."""

import re
import socket
import subprocess
from pathlib import Path

import pytest

TOOLKIT_HEADERS = Path("/usr/local/cuda/include")


@pytest.fixture
def profiler(tmp_path):
    library = tmp_path / "recorder.so"
    source = Path(__file__).with_name("nvtx_recorder.c")
    flags = ["-DNVIDIA_HEADER", f"-I{TOOLKIT_HEADERS}"] * (TOOLKIT_HEADERS / "nvtx3").exists()
    subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
    return {"NVTX_INJECTION64_PATH": str(library)}


def test_each_transfer_is_one_range_with_its_peer_and_size(plait, profiler):
    address = plait.serve().address
    for op, label in [("write", "WRITE to"), ("read", "READ from")]:
        arguments = [address, "--op", op, "--size=3000", "--requests=5", "--no-verify"]
        run = plait.run("bench", *arguments, env=profiler)
        assert run.returncode == 0, run.stderr
        started = re.findall(r"^start Plait (\d+) (\d+) (.*)", run.stderr, re.M)
        ended = re.findall(r"^end Plait (\d+)", run.stderr, re.M)
        assert sorted(ended) == sorted(id for id, _, _ in started)
        names = [name for _, size, name in started if size == "3000"]
        assert len(names) >= 5
        assert set(names) == {f"{label} {socket.gethostname()}"}


def test_a_profiler_that_does_not_load_is_ignored(plait):
    plait.bench("--size=4K", "--requests=1", env={"NVTX_INJECTION64_PATH": "/missing/tool.so"})
