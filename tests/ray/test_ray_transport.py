"""The tensor transport "plait" between real Ray actors: two on one host, and one over two rails."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from faults.rails import Rails, why_no_namespaces

sys.path.append(str(Path(__file__).resolve().parents[2]))

from bench.ray.cluster import confined, scratch

# They share the actors, and the last kills one.
SCENARIOS = [
    "tensors_cross_every_rail",
    "every_kind_of_tensor_reaches_several_actors_and_the_driver",
    "what_is_put_is_fetched_into_the_callers_buffer",
    "a_tensor_that_was_received_is_its_holders_alone",
    "memory_is_taken_back_with_the_last_reference",
    "a_tensor_with_no_memory_is_an_error_of_its_task",
    "a_fetch_that_timed_out_writes_nothing_later",
    "the_manuals_sample_runs",
    "a_dead_source_fails_the_task_and_spares_its_receiver",
]


@pytest.fixture(scope="module")
def driver(source_dir, build_dir):
    # This folder passes for a package of that name too, but for one with no origin.
    if not getattr(importlib.util.find_spec("ray"), "origin", None):
        pytest.skip("needs Ray: run tools/setup torch ray")
    if reason := why_no_namespaces():
        pytest.skip(reason)
    env = {
        **os.environ,
        "PYTHONPATH": f"{build_dir / 'python'}:{source_dir}:{source_dir / 'tests'}",
    }
    program = Path(__file__).with_name("ray_driver.py")
    with Rails() as rails, scratch() as directory:
        rails.up("2gbit", "2gbit")
        command = confined(rails.name, sys.executable, program, rails.name, directory)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=env, text=True, **pipes) as process:
            yield process
            process.kill()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_between_actors(driver, scenario):
    print(scenario, file=driver.stdin, flush=True)
    failure = json.loads(driver.stdout.readline())
    assert failure is None, failure
