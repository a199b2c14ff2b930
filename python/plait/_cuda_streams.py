"""Finds the CUDA stream that a transfer follows: the current one of whoever produced its memory."""

from __future__ import annotations

import sys
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from . import _arrays, _native
from ._errors import InvalidError


class Stream(NamedTuple):
    cuda_stream: int


# The legacy default stream, to CUDA and to DLPack. It means that of the transfer's own GPU.
_DEFAULT_STREAM = Stream(1)


class Producer:
    """Whoever produced some GPU memory, and may have work queued on it."""

    def current_stream(self) -> object:
        """A stream that reaches its present end only after this thread's work on the memory."""
        self.order_default_stream()
        return _DEFAULT_STREAM

    def order_default_stream(self) -> None:
        """Makes the default stream wait for that work."""
        raise NotImplementedError

    def close(self) -> None:
        """Lets go of the memory, if it holds any."""


class _Torch(Producer):
    def __init__(self, device: int) -> None:
        self._cuda, self._device = sys.modules["torch"].cuda, device

    def current_stream(self) -> object:
        return self._cuda.current_stream(self._device)

    def order_default_stream(self) -> None:
        self._cuda.default_stream(self._device).wait_stream(self.current_stream())


class _CuPy(Producer):
    def __init__(self, device: int) -> None:
        self._cuda, self._device = sys.modules["cupy"].cuda, device

    def current_stream(self) -> object:
        return Stream(self._cuda.get_current_stream(self._device).ptr)

    def order_default_stream(self) -> None:
        with self._cuda.Device(self._device):
            self._cuda.Stream.null.wait_event(self._cuda.get_current_stream().record())


class _DLPackProducer(Producer):
    """DLPack does not name the producer's stream, but an export orders the consumer's after it."""

    def __init__(self, source: object) -> None:
        self._source = source

    def order_default_stream(self) -> None:
        if (source := self._source) is None:
            return
        try:
            capsule = _arrays.export_capsule(source, stream=_DEFAULT_STREAM.cuda_stream)
        except (BufferError, RuntimeError) as refusal:
            raise InvalidError(
                f"the array cannot order a transfer after its work: {refusal}; pass `stream`"
            ) from refusal
        _native.capsule_discard(capsule)

    def close(self) -> None:
        self._source = None


@cache
def _shared_producer(framework: type[_Torch | _CuPy], device: int) -> Producer:
    """One for all of a framework's arrays on a GPU, so that a list of them asks it once."""
    return framework(device)


def producer_of(source: object, device: int | None) -> Producer | None:
    """None for memory that needs no waiting."""
    if device is None or _arrays.is_instance(source, "jax", "Array"):
        return None
    if _arrays.is_instance(source, "torch", "Tensor"):
        return _shared_producer(_Torch, device)
    if _arrays.is_instance(source, "cupy", "ndarray"):
        return _shared_producer(_CuPy, device)
    return _DLPackProducer(source)


def current_stream(producers: Collection[Producer]) -> object:
    """One stream that stands for the current streams of all, of whom there is at least one."""
    if len(producers) == 1:
        (producer,) = producers
        return producer.current_stream()
    for producer in producers:
        producer.order_default_stream()
    return _DEFAULT_STREAM


def given_stream(stream: Any) -> object:
    """What the extension takes for the user's `stream`, where None is no stream."""
    if stream is False:
        return None
    if any(_arrays.is_instance(stream, "cupy.cuda", name) for name in ("Stream", "ExternalStream")):
        return Stream(stream.ptr)
    return stream


def to_follow(stream: object, producers: Collection[Producer]) -> object:
    """The user's `stream`, or by default that of the producers, of whom there must be one."""
    if stream is None:
        return current_stream(producers)
    return given_stream(stream)
