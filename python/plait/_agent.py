"""An endpoint in this process."""

from __future__ import annotations

import atexit
import math
import weakref
from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar

from . import _arrays, _cuda_streams, _event_loop, _native, _waiting
from ._closing import Closable
from ._counters import Counters, as_counters
from ._errors import InvalidError
from ._memory import Access, Grant, Pieces, Region, Side, access_code, as_pieces, gather
from ._notifications import Notifications, Senders
from ._peer import Bytes, Peer
from ._receiving import Received, Receiver
from ._sending import Sends
from ._settings import Backend, Setting, as_pairs
from ._transfer import Transfer, release_dropped

_ACCESS_AS_THE_MEMORY_ALLOWS = -1
_LONGEST_DEADLINE_MS = 2**62


_Held = TypeVar("_Held", bound=_native.Handle | _cuda_streams.Producer)


class _Handles:
    """Handles to close together, held weakly. Unlike a WeakSet, safe while other threads add."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[Any]] = set()

    def add(self, handle: _Held) -> _Held:
        self._references.add(weakref.ref(handle, self._references.discard))
        return handle

    def close(self) -> None:
        for reference in self._references.copy():
            if handle := reference():
                handle.close()


# Their threads must stop before the CUDA runtime and the allocators are torn down.
_agents = _Handles()
atexit.register(_agents.close)


class Agent(Closable):
    """An endpoint: it registers memory, connects to peers and posts transfers.

    `name` labels logs and notifications; the default is the host's. With `listen`, such as
    "127.0.0.1:0" or ":8888", peers can connect by address; beyond loopback that needs the setting
    `secret` or `open`. Other keywords are settings, and override the PLAIT_ variables:
    `rails=["eth1", "eth2"]`, `peer_timeout=10`. `port` is the one that the agent got.
    """

    __slots__ = ("_children", "_kept_regions", "_receiver", "_senders", "_sends", "name", "port")

    def __init__(
        self,
        name: str | None = None,
        *,
        listen: str | None = None,
        **settings: Setting | None,
    ) -> None:
        release_dropped()
        self._handle = _agents.add(_native.agent_create(name, listen, as_pairs(settings)))
        self._children = _Handles()
        self._kept_regions: set[_native.Handle] = set()
        self._senders, self._sends, self._receiver = Senders(), Sends(self._handle), Receiver()
        self.name, self.port = _native.agent_describe(self._handle)

    def metadata(self) -> bytes:
        """What a peer needs to reach this agent and its regions. Whoever holds it may connect."""
        return _native.agent_metadata(self._handle, False)

    def nixl_metadata(self) -> bytes:
        """The same in NIXL's format. NIXL finds in it the regions open to UCX; Plait finds all."""
        return _native.agent_metadata(self._handle, True)

    def publish(self, where: str = "etcd", *, timeout: float | None = 30) -> None:
        """Gives the metadata to others, who then find this agent as "name://NAME".

        `where` is "etcd", whose entry is kept current from then on, or a listener of NIXL's
        protocol, "nixl://HOST:PORT". Whoever can read it there may connect.
        """
        if not isinstance(where, str):
            raise TypeError(f'expected "etcd" or "nixl://HOST:PORT", not {where!r}')
        _waiting.fetch(partial(_native.agent_publish, self._handle, where), timeout)

    def withdraw(self, *, timeout: float | None = 30) -> None:
        """Takes back what was published, as closing does. It revokes no access."""
        _waiting.fetch(partial(_native.agent_publish, self._handle, None), timeout)

    def names(self, prefix: str = "", *, timeout: float | None = 30) -> list[str]:
        """The agents that have an entry in etcd and whose names start with `prefix`, sorted."""
        return _waiting.fetch(partial(_native.agent_names, self._handle, prefix), timeout)

    def register(
        self,
        memory: object,
        name: str | None = None,
        *,
        access: Access | None = None,
        ucx: bool = False,
    ) -> Region:
        """Registers a contiguous buffer, array or tensor, and keeps it alive while registered.

        A region with a name stays until it or the agent is closed. One without also goes when
        nothing refers to it. `access` is what peers may do: by default "read-write", or "read" if
        the memory is read-only. With "none" they reach it through grants alone. With no name,
        `access` or `ucx` it is private: only those who are given its export or a grant reach it.

        `ucx` lets that backend, and so NIXL's agents, use the region. UCX cannot take a key back:
        the region stays as if it had a name, and its memory must outlive every peer's use of it.
        """
        release_dropped()
        code = _ACCESS_AS_THE_MEMORY_ALLOWS if access is None else access_code(access)
        private = not name and access is None and not ucx
        lent = _arrays.lend(memory)
        handle = _native.region_register(self._handle, lent, name, code, ucx, private)
        _arrays.forbid_resizing(memory)
        if name or ucx:
            self._kept_regions.add(handle)
        region = Region(self._children.add(handle), self, self._kept_regions)
        if producer := _cuda_streams.producer_of(memory, region.device):
            region._producer = self._children.add(producer)
        return region

    def grant(self, regions: Iterable[Region], *, access: Access = "read") -> Grant:
        """A fresh key to some local regions, which can be revoked while they stay registered."""
        listed, handles = gather(regions)
        if listed[0]._owner is not self:
            raise InvalidError("an agent can grant only its own regions")
        return Grant(self._children.add(_native.grant_create(handles, access_code(access))), listed)

    def connect(self, target: str | Bytes, /, *, timeout: float | None = 30) -> Peer:
        """Reaches the agent that listens at "HOST:PORT", or the one whose metadata this is.

        "nixl://HOST:PORT" asks in NIXL's protocol, and "name://NAME" finds an agent that has
        published itself. An address is tried until `timeout`, so its agent may start later. With
        metadata, Plait's or NIXL's, nothing waits, and a failure shows in the peer's transfers.
        """
        if isinstance(target, str):
            handle = _waiting.fetch(partial(_native.connect_address, self._handle, target), timeout)
        else:
            handle = _native.connect_metadata(self._handle, bytes(memoryview(target)))
        return Peer(self._children.add(handle), self)

    async def connect_async(self, target: str | Bytes, /, *, timeout: float | None = 30) -> Peer:
        """`connect` for asyncio. Cancelling the task ends the attempt."""
        if not isinstance(target, str):
            return self.connect(target)
        connect = partial(_native.connect_address, self._handle, target)
        return Peer(self._children.add(await _event_loop.fetch(connect, timeout)), self)

    def write(
        self,
        local: Side,
        remote: Side,
        *,
        notify: Bytes | str | None = None,
        timeout: float | None = None,
        stream: object = None,
        backend: Backend | None = None,
    ) -> Transfer:
        """Posts a copy from `local` to `remote`. They need equal totals, not equal pieces.

        Each side is a list of pieces, a whole region, an `Array`, or a list of those. `notify`
        reaches the peer after the last byte is placed. After `timeout` the transfer ends with
        `DeadlineError`. `backend` forces one; by default it is the first in the setting `backends`
        that the peer and both sides have.

        If `local` is GPU memory, the transfer starts after the work now queued on the current
        stream of the framework that lent it. `stream` names another, or with False none.
        """
        return self._post(False, local, remote, notify, timeout, stream, backend)

    def read(
        self,
        local: Side,
        remote: Side,
        *,
        notify: Bytes | str | None = None,
        timeout: float | None = None,
        stream: object = None,
        backend: Backend | None = None,
    ) -> Transfer:
        """Posts a copy from `remote` to `local`; otherwise as `write`."""
        return self._post(True, local, remote, notify, timeout, stream, backend)

    def _post(
        self,
        reads: bool,
        local: Side,
        remote: Side,
        notify: Bytes | str | None,
        timeout: float | None,
        stream: object,
        backend: Backend | None,
    ) -> Transfer:
        if type(local) is not Pieces or type(remote) is not Pieces:
            local, remote = as_pieces(local), as_pieces(remote)
        peer = remote._regions[0]._owner
        if not isinstance(peer, Peer):
            raise InvalidError("the remote side is in local memory; the local side comes first")
        if peer._agent is not self:
            raise InvalidError("the remote side is of a peer that another agent connected to")
        timeout_ms = 0
        if timeout is not None:
            timeout_ms = math.ceil(min(_waiting.checked(timeout) * 1000, _LONGEST_DEADLINE_MS)) or 1
        if stream is not None or local._find_producers():
            stream = _cuda_streams.to_follow(stream, local._find_producers())
        handle = _native.post(
            reads, peer._handle, local._handle, remote._handle, notify, timeout_ms, stream, backend
        )
        return Transfer(handle, (peer, local))

    def notifications(self, timeout: float | None = None) -> Notifications:
        """Yields each `Notification`, a (sender's name, message), until `timeout` has passed.

        With 0 it yields those that wait now, and with None it goes on until the agent is closed.
        Leaving the loop loses none, so `next(agent.notifications())` takes just one. Under asyncio
        use `async for`, or `await anext(agent.notifications())`.
        """
        _native.agent_describe(self._handle)  # a closed agent is an error here, not an empty loop
        return Notifications(self, _waiting.deadline_after(timeout))

    def receive(
        self,
        timeout: float | None = None,
        *,
        device: object = None,
        max_bytes: int | None = None,
    ) -> Received:
        """The next tensor that any peer has sent with `Peer.send`, in newly allocated memory.

        That is host memory, unless `device` names one of PyTorch's. A tensor of more than
        `max_bytes`, by default 8 GiB, is refused with `LimitError` at both ends. After `timeout`
        it raises `PendingError`; a tensor that is arriving goes on, and the next call returns it.
        """
        return self._receiver.receive(self, timeout, device, max_bytes)

    async def receive_async(
        self,
        timeout: float | None = None,
        *,
        device: object = None,
        max_bytes: int | None = None,
    ) -> Received:
        """`receive` for asyncio. Cancelling the task loses no tensor."""
        return await self._receiver.receive_async(self, timeout, device, max_bytes)

    def counters(self) -> list[Counters]:
        """A snapshot of the traffic with each peer, posted and served, and of each rail's part."""
        return [as_counters(row) for row in _native.agent_counters(self._handle)]

    def fileno(self) -> int:
        """A descriptor that is readable while notifications wait, for `select` or `add_reader`."""
        return _native.notification_fd(self._handle)

    def close(self) -> None:
        """Cancels the transfers, closes the regions, grants and peers, and stops the threads."""
        self._handle.close()
        self._sends.cancel()
        self._receiver.clear()
        self._children.close()
        self._kept_regions.clear()
        release_dropped(math.inf)

    def __repr__(self) -> str:
        return f"<plait.Agent {self.name!r} on port {self.port}>"
