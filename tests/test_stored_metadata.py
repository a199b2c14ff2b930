"""Metadata that an earlier release wrote still opens, with the same meaning."""

import json
import os
import sys

import pytest

# A name, bytes, rights, and whether UCX may use it.
WEIGHTS = ["wéights", 8192, "read", False]
KV = ["kv", 4096, "read-write", True]
GRANTED = [["hidden", 512, "write", False], ["wéights", 8192, "write", False]]
OURS = {"name": "stored", "addresses": ["10.77.1.2:18888"]}
THEIRS = {"name": "theirs", "addresses": [], "regions": [[None, 4096, "read-write", True]]}
FORMAT_1 = {
    "agent.bin": OURS | {"regions": [WEIGHTS, KV]},
    "agent-for-nixl.bin": OURS | {"regions": [WEIGHTS, KV]},
    "agent.bin region.bin": OURS | {"regions": [WEIGHTS]},
    "agent.bin grant.bin": OURS | {"regions": GRANTED},
    "nixl-agent.bin": THEIRS,
    "etcd-sealed.bin": OURS | {"regions": [WEIGHTS]},
}


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("files", FORMAT_1)
def test_format_1_still_opens(release, files, rails, source_dir, build_dir):
    ucx = source_dir / ".deps/ucx/lib/libucp.so.0"
    if not ucx.exists():
        pytest.skip("needs UCX and etcd: run tools/setup peers")
    env = {"PYTHONPATH": str(build_dir / "python"), "PLAIT_UCX_LIBRARY": str(ucx)}
    env |= {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth1", "UCX_LOG_LEVEL": "fatal"}
    here = source_dir / "tests/abi"
    paths = [here / "metadata" / release / name for name in files.split()]
    # The stored addresses are those of host b, where nothing runs.
    command = [sys.executable, here / "stored_metadata.py", "open", *paths]
    opened = rails.up(0).run("a", command, env=os.environ | env)
    assert opened.returncode == 0, opened.stderr
    assert json.loads(opened.stdout) == FORMAT_1[files]
