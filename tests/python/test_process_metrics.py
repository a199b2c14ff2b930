"""One port serves the metrics of every agent in a process."""

import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

import plait

ELSEWHERE = """
import socket, sys, plait
socket.sethostname(sys.argv[1])
with plait.Agent("far", bind="127.0.0.1:0", metrics="off") as agent:
    agent.connect(bytes.fromhex(sys.argv[2])).notify(b"hello").wait()
    print(agent.metadata().hex(), flush=True)
    sys.stdin.read()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def port(monkeypatch):
    port = free_port()
    monkeypatch.setenv("PLAIT_METRICS", str(port))
    monkeypatch.setenv("PLAIT_BIND", "127.0.0.1:0")
    return port


def page(port, path="/metrics"):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


def agents(port):
    return re.findall(r'^plait_agent_info{agent="(\w+)"', page(port), re.M)


def top(plait_bin, port):
    command = [plait_bin, "top", str(port), "--once", "--interval=0.01"]
    return subprocess.check_output(command, text=True, timeout=60)


def test_the_port_is_open_while_any_of_its_agents_is(port):
    with plait.Agent("first") as first, plait.Agent("second"):
        assert agents(port) == ["first", "second"]
        first.close()
        assert agents(port) == ["second"]
    with pytest.raises(ConnectionRefusedError):
        page(port)
    with plait.Agent("third"):
        assert agents(port) == ["third"]


def test_agents_share_a_range_but_another_port_is_its_own(port):
    other = free_port()
    with (
        plait.Agent("first"),
        plait.Agent("ranged", metrics=f"{port - 1}-{port + 1}"),
        plait.Agent("apart", metrics=str(other)),
    ):
        assert (agents(port), agents(other)) == (["first", "ranged"], ["apart"])


def test_agents_of_one_name_keep_their_own_series(port, plait_bin):
    with plait.Agent("server") as server, plait.Agent("twin") as a, plait.Agent("twin") as b:
        region = server.register(bytearray(300), "memory")
        remotes = [agent.connect(server.metadata()).region(region.name) for agent in (a, b)]
        for agent, remote, size in zip((a, b), remotes, (100, 200), strict=True):
            agent.write(agent.register(bytearray(size)), remote[:size]).wait()
        text, listed = page(port), json.loads(page(port, "/metrics.json"))
        shown = top(plait_bin, port)
    series = [line.rpartition(" ")[0] for line in text.splitlines() if line[0] != "#"]
    assert len(series) == len(set(series))
    assert len(re.findall("^# TYPE plait_rail_up ", text, re.M)) == 1
    assert [agent["agent"] for agent in listed["agents"]] == ["server", "twin", "twin"]

    def totals(name, label):
        return {row[label]: row[name] for row in listed["series"] if row.get(name)}

    sent = totals("plait_rail_sent_bytes_total", "agent_id")
    assert sorted(sent.values()) == [100, 200]
    assert totals("plait_rail_received_bytes_total", "peer_id") == sent
    assert shown.startswith("server and 2 more at ")
    assert re.findall(r"^(\w+):$", shown, re.M) == ["server", "twin", "twin"]


def test_agents_may_come_and_go_in_many_threads_while_it_is_scraped(port):
    def visit(number):
        with plait.Agent(f"visitor{number}", workers=1):
            assert f"visitor{number}" in agents(port)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(visit, range(60)))


def test_a_forked_child_starts_a_server_of_its_own(port, monkeypatch):
    monkeypatch.setenv("PLAIT_METRICS", f"{port}-{port + 100}")
    script = """
import os, plait
with plait.Agent("parent"):
    if os.fork() == 0:
        with plait.Agent("child"):
            os._exit(0)
    assert os.wait()[1] == 0
"""
    env = {**os.environ, "PLAIT_LOG": "info"}
    command = [sys.executable, "-c", script]
    log = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=True)
    parent, child = map(int, re.findall(r"metrics at http://127.0.0.1:(\d+)/", log.stderr))
    assert child > parent == port


def test_a_peers_host_is_named_in_both_roles_whatever_it_is_called(port, plait_bin):
    if subprocess.run(["unshare", "--uts", "true"], capture_output=True).returncode:
        pytest.skip("needs root, to give a process a host name")
    host = 'node"7\n'.ljust(64, "x")
    shown = host.replace("\n", "?")
    with plait.Agent("near") as agent:
        command = ["unshare", "--uts", sys.executable, "-c", ELSEWHERE, host]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*command, agent.metadata().hex()], **pipes) as far:
            peer = agent.connect(bytes.fromhex(far.stdout.readline()))
            peer.notify(b"hello").wait()
            assert {(row.served, row.peer_host) for row in agent.counters()} == {
                (True, shown),
                (False, shown),
            }
            assert f"to {shown}/far\n" in top(plait_bin, port)
        with pytest.raises(plait.Error):
            peer.notify(b"too late").wait()
        text = page(port)
        assert "\n1 notifications failed\n" in top(plait_bin, port)
    label = re.escape(f"peer_host={json.dumps(shown)}")
    failures = re.findall(rf"^plait_failed_(\w+)_total{{.*{label}.* (\d+)$", text, re.M)
    assert dict(failures) == {"transfers": "0", "notifications": "1"}
