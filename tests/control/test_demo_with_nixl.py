"""Each demo program with a real NIXL agent as the other side, by either control plane."""

import re

import pytest
from demo_tools import finish, free_port, read_until


@pytest.fixture(params=["listener", "etcd"])
def etcd_url(request):
    return request.getfixturevalue("etcd").url if request.param == "etcd" else None


def nixl_variables(etcd_url):
    return {"NIXL_ETCD_ENDPOINTS": etcd_url} if etcd_url else {}


def test_a_nixl_client_writes_to_our_server_and_sees_it_leave(start, start_nixl, server, etcd_url):
    port = free_port()
    flags = ["--etcd", etcd_url] if etcd_url else ["--port", port]
    serving = start(server, "--agent", "server-agent", *flags)
    address = re.search("0x[0-9a-f]+", read_until(serving, "Waiting for"))[0]
    nixl = start_nixl("client", port, **nixl_variables(etcd_url))
    read_until(nixl, "step: loaded")
    print(address, file=nixl.stdin, flush=True)
    output, errors = finish(serving)
    assert output.startswith(
        "[server] Notification from real-client: nixl-demo-complete\n"
        "[server] Received 1048576 non-zero bytes. First 16 bytes: 41 42 43"
    )
    assert "cannot load" not in errors
    read_until(nixl, "step: forgot server-agent")


def test_our_client_writes_to_a_nixl_server_and_takes_its_leave(
    start, start_nixl, client, etcd_url
):
    port = free_port()
    nixl = start_nixl("server", port, **nixl_variables(etcd_url))
    read_until(nixl, "step: ready")
    way = ["--ip", "127.0.0.1", "--port", port]
    flags = ["--etcd", etcd_url, "--peer", "real-server"] if etcd_url else way
    output, _ = finish(start(client, *flags))
    assert output.endswith("agent 'real-server'\n[client] Transfer completed\n")
    rest, _ = finish(nixl)
    assert "notified by nixl-demo-client [b'nixl-demo-complete'] intact" in rest
    assert "forgot nixl-demo-client" in rest
