"""Releases, dead peers and cut rails, through real NIXL."""

import random
import signal
from functools import partial

import pytest

pytest.importorskip("numpy")

from nixl_remote import NixlError, wait_until

MIB = 1 << 20


def start_on_rails(start, rails, *rates):
    rails.up(*rates)
    return [start(host, {"PLAIT_BIND": ":0"}, partial(rails.command, host)) for host in "ab"]


@pytest.mark.parametrize("op", ["READ", "WRITE"])
def test_a_released_transfer_stops_touching_memory(start, rails, op):
    a, b = start_on_rails(start, rails, "200mbit")
    sender, receiver = (b, a) if op == "READ" else (a, b)
    buffers = {sender: sender.offer(b"\1" * 64 * MIB), receiver: receiver.offer(bytes(64 * MIB))}
    spare = {node: node.offer(bytes(8 * MIB)) for node in (a, b)}
    a.meet(b)
    # This would last ten seconds.
    handle = a.prepare(op, [buffers[a].whole] * 4, b, [buffers[b].whole] * 4, b"never")
    assert a.transfer(handle) == "PROC"
    wait_until(lambda: not receiver.holds_only(buffers[receiver], 0))
    a.release_xfer_handle(handle)
    receiver.fill(buffers[receiver], 2)
    # Anything still on its way would arrive during this.
    a.complete(a.prepare(op, [spare[a].whole], b, [spare[b].whole]))
    assert receiver.holds_only(buffers[receiver], 2)
    assert b.get_new_notifs() == {}


def test_running_transfers_end_with_their_memory_their_peer_and_their_agent(start):
    a, b = start("a"), start("b")
    closed, kept, theirs = a.allocate(bytes(MIB)), a.offer(bytes(MIB)), b.offer(b"\1" * MIB)
    registration = a.register(closed)

    def read_for_long(into):
        a.meet(b)
        a.fill(into, 0)
        handle = a.prepare("READ", [into.whole] * 50_000, b, [theirs.whole] * 50_000, b"never")
        assert a.transfer(handle) == "PROC"
        wait_until(lambda: not a.holds_only(into, 0))
        return handle

    for into, end in (
        (closed, partial(a.deregister_memory, registration)),
        (kept, partial(a.remove_remote_agent, b.name)),
    ):
        handle = read_for_long(into)
        end()
        a.fill(into, 2)
        with pytest.raises(NixlError, match="NotFound"):
            a.finish(handle)
        a.release_xfer_handle(handle)
        assert a.holds_only(into, 2)
    read_for_long(kept)
    a.exit()
    assert b.get_new_notifs() == {}


def test_a_transfer_outlives_a_cut_rail(start, rails):
    a, b = start_on_rails(start, rails, "100mbit", "100mbit")
    data = random.Random(1).randbytes(24 * MIB)
    ours, theirs = a.offer(bytes(len(data))), b.offer(data)
    a.meet(b)
    handle = a.prepare("READ", ours.blocks(32768), b, theirs.blocks(32768), b"done")
    a.transfer(handle)
    wait_until(lambda: not a.holds_only(ours, 0))
    rails.cut(1)
    a.finish(handle)
    assert a.contents(ours) == data
    assert b.get_new_notifs() == {"a": [b"done"]}


@pytest.mark.parametrize("op", ["READ", "WRITE"])
def test_a_dead_peer_is_reported_and_can_return_under_its_name(start, op):
    a, b = start("a"), start("b")
    ours, theirs = a.offer(b"\1" * MIB), b.offer(bytes(MIB))
    a.meet(b)
    old = a.prepare(op, [ours.whole], b, [theirs.whole])
    a.complete(old)
    b.suspend()
    assert a.transfer(old) == "PROC"
    b.process.kill()
    with pytest.raises(NixlError, match="RemoteDisconnect"):
        a.finish(old)
    # Some releases of NIXL do this themselves.
    if a.check_remote_metadata("b"):
        a.remove_remote_agent("b")

    b = start("b")
    theirs = b.offer(b"\2" * MIB)
    a.meet(b)
    with pytest.raises(NixlError, match="NotFound"):
        a.complete(old)
    a.release_xfer_handle(old)
    a.complete(a.prepare("READ", [ours.whole], b, [theirs.whole]))
    assert a.holds_only(ours, 2)


def test_a_new_process_on_the_same_port_is_not_taken_for_the_old(start, rails):
    rails.up(0)
    start_b = partial(start, "b", {"PLAIT_BIND": ":9000"}, partial(rails.command, "b"))
    a, b = start("a", {"PLAIT_BIND": ":0"}, partial(rails.command, "a")), start_b()
    ours, theirs = a.offer(b"stale"), b.offer(b"first")
    a.meet(b)
    handle = a.prepare("WRITE", [ours.whole], b, [theirs.whole])
    b.exit()
    start_b()
    with pytest.raises(NixlError, match="RemoteDisconnect"):
        a.complete(handle)
    assert "another agent answers" in a.log


def test_a_silent_peer_fails_the_transfer_but_is_kept_whatever_its_name(start):
    a, b = start("a", {"PLAIT_PEER_TIMEOUT": "1s"}), start("Connection refused")
    ours, theirs = a.offer(bytes(MIB)), b.offer(b"\1" * MIB)
    a.meet(b)
    handle = a.prepare("READ", [ours.whole], b, [theirs.whole])
    b.suspend()
    with pytest.raises(NixlError, match="Backend"):
        a.complete(handle)
    b.process.send_signal(signal.SIGCONT)
    b.get_new_notifs()
    a.complete(handle)
    assert a.holds_only(ours, 1)
