"""The checkpoint engine "plait", made by verl's registry, on a host that has no way out."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from faults.rails import Rails, why_no_namespaces

SCENARIOS = [
    "every_rank_sends_a_share_and_later_updates_are_deltas",
    "replicas_come_and_go_and_the_tensors_change",
    "rollouts_follow_a_trainer_that_was_replaced",
    "an_update_that_a_rank_missed_times_out_and_the_next_is_right",
    "ranks_that_were_given_different_tensors_are_an_error",
    "a_call_in_the_wrong_role_is_an_error",
]


@pytest.fixture(scope="module")
def driver(source_dir, build_dir):
    packages = source_dir / ".deps/verl"
    if not packages.exists():
        pytest.skip("needs verl: run tools/setup verl")
    if reason := why_no_namespaces():
        pytest.skip(reason)
    env = {
        **os.environ,
        "PYTHONPATH": f"{packages}:{build_dir / 'python'}:{source_dir / 'tests'}",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    # The engines end with the namespace's first process.
    alone = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    command = [*alone, sys.executable, Path(__file__).with_name("verl_driver.py")]
    with Rails() as rails:
        rails.up(0)
        yield rails.start("a", command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_through_the_registry(driver, scenario):
    print(scenario, file=driver.stdin, flush=True)
    failure = json.loads(driver.stdout.readline())
    assert failure is None, failure
