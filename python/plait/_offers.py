"""The two messages of `Peer.send`. docs/wire.md is the specification."""

from __future__ import annotations

import math
import struct
from typing import Literal, NamedTuple, get_args

from . import _dtypes, _native
from ._errors import Error, LimitError, ProtocolError

OFFER_QUEUE, RECEIPT_QUEUE = 1, 2
MAX_DIMENSIONS = 64

Kind = Literal["bytes", "numpy", "torch"]
_KINDS: tuple[Kind, ...] = get_args(Kind)
_DTYPES = {"bytes": {"uint8"}, "numpy": set(_dtypes.IN_NUMPY), "torch": set(_dtypes.ITEMSIZES)}
_VERSION = 1
_KEY_SIZE = 16
_HEAD = struct.Struct(f"<{_KEY_SIZE}sBBB24s")
_MAX_REASON = 512


class Offer(NamedTuple):
    key: bytes  # random, so that only its receiver can end a send
    kind: Kind
    dtype: str
    shape: tuple[int, ...]
    exported: bytes

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * _dtypes.ITEMSIZES[self.dtype]


def key_of(message: bytes) -> bytes:
    """Both messages start with it in every version, so that any offer can be refused."""
    return message[:_KEY_SIZE]


def encode_offer(offer: Offer) -> bytes:
    count = len(offer.shape)
    if count > MAX_DIMENSIONS:
        raise LimitError(f"a tensor that is sent has at most {MAX_DIMENSIONS} dimensions")
    head = _HEAD.pack(offer.key, _VERSION, _KINDS.index(offer.kind), count, offer.dtype.encode())
    return head + struct.pack(f"<{count}Q", *offer.shape) + offer.exported


def decode_offer(message: bytes) -> Offer:
    try:
        key, version, kind, count, padded = _HEAD.unpack_from(message)
        if version != _VERSION:
            raise ProtocolError(f"the offer is of version {version}, not {_VERSION}")
        shape = struct.unpack_from(f"<{count}Q", message, _HEAD.size)
    except struct.error:
        raise ProtocolError("the offer is cut short") from None
    if kind >= len(_KINDS):
        raise ProtocolError(f"the offer is of the unknown kind {kind}")
    dtype = padded.rstrip(b"\0").decode(errors="replace")
    if dtype not in _DTYPES[_KINDS[kind]]:
        raise ProtocolError(f"the offer has the dtype {dtype!r}, unknown for {_KINDS[kind]}")
    if count > MAX_DIMENSIONS or (_KINDS[kind] == "bytes" and count != 1):
        raise ProtocolError(f"the offer has {count} dimensions")
    # An empty array has strides too.
    if math.prod(size or 1 for size in shape) * _dtypes.ITEMSIZES[dtype] >= 2**63:
        raise ProtocolError("the offer's shape does not fit in 63 bits")
    return Offer(key, _KINDS[kind], dtype, shape, message[_HEAD.size + 8 * count :])


def encode_receipt(key: bytes, failure: Error | None) -> bytes:
    if failure is None:
        return key + b"\0"
    status = next(code for code, it in _native.error_classes.items() if isinstance(failure, it))
    return key + bytes([-status]) + str(failure).encode()[:_MAX_REASON]


def failure_in(receipt: bytes) -> Exception | None:
    if len(receipt) <= _KEY_SIZE:
        return ProtocolError("the receipt is cut short")
    status, reason = receipt[_KEY_SIZE], receipt[_KEY_SIZE + 1 :][:_MAX_REASON]
    if not status:
        return None
    failure = _native.error_classes.get(-status, ProtocolError)
    return failure(f"the peer did not take the tensor: {reason.decode(errors='replace')}")
