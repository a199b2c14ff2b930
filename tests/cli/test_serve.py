"""Two programs: who gets in, and what happens when one of them dies."""

import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

SMALL = ["--size", "4KiB", "--requests", 1]
POOL_KIB = 128 << 10
ENDLESS = ["--size", f"{POOL_KIB}KiB", "--seconds", 1000]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def status(pid, field):
    """A field of /proc/PID/status, or None once the process has gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return None
    return next((line.split()[1] for line in lines if line.startswith(f"{field}:")), None)


def resident_kib(pid):
    return int(status(pid, "VmRSS"))


def start_endless_client(plait, server):
    idle_kib = resident_kib(server.pid)
    client = plait.start("bench", server.address, *ENDLESS)
    wait_until(lambda: resident_kib(server.pid) >= idle_kib + POOL_KIB)
    return client


def test_by_default_the_server_stays_on_loopback_and_says_how_to_open_it(plait):
    server = plait.serve()
    assert server.address.startswith("127.0.0.1:")
    hint = server.stderr.readline()
    assert "PLAIT_SECRET" in hint
    assert "--open" in hint


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_clients_are_served_one_after_another_until_a_signal(plait, signal_number):
    server = plait.serve()
    clients = [plait.start("bench", server.address, *SMALL, "--json") for _ in range(3)]
    assert [json.load(client.stdout)["verified"] for client in clients] == [True] * 3
    server.send_signal(signal_number)
    assert server.wait(timeout=60) == 0


def test_an_ipv6_address_works(plait):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.xfail("this machine has no IPv6 loopback")
    server = plait.serve("--bind", "::1")
    assert server.address == f"[::1]:{server.port}"
    assert plait.bench(server.address, *SMALL, env={"PLAIT_BIND": "[::1]:0"})["bytes"] == 4096


def test_the_secret_must_match(plait):
    server = plait.serve("--bind", "127.0.0.1", env={"PLAIT_SECRET": "the right one"})
    wrong = plait.refusal("bench", server.address, *SMALL, env={"PLAIT_SECRET": "a wrong one"})
    assert "secret" in wrong.lower()
    assert plait.bench(server.address, *SMALL, env={"PLAIT_SECRET": "the right one"})


def test_the_server_keeps_to_its_memory_limit(plait, make_trace):
    server = plait.serve("--max-memory", "2MiB")
    assert "--max-memory" in plait.refusal("bench", server.address, "--size", "3MiB")
    report = plait.bench(server.address, "--trace", make_trace(4000), "--layers", 1)
    assert 1 << 20 < report["destination_pool_bytes"] <= 2 << 20


def test_a_missing_gpu_at_the_server_is_reported_to_the_client(plait):
    server = plait.serve(env={"CUDA_VISIBLE_DEVICES": ""})
    message = plait.refusal("bench", server.address, *SMALL, "--remote-mem", "cuda")
    assert f"the server at {server.address} says: no usable GPU" in message


def test_a_port_in_use_is_named(plait):
    server = plait.serve()
    message = plait.refusal("serve", "--port", server.port)
    assert str(server.port) in message
    assert "in use" in message
    assert "--port" in message


def test_an_address_with_no_server_is_named(plait):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        message = plait.refusal("bench", address, "--wait", 0.2)
    assert address in message
    assert "plait serve" in message


def test_the_server_frees_a_dead_clients_pool_and_serves_the_next(plait):
    server = plait.serve()
    client = start_endless_client(plait, server)
    busy_kib = resident_kib(server.pid)
    client.kill()
    wait_until(lambda: resident_kib(server.pid) < busy_kib - POOL_KIB // 2)
    assert plait.bench(server.address, *SMALL)["bytes"] == 4096


def test_the_client_fails_when_the_server_dies(plait):
    server = plait.serve()
    client = start_endless_client(plait, server)
    server.kill()
    _, errors = client.communicate(timeout=20)
    assert client.returncode == 1
    assert f"the server at {server.address}" in errors


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_the_second_process_ends_with_the_first(plait, signal_number):
    def children():
        pids = filter(str.isdigit, os.listdir("/proc"))
        return [pid for pid in pids if status(pid, "PPid") == str(bench.pid)]

    def heed_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    bench = plait.start("bench", *ENDLESS, preexec_fn=heed_interrupts)
    wait_until(children)
    [child] = children()
    wait_until(lambda: resident_kib(child) >= POOL_KIB)
    bench.send_signal(signal_number)
    assert bench.wait(timeout=60) == -signal_number
    wait_until(lambda: status(child, "State") in (None, "Z"))


def test_bytes_are_reported_for_each_rail(plait_bin, rails, monkeypatch):
    monkeypatch.delenv("PLAIT_BIND", raising=False)
    rails.up("400mbit", "400mbit")
    server = rails.start("b", [plait_bin, "serve", "--open"], stdout=subprocess.PIPE)
    assert server.stdout.readline() == "listening on *:8888\n"

    def carried(*flags):
        argv = [plait_bin, "bench", rails.address("b"), "--size=16M", "--requests=1", "--json"]
        run = rails.run("a", [*argv, "--no-verify", *flags])
        assert run.returncode == 0, run.stderr
        return {rail["name"]: rail["bytes"] for rail in json.loads(run.stdout)["rails"]}

    both = carried("--rails", "eth1, eth2")
    assert both.keys() == {"eth1", "eth2"}
    assert min(both.values()) > 0
    assert sum(both.values()) == 16 << 20
    assert carried("--rails", "eth2") == {"eth2": 16 << 20}
