"""Receives what peers send: checks an offer, allocates, reads, and sends the receipt."""

from __future__ import annotations

import importlib
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from operator import index
from typing import TYPE_CHECKING, Any

from . import _event_loop, _native, _offers, _waiting
from ._errors import (
    Error,
    ForkedError,
    InvalidError,
    LimitError,
    NoMemoryError,
    PendingError,
    ProtocolError,
    StaleError,
    UnreachableError,
)
from ._transfer import Transfer

if TYPE_CHECKING:
    from ._agent import Agent

_DEFAULT_MAX_BYTES = 8 << 30
# Tensors arrive one at a time, except that others pass those whose senders have stalled.
_STALL_S = 0.5
_MOST_ARRIVING = 8
_MOST_PASSED = 1024
_LONGEST_OFFER = 4096


@dataclass(frozen=True, eq=False)
class Received:
    """A tensor that a peer sent, in memory of its own."""

    sender: str
    dtype: str  # such as "bfloat16"
    shape: tuple[int, ...]
    array: Any  # a tensor, a NumPy array or a bytearray, as was sent; with `device`, a tensor


def _framework(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as missing:
        raise InvalidError(f"receiving this needs {name}, which is not installed") from missing


def _checked_device(device: object) -> object:
    """Before an offer is taken, so that a wrong argument costs no tensor."""
    if device is None:
        return None
    torch = _framework("torch")
    try:
        found = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as refusal:
        raise InvalidError(f"cannot receive on the device {device!r}: {refusal}") from refusal
    if found.type not in ("cpu", "cuda"):
        raise InvalidError(f"the device {found} is neither the CPU nor a CUDA GPU")
    return found


def _checked_limit(max_bytes: int | None) -> int:
    if max_bytes is None:
        return _DEFAULT_MAX_BYTES
    if index(max_bytes) < 0:
        raise InvalidError(f"`max_bytes` is at least 0, not {max_bytes}")
    return max_bytes


def _allocate(offer: _offers.Offer, device: Any) -> object:
    try:
        if offer.kind == "bytes" and device is None:
            return bytearray(offer.nbytes)
        if offer.kind == "numpy" and device is None:
            return _framework("numpy").empty(offer.shape, offer.dtype)
        torch = _framework("torch")
        if not hasattr(torch, offer.dtype):
            raise InvalidError(f"PyTorch {torch.__version__} has no {offer.dtype}")
        return torch.empty(offer.shape, dtype=getattr(torch, offer.dtype), device=device or "cpu")
    except ValueError as refusal:  # NumPy 1 has only 32 dimensions
        raise InvalidError(str(refusal)) from refusal
    except (MemoryError, RuntimeError) as refusal:
        raise NoMemoryError(f"no room for its {offer.nbytes} bytes: {refusal}") from refusal


class _Arrival:
    """One offer, from its taking until its receipt has left. `step` is what it now waits for."""

    def __init__(self, agent: Agent, taken: _waiting.Taken, device: object, max_bytes: int) -> None:
        self._sender, message, address = taken
        self._peer = agent._senders.peer(agent, self._sender, address)
        self._key = _offers.key_of(message)
        self._failure: Error | None = None
        self._reading = True
        self._placed_bytes, self._moved_at = 0, time.monotonic()
        try:
            self.step = self._read(agent, _offers.decode_offer(message), device, max_bytes)
        except Error as failure:
            self._answer(failure)

    def _read(self, agent: Agent, offer: _offers.Offer, device: object, max_bytes: int) -> Transfer:
        if offer.nbytes > max_bytes:
            raise LimitError(f"it has {offer.nbytes} bytes, and `max_bytes` is {max_bytes}")
        try:
            regions = self._peer.import_regions(offer.exported)
        except StaleError as refusal:
            raise ProtocolError(str(refusal)) from refusal
        if [region.nbytes for region in regions] != [offer.nbytes]:
            raise ProtocolError("the offer's memory is not of the size of its shape and dtype")
        array = _allocate(offer, device)
        self._received = Received(self._sender, offer.dtype, offer.shape, array)
        self._region = agent.register(array, access="none")
        return agent.read(self._region, regions[0])

    def _answer(self, failure: Error | None) -> None:
        receipt = _offers.encode_receipt(self._key, failure)
        posted = _native.notify(self._peer._handle, receipt, _offers.RECEIPT_QUEUE)
        self.step, self._failure, self._reading = Transfer(posted, self._peer), failure, False

    def advance(self) -> bool:
        """True once all is over. The receipt is waited for, since the program may exit next."""
        if self._reading and self.step.done():
            failure = self.step.exception()
            self._region.close()
            self._answer(failure)
        if isinstance(self._failure, UnreachableError):
            return True
        return self.step.done() and not self._reading

    def has_stalled(self) -> bool:
        if (placed_bytes := self.step.info().placed_bytes) > self._placed_bytes:
            self._placed_bytes, self._moved_at = placed_bytes, time.monotonic()
        return time.monotonic() - self._moved_at > _STALL_S

    def outcome(self) -> Received | None:
        """None if the sender withdrew it."""
        if self._failure is None:
            return self._received
        if isinstance(self._failure, StaleError):
            return None
        raise type(self._failure)(f"a tensor from {self._sender!r}: {self._failure}")


class Receiver:
    """An agent's receiving. What a timeout or an interruption leaves, the next call finishes."""

    def __init__(self) -> None:
        self._lock, self._process = threading.Lock(), os.getpid()
        self._arriving: dict[bytes | None, _Arrival] = {}  # by return address
        self._passed: list[_waiting.Taken] = []  # interrupted, or behind their sender's stalled one

    def clear(self) -> None:
        self._arriving, self._passed = {}, []

    def _has_room(self) -> bool:
        return len(self._arriving) < _MOST_ARRIVING and len(self._passed) < _MOST_PASSED

    def _next_offer(self, agent: Agent) -> _waiting.Taken | None:
        for position, (_, _, address) in enumerate(self._passed):
            if address not in self._arriving:
                return self._passed.pop(position)
        while self._has_room():
            if not (taken := _native.notification_take(agent._handle, _offers.OFFER_QUEUE, 0)):
                break
            if taken[2] not in self._arriving:
                return taken
            self._passed.append((taken[0], taken[1][:_LONGEST_OFFER], taken[2]))
        return None

    def _start(self, agent: Agent, taken: _waiting.Taken, device: object, max_bytes: int) -> None:
        try:
            self._arriving[taken[2]] = _Arrival(agent, taken, device, max_bytes)
        except KeyboardInterrupt:  # allocating, or importing PyTorch, can take seconds
            self._passed.insert(0, taken)
            raise

    def _poll(self, agent: Agent, device: object, max_bytes: int) -> Received | Transfer | None:
        """A tensor, or else what to wait for, where None is the next offer."""
        if os.getpid() != self._process:  # a thread that the child lacks may hold the lock
            raise ForkedError("the agent belongs to the parent process")
        with self._lock:
            while True:
                for address, arrival in list(self._arriving.items()):
                    if arrival.advance():
                        self._arriving.pop(address, None)
                        if received := arrival.outcome():
                            return received
                    elif not arrival.has_stalled():
                        return arrival.step
                if not (taken := self._next_offer(agent)):
                    break
                self._start(agent, taken, device, max_bytes)
            if self._has_room():
                return None
            return next(iter(self._arriving.values())).step

    def _end_of_turn(self, deadline: float, timeout: float | None) -> float:
        """Turns are short, since a stall, and another thread's progress, wake nobody."""
        now = time.monotonic()
        if now < deadline:
            return min(deadline, now + _waiting.TURN_MS / 1000)
        if self._arriving:
            raise PendingError(f"a tensor is still arriving after {timeout} s; receive again")
        raise PendingError(f"no tensor came in {timeout} s")

    def receive(
        self, agent: Agent, timeout: float | None, device: object, max_bytes: int | None
    ) -> Received:
        deadline = _waiting.deadline_after(timeout)
        device, max_bytes = _checked_device(device), _checked_limit(max_bytes)
        while not isinstance(found := self._poll(agent, device, max_bytes), Received):
            turn_ms = _waiting.turn_ms(self._end_of_turn(deadline, timeout))
            if found:
                with suppress(Error):
                    found.wait(turn_ms / 1000)
            else:
                _waiting.until_readable(agent._handle, _offers.OFFER_QUEUE, turn_ms)
        return found

    async def receive_async(
        self, agent: Agent, timeout: float | None, device: object, max_bytes: int | None
    ) -> Received:
        deadline = _waiting.deadline_after(timeout)
        device, max_bytes = _checked_device(device), _checked_limit(max_bytes)
        while not isinstance(found := self._poll(agent, device, max_bytes), Received):
            until = self._end_of_turn(deadline, timeout)
            if found:
                await found._until_done(until)
            else:
                await _event_loop.until_readable(agent._handle, _offers.OFFER_QUEUE, until)
        return found
