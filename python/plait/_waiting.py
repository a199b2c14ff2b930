"""Waits that let Python handle Ctrl-C and give a closer its turn, mostly by being short."""

import math
import os
import select
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from . import _native
from ._errors import InvalidError, SystemCallError

TURN_MS = 50
_FOREVER_MS = 2**62

_Result = TypeVar("_Result")
Taken = tuple[str, bytes, bytes | None]  # the sender's name, the message and the return address


def checked(timeout: float) -> float:
    if not timeout >= 0:
        raise InvalidError(f"a timeout is None or at least 0 seconds, not {timeout}")
    return timeout


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + checked(timeout)


def turn_ms(deadline: float, longest_ms: int = TURN_MS) -> int:
    """0 once the deadline has passed."""
    left_ms = (deadline - time.monotonic()) * 1000
    return longest_ms if left_ms > longest_ms else max(0, math.ceil(left_ms))


def take(agent: _native.Handle, queue: int, deadline: float) -> Taken | None:
    """The oldest notification in one of the agent's queues, or None after the deadline."""
    while True:
        wait_ms = turn_ms(deadline)
        taken = _native.notification_take(agent, queue, wait_ms)
        if taken or not wait_ms:
            return taken


def until_readable(agent: _native.Handle, queue: int, wait_ms: int) -> None:
    """Waits for a notification in a queue, and leaves it there."""
    try:
        descriptor = _native.queue_duplicate_fd(agent, queue)
    except SystemCallError:  # none is left, so the caller polls
        time.sleep(wait_ms / 1000)
        return
    try:
        watched = select.poll()
        watched.register(descriptor, select.POLLIN)
        watched.poll(wait_ms)
    finally:
        os.close(descriptor)


def fetch_timeout_ms(timeout: float | None) -> int:
    return max(1, turn_ms(deadline_after(timeout), _FOREVER_MS))


def fetch(call: Callable[[int, bytearray], _Result], timeout: float | None) -> _Result:
    """Makes a fetch or a delivery of metadata, which cannot go in turns: each would start afresh.

    `call` takes its timeout, and a byte that ends it early when set.
    """
    timeout_ms, stop = fetch_timeout_ms(timeout), bytearray(1)
    if threading.current_thread() is not threading.main_thread():
        return call(timeout_ms, stop)
    results: list[_Result] = []
    failures: list[Exception] = []

    def run() -> None:
        try:
            results.append(call(timeout_ms, stop))
        except Exception as failure:
            failures.append(failure)

    # Signal handlers run on the main thread alone, and only while it is in Python.
    caller = threading.Thread(target=run, name="plait-fetch", daemon=True)
    try:
        try:
            caller.start()
        except RuntimeError:  # the interpreter is exiting, or has no room for a thread
            return call(timeout_ms, stop)
        while caller.is_alive():
            caller.join(TURN_MS / 1000)
    finally:
        stop[0] = 1
    if failures:
        raise failures.pop()
    return results[0]
