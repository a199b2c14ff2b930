"""GPU memory over UCX, on the machine's own GPU."""

import os
import subprocess

import pytest


@pytest.mark.gpu
@pytest.mark.parametrize("transports", ["all", "tcp,cuda_copy"])
def test_gpu_memory_moves_over_ucx(source_dir, cmocka_programs, transports):
    if not (source_dir / ".deps/ucx/lib/libucp.so.0").exists():
        pytest.skip("needs UCX: run tools/setup peers")
    env = {**os.environ, "TEST_GPU": "real", "TEST_PATIENCE_S": "5", "UCX_TLS": transports}
    command = [cmocka_programs / "ucx_gpu"]
    # The output is left to pytest, which shows it after a timeout too.
    subprocess.run(command, check=True, timeout=18, env={**env, "PLAIT_LOG": "warn"})
