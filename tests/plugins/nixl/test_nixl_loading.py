"""How NIXL finds the plugin, and what the plugin accepts."""

import os
import subprocess
from pathlib import Path

import pytest

pytest.importorskip("numpy")

from nixl_remote import NixlError


@pytest.fixture
def plugin_dir(plait_bin, nixl_env, tmp_path):
    """Runs the command as if for the first time, with these variables changed."""

    def run(cwd=None, **variables):
        env = {**nixl_env, "NIXL_PLUGIN_DIR": "", "XDG_CACHE_HOME": tmp_path, **variables}
        options = {"capture_output": True, "text": True, "timeout": 120}
        return subprocess.run([plait_bin, "nixl-plugin-dir"], env=env, cwd=cwd, **options)

    return run


def plugins_in(run):
    assert run.returncode == 0, run.stderr
    return {path.name for path in Path(run.stdout.strip()).glob("libplugin_*.so")}


def test_nixls_own_plugins_still_work_beside_ours(start):
    a, b = (start(name, backends=["UCX", "POSIX", "PLAIT"]) for name in "ab")
    ours, theirs = a.offer(bytes(5)), b.offer(b"hello")
    a.meet(b)
    for backend in ("UCX", "PLAIT"):
        a.fill(ours, 0)
        lists = (a.get_xfer_descs([buffer.whole], "DRAM") for buffer in (ours, theirs))
        handle = a.initialize_xfer("READ", *lists, b.name, backends=[backend])
        a.complete(handle)
        assert (a.query_xfer_backend(handle), a.contents(ours)) == (backend, b"hello")


def test_the_installed_nixl_passes_every_check_of_its_layout(start):
    node = start("a")
    assert node.get_backend_mem_types("PLAIT") == ["DRAM_SEG", "VRAM_SEG"]
    assert "plait " not in node.log


def test_parameters_override_the_environment_and_bad_ones_are_named(start):
    node = start("a", {"PLAIT_RAILS": "absent7"}, backends=[])
    offered = node.get_plugin_params("PLAIT")
    assert "rails" in offered
    for parameters, cause in ((offered, "absent7"), ({"chanels": "2"}, '"chanels"')):
        with pytest.raises(NixlError, match="Backend"):
            node.create_backend("PLAIT", parameters)
        assert cause in node.log
    node.create_backend("PLAIT", {**offered, "rails": "lo"})
    assert node.get_backend_params("PLAIT")["rails"] == "lo"
    assert node.get_backend_mem_types("PLAIT") == ["DRAM_SEG", "VRAM_SEG"]


def test_a_chosen_directory_is_kept_and_followed(plugin_dir, tmp_path):
    chosen = tmp_path / "opt/my nixl/plugins"
    chosen.mkdir(parents=True)
    for name in "AB":
        (chosen / f"libplugin_{name}.so").touch()
    first = plugin_dir(NIXL_PLUGIN_DIR=chosen)
    assert plugins_in(first) == {"libplugin_A.so", "libplugin_B.so", "libplugin_PLAIT.so"}
    (chosen / "libplugin_B.so").rename(chosen / "libplugin_C.so")
    again = plugin_dir(NIXL_PLUGIN_DIR=first.stdout.strip())
    assert again.stdout == first.stdout
    assert plugins_in(again) == {"libplugin_A.so", "libplugin_C.so", "libplugin_PLAIT.so"}
    assert "No such file" in plugin_dir(NIXL_PLUGIN_DIR=chosen / "missing").stderr


def test_without_nixl_or_a_home_the_directory_still_holds_our_plugin(plugin_dir, tmp_path):
    run = plugin_dir(PATH=tmp_path, XDG_CACHE_HOME="", HOME=os.devnull, TMPDIR=tmp_path)
    assert plugins_in(run) == {"libplugin_PLAIT.so"}
    assert run.stdout.startswith(f"{tmp_path}/plait-{os.geteuid()}/")
    assert "PLAIT alone" in run.stderr


def test_no_module_is_imported_from_the_current_directory(plugin_dir, tmp_path):
    (tmp_path / "nixl.py").write_text("raise SystemExit")
    assert "libplugin_UCX.so" in plugins_in(plugin_dir(cwd=tmp_path))


def as_fs_group_leaves_it(volume):
    subprocess.run(["chmod", "-R", "g+rwXs", volume], check=True)


def give_away(directory):
    if os.geteuid() != 0:
        pytest.skip("needs root, to give a directory to another user")
    os.chown(directory, 12345, -1)


def replace_with_a_link(directory):
    directory.symlink_to(directory.rename(directory.with_name("elsewhere")))


@pytest.mark.parametrize(
    ("opened", "how"),
    [
        ("home/cache", as_fs_group_leaves_it),
        ("home/cache/plait", as_fs_group_leaves_it),
        ("home", lambda directory: directory.chmod(0o777)),
        ("home", give_away),
        ("home/cache/plait", replace_with_a_link),
    ],
)
def test_a_cache_that_others_can_change_is_passed_over(plugin_dir, tmp_path, opened, how):
    (tmp_path / "home").mkdir(0o700)
    places = {"PATH": tmp_path, "XDG_CACHE_HOME": tmp_path / "home/cache", "TMPDIR": tmp_path}
    first = Path(plugin_dir(**places).stdout.strip())
    assert first.is_relative_to(tmp_path / "home/cache/plait")
    how(tmp_path / opened)
    (first / "libplugin_PLANTED.so").touch()
    run = plugin_dir(**places)
    assert plugins_in(run) == {"libplugin_PLAIT.so"}
    assert run.stdout.startswith(f"{tmp_path}/plait-{os.geteuid()}/")


@pytest.mark.parametrize("how", [as_fs_group_leaves_it, give_away])
def test_an_inherited_result_that_others_can_change_is_not_followed(plugin_dir, tmp_path, how):
    """As when vLLM copies its environment to a worker on another host."""
    planted, inherited = tmp_path / "opt/planted/plugins", tmp_path / "inherited"
    planted.mkdir(parents=True)
    (planted / "libplugin_PLANTED.so").touch()
    first = plugin_dir(NIXL_PLUGIN_DIR=planted, XDG_CACHE_HOME=inherited)
    assert "libplugin_PLANTED.so" in plugins_in(first)
    how(inherited / "plait")
    run = plugin_dir(NIXL_PLUGIN_DIR=first.stdout.strip(), PATH=tmp_path)
    assert plugins_in(run) == {"libplugin_PLAIT.so"}


def test_a_sticky_volume_serves_again_after_fs_group_has_opened_it(plugin_dir, tmp_path):
    volume = tmp_path / "volume"
    volume.mkdir()
    volume.chmod(0o1777)
    places = {"PATH": tmp_path, "XDG_CACHE_HOME": "", "HOME": os.devnull, "TMPDIR": volume}
    first = Path(plugin_dir(**places).stdout.strip())
    as_fs_group_leaves_it(volume)
    (first / "libplugin_PLANTED.so").touch()
    run = plugin_dir(**places)
    assert plugins_in(run) == {"libplugin_PLAIT.so"}
    assert run.stdout.startswith(f"{volume}/plait-{os.geteuid()}-")


def test_another_users_directory_is_not_taken_for_roots_in_a_user_namespace(build_dir):
    """There both have the same number."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to act as other users")
    script = """
        mount -t tmpfs -o mode=755 homes /home
        mkdir -p /home/build /home/theirs/cache /home/mine
        mount --no-canonicalize --bind . /home/build
        chown 12345 /home/theirs
        chown 23456 /home/theirs/cache /home/mine
        exec setpriv --reuid=23456 --regid=23456 --clear-groups unshare --map-current-user \\
            env -i PATH=/home/mine LD_LIBRARY_PATH=/home/build/lib TMPDIR=/home/mine \\
            XDG_CACHE_HOME=/home/theirs/cache /home/build/bin/plait nixl-plugin-dir
    """
    command = ["unshare", "--mount", "sh", "-ec", script]
    run = subprocess.run(command, cwd=build_dir, capture_output=True, text=True, timeout=120)
    assert run.stdout.startswith("/home/mine/plait-23456/"), run.stderr
