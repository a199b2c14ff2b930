"""Waits under asyncio. It is slow to import, so that is left until somebody awaits."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from . import _native, _waiting
from ._errors import SystemCallError

if TYPE_CHECKING:
    from asyncio import Future, Handle

_FIRST_POLL_S, _LONGEST_POLL_S = 0.001, 0.02

_Result = TypeVar("_Result")
Stop = Callable[[], object]


class Watch:
    """Calls back once `ready()` holds. Without a descriptor that shows that, it polls."""

    def __init__(
        self, ready: Callable[[], bool], descriptor: int | None, callback: Callable[[], object]
    ) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        self._ready, self._descriptor, self._callback = ready, descriptor, callback
        self._timer: Handle | None = None
        if descriptor is None:
            self._timer = self._loop.call_soon(self._check, _FIRST_POLL_S)
        else:
            self._loop.add_reader(descriptor, self._check, _FIRST_POLL_S)

    def _check(self, pause: float) -> None:
        self.stop()
        if self._ready():
            self._callback()
        else:
            self._timer = self._loop.call_later(pause, self._check, min(2 * pause, _LONGEST_POLL_S))

    def stop(self) -> None:
        if self._descriptor is not None:
            self._loop.remove_reader(self._descriptor)
        if self._timer:
            self._timer.cancel()
        self._descriptor = self._timer = None


def _set_once(future: Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def until_called(watch: Callable[[Callable[[], None]], Stop], deadline: float) -> None:
    """Returns when `watch` calls back, or at the deadline."""
    import asyncio

    loop = asyncio.get_running_loop()
    called = loop.create_future()
    stop, timer = watch(lambda: _set_once(called)), None
    if deadline < math.inf:
        timer = loop.call_later(deadline - time.monotonic(), _set_once, called)
    try:
        await called
    finally:
        stop()
        if timer:
            timer.cancel()


async def until_readable(agent: _native.Handle, queue: int, deadline: float) -> None:
    import asyncio

    try:
        # A loop takes one reader for a descriptor, and others may be watching this queue.
        descriptor = _native.queue_duplicate_fd(agent, queue)
    except SystemCallError:  # none is left, so the caller polls
        await asyncio.sleep(_LONGEST_POLL_S)
        return
    try:
        await until_called(lambda wake: Watch(lambda: True, descriptor, wake).stop, deadline)
    finally:
        os.close(descriptor)


async def take(agent: _native.Handle, queue: int, deadline: float) -> _waiting.Taken | None:
    """As `_waiting.take`. Nothing is awaited after the taking, so a cancellation loses nothing."""
    import asyncio

    # A peer that keeps the queue full must not keep other tasks from their turn.
    await asyncio.sleep(0)
    while not (taken := _native.notification_take(agent, queue, 0)):
        if time.monotonic() >= deadline:
            return None
        await until_readable(agent, queue, deadline)
    return taken


async def fetch(call: Callable[[int, bytearray], _Result], timeout: float | None) -> _Result:
    """As `_waiting.fetch`.

    It has a thread of its own: peers that have not started yet could fill the loop's executor.
    """
    import asyncio
    from concurrent.futures import Future

    outcome: Future[_Result] = Future()
    timeout_ms, stop = _waiting.fetch_timeout_ms(timeout), bytearray(1)

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call(timeout_ms, stop))
            except Exception as failure:
                outcome.set_exception(failure)

    threading.Thread(target=run, name="plait-fetch", daemon=True).start()
    try:
        return await asyncio.wrap_future(outcome)
    finally:
        stop[0] = 1
