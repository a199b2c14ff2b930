"""Peers that start late, die and come back."""

import os

import pytest
from puppet import KIB, MIB, PATIENCE_S, Buffer, Lane, Peer, PlaitError, wait_until

# With these, only a closed socket can end a transfer.
NO_TIMEOUTS = {"peer_timeout": "never", "connect_timeout": "10min"}


def outcome_of_post(lane):
    try:
        transfer = lane.post()
    except PlaitError as error:
        return error.status
    return transfer.wait()


def test_a_peer_that_dies_fails_its_transfers_without_a_timeout(stage, op, memory):
    b = stage.local("b")
    lane = Lane.between(stage.local("a", **NO_TIMEOUTS), b, 32 * MIB, memory)
    lane.move(op, 4 * MIB)
    lane.prepare(op)
    b.process.suspend()
    assert lane.post().wait(0.2) == "pending"
    b.process.kill()
    assert lane.transfer.wait() == {"write": "unconfirmed", "read": "unreachable"}[op]
    assert lane.post().wait() == "unreachable"
    assert f"127.0.0.1:{b.port}" in lane.transfer.error


def test_a_target_outlives_initiators_that_die_in_mid_transfer(stage, op, memory):
    """Sending or lending to their closed sockets is what would raise SIGPIPE."""
    b = stage.local("b")
    remote = Buffer(b, 32 * MIB, memory)
    descriptors = b.process.levels().descriptors
    for _ in range(5):
        a = stage.local("a")
        local = Buffer(a, remote.size)
        transfer = Lane(a.connect(b), local, remote).prepare(op, notify=False).post()
        wait_until(transfer.placed_bytes, "the transfer is under way", step=os.sched_yield)
        a.process.kill()
    wait_until(lambda: b.process.levels().descriptors <= descriptors, "their sockets are closed")
    Lane.between(stage.local("a"), b, 32 * MIB, memory).move(op)


def test_a_forked_child_neither_disturbs_its_parent_nor_hides_its_death(stage):
    b = stage.local("b")
    lane = Lane.between(stage.local("a", **NO_TIMEOUTS), b, 4 * MIB)
    lane.move("write")
    child = b.call("fork")
    lane.move("read")
    assert [rail.failures for rail in lane.peer.rails()] == [0]
    lane.prepare("read")
    b.process.kill()
    assert lane.post().wait() == "unreachable"
    assert os.readlink(f"/proc/{child}/exe"), "the child must still be running"


def test_handles_to_a_restarted_peer_never_touch_the_new_process(stage, reserve_port):
    size = 2 * MIB
    a = stage.local("a", **NO_TIMEOUTS)
    local = Buffer(a, size)
    port = reserve_port()
    b = stage.local("b", bind=f"127.0.0.1:{port}")
    remote = Buffer(b, size)
    peer = a.connect(b)
    for restart in range(100):
        op = ("write", "read")[restart // 4 % 2]
        old = Lane(peer, local, remote)
        old.move(op)
        running = old.prepare(op).post()
        b.process.close()

        port = reserve_port() if restart & 1 else port
        b = stage.local(f"b{restart}" if restart & 2 else b.name, bind=f"127.0.0.1:{port}")
        remote = Buffer(b, size, name=remote.name)
        marker = remote.fill()
        # Each refusal takes a moment to be believed, so most rounds load the metadata at once.
        if restart % 5 == 0:
            assert running.wait() != "pending"
            assert outcome_of_post(old) == ("unreachable" if restart & 1 else "stale")
        peer.update(b)
        assert running.wait() in ("ok", "unconfirmed", "unreachable", "stale"), running.error
        assert outcome_of_post(old) == "stale"
        assert remote.count_wrong(marker) == 0
        assert b.received() == []
    Lane(peer, local, remote).move("write")


def test_connect_waits_for_a_late_listener_and_refresh_follows_its_restart(stage, reserve_port):
    address = f"127.0.0.1:{reserve_port()}"
    a = stage.local("a")
    local = Buffer(a, MIB)
    with pytest.raises(PlaitError, match=f"unreachable: .*{address}"):
        a.call("connect", a.handle, address, 100)
    a.process.send("connect", a.handle, address, PATIENCE_S * 1000)
    b = stage.local("b", listen=address)
    peer = Peer(a, a.process.receive())
    for _ in range(2):
        remote = Buffer(b, MIB)
        a.call("refresh", peer.handle, PATIENCE_S * 1000)
        Lane(peer, local, remote).move("write")
        b.process.kill()
        b = stage.local("b", listen=address)


def test_a_failed_first_contact_does_not_condemn_the_peer(stage, relay):
    b = stage.local("b", advertise=relay.address)
    lane = Lane.between(stage.local("a"), b, 64 * KIB)
    assert lane.prepare("write").post().wait() == "unreachable"
    assert relay.address in lane.transfer.error
    relay.open(b.port)
    lane.move("write")
    assert b.received() == [lane.message]
