"""Notifications that have arrived, and the way back to their senders."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from . import _event_loop, _native, _waiting
from ._errors import StaleError
from ._peer import Bytes, Peer
from ._transfer import Transfer

if TYPE_CHECKING:
    from ._agent import Agent

_QUEUE = 0
_MOST_IDLE_LINKS = 256


class Senders:
    """An agent's links back to those who notified it: one to each, which keeps replies in order.

    It holds handles and not peers, which would refer to the agent and keep it open.
    """

    def __init__(self) -> None:
        self._in_use: weakref.WeakValueDictionary[bytes | None, _native.Handle]
        self._in_use = weakref.WeakValueDictionary()
        self._recent: OrderedDict[bytes | None, _native.Handle] = OrderedDict()

    def peer(self, agent: Agent, name: str, address: bytes | None) -> Peer:
        handle = self._in_use.get(address)
        if handle is None:
            made = agent._children.add(_native.connect_back(agent._handle, name, address))
            handle = self._in_use.setdefault(address, made)
        self._recent.pop(address, None)
        self._recent[address] = handle
        if len(self._recent) > _MOST_IDLE_LINKS:
            self._recent.popitem(last=False)
        return Peer(handle, agent)


class Notification(tuple[str, bytes]):
    """A tuple of the sender's name and the message, which can also be replied to.

    A copy or a pickle of it is a plain tuple.
    """

    _agent: weakref.ref[Agent]
    _return_address: bytes | None

    @property
    def sender(self) -> str:
        """The name of the agent that sent it."""
        return self[0]

    @property
    def message(self) -> bytes:
        """What it sent."""
        return self[1]

    def reply(self, message: Bytes | str) -> Transfer:
        """Notifies the agent that sent this, which needs no listener and no `connect`."""
        agent = self._agent()
        if agent is None:
            raise StaleError("the agent is closed")
        return agent._senders.peer(agent, self.sender, self._return_address).notify(message)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


class Notifications:
    """From `Agent.notifications`, for `for` or `async for`."""

    __slots__ = ("_agent", "_deadline")

    def __init__(self, agent: Agent, deadline: float) -> None:
        self._agent, self._deadline = agent, deadline

    def _wrap(self, taken: _waiting.Taken) -> Notification:
        notification = Notification(taken[:2])
        notification._agent, notification._return_address = weakref.ref(self._agent), taken[2]
        return notification

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Notification:
        with suppress(StaleError):
            if taken := _waiting.take(self._agent._handle, _QUEUE, self._deadline):
                return self._wrap(taken)
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Notification:
        with suppress(StaleError):
            if taken := await _event_loop.take(self._agent._handle, _QUEUE, self._deadline):
                return self._wrap(taken)
        raise StopAsyncIteration
