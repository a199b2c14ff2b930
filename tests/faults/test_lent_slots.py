"""Promise 9: pages that were lent to a socket never carry another peer's bytes."""

import time

import pytest
from puppet import MIB, Agent, Buffer, Lane, wait_until

SIZE = 8 * MIB
# More than all of an agent's staging, spares included.
CHURN = 32 * MIB


@pytest.fixture(autouse=True, params=["true", "false"], ids=["cipher buffers", "staging slots"])
def encrypt(request, stage):
    """It decides which pages are lent."""
    stage.settings["encrypt"] = request.param


def link(initiator, local, remote):
    """Connects once both buffers exist, so that the metadata lists them."""
    return Lane(initiator.connect(remote.agent), local, remote)


def alike(lane):
    """Gives both ends the same bytes, so that whatever arrives must change nothing."""
    seed = lane.local.fill()
    lane.remote.call("fill", lane.remote.handle, lane.remote.size, seed)
    return seed


def lend_and_abandon(stage, source, reader, op):
    """The reader is suspended with the source's pages in its sockets, and the source gives up."""
    on_gpu, on_host = Buffer(source, SIZE, "gpu"), Buffer(reader, SIZE)
    lane = link(source, on_gpu, on_host) if op == "write" else link(reader, on_host, on_gpu)
    lane.move(op, notify=False)
    seed = alike(lane)
    if op == "write":
        reader.process.suspend()
        assert lane.post().wait() == "unconfirmed"
        assert lane.transfer.was_lent()
        return on_host, seed
    source.process.suspend()
    lane.post()
    time.sleep(0.05)  # for the requests to leave, which nothing shows
    reader.process.suspend()
    source.process.resume()
    time.sleep(1)  # past the source's peer_timeout
    return on_host, seed


def churn(source, other):
    lane = link(source, Buffer(source, CHURN, "gpu"), Buffer(other, CHURN))
    for _ in range(2):
        lane.move("write", notify=False)


def test_a_suspended_reader_finds_only_its_own_bytes(stage, op):
    source, reader = stage.local("source", peer_timeout="500ms"), stage.local("reader")
    landed, seed = lend_and_abandon(stage, source, reader, op)
    churn(source, stage.local("other"))
    lingering = source.process.levels().descriptors
    reader.process.resume()
    wait_until(lambda: source.process.levels().descriptors < lingering, "the reader has closed")
    assert landed.count_wrong(seed) == 0


def test_pages_in_a_stalled_egress_queue_are_not_reused(rails, stage):
    rails.up("1gbit")
    source, reader = stage.on(rails, "a", peer_timeout="500ms"), stage.on(rails, "b")
    lane = link(source, Buffer(source, SIZE, "gpu"), Buffer(reader, SIZE))
    lane.move("write", notify=False)
    seed = alike(lane)
    rails.rate(1, "8kbit")
    assert lane.post().wait() == "unconfirmed"
    assert lane.transfer.was_lent()
    churn(source, stage.on(rails, "a", name="other"))
    lingering = source.process.levels().descriptors
    rails.rate(1, "1gbit")
    wait_until(lambda: source.process.levels().descriptors < lingering, "the queue has drained")
    assert lane.remote.count_wrong(seed) == 0


@pytest.mark.parametrize("fate", ["killed", "suspended for good"])
def test_lost_readers_do_not_shrink_the_pool(stage, fate):
    source = stage.local("source", peer_timeout="300ms")
    on_gpu = Buffer(source, SIZE, "gpu")
    healthy = stage.local("healthy")
    free = link(source, on_gpu, Buffer(healthy, SIZE))
    for _ in range(6):
        reader = stage.local("reader")
        lane = link(source, on_gpu, Buffer(reader, SIZE))
        lane.move("write", notify=False)
        reader.process.suspend()
        assert lane.post().wait() == "unconfirmed"
        if fate == "killed":
            assert lane.transfer.was_lent(), "the spares of earlier readers have not come back"
            reader.process.kill()
        free.move("write")


@pytest.mark.parametrize("encrypt", ["false"], indirect=True)
def test_no_slot_is_lent_through_a_relay(stage, relay, op):
    """One that splices has the pages in its own socket, of which the source sees nothing."""
    a, b = stage.local("a"), stage.local("b", advertise=relay.address)
    relay.open(b.port)
    lane = Lane.between(a, b, SIZE, "gpu")
    assert lane.prepare(op, notify=False).post().wait() == "ok"
    assert not lane.transfer.was_lent()


def test_readers_whose_host_vanishes_give_their_slots_back(rails, stage, tmp_path):
    rails.up(0).configure("a", "echo 1 >/proc/sys/net/ipv4/tcp_retries2")
    (tmp_path / "boot_id").write_text("another kernel\n")
    script = f'mount --bind {tmp_path}/boot_id /proc/sys/kernel/random/boot_id; exec "$@"'
    unshare = ["unshare", "-m", "sh", "-ec", script, "-"]
    process = stage.process(lambda argv: rails.command("b", [*unshare, *argv]))
    reader = Agent(process, "b", **stage.settings)
    source = stage.on(rails, "a", peer_timeout="300ms")
    lane = link(source, Buffer(source, SIZE, "gpu"), Buffer(reader, SIZE))
    for _ in range(4):
        lane.move("write", notify=False)
        rails.cut(1)
        assert lane.post().wait() == "unconfirmed"
        assert lane.transfer.was_lent(), "the spares of earlier rounds have not come back"
        wait_until(lambda: not rails.configure("a", "ss -Ht state fin-wait-1"), "TCP has given up")
        rails.mend(1)


@pytest.mark.parametrize("encrypt", ["false"], indirect=True)
def test_a_reader_that_was_idle_leaves_spares_for_those_that_read(stage):
    """What it read before a pause does not show that it reads now."""
    source = stage.local("source", peer_timeout="never")
    on_gpu = Buffer(source, CHURN, "gpu")
    readers = [stage.local("reader", channels=16) for _ in range(3)]
    healthy, *stalling = (link(reader, Buffer(reader, CHURN), on_gpu) for reader in readers)
    for lane in stalling:
        lane.move("read", notify=False)
    for lane in stalling:
        source.process.suspend()
        lane.post()
        time.sleep(0.05)  # for the requests to leave, which nothing shows
        lane.local.agent.process.suspend()
        source.process.resume()
        time.sleep(0.1)  # likewise for the answers

    def is_lent_to():
        """A read shows nothing of its reader if every request comes before the first answer."""
        assert healthy.prepare("read", notify=False).post().wait() == "ok"
        return healthy.transfer.was_lent()

    wait_until(is_lent_to, "the reader that reads gets a spare")
