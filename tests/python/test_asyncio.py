"""Connecting, notifications, sends and `asyncio.wait`, without blocking the event loop."""

import asyncio
import functools
import select
import socket
import threading

import pytest
from pairs import PATIENCE_S, wait_until

import plait


def in_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), PATIENCE_S))

    return run


async def started(awaitable):
    task = asyncio.ensure_future(awaitable)
    assert (await asyncio.wait([task], timeout=0.02))[1] == {task}
    return task


@in_a_loop
async def test_the_loop_runs_while_a_peer_and_its_region_are_awaited(pair):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        connecting = await started(pair.agent.connect_async(address))
    with plait.Agent("late", listen=address) as late:
        peer = await connecting
        finding = await started(peer.region_async("first"))
        late.register(b"abc", "first")
        assert (await finding).nbytes == 3
        late.register(b"abcd", "second")
        await peer.refresh_async()
        assert peer.region("second").nbytes == 4
        assert (await pair.agent.connect_async(late.metadata())).name == "late"
    with pytest.raises(plait.UnreachableError):
        await peer.refresh_async(timeout=0.05)


@in_a_loop
async def test_cancelling_a_connect_ends_its_thread(pair):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        (await started(pair.agent.connect_async(address, timeout=None))).cancel()
        await asyncio.sleep(0)
        wait_until(lambda: "plait-fetch" not in [each.name for each in threading.enumerate()])


@in_a_loop
async def test_notifications_are_awaited_and_none_is_lost_to_a_cancellation(pair):
    async def collect():
        return [message async for _, message in pair.target.notifications()]

    assert [each async for each in pair.target.notifications(0.01)] == []
    abandoned = await started(anext(pair.target.notifications()))
    pair.peer.notify("kept").wait()
    abandoned.cancel()
    await (await anext(pair.target.notifications())).reply("seen")
    assert await anext(pair.agent.notifications()) == ("target", b"seen")

    collectors = [await started(collect()) for _ in range(2)]
    for number in range(20):
        await pair.peer.notify(bytes([number]))
    await asyncio.to_thread(wait_until, lambda: not select.select([pair.target], [], [], 0)[0])
    pair.target.close()
    first, second = await asyncio.gather(*collectors)
    assert sorted(first + second) == [bytes([number]) for number in range(20)]


@in_a_loop
async def test_transfers_work_in_asyncio_wait(held, relay):
    received = bytearray(5)
    local, remote = held.agent.register(received), held.offer(b"hello")
    slow, late = held.agent.read(local, remote), held.agent.read(local, remote, timeout=0.01)
    assert await asyncio.wait([slow], timeout=0.01) == (set(), {slow})
    with pytest.raises(plait.PendingError):
        slow.exception()
    ended = await asyncio.wait([slow, late], return_when=asyncio.FIRST_EXCEPTION)
    assert ended == ({late}, {slow})
    assert isinstance(late.exception(), plait.DeadlineError) and not late.cancelled()
    (await started(asyncio.wait([slow]))).cancel()  # as for a task, that leaves it running
    relay.release()
    assert await asyncio.wait([slow, late]) == ({slow, late}, set())
    assert (slow.result(), slow.exception(), received) == (None, None, b"hello")


@in_a_loop
async def test_tensors_are_sent_and_received_in_one_loop(pair):
    (await started(pair.target.receive_async())).cancel()
    with pytest.raises(plait.PendingError):
        await pair.target.receive_async(0.01)
    receiving = await started(pair.target.receive_async())
    first, second = pair.peer.send(b"first"), pair.peer.send(b"second")
    ended = await asyncio.wait([first, second], return_when=asyncio.FIRST_COMPLETED)
    assert (ended, (await receiving).array) == (({first}, {second}), b"first")
    _, received = await asyncio.gather(second, pair.target.receive_async())
    assert received.array == b"second"
    withdrawn = pair.peer.send(b"third")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(withdrawn, 0.01)
    assert withdrawn.cancelled()
