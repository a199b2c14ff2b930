"""Timeouts, deadlines, cancelling, Ctrl-C, other threads and asyncio."""

import asyncio
import os
import resource
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from pairs import PATIENCE_S, Pair, wait_until

import plait


def start_read(pair, **options):
    received = bytearray(5)
    remote = pair.offer(b"hello")
    return pair.agent.read(pair.agent.register(received), remote, **options), received


def test_a_wait_that_times_out_leaves_the_transfer_running(held, relay):
    transfer, received = start_read(held)
    for timeout in (0, 0.06):
        with pytest.raises(plait.PendingError, match="still runs"):
            transfer.wait(timeout)
    assert not transfer.done()
    relay.release()
    transfer.wait()
    assert (transfer.done(), received) == (True, b"hello")


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_deadline_ends_the_transfer(held, timeout):
    with pytest.raises(plait.DeadlineError):
        start_read(held, timeout=timeout)[0].wait(PATIENCE_S)


def test_an_exception_in_a_with_block_cancels_the_transfer_and_waits(held):
    with pytest.raises(KeyError), start_read(held)[0] as transfer:
        raise KeyError
    with pytest.raises(plait.CancelledError):
        transfer.wait(0)


def test_a_with_block_ends_after_its_transfer(pair):
    transfer, received = start_read(pair)
    with transfer:
        pass
    assert received == b"hello"


@pytest.fixture(
    params=[
        "transfer",
        "notifications",
        "connect",
        "refresh",
        "publish",
        "region",
        "send",
        "receive",
    ]
)
def endless_wait(request, held):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        yield {
            "transfer": start_read(held)[0].wait,
            "notifications": lambda: next(held.agent.notifications()),
            "connect": lambda: held.agent.connect(address, timeout=None),
            "publish": lambda: held.agent.publish(f"nixl://{address}", timeout=None),
            "refresh": lambda: held.peer.refresh(timeout=None),
            "region": lambda: held.peer.region("never", timeout=None),
            "send": lambda: held.peer.send(b"never received").wait(),
            "receive": held.agent.receive,
        }[request.param]


@contextmanager
def switching_only_when_the_gil_is_given_up():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def interrupt(endless_wait):
    def tick_then_interrupt():
        for _ in range(100):
            threading.Event().wait(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    ticker = threading.Thread(target=tick_then_interrupt)
    try:
        with switching_only_when_the_gil_is_given_up(), pytest.raises(KeyboardInterrupt):
            ticker.start()
            endless_wait()
    finally:
        ticker.join()
        signal.signal(signal.SIGINT, handler)


def test_other_threads_run_during_a_wait_and_ctrl_c_ends_it(endless_wait):
    interrupt(endless_wait)


def test_other_threads_run_while_memory_is_registered(pair):
    memory, regions = bytearray(8), []
    go, ticks = threading.Event(), []
    ticker = threading.Thread(target=lambda: ticks.append(go.wait()))
    with switching_only_when_the_gil_is_given_up():
        ticker.start()
        go.set()
        while not ticks:  # or until there are too many regions
            regions.append(pair.agent.register(memory))
    ticker.join()


def test_ctrl_c_at_the_end_of_a_with_block_ends_the_transfer_first(held):
    transfer, _ = start_read(held)

    def leave_the_block():
        with transfer:
            pass

    interrupt(leave_the_block)
    assert transfer.done()


def test_closing_the_agent_ends_another_threads_wait(held, endless_wait):
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(endless_wait)
        with pytest.raises(TimeoutError):
            waiting.result(0.1)
        held.agent.close()
        ending = waiting.exception(PATIENCE_S)
    assert isinstance(ending, plait.CancelledError | plait.StaleError | StopIteration)


def test_a_signal_handler_may_close_the_agent_that_is_waiting(held, endless_wait):
    handler = signal.signal(signal.SIGUSR1, lambda *_: held.agent.close())
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1))
    try:
        with pytest.raises((plait.CancelledError, plait.StaleError, StopIteration)):
            timer.start()
            endless_wait()
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, handler)


def test_metadata_may_take_many_seconds(relay):
    with Pair(connect_timeout="60s") as pair:
        relay.open(pair.target.port, delay_s=1.05)  # two round trips
        assert pair.agent.connect(relay.address, timeout=PATIENCE_S).name == "target"


def test_the_event_loop_runs_while_transfers_are_awaited(held, relay):
    async def outcome(transfer):
        await transfer

    async def main():
        remote, descriptors = held.offer(bytes(range(250)) * 4), len(os.listdir("/proc/self/fd"))
        received = bytearray(1000)
        local = held.agent.register(received)
        transfers = [held.agent.read(local[i : i + 1], remote[i : i + 1]) for i in range(1000)]
        all_of_them = asyncio.gather(outcome(transfers[0]), *transfers)
        await asyncio.sleep(0.05)
        assert not all_of_them.done()
        assert len(os.listdir("/proc/self/fd")) < descriptors + 300
        relay.release()
        await asyncio.wait_for(all_of_them, PATIENCE_S)
        assert received == bytes(range(250)) * 4

    asyncio.run(main())


def test_awaiting_needs_no_free_descriptor(held, relay):
    async def main():
        transfer, received = start_read(held)
        waiting = asyncio.ensure_future(transfer)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            await asyncio.sleep(0)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        relay.release()
        await waiting
        assert received == b"hello"

    asyncio.run(main())


def test_a_task_that_is_cancelled_again_and_again_still_outlasts_its_transfer(held, relay):
    async def main():
        memory = bytearray(5)
        transfer = held.agent.write(held.agent.register(b"hello"), held.offer(memory))
        wait_until(lambda: memory == b"hello")
        waiting = asyncio.ensure_future(transfer)
        for _ in range(5):
            await asyncio.sleep(0)
            waiting.cancel()
        assert not waiting.done()
        relay.release()
        await asyncio.wait([waiting])
        assert waiting.cancelled() and transfer.done()

    asyncio.run(main())


def test_awaiting_raises_the_failure(held):
    async def main():
        await start_read(held, timeout=0.01)[0]

    with pytest.raises(plait.DeadlineError):
        asyncio.run(main())


def test_a_cancelled_task_ends_its_transfer_first(held):
    transfer, _ = start_read(held)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(transfer, 0.05))
    with pytest.raises(plait.CancelledError):
        transfer.wait(0)
