"""vLLM's plugin, and any program that calls add_backend(), need no NIXL_PLUGIN_DIR."""

import subprocess
import sys

import pytest

# NIXL would take seconds to import PyTorch, of which it needs nothing here.
PRELUDE = """
import os, sys
from importlib.util import find_spec
from unittest.mock import MagicMock
sys.modules["torch"] = MagicMock(**{"version.cuda": None})
from plait.integrations.nixl import add_backend
from plait.integrations.vllm import register
"""
LIST_PLUGINS = """
from nixl._api import nixl_agent, nixl_agent_config
print("plugins:", *nixl_agent("a", nixl_agent_config(backends=[])).get_plugin_list())
"""


@pytest.fixture
def run(nixl_env, build_dir):
    def run_script(script, **variables):
        env = {**nixl_env, "PYTHONPATH": build_dir / "python"}
        del env["NIXL_PLUGIN_DIR"]
        options = {"capture_output": True, "text": True, "timeout": 120}
        result = subprocess.run(
            [sys.executable, "-c", PRELUDE + script], env=env | variables, **options
        )
        assert result.returncode == 0, result.stderr
        return result

    return run_script


def plugins(result):
    return set(result.stdout.partition("plugins:")[2].split())


@pytest.mark.parametrize(
    "script",
    [
        "register(); register(); find_spec('nixl'); assert 'nixl' not in sys.modules",
        "import nixl; add_backend(); add_backend()",
    ],
    ids=["before the import", "after it"],
)
def test_nixl_finds_plait_beside_its_own_plugins(run, script):
    assert plugins(run(script + LIST_PLUGINS)) >= {"PLAIT", "UCX", "POSIX"}


def test_a_directory_that_the_user_chose_still_decides_the_other_plugins(run, tmp_path):
    (chosen := tmp_path / "lib/plugins").mkdir(parents=True)
    assert plugins(run("register()" + LIST_PLUGINS, NIXL_PLUGIN_DIR=chosen)) == {"PLAIT"}


def test_a_failure_is_named_and_changes_nothing(run, tmp_path):
    script = "register(); import nixl; print(os.environ['NIXL_PLUGIN_DIR'])"
    result = run(script, NIXL_PLUGIN_DIR=tmp_path / "absent")
    assert "NIXL will not find the backend PLAIT: plait: NIXL_PLUGIN_DIR is" in result.stderr
    assert result.stdout == f"{tmp_path}/absent\n"


def test_a_stand_in_for_nixl_only_draws_a_warning(run):
    result = run("sys.modules['nixl'] = type(sys)('nixl'); register()")
    assert "NIXL will not find the backend PLAIT: No module named 'nixl._api'" in result.stderr
