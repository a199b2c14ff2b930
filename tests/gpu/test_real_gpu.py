"""The C tests of GPU transfers, and a small CUDA application, on the machine's own GPU."""

import os
import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

APPLICATION = Path(__file__).with_name("application.cu")
CASES = re.findall(r"^ +CASE\((\w+)\)", APPLICATION.read_text(), re.MULTILINE)


def run(*argv, timeout, env=None):
    """Output is left to pytest, which shows it after a timeout too."""
    subprocess.run(argv, check=True, timeout=timeout, env=env)


@pytest.fixture(scope="module")
def application(source_dir, build_dir, tmp_path_factory):
    program = tmp_path_factory.mktemp("gpu") / "application"
    libraries = build_dir / "lib"
    compiling = ["-std=c++20", "-O1", "-arch=native", f"-I{source_dir}/include"]
    linking = [f"-L{libraries}", f"-Xlinker=-rpath={libraries}", "-lplait", "-lcuda"]
    run("nvcc", *compiling, APPLICATION, *linking, "-o", program, timeout=120)
    return program


@pytest.mark.parametrize("program", ["api_gpu_transfers", "api_batches", "api_compression"])
def test_the_gpu_transfer_tests_pass_on_the_real_driver(cmocka_programs, program):
    env = {**os.environ, "TEST_GPU": "real", "TEST_PATIENCE_S": "6"}
    run(cmocka_programs / program, timeout=60, env=env)


@pytest.mark.parametrize("case", CASES)
def test_in_a_cuda_application(application, case):
    """Its agents stand in for two hosts, so they stage everything."""
    run(application, case, timeout=20, env={**os.environ, "PLAIT_SAME_HOST": "off"})
