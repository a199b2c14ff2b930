"""Pauses that double with each failure, for a bounded number of things."""

from __future__ import annotations

from collections.abc import Hashable


class Backoff:
    def __init__(self, first_s: float, longest_s: float, most: int) -> None:
        self._first_s, self._longest_s, self._most = first_s, longest_s, most
        self._pauses: dict[Hashable, tuple[float, float]] = {}  # its end, and the next one's length

    def is_paused(self, key: Hashable, now: float) -> bool:
        return key in self._pauses and self._pauses[key][0] > now

    def pause(self, key: Hashable, now: float) -> None:
        """The one that failed longest ago gives way."""
        _, pause_s = self._pauses.pop(key, (0, self._first_s))
        self._pauses[key] = now + pause_s, min(2 * pause_s, self._longest_s)
        if len(self._pauses) > self._most:
            del self._pauses[next(iter(self._pauses))]

    def forget(self, key: Hashable) -> None:
        self._pauses.pop(key, None)

    def clear(self) -> None:
        self._pauses.clear()
