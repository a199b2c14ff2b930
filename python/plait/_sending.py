"""Sends a tensor: offers it to the peer, which reads it, and lends it until the receipt."""

from __future__ import annotations

import copy
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import _arrays, _cuda_streams, _dtypes, _event_loop, _native, _offers, _waiting
from ._errors import CancelledError, DeadlineError, Error, ForkedError, InvalidError, PendingError
from ._operation import Operation
from ._transfer import Transfer

if TYPE_CHECKING:
    from ._peer import Peer

_PING_PERIOD_S = 1.0
_HELD_POLL_MS = 1


def _describe(source: Any) -> tuple[Any, _offers.Kind, str, tuple[int, ...]]:
    """First comes the source itself, or a copy if its values do not lie in row-major order."""
    kind: _offers.Kind = "numpy"
    if _arrays.is_instance(source, "torch", "Tensor"):
        source, kind = _arrays.row_major(source), "torch"
    elif any(_arrays.is_instance(source, "numpy", name) for name in ("ndarray", "generic")):
        source = sys.modules["numpy"].asarray(source, source.dtype.newbyteorder("="), order="C")
    elif not hasattr(source, "dtype"):
        try:
            return source, "bytes", "uint8", (memoryview(source).nbytes,)
        except TypeError:
            raise TypeError(
                f"expected a tensor, an array or bytes, not {type(source).__name__}"
            ) from None
    dtype = _dtypes.name_of(source.dtype)
    if dtype not in _dtypes.ITEMSIZES:
        raise InvalidError(f"an array of {dtype} cannot be sent; view it as numbers")
    if dtype not in _dtypes.IN_NUMPY:
        kind = "torch"
    return source, kind, dtype, tuple(source.shape)


class Send(Operation):
    """A tensor on its way, from `Peer.send`. It is waited for as a `Transfer` is.

    It succeeds once the peer has received the tensor, which must not change until it has ended.
    """

    __slots__ = (
        "_deadline",
        "_ended",
        "_failure",
        "_grant",
        "_key",
        "_message",
        "_offering",
        "_peer",
        "_pending",
        "_process",
        "_region",
        "_stream_reached",
        "_wakers",
    )

    def __init__(self, peer: Peer, tensor: object, timeout: float | None, stream: object) -> None:
        agent = peer._agent
        self._deadline = _waiting.deadline_after(timeout)
        self._peer, self._pending, self._process = peer, agent._sends.pending, os.getpid()
        self._callbacks, self._ended = (), threading.Event()
        self._wakers: set[Callable[[], object]] = set()
        self._failure: Exception | None = None
        self._offering: Transfer | None = None
        self._key = os.urandom(16)
        source, kind, dtype, shape = _describe(tensor)
        self._region = agent.register(source, access="none")
        self._grant = agent.grant([self._region], access="read")
        offer = _offers.Offer(self._key, kind, dtype, shape, self._grant.export())
        self._message = _offers.encode_offer(offer)
        # The peer's READ cannot wait for our stream, so the offer does, behind an empty WRITE.
        self._stream_reached: Transfer | None = None
        local = self._region[0:0]
        if stream is not None or local._find_producers():
            stream = _cuda_streams.to_follow(stream, local._find_producers())
        if stream is not None:
            nothing = _native.pieces_join(())
            posted = _native.post(
                False, peer._handle, local._handle, nothing, None, 0, stream, None
            )
            self._stream_reached = Transfer(posted, (peer, local))

    def wait(self, timeout: float | None = None) -> None:
        """Returns once the peer has the tensor, or raises the failure; see `Transfer.wait`."""
        if os.getpid() != self._process:
            raise ForkedError("the send belongs to the parent process")
        deadline = _waiting.deadline_after(timeout)
        while not self._ended.wait((turn_ms := _waiting.turn_ms(deadline)) / 1000):
            if not turn_ms:
                raise PendingError(f"the peer has not received it in {timeout} s; wait or cancel")
        if self._failure:
            raise copy.copy(self._failure)  # a traceback would tie it to the caller's frames

    def done(self) -> bool:
        """Whether it has ended, well or badly; `wait` then says which."""
        return self._ended.is_set() or os.getpid() != self._process

    def cancel(self) -> None:
        """Withdraws the tensor. A peer that has just read the whole of it still receives it."""
        self._end(CancelledError("the send was cancelled, or its peer or agent was closed"))

    def _offer(self) -> bool:
        """False while the tensor's stream has not reached the send."""
        if self._stream_reached and not self._stream_reached.done():
            return False
        try:
            if self._stream_reached:
                self._stream_reached.wait()
            posted = _native.notify(self._peer._handle, self._message, _offers.OFFER_QUEUE)
            self._offering = Transfer(posted, self._peer)
        except Error as failure:
            self._end(failure)
        return True

    def _end(self, failure: Exception | None) -> None:
        if os.getpid() != self._process or not self._pending.pop(self._key, None):
            return
        if self._stream_reached:
            self._stream_reached.cancel()
        self._grant.close()
        self._region.close()
        self._failure = copy.copy(failure)
        self._ended.set()
        for wake in self._wakers.copy():
            wake()

    def _watch(self, callback: Callable[[], None]) -> _event_loop.Stop:
        import asyncio

        loop = asyncio.get_running_loop()

        def call_once() -> None:
            if wake in self._wakers:
                self._wakers.remove(wake)
                callback()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(call_once)

        self._wakers.add(wake)
        if self.done():
            wake()
        return lambda: self._wakers.discard(wake)


def _failure_of(transfer: Transfer | None) -> Error | None:
    return transfer.exception() if transfer and transfer.done() else None


class Sends:
    """An agent's sends that have not ended. While there are any, a thread follows them."""

    def __init__(self, agent: _native.Handle) -> None:
        self.pending: dict[bytes, Send] = {}
        self._agent = agent
        self._lock = threading.RLock()  # guards the next three, and the order of offers
        self._held: dict[Peer, list[Send]] = {}  # not offered yet, the oldest first
        self._awaited: set[Peer] = set()  # those that have had a send since the latest pings
        self._followed = False

    def add(self, send: Send) -> Send:
        with self._lock:
            if not self._followed:
                threading.Thread(target=self._follow, name="plait-send", daemon=True).start()
                self._followed = True
            if send._peer not in self._awaited:
                # A ping reports a lost reply once, and one from before says nothing of this send.
                with suppress(Error):
                    _native.ping(send._peer._handle)
                self._awaited.add(send._peer)
            self.pending[send._key] = send
            if send._peer in self._held or not send._offer():
                self._held.setdefault(send._peer, []).append(send)
        return send

    def cancel(self, peer: Peer | None = None) -> None:
        for send in self.pending.copy().values():
            if peer in (None, send._peer):
                send.cancel()

    def _offer_held(self) -> None:
        for peer, sends in list(self._held.items()):
            for position, send in enumerate(sends):
                if not send.done() and not send._offer():
                    del sends[:position]
                    break
            else:
                del self._held[peer]

    def _take_receipts(self, wait_ms: int) -> None:
        while taken := _native.notification_take(self._agent, _offers.RECEIPT_QUEUE, wait_ms):
            if send := self.pending.get(_offers.key_of(taken[1])):
                send._end(_offers.failure_in(taken[1]))
            wait_ms = 0

    def _end_failed(self, pings: dict[Peer, Transfer]) -> None:
        ended = {peer: pings.pop(peer) for peer, ping in list(pings.items()) if ping.done()}
        failed: list[tuple[Send, Error]] = []
        for send in self.pending.copy().values():
            if failure := _failure_of(send._offering) or _failure_of(ended.get(send._peer)):
                failed.append((send, failure))
            elif time.monotonic() >= send._deadline:
                failed.append((send, DeadlineError("the peer did not receive the tensor in time")))
        # A peer that has gone may have sent its receipt first.
        self._take_receipts(0)
        for send, failure in failed:
            send._end(failure)

    def _ping(self, pings: dict[Peer, Transfer]) -> None:
        """Nothing else would show that a peer has died with an offer, or cannot connect back."""
        with self._lock:
            self._awaited = {send._peer for send in self.pending.copy().values()}
        for send in self.pending.copy().values():
            try:
                if send._peer not in pings:
                    pings[send._peer] = Transfer(_native.ping(send._peer._handle), send._peer)
            except Error as failure:
                send._end(failure)

    def _follow(self) -> None:
        pings: dict[Peer, Transfer] = {}
        checked = pinged = time.monotonic()
        while True:
            with self._lock:
                self._offer_held()
                if not self.pending:
                    self._awaited.clear()
                    self._followed = False
                    return
            try:
                self._take_receipts(_HELD_POLL_MS if self._held else _waiting.TURN_MS)
                if time.monotonic() - checked >= _waiting.TURN_MS / 1000:
                    self._end_failed(pings)
                    checked = time.monotonic()
                if time.monotonic() - pinged >= _PING_PERIOD_S:
                    self._ping(pings)
                    pinged = time.monotonic()
            except Error:  # the agent was closed
                self.cancel()
