"""Where workers run, on a made-up machine whose two NUMA nodes have a CPU and a NIC each."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from made_up_sysfs import Sysfs, two_cpus


@pytest.fixture
def serve(plait, rails, tmp_path):
    if len(two_cpus()) < 2:
        pytest.skip("needs two CPUs")
    rails.up(0, 0)

    def start(node_cpus, allowed):
        sysfs = Sysfs(tmp_path / "sys")
        for node, cpus in enumerate(node_cpus):
            sysfs.node(node, ",".join(map(str, cpus)))
            sysfs.nic(f"eth{node + 1}", f"{node}0 {node}0:01", node)
        argv = ["taskset", "-c", ",".join(map(str, allowed)), plait.path, "serve", "--open"]
        env = {**plait.env, **sysfs.env, "PLAIT_WORKERS": "3", "PLAIT_BIND": ""}
        server = rails.start("b", argv, env=env, stdout=subprocess.PIPE)
        assert server.stdout.readline().startswith("listening")
        return server

    return start


def workers(process):
    """For each in turn: its CPUs, and how often it has slept."""
    found = {}
    for task in Path(f"/proc/{process.pid}/task").iterdir():
        status = (task / "status").read_text()
        if name := re.search(r"plait-bulk\d+", status):
            sleeps = int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.M)[1])
            found[name[0]] = (os.sched_getaffinity(int(task.name)), sleeps)
    return [found[name] for name in sorted(found)]


def test_a_channel_runs_on_a_worker_beside_its_nic(plait, rails, serve):
    first, second = two_cpus()
    server = serve([[first], [second]], allowed=[first, second])
    assert [cpus for cpus, _ in workers(server)] == [{first}, {second}, {first, second}]
    for rail in (2, 1):
        before = workers(server)
        argv = [plait.path, "bench", rails.address("b", rail), "--rails", f"eth{rail}"]
        run = rails.run("a", [*argv, "--channels=1", "--size=1M", "--requests=30"])
        assert run.returncode == 0, run.stderr
        sleeps = [new[1] - old[1] for old, new in zip(before, workers(server), strict=True)]
        assert sleeps.index(max(sleeps)) == rail - 1


def test_workers_stay_within_the_processs_own_cpus(serve):
    first, second = two_cpus()
    server = serve([[first], [second]], allowed=[second])
    assert [cpus for cpus, _ in workers(server)] == [{second}] * 3


def test_one_node_changes_nothing(serve):
    server = serve([two_cpus()], allowed=two_cpus())
    assert [cpus for cpus, _ in workers(server)] == [set(two_cpus())] * 3
