"""Finding agents by name, through etcd and through NIXL's protocol."""

import base64
import json
import subprocess

import pytest
from etcd_cluster import DIRECT, free_ports
from pairs import PATIENCE_S, is_invalidated, wait_until

import plait


@pytest.fixture(scope="module")
def etcd_port(source_dir, tmp_path_factory):
    program = source_dir / ".deps/etcd/bin/etcd"
    if not program.exists():
        pytest.skip("needs etcd: run tools/setup peers")
    port, peer_port = free_ports(2)
    flags = (
        f"--listen-client-urls=http://127.0.0.1:{port} --listen-peer-urls=http://127.0.0.1:{peer_port}"
        f" --advertise-client-urls=http://127.0.0.1:{port} --log-level=error --unsafe-no-fsync"
        " --heartbeat-interval=20 --election-timeout=100"
    )
    with subprocess.Popen([program, *flags.split()], cwd=tmp_path_factory.mktemp("etcd")) as server:
        yield port
        server.kill()


def read_text(agent, peer):
    received = bytearray(5)
    agent.read(agent.register(received), peer.region("text")).wait(PATIENCE_S)
    return received


@pytest.mark.parametrize("place", ["etcd", "listener"])
def test_an_agent_is_found_by_name_until_it_withdraws(request, place):
    settings = {"listen": "127.0.0.1:0", "open": True}
    if place == "etcd":
        settings["etcd"] = f"127.0.0.1:{request.getfixturevalue('etcd_port')}"
    with plait.Agent("prefill", **settings) as target, plait.Agent(**settings) as agent:
        target.register(b"hello", "text")
        target.publish(place if place == "etcd" else f"nixl://127.0.0.1:{agent.port}")
        peer = agent.connect("name://prefill")
        assert read_text(agent, peer) == b"hello"
        target.withdraw()
        wait_until(lambda: is_invalidated(peer))
        with pytest.raises(plait.UnreachableError, match="prefill"):
            agent.connect("name://prefill", timeout=0.1)


def test_names_are_listed_by_prefix_across_pages(etcd_port, monkeypatch):
    monkeypatch.setenv("NIXL_ETCD_NAMESPACE", "/listed")
    settings = {"bind": "127.0.0.1:0", "etcd": f"127.0.0.1:{etcd_port}"}

    def put(keys):
        puts = [{"request_put": {"key": base64.b64encode(key).decode()}} for key in keys]
        body = json.dumps({"success": puts}).encode()
        DIRECT.open(f"http://127.0.0.1:{etcd_port}/v3/kv/txn", body, timeout=PATIENCE_S).close()

    with plait.Agent("a", **settings) as agent, plait.Agent("a/é", **settings) as other:
        assert agent.names() == []
        agent.publish()
        other.publish()
        many = sorted(f"a-{number}" for number in range(4200))
        for start in range(0, len(many), 100):
            put(f"/listed/{name}/metadata".encode() for name in many[start : start + 100])
        put([b"/listed/b/label", b"/listed/\0/metadata", b"/listed/%s/metadata" % (b"x" * 256)])
        put([b"/listed2/c/metadata"])
        assert agent.names() == ["a", *many, "a/é"]
        assert agent.names("a/") == ["a/é"]
        assert agent.names("a-419") == [name for name in many if name.startswith("a-419")]
        other.withdraw()
        assert agent.names("a/") == []
        with pytest.raises(plait.InvalidError, match="255"):
            agent.names("x" * 256)


def test_names_need_an_etcd_that_answers(pair):
    with pytest.raises(plait.InvalidError, match="PLAIT_ETCD"):
        pair.agent.names()
    agent = plait.Agent(bind="127.0.0.1:0", etcd=f"127.0.0.1:{free_ports(1)[0]}")
    with agent, pytest.raises(plait.UnreachableError, match="cannot list"):
        agent.names(timeout=0.1)


def test_a_slow_etcd_is_given_the_time_that_it_needs(etcd_port, relay):
    with plait.Agent("far", bind="127.0.0.1:0", etcd=f"127.0.0.1:{etcd_port}") as target:
        target.publish()
        relay.open(etcd_port, 0.15)
        with plait.Agent(bind="127.0.0.1:0", etcd=relay.address) as agent:
            assert agent.connect("name://far", timeout=PATIENCE_S).name == "far"


def test_metadata_is_fetched_by_nixls_protocol(pair):
    with plait.Agent(listen="127.0.0.1:0", open=True) as target:
        target.register(b"hello", "text")
        peer = pair.agent.connect(f"nixl://127.0.0.1:{target.port}")
        assert read_text(pair.agent, peer) == b"hello"


def test_a_wrong_place_to_publish_is_named(pair):
    with pytest.raises(plait.InvalidError, match="zookeeper"):
        pair.agent.publish("zookeeper")
    with pytest.raises(TypeError, match="None"):
        pair.agent.publish(None)
