"""A member's tasks on its hub's loop, its threads for byte work, and calls from the user's."""

from __future__ import annotations

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from .. import _native
from .._errors import Error, ForkedError, StaleError
from .hub import log
from .pool import Pool

_Result = TypeVar("_Result")
_MOST_THREADS = 16


class Tasks:
    def __init__(self, loop: asyncio.AbstractEventLoop, stop: Callable[[Error], None]) -> None:
        self.loop = loop
        self.stopped: Error | None = None
        self._stop, self._process = stop, os.getpid()
        self._background: set[asyncio.Task[Any]] = set()
        self._calls: set[asyncio.Task[Any]] = set()
        self._waiters: set[asyncio.Future[None]] = set()
        # Some of its jobs only wait for others, so there are more threads than CPUs.
        threads = min(_native.cpu_count(), _MOST_THREADS) + 2
        self._pool = Pool(threads, "plait-weights")

    def spawn(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        """A failure that is not one of the library's stops the member, which then reports it."""
        task = self.loop.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._background.discard(task)
        failure = None if task.cancelled() else task.exception()
        if failure and not isinstance(failure, Error):
            log.error("weights: stopping after an unexpected failure", exc_info=failure)
            self._stop(Error(f"it stopped after an unexpected failure: {failure!r}"))

    async def offload(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """Even if cancelled, it returns only once the work has let go of its memory."""
        future = self.loop.run_in_executor(self._pool, work, *arguments)
        try:
            return await asyncio.shield(future)
        finally:
            while not future.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([future])

    def wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def changed(self, deadline: float = math.inf) -> None:
        """Returns at the next `wake`, or at the deadline."""
        waiter = self.loop.create_future()
        self._waiters.add(waiter)
        try:
            timeout = None if deadline == math.inf else max(0, deadline - time.monotonic())
            await asyncio.wait([waiter], timeout=timeout)
        finally:
            self._waiters.discard(waiter)

    def check(self) -> None:
        if os.getpid() != self._process:
            raise ForkedError("it was made before a fork, and belongs to the parent process")
        if self.stopped:
            raise type(self.stopped)(*self.stopped.args)

    def soon(self, callback: Callable[[], object]) -> None:
        """From any thread."""
        if os.getpid() == self._process:
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(callback)

    def call(
        self, work: Callable[[], Coroutine[Any, Any, _Result]], hurry: Callable[[], object]
    ) -> _Result:
        """From the user's thread. The work always runs to its end, which stopping waits for.

        An exception from a signal handler has `hurry` called, and is raised after that end.
        """

        tasks: list[asyncio.Task[_Result]] = []
        ended = threading.Lock()
        ended.acquire()

        async def run() -> _Result:
            self.check()
            return await work()

        def start() -> None:
            if not tasks:  # an interruption may have had it sent twice
                tasks.append(task := self.loop.create_task(run()))
                self._calls.add(task)
                task.add_done_callback(self._calls.discard)
                task.add_done_callback(lambda _: ended.release())

        self.check()
        interruption: BaseException | None = None
        while True:
            try:
                self.soon(start)
                if interruption:
                    self.soon(hurry)
                while not (tasks and tasks[0].done()) and not self.loop.is_closed():
                    ended.acquire(timeout=1)
                break
            except BaseException as raised:
                interruption = raised
        if interruption:
            if tasks and tasks[0].done():
                tasks[0].exception()  # or asyncio would log it
            raise interruption
        if not tasks or not tasks[0].done():
            raise StaleError("it is closed")
        return tasks[0].result()

    async def finish(self) -> None:
        self.wake()
        while self._calls:
            await asyncio.wait(self._calls)
        while self._background:
            for task in self._background:
                task.cancel()
            await asyncio.wait(self._background)
        self._pool.shutdown()


class Deadline:
    """A call's, which Ctrl-C brings forward."""

    def __init__(self, tasks: Tasks, at: float) -> None:
        self.at, self.was_hurried, self._tasks = at, False, tasks

    def hurry(self) -> None:
        self.at, self.was_hurried = -math.inf, True
        self._tasks.wake()

    def has_passed(self) -> bool:
        return time.monotonic() >= self.at
