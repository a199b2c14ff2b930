"""Threads for byte work. Python's own pool refuses work once the main thread has returned, which
would stop a server that lives in other threads, perhaps in the middle of a commit."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from .._errors import StaleError

_Job = tuple[Future[Any], Callable[[], Any]]


def _run(future: Future[Any], work: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as failure:
            future.set_exception(failure)


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        _run(*job)
        del job  # or it would keep a snapshot alive until the next


class Pool(Executor):
    def __init__(self, threads: int, name: str) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._stop = weakref.finalize(self, _stop_all, self._jobs, threads)
        self._stop.atexit = False
        for _ in range(threads):
            threading.Thread(target=_serve, args=[self._jobs], name=name, daemon=True).start()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if not self._stop.alive:
            raise StaleError("it is closed")
        future: Future[Any] = Future()
        self._jobs.put((future, partial(fn, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """What was submitted still runs."""
        self._stop()


def _stop_all(jobs: SimpleQueue[_Job | None], threads: int) -> None:
    for _ in range(threads):
        jobs.put(None)
