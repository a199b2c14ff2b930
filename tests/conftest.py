"""Fixtures for every pytest file, and the rules for skipping."""

import functools
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    return listing.stdout.startswith("GPU ")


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


@pytest.fixture
def simulated_gpu_env(build_dir):
    """A whole environment, in which a process loads the simulated GPU as its CUDA driver."""
    driver = built(build_dir / "tests" / "simgpu" / "libcuda.so.1")
    search_path = filter(None, [str(driver.parent), os.environ.get("LD_LIBRARY_PATH")])
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(search_path)}


class Rails:
    """Two hosts, "a" and "b", joined by rails that count from 1. Rail i is eth<i> on both."""

    def __init__(self):
        self.name = f"plait-{uuid.uuid4().hex[:8]}"
        self.rates = {}
        self.processes = []

    def up(self, *rates):
        """Makes the hosts, with a rail for each rate: "1gbit", "250mbit", or 0 for unshaped."""
        self.rates = dict(enumerate(rates, start=1))
        self._script("up", *rates)
        return self

    def address(self, host, rail=1):
        return f"10.77.{rail}.{'ab'.index(host) + 1}"

    def command(self, host, argv):
        """`argv`, changed to run on `host`. It keeps its process id, so signals reach it."""
        return ["ip", "netns", "exec", f"{self.name}-{host}", *map(str, argv)]

    def run(self, host, argv, **options):
        """Like subprocess.run, with the output captured as text."""
        options = {"capture_output": True, "text": True, "timeout": 60, **options}
        return subprocess.run(self.command(host, argv), **options)

    def start(self, host, argv, **options):
        """Like subprocess.Popen, in text mode. The process is killed when the test ends."""
        process = subprocess.Popen(self.command(host, argv), **{"text": True, **options})
        self.processes.append(process)
        return process

    def rate(self, rail, rate):
        self.rates[rail] = rate
        self._script("rate", rail, rate)

    def cut(self, rail):
        """Drops every packet, while both ends still report a link."""
        self._script("cut", rail)

    def mend(self, rail):
        self._script("mend", rail, self.rates[rail])

    def down(self):
        for process in self.processes:
            with process:
                process.kill()
        if self.rates:
            self._script("down")

    def _script(self, verb, *arguments):
        argv = [ROOT / "tools" / "rails", verb, self.name, *map(str, arguments)]
        subprocess.run(argv, check=True, timeout=60)


@functools.cache
def why_no_namespaces():
    if not (shutil.which("ip") and shutil.which("tc")):
        return "needs ip and tc, from iproute2"
    name = Rails().name
    trial = subprocess.run(["ip", "netns", "add", name], capture_output=True, text=True)
    if trial.returncode != 0:
        return f"needs root, to make network namespaces: {trial.stderr.strip()}"
    subprocess.run(["ip", "netns", "delete", name], check=True)
    return None


@pytest.fixture
def rails():
    """Call `rails.up("1gbit", "1gbit")` first. The hosts go away with the test."""
    if reason := why_no_namespaces():
        pytest.skip(reason)
    hosts = Rails()
    yield hosts
    hosts.down()
