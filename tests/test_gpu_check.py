"""tools/gpu-check in a tree of its own, where the driver, the build and the tests all succeed."""

import os
import shutil
import subprocess

import pytest


@pytest.mark.parametrize("missing", [[], ["cmocka"], ["UCX"], ["cmocka", "UCX"]])
def test_what_the_machine_lacks_is_named(source_dir, tmp_path, missing):
    for directory in ("tools", "build", ".deps/ucx/lib"):
        (tmp_path / directory).mkdir(parents=True)
    shutil.copy(source_dir / "tools/gpu-check", tmp_path / "tools")
    for name in ("nvidia-smi", "make", "python3"):
        (tmp_path / name).symlink_to(shutil.which("echo"))
    found = "CMOCKA_LIBRARY-NOTFOUND" if "cmocka" in missing else "/usr/lib/libcmocka.so"
    (tmp_path / "build/CMakeCache.txt").write_text(f"CMOCKA_LIBRARY:FILEPATH={found}\n")
    if "UCX" not in missing:
        (tmp_path / ".deps/ucx/lib/libucp.so.0").touch()

    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [tmp_path / "tools/gpu-check", "test"]
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    named = [line.partition(",")[0] for line in run.stderr.splitlines()]
    assert named == [f"gpu-check: {name} is missing" for name in missing]
    assert (run.returncode, "-m pytest" in run.stdout) == (int(bool(missing)), True)
