"""Updates that the shared servers cannot show. Each is a script for vLLM's interpreter."""

import re
import subprocess
from pathlib import Path

import pytest
from faults.rails import why_no_namespaces

from bench.vllm.server import FLAGS, PYTHON, environment


def run_script(name, build_dir, *arguments, **variables):
    if reason := why_no_namespaces():
        pytest.skip(reason)
    cut_off = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    cut_off += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*cut_off, PYTHON, Path(__file__).with_name(name), *arguments]
    env = environment(build_dir) | {"PLAIT_BIND": "127.0.0.1:0"} | variables
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert run.returncode == 0, run.stderr
    return re.findall(r"passed (\w+)$", run.stdout, re.M)


def test_a_tied_and_padded_model_is_updated_and_outlives_a_refused_version(build_dir, tmp_path):
    assert run_script("lone_worker.py", build_dir, tmp_path) == ["direct", "layerwise"]


def test_no_trainer_rank_leaves_before_a_slow_worker_has_subscribed(build_dir):
    assert run_script("slow_worker.py", build_dir) == ["quick", "slow"]


def test_replicas_that_share_experts_commit_together_or_not_at_all(build_dir, tmp_path):
    flags = [*FLAGS.split(), "-dp=2", "--api-server-count=1", "--dtype=float32"]
    flags += ["--kv-cache-memory-bytes=100000000", '--weight-transfer-config={"backend": "plait"}']
    # Merely being set lets two replicas share a NUMA node.
    variables = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_CPU_SIM_MULTI_NUMA": "0"}
    passed = run_script("shared_experts.py", build_dir, tmp_path, *flags, **variables)
    assert passed == ["both", "neither"]
