"""Fixtures for every pytest file, and the rules for skipping."""

import functools
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from faults.rails import Rails, why_no_namespaces

ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    return listing.stdout.startswith("GPU ")


def pytest_configure():
    """A shell starts a background job with Ctrl-C ignored, and several tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--rounds", type=int, default=100_000, help="transfers in the test that looks for leaks"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


def fail_if_skipped_in_ci(report, node):
    excused = node.get_closest_marker("gpu") or hasattr(report, "wasxfail")
    if report.skipped and not excused and os.environ.get("CI") == "true":
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may skip in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped_in_ci((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped_in_ci((yield), collector)


def built(path):
    if not path.exists():
        pytest.fail(f"{path} is missing: run make, or set PLAIT_BUILD_DIR", pytrace=False)
    return path


@pytest.fixture(scope="session")
def source_dir():
    return ROOT


@pytest.fixture(scope="session")
def build_dir():
    return built(Path(os.environ.get("PLAIT_BUILD_DIR", ROOT / "build")).resolve())


@pytest.fixture(scope="session")
def plait_bin(build_dir):
    return built(build_dir / "bin" / "plait")


@pytest.fixture(scope="session")
def cmocka_programs(build_dir):
    """Their directory. Only a build that found cmocka has them."""
    if re.search("CMOCKA_.*-NOTFOUND", (build_dir / "CMakeCache.txt").read_text()):
        pytest.skip("needs cmocka: install libcmocka-dev and run make")
    return build_dir / "tests" / "bin"


@pytest.fixture(scope="session")
def kernels(build_dir):
    """The simulated GPU runs only those that the build has."""
    cache = (build_dir / "CMakeCache.txt").read_text()
    if "PLAIT_WORKING_NVCC" not in cache or "PLAIT_KERNEL:BOOL=OFF" in cache:
        pytest.skip("needs the GPU's kernels: run make where there is nvcc")


@pytest.fixture
def simulated_gpu_env(build_dir):
    """A whole environment, in which a process loads the simulated GPU as its CUDA driver."""
    driver = built(build_dir / "tests" / "simgpu" / "libcuda.so.1")
    search_path = filter(None, [str(driver.parent), os.environ.get("LD_LIBRARY_PATH")])
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(search_path)}


@pytest.fixture
def rails():
    """Call `rails.up("1gbit", "1gbit")` first. The hosts go away with the test."""
    if reason := why_no_namespaces():
        pytest.skip(reason)
    with Rails() as hosts:
        yield hosts
