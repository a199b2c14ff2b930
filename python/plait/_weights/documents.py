"""What is too large for a message, and is fetched by its hash: holdings, rosters and manifests."""

from __future__ import annotations

import hashlib
from array import array
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, compress
from math import prod
from operator import add
from typing import NamedTuple

from .. import _dtypes
from .._errors import LimitError, ProtocolError
from . import records
from .messages import Card, Key
from .shards import Shape
from .spans import CHANGE_BYTES, DIGEST_BYTES, SLAB_BYTES
from .tensors import MAX_NAME_LENGTH, MAX_TENSORS

MAX_DOCUMENT_BYTES = 256 << 20
MAX_SNAPSHOT_BYTES = 1 << 40
MAX_DIMENSIONS = 64
MAX_RANKS = 4096


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Document:
    """A member serves one for as long as anything refers to it."""

    def __init__(self, data: bytes) -> None:
        if len(data) > MAX_DOCUMENT_BYTES:
            raise LimitError(f"describing the tensors takes more than {MAX_DOCUMENT_BYTES} bytes")
        self.data, self.name = data, hash_of(data)
        self.served_as: Document | None = None  # an equal one, which this one keeps alive


class Form(NamedTuple):
    """A box of a tensor. Most of a model's tensors share a few."""

    dtype: str
    shape: Shape  # of the whole
    start: Shape
    extent: Shape

    def nbytes(self) -> int:
        return prod(self.extent) * _dtypes.ITEMSIZES[self.dtype]

    def is_inside(self) -> bool:
        return len(self.shape) == len(self.start) == len(self.extent) <= MAX_DIMENSIONS and all(
            start + size <= whole
            for whole, start, size in zip(self.shape, self.start, self.extent, strict=True)
        )


class _Listing(NamedTuple):
    nbytes: int
    forms: tuple[Form, ...]
    names: tuple[str, ...]
    form_numbers: tuple[int, ...]
    offsets: tuple[int, ...]


class Holdings:
    """The boxes in a snapshot, each in row-major order from its offset. Tied ones share that."""

    def __init__(self, document: Document) -> None:
        self.document = document
        listing, _ = records.decode(_Listing, document.data)
        self.nbytes, self.forms = listing.nbytes, listing.forms
        count = len(listing.names)
        if count > MAX_TENSORS or len(self.forms) > count or self.nbytes > MAX_SNAPSHOT_BYTES:
            raise ProtocolError("the holdings list too many tensors or bytes")
        if not count == len(listing.form_numbers) == len(listing.offsets):
            raise ProtocolError("the holdings' lists differ in length")
        if not all(form.dtype in _dtypes.ITEMSIZES and form.is_inside() for form in self.forms):
            raise ProtocolError("the holdings have an unknown type, or a box outside its tensor")
        self.names, self.form_numbers, self.offsets = listing[2:]
        if count and max(self.form_numbers) >= len(self.forms):
            raise ProtocolError("the holdings have a tensor with no form")
        if max(map(len, self.names), default=0) > MAX_NAME_LENGTH:
            raise ProtocolError("the holdings have a name that is too long")
        sizes = list(map([form.nbytes() for form in self.forms].__getitem__, self.form_numbers))
        if max(map(add, self.offsets, sizes), default=0) > self.nbytes:
            raise ProtocolError("the holdings put a tensor outside their snapshot")
        self.occupied = set(compress(self.offsets, sizes))

    @staticmethod
    def describe(nbytes: int, names: list[str], forms: list[Form], offsets: list[int]) -> Document:
        if nbytes > MAX_SNAPSHOT_BYTES:
            raise LimitError(f"one rank's tensors have more than {MAX_SNAPSHOT_BYTES} bytes")
        distinct, numbers = records.numbered(forms)
        return Document(records.encode((nbytes, distinct, names, numbers, offsets)))


class Origin(NamedTuple):
    """A member that cuts its snapshot for others: as a rule, one of the publisher's ranks."""

    card: Card
    holdings: str


class _Roster(NamedTuple):
    origins: tuple[Origin, ...]


def describe_roster(origins: Iterable[Origin]) -> Document:
    return Document(records.encode(_Roster(tuple(origins))))


def read_roster(document: Document) -> tuple[Origin, ...]:
    roster, _ = records.decode(_Roster, document.data)
    if not 0 < len(roster.origins) <= MAX_RANKS:
        raise ProtocolError(f"a roster has from 1 to {MAX_RANKS} ranks")
    return roster.origins


class _Head(NamedTuple):
    key: Key
    base: Key | None
    holdings: tuple[str, ...]
    slabs: int


class Manifest:
    """A version of one snapshot: each slab's digest and, with a `base`, its count of changes.

    `holdings` name the documents that the snapshot was planned from.
    """

    def __init__(self, document: Document) -> None:
        self.document = document
        head, body = records.decode(_Head, document.data)
        self.key, self.base, self.holdings, self.slabs = head
        slab_bytes = DIGEST_BYTES + (4 if self.base else 0)
        if len(body) != self.slabs * slab_bytes or len(self.holdings) > MAX_RANKS:
            raise ProtocolError("a manifest's size does not fit its slabs")
        self.digests = body[: self.slabs * DIGEST_BYTES]
        self.counts = body[self.slabs * DIGEST_BYTES :]
        if max(memoryview(self.counts).cast("I"), default=0) > SLAB_BYTES // 2:
            raise ProtocolError("a manifest gives a slab more changes than values")

    @classmethod
    def make(
        cls,
        key: Key,
        holdings: Iterable[str],
        digests: bytes | bytearray,
        base: Key | None = None,
        counts: bytes = b"",
    ) -> Manifest:
        head = _Head(key, base, tuple(holdings), len(digests) // DIGEST_BYTES)
        return cls(Document(records.encode(head, digests, counts)))

    @cached_property
    def starts(self) -> array[int]:
        """Where each slab's changes begin in the delta, and where the last one's end."""
        return array("Q", accumulate(memoryview(self.counts).cast("I"), initial=0))

    @property
    def delta_bytes(self) -> int:
        return self.starts[-1] * CHANGE_BYTES
