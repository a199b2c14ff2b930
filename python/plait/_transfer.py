"""A posted transfer: waiting for it, and keeping what it needs until it ends."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _event_loop, _native, _waiting
from ._errors import PendingError, SystemCallError
from ._operation import Operation
from ._settings import Backend

_PATHS = (
    "direct",
    "packed",
    "copy-engine",
    "kernel",
    "plain-copies",
    "lent",
    "gpu-direct",
    "detour",
    "shared-host",
    "shared-gpu",
    "mapped",
)

# An awaited transfer holds a descriptor for the rest of its life. Past this many, the others poll,
# so that a large gather() leaves descriptors for the sockets.
_MOST_DESCRIPTORS = 256
_with_descriptor: weakref.WeakSet[Transfer] = weakref.WeakSet()

# Transfers that were dropped while they ran, each with the peer and the memory that it needs.
_dropped: deque[tuple[_native.Handle, object]] = deque()


def release_dropped(most_running: float = 2) -> None:
    """Lets go of dropped transfers that have ended, until it has met so many that still run.

    Each is let go once, so a call costs constant time on average. Meeting more than one for each
    that a post can add makes sure that every one has its turn.
    """
    for _ in range(len(_dropped)):
        try:
            entry = _dropped.popleft()
        except IndexError:  # another thread took the rest
            return
        if not _native.transfer_done(entry[0]):
            _dropped.append(entry)
            most_running -= 1
            if not most_running:
                return


def _set_bits(mask: int) -> tuple[int, ...]:
    return tuple(bit for bit in range(mask.bit_length()) if mask >> bit & 1)


@dataclass(frozen=True)
class TransferInfo:
    """How a transfer went, or how it is going."""

    backend: Backend
    nbytes: int
    placed_bytes: int
    seconds: float  # from the post to the end, or to now
    rails: tuple[int, ...]  # positions in Peer.rails()
    local_path: tuple[str, ...]  # how bytes passed between the memory and the network
    remote_path: tuple[str, ...]
    slow_reason: str | None
    peer_gone: bool  # it failed, and the peer's port is closed or another process has it
    encrypted: bool  # all its payload was; not with encrypt=false, nor through UCX or a plugin
    wire_bytes: int  # what the placed bytes took on the wire, after compression


class Transfer(Operation):
    """A READ, a WRITE or a notification. Wait for it, await it, or drop it and it goes on.

    A `with` block ends only when the transfer has; an exception in the block cancels it first.
    """

    __slots__ = ("_descriptor_taken", "_handle", "_needs")

    def __init__(self, handle: _native.Handle, needs: object) -> None:
        self._handle = handle
        self._needs = needs
        self._callbacks, self._descriptor_taken = (), False
        if _dropped:
            release_dropped()

    def wait(self, timeout: float | None = None) -> None:
        """Returns once every byte is placed, or raises the failure.

        After `timeout` it raises `PendingError`. Neither that nor Ctrl-C stops the transfer.
        """
        deadline = _waiting.deadline_after(timeout)
        turn_ms = _waiting.TURN_MS if timeout is None else _waiting.turn_ms(deadline)
        while not _native.transfer_wait(self._handle, turn_ms):
            if not turn_ms:
                raise PendingError(f"the transfer still runs after {timeout} s; wait or cancel it")
            turn_ms = _waiting.turn_ms(deadline)
        self._needs = None

    def done(self) -> bool:
        """Whether it has ended, well or badly; `wait` then says which."""
        return _native.transfer_done(self._handle)

    def cancel(self) -> None:
        """Asks it to stop. Wait for its end before reusing its memory; it may still succeed."""
        _native.transfer_cancel(self._handle)

    def info(self) -> TransferInfo:
        """Its progress, and the rails and paths that it took."""
        facts = _native.transfer_describe(self._handle)
        local, remote = (tuple(_PATHS[bit] for bit in _set_bits(mask)) for mask in facts[5:7])
        return TransferInfo(*facts[:4], _set_bits(facts[4]), local, remote, *facts[7:])

    def _descriptor_to_watch(self) -> int | None:
        # A loop takes one reader for a descriptor, so a second waiter polls too.
        if self.done() or self._descriptor_taken:
            return None
        if self not in _with_descriptor and len(_with_descriptor) >= _MOST_DESCRIPTORS:
            return None
        _with_descriptor.add(self)
        try:
            return _native.transfer_fd(self._handle)
        except SystemCallError:  # none is left, which is not the transfer's failure
            return None

    def _watch(self, callback: Callable[[], None]) -> _event_loop.Stop:
        descriptor = self._descriptor_to_watch()
        watch = _event_loop.Watch(self.done, descriptor, callback)
        if descriptor is None:
            return watch.stop
        self._descriptor_taken = True

        def stop() -> None:
            watch.stop()
            self._descriptor_taken = False

        return stop

    # The defaults outlive the module's globals at exit.
    def __del__(self, done: Any = _native.transfer_done, drop: Any = _dropped.append) -> None:
        if getattr(self, "_needs", None) is not None and not done(self._handle):
            drop((self._handle, self._needs))
