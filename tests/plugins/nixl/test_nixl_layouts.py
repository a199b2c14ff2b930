"""The plugin under a NIXL whose C++ interface has changed: other_nixl.cpp."""

import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("other_nixl.cpp")
DRIVER = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).copy_through(sys.argv[2].encode()))"


@pytest.fixture
def copy_under(build_dir, tmp_path):
    def run(*flags):
        core = tmp_path / "libnixl.so"
        subprocess.run(["c++", "-shared", "-fPIC", *flags, "-o", core, SOURCE], check=True)
        (tmp_path / "plugins").mkdir()
        (tmp_path / "plugins/libplugin_POSIX.so").symlink_to(core)
        command = [sys.executable, "-c", DRIVER, core, build_dir / "lib/libplugin_PLAIT.so"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return run


def test_functions_that_were_moved_removed_or_added_with_a_default_do_no_harm(copy_under):
    run = copy_under()
    assert (run.returncode, run.stdout, run.stderr) == (0, "plaitplait done 7\n", "")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("NEW_REQUIRED", "requires flush()"),
        ("OTHER_ARGUMENTS", "has no genNotif("),
        ("ONE_HIDDEN", "has other virtual functions, and does not name them all"),
        ("MEMORY_BY_REFERENCE", "has another result for getSupportedMems()"),
        ("SWAPPED_OPERATIONS", "gives another value to READ"),
        ("LENGTH_FIRST", "has other members in nixlBlobDesc"),
        ("LONGER_DESCRIPTOR", "has other members in nixlDescList or nixlMetaDesc"),
        ("MOVED_PARAMETERS", "has other members in nixlBackendInitParams"),
        ("MOVED_TYPE", "has other members in nixlBackendEngine"),
        ("FLAG_FIRST", "has other members in nixlBackendOptionalArgs"),
    ],
)
def test_a_real_mismatch_is_refused_by_name(copy_under, change, named):
    run = copy_under(f"-D{change}")
    assert (run.returncode, run.stdout) == (1, "")
    assert f"cannot serve this NIXL, which {named}" in run.stderr


def test_a_nixl_that_hides_its_names_is_said_to_be_unchecked(copy_under):
    run = copy_under("-fvisibility=hidden", "-DMOVED_PARAMETERS")
    assert "does not export enough to check the virtual functions" in run.stderr
    assert (run.returncode, "nixlBackendInitParams" in run.stderr) == (1, True)
