"""What transfers and sends have in common: `with`, `await` and `asyncio.wait`."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, Self

from . import _event_loop
from ._errors import CancelledError, Error, PendingError


class Operation:
    """Something that goes on by itself until it ends."""

    __slots__ = ("__weakref__", "_callbacks")
    _callbacks: tuple[tuple[object, _event_loop.Stop], ...]

    def wait(self, timeout: float | None = None) -> None:
        raise NotImplementedError

    def done(self) -> bool:
        raise NotImplementedError

    def cancel(self) -> None:
        raise NotImplementedError

    def _watch(self, callback: Callable[[], None]) -> _event_loop.Stop:
        """Has the running loop call back once it has ended, and never before this returns."""
        raise NotImplementedError

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Has the running event loop call `callback` with this object, once it has ended."""

        def call() -> None:
            for _ in range(self.remove_done_callback(callback)):
                callback(self)

        self._callbacks += ((callback, self._watch(call)),)

    def remove_done_callback(self, callback: Callable[[Self], object]) -> int:
        """Takes a callback back, and returns how many times it was there."""
        removed = [stop for added, stop in self._callbacks if added == callback]
        self._callbacks = tuple(entry for entry in self._callbacks if entry[0] != callback)
        for stop in removed:
            stop()
        return len(removed)

    def result(self) -> None:
        """As `wait(0)`."""
        self.wait(0)

    def exception(self) -> Error | None:
        """What it failed with, or None if it succeeded. Until then it raises `PendingError`."""
        try:
            self.wait(0)
        except PendingError:
            raise
        except Error as failure:
            return failure
        return None

    def cancelled(self) -> bool:
        """Whether it has ended with `CancelledError`."""
        return self.done() and isinstance(self.exception(), CancelledError)

    async def _until_done(self, deadline: float = math.inf) -> None:
        if not self.done():
            await _event_loop.until_called(self._watch, deadline)

    def __await__(self) -> Generator[Any, None, None]:
        """Like `wait`. Cancelling the task cancels this too, and waits for its end."""
        import asyncio

        try:
            yield from self._until_done().__await__()
        except asyncio.CancelledError:
            self.cancel()
            # A cancel scope, as in AnyIO, cancels again at every await.
            while not self.done():
                with suppress(asyncio.CancelledError):
                    yield from self._until_done().__await__()
            raise
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self.wait()
        finally:
            if not self.done():  # the block failed, or Ctrl-C came during the wait
                self.cancel()
                with suppress(Error):
                    self.wait()

    def __repr__(self) -> str:
        return f"<plait.{type(self).__name__}, {'ended' if self.done() else 'running'}>"
