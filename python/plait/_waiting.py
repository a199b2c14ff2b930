"""Waits are made in short turns, between which Python handles Ctrl-C and a closer gets its turn."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from ._errors import BusyError, InvalidError, UnreachableError

TURN_MS = 50
_FIRST_FETCH_TURN_MS = 250
_LONGEST_FETCH_TURN_MS = 4000

_Result = TypeVar("_Result")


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


def fetch(attempt: Callable[[int], _Result], timeout: float | None) -> _Result:
    """Repeats a fetch or a delivery of metadata, which starts afresh in each turn."""
    deadline, longest_ms = deadline_after(timeout), _FIRST_FETCH_TURN_MS
    while True:
        try:
            return attempt(max(1, turn_ms(deadline, longest_ms)))
        except (UnreachableError, BusyError) as failure:
            if not turn_ms(deadline):
                raise
            # A peer that is slow, and not absent, needs a turn that is long enough.
            if "no answer in time" in str(failure):
                longest_ms = min(2 * longest_ms, _LONGEST_FETCH_TURN_MS)
