"""Another agent, as this one knows it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from . import _event_loop, _native, _waiting
from ._closing import Closable
from ._counters import Rail, as_rail
from ._errors import NotFoundError, StaleError, UnreachableError
from ._memory import Region
from ._pairs import Pair, as_pair
from ._sending import Send
from ._transfer import Transfer

if TYPE_CHECKING:
    from ._agent import Agent

Bytes = bytes | bytearray | memoryview

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.005, 0.25
_SHORTEST_FETCH_S = 0.01


class _RegionSearch:
    """When to ask a peer again for a region, and when to give up."""

    def __init__(self, peer: Peer, name: str, timeout: float | None) -> None:
        self._peer, self._name, self._timeout = peer, name, timeout
        self._deadline = _waiting.deadline_after(timeout)
        self._pause = 0.0
        self._answered = False

    def find(self) -> Region | None:
        # A peer that has withdrawn is stale until it is refreshed.
        with suppress(NotFoundError, StaleError):
            return self._peer.region(self._name)
        return None

    def next_pause(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0 and self._answered:
            raise NotFoundError(
                f"peer {self._peer.name!r} has registered no region {self._name!r} "
                f"in {self._timeout} s"
            )
        pause = self._pause
        self._pause = min(max(2 * pause, _FIRST_PAUSE_S), _LONGEST_PAUSE_S)
        return max(0, min(pause, left))

    @contextmanager
    def fetching(self) -> Iterator[float]:
        """Gives the fetch's timeout. Only a peer that has never answered counts as unreachable."""
        try:
            yield max(self._deadline - time.monotonic(), _SHORTEST_FETCH_S)
            self._answered = True
        except UnreachableError:
            if not self._answered:
                raise


class Peer(Closable):
    """From `Agent.connect`. Its regions and running transfers keep it open until it is closed."""

    __slots__ = ("_agent",)

    def __init__(self, handle: _native.Handle, agent: Agent) -> None:
        self._handle, self._agent = handle, agent

    @property
    def name(self) -> str:
        """The name of the peer's agent."""
        return _native.peer_name(self._handle)

    def region(self, name: str, *, timeout: float | None = 0) -> Region:
        """The region of this name, as of the latest metadata.

        With a `timeout`, or None for no limit, it refreshes until the peer has registered one.
        """
        if timeout == 0:
            return Region(_native.peer_region(self._handle, name), self)
        search = _RegionSearch(self, name, timeout)
        while not (region := search.find()):
            time.sleep(search.next_pause())
            with search.fetching() as left:
                self.refresh(timeout=left)
        return region

    async def region_async(self, name: str, *, timeout: float | None = 30) -> Region:
        """`region` with a timeout, for asyncio."""
        import asyncio

        if timeout == 0:
            return self.region(name)
        search = _RegionSearch(self, name, timeout)
        while not (region := search.find()):
            await asyncio.sleep(search.next_pause())
            with search.fetching() as left:
                await self.refresh_async(timeout=left)
        return region

    def regions(self) -> list[Region]:
        """Every region in the latest metadata, in the order of registration."""
        found: list[Region] = []
        while handle := _native.peer_region_at(self._handle, len(found)):
            found.append(Region(handle, self))
        return found

    def import_regions(self, exported: Bytes, /) -> list[Region]:
        """The regions in the bytes from the peer's `Region.export` or `Grant.export`."""
        handles = _native.peer_import(self._handle, bytes(memoryview(exported)))
        return [Region(handle, self) for handle in handles]

    def refresh(self, metadata: Bytes | None = None, *, timeout: float | None = 30) -> None:
        """Fetches the peer's current metadata, or takes the bytes given.

        If the peer has restarted, the regions from before then raise `StaleError`.
        """
        if metadata is None:
            _waiting.fetch(partial(_native.peer_refresh, self._handle), timeout)
        else:
            _native.peer_update(self._handle, bytes(memoryview(metadata)))

    async def refresh_async(
        self, metadata: Bytes | None = None, *, timeout: float | None = 30
    ) -> None:
        """`refresh` for asyncio. Cancelling the task ends the fetch."""
        if metadata is None:
            await _event_loop.fetch(partial(_native.peer_refresh, self._handle), timeout)
        else:
            self.refresh(metadata)

    def send(self, tensor: object, *, timeout: float | None = None, stream: object = None) -> Send:
        """Posts a tensor, an array or bytes for the peer's `Agent.receive`, which allocates.

        The peer reads it from where it is, so it must not change until the send has ended. Sends
        to one peer arrive in order. `timeout` and `stream` are as for `Agent.write`.
        """
        _native.peer_name(self._handle)  # a closed peer is an error here, as for a transfer
        return self._agent._sends.add(Send(self, tensor, timeout, stream))

    def notify(self, message: Bytes | str) -> Transfer:
        """Posts a notification alone. Those to one peer arrive in the order posted."""
        return Transfer(_native.notify(self._handle, message), self)

    def rails(self) -> list[Rail]:
        """The rails to the peer, and what each has carried."""
        found: list[Rail] = []
        while rail := _native.peer_rail(self._handle, len(found)):
            found.append(as_rail(rail))
        return found

    def pairs(self) -> list[Pair]:
        """The pairs of addresses that might reach the peer, and what became of those tried."""
        found: list[Pair] = []
        while pair := _native.peer_pair(self._handle, len(found)):
            found.append(as_pair(pair))
        return found

    def close(self) -> None:
        """Cancels the transfers to the peer, and closes the link."""
        self._agent._sends.cancel(self)
        self._handle.close()

    def __repr__(self) -> str:
        try:
            return f"<plait.Peer {self.name!r}>"
        except StaleError:
            return "<plait.Peer, closed>"
