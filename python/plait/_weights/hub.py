"""One thread for each agent that has publishers or subscribers, and their links to other agents."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from .. import _native
from .._errors import Error, ProtocolError, StaleError
from .._peer import Peer
from .._transfer import Transfer
from . import messages
from .messages import Bye, Envelope, Message

if TYPE_CHECKING:
    from .._agent import Agent
    from .._memory import Region

log = logging.getLogger("plait")

_QUEUE = 3
_BATCH = 256  # messages, before other work has its turn
_SWEEP_S = 0.1
_IDLE_LINK_S = 5.0
_MOST_UNSENT = 1024
_COMPLAINT_S = 10.0
_DRAIN_S = 0.5


class Recipient(Protocol):
    channel: str

    def deliver(self, address: str, sender: int, message: Message, body: bytes) -> None: ...
    def lose_address(self, address: str, cause: Error) -> None: ...
    def stop(self, cause: Error) -> None: ...


def sign_of(channel: str) -> str:
    """The name of an empty region by which a seed shows that it has a member of the channel."""
    return f"plait.weights/{channel}"


class _Link:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.unsent: deque[Transfer] = deque()
        self.used_at = 0.0


_hubs: dict[Agent, Hub] = {}
_lock = threading.RLock()


def _forget_hubs() -> None:
    global _lock
    _hubs.clear()
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_hubs)


class Hub:
    """All but `join` is for its own thread."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._descriptor = _native.queue_duplicate_fd(agent._handle, _QUEUE)
        self.loop = asyncio.new_event_loop()
        self.loop.set_debug(False)  # it would blame this loop for the program's hold on the GIL
        self.members: dict[int, Recipient] = {}
        self._signs: dict[str, tuple[Region, set[int]]] = {}
        self._links: dict[str, _Link] = {}
        self._sweep: asyncio.TimerHandle | None = None
        self._complained_at = 0.0
        self.loop.add_reader(self._descriptor, self._read)
        self.thread = threading.Thread(target=self._run, name="plait-weights", daemon=True)

    @staticmethod
    def join(agent: Agent, channel: str, member: int) -> Hub:
        """The hub stays until `leave` has been called for that member."""
        with _lock:
            hub = _hubs.get(agent)
            if hub is None or channel not in hub._signs:
                sign = agent.register(b"", sign_of(channel))
                if hub is None:
                    hub = _hubs[agent] = Hub(agent)
                    hub.thread.start()
                hub._signs[channel] = sign, set()
            hub._signs[channel][1].add(member)
            return hub

    def leave(self, channel: str, member: int) -> None:
        self.members.pop(member, None)
        with _lock:
            sign, members = self._signs[channel]
            members.discard(member)
            if not members:
                sign.close()
                del self._signs[channel]
            if not self._signs:
                del _hubs[self.agent]
                self.loop.remove_reader(self._descriptor)
                self.loop.call_soon(self.loop.stop)

    def _run(self) -> None:
        try:
            self.loop.run_forever()
            # A call that was made while the last member left ends now, and does not wait for ever.
            self.loop.run_until_complete(asyncio.sleep(0.01))
        finally:
            self.loop.close()
            os.close(self._descriptor)
            for link in self._links.values():
                link.peer.close()

    def _read(self) -> None:
        for _ in range(_BATCH):
            try:
                taken = _native.notification_take(self.agent._handle, _QUEUE, 0)
            except Error:
                self.loop.remove_reader(self._descriptor)
                for member in list(self.members.values()):
                    member.stop(StaleError("the agent is closed"))
                return
            if not taken:
                return
            name, data, address = taken
            try:
                self._dispatch((address or b"").hex(), *messages.decode(data))
            except ProtocolError as fault:
                self.complain(name, fault)

    def complain(self, name: str, fault: Error) -> None:
        if time.monotonic() - self._complained_at > _COMPLAINT_S:
            self._complained_at = time.monotonic()
            log.warning("weights: ignoring what %r sent: %s", name[:255], fault)

    def _dispatch(self, address: str, envelope: Envelope, message: Message, body: bytes) -> None:
        _, channel, sender, to, _ = envelope
        recipients = [
            member
            for id, member in self.members.items()
            if member.channel == channel and to in (id, None) and id != sender
        ]
        for member in recipients:
            member.deliver(address, sender, message, body)
        if not recipients and to is not None and not isinstance(message, Bye):
            self.send(address, "", messages.encode(channel, to, sender, Bye(True)))

    def peer(self, address: str, name: str) -> Peer:
        """It is closed once it has not been asked for in a few seconds."""
        if address not in self._links:
            agent = self.agent
            printable = name.encode(errors="replace").replace(b"\0", b"?").decode()
            handle = _native.connect_back(agent._handle, printable, messages.from_hex(address))
            self._links[address] = _Link(Peer(agent._children.add(handle), agent))
        link = self._links[address]
        link.used_at = time.monotonic()
        if not self._sweep:
            self._sweep = self.loop.call_later(_SWEEP_S, self._sweep_links)
        return link.peer

    @staticmethod
    def notify(peer: Peer, data: bytes) -> Transfer:
        return Transfer(_native.notify(peer._handle, data, _QUEUE), peer)

    def send(self, address: str, name: str, data: bytes) -> None:
        """A failure shows later, as the loss of the address."""
        try:
            transfer = self.notify(self.peer(address, name), data)
            self._links[address].unsent.append(transfer)
        except Error as failure:
            self.loop.call_soon(self._lose, address, failure)

    def _lose(self, address: str, cause: Error) -> None:
        if link := self._links.pop(address, None):
            link.peer.close()
        for member in list(self.members.values()):
            member.lose_address(address, cause)

    def _sweep_links(self) -> None:
        self._sweep = None
        now = time.monotonic()
        for address, link in list(self._links.items()):
            try:
                while link.unsent and link.unsent[0].done():
                    link.unsent.popleft().wait(0)
                if len(link.unsent) > _MOST_UNSENT:
                    raise StaleError("it has long taken no messages")
            except Error as failure:
                self._lose(address, failure)
                continue
            if now - link.used_at > _IDLE_LINK_S and not link.unsent:
                self._links.pop(address).peer.close()
        if self._links and not self._sweep:
            is_busy = any(link.unsent for link in self._links.values())
            self._sweep = self.loop.call_later(
                _SWEEP_S if is_busy else 5 * _SWEEP_S, self._sweep_links
            )

    async def drain(self, addresses: Iterable[str]) -> None:
        """Gives the messages that were sent there a moment to arrive."""
        links = filter(None, map(self._links.get, addresses))
        last = [link.unsent[-1] for link in links if link.unsent]
        with suppress(TimeoutError, StaleError):
            async with asyncio.timeout(_DRAIN_S):
                while not all(transfer.done() for transfer in last):
                    await asyncio.sleep(0.001)
