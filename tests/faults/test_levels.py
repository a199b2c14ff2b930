"""What an agent holds and how often it wakes must not grow with time, traffic or peers."""

import contextlib
import socket
import time

from puppet import KIB, MIB, Agent, Buffer, Lane, wait_until

BATCH = 10_000
QUIET_S = 1


def test_memory_descriptors_and_threads_level_off(stage, pytestconfig):
    a, b = stage.local("a"), stage.local("b")
    closed = Buffer(b, KIB)
    lane = Lane.between(a, b, KIB)
    handles = lane.peer.handle, lane.local.region, lane.remote_region, lane.peer.region(closed)
    closed.deregister()

    def run(rounds):
        for _ in range(max(rounds // BATCH, 1)):
            before = b.empty_messages
            succeeded, unconfirmed = a.call("rounds", *handles, BATCH)
            assert 0.8 * BATCH < succeeded <= 0.9 * BATCH
            lane.move("write")  # its notification queues behind all the others
            assert succeeded <= b.empty_messages - before <= succeeded + unconfirmed
        return a.process.levels(), b.process.levels()

    rounds = pytestconfig.getoption("rounds")
    warm, final = run(rounds // 5), run(rounds - rounds // 5)
    print(*warm, *final, sep="\n")
    for before, after in zip(warm, final, strict=True):
        # The smallest allocation, leaked in each round, would come to several times this.
        assert after.heap - before.heap < 512 * KIB
        assert after.resident - before.resident < 4 * MIB
        assert after.descriptors <= before.descriptors
        assert after.threads == before.threads


def crowd(stage, count):
    """Agents that share one process."""
    process = stage.process()
    return [Agent(process, f"peer-{i}", bind="127.0.0.1:0", workers=1) for i in range(count)]


def exchange(hub_buffer, agent):
    """Leaves a link each way between the hub and the agent."""
    hub, buffer = hub_buffer.agent, Buffer(agent, hub_buffer.size)
    for lane in (
        Lane(hub.connect(agent), hub_buffer, buffer),
        Lane(agent.connect(hub), buffer, hub_buffer),
    ):
        lane.move("write", notify=False)


def switches_while_quiet(*processes):
    before = sum(process.context_switches() for process in processes)
    time.sleep(QUIET_S)
    return sum(process.context_switches() for process in processes) - before


def test_idle_agents_and_a_blocked_waiter_sleep(stage, memory):
    hub, peers = stage.local("hub", idle_timeout="never"), crowd(stage, 16)
    buffer = Buffer(hub, MIB, memory)
    for peer in peers:
        exchange(buffer, peer)
    # The hub's watcher is blocked in plait_notification_take() all along.
    processes = hub.process, peers[0].process
    wait_until(lambda: switches_while_quiet(*processes) == 0, "no thread wakes for a second")


def test_more_silent_strays_than_a_listener_holds_neither_bar_a_peer_nor_wake_it(stage):
    hub, peer = stage.local("hub", connect_timeout="10min"), stage.local("peer")
    with contextlib.ExitStack() as strays:
        for _ in range(300):
            strays.enter_context(socket.create_connection(("127.0.0.1", hub.port)))
        Lane.between(peer, hub, KIB).move("write")
        assert hub.process.levels().descriptors < 300
        wait_until(lambda: switches_while_quiet(hub.process) == 0, "no thread wakes for a second")


def test_a_thread_that_waits_for_a_transfer_sleeps(stage):
    a, b = stage.local("a"), stage.local("b")
    lane = Lane.between(a, b, MIB)
    lane.move("write")
    lane.prepare("write")
    b.process.suspend()
    transfer = lane.post()
    waiter = a.process.child.pid
    before = a.process.context_switches(waiter), a.process.cpu_seconds()
    assert transfer.wait(QUIET_S) == "pending"
    assert a.process.context_switches(waiter) - before[0] < 20
    assert a.process.cpu_seconds() - before[1] < QUIET_S / 5, "some thread spins"


def test_256_peers_cost_no_thread_and_under_a_mebibyte_each(stage):
    hub, (first, *others) = stage.local("hub"), crowd(stage, 256)
    buffer = Buffer(hub, 256 * KIB)
    exchange(buffer, first)
    before = hub.process.levels()
    for peer in others:
        exchange(buffer, peer)
    after = hub.process.levels()
    print(before, after, sep="\n")
    assert after.threads == before.threads
    assert after.descriptors >= before.descriptors + 2 * len(others), "the links must still be open"
    assert after.resident - before.resident < len(others) * MIB
