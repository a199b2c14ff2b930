"""What members send each other, as notifications. Bytes and sets of blocks are in hexadecimal."""

from __future__ import annotations

from typing import NamedTuple

from .._errors import ProtocolError
from . import records

PROTOCOL = 1
PUBLISHERS = "publishers"  # their layout, and how their group begins
GROUP_PREFIX = "group "  # of the subscribers' groups


class Key(NamedTuple):
    """A version. A publisher that starts afresh has a later epoch, whatever its numbers."""

    epoch: int
    number: int


class Card(NamedTuple):
    id: int
    name: str  # of its agent
    address: str  # its agent's return address
    born_ns: int
    layout: str  # equal for subscribers that want the same parts of the same tensors
    group: str | None
    rank: int
    ranks: int

    def __str__(self) -> str:
        return repr(self.name[:255])

    def describe_group(self) -> str:
        if self.layout == PUBLISHERS:
            return "the publisher"
        return f"the group {(self.group or '').removeprefix(GROUP_PREFIX)!r}"


class Release(NamedTuple):
    """Rank 0's word that every rank has published a version."""

    key: Key
    roster: str  # a document
    leader: Card


class Offer(NamedTuple):
    """A version that a subscriber serves to its kin. An export is empty if it has no such bytes."""

    key: Key
    base: Key | None
    plan: str
    manifest: str  # a document
    delta: str
    snapshot: str
    serial: int  # 0 if it is complete; or else the `Have` with this serial says which blocks


class Published(NamedTuple):
    number: int
    holdings: str  # a document


class Round(NamedTuple):
    id: int
    key: Key
    members: tuple[int, ...]  # by rank
    phase: str


class Ballot(NamedTuple):
    """A rank's part in its group's agreement."""

    committed: Key | None = None
    passed: Key | None = None  # it will not commit this one
    asks: int | None = None  # it waits for a version with this number or more
    round: int = 0
    vote: str = ""
    proposal: Round | None = None  # rank 0's


class State(NamedTuple):
    """Sent to each neighbour when it changes, with just the fields that concern that one."""

    release: Release | None = None
    # A subscriber's.
    holds: Key | None = None
    fetches: Key | None = None
    failed: bool = False  # its tensors do not fit what is published
    offers: tuple[Offer, ...] = ()
    ballot: Ballot | None = None
    # A publisher's.
    published: tuple[Published, ...] = ()
    delivered: Key | None = None
    lagging: tuple[int, ...] = ()  # some ranks that lack rank 0's latest


class Hello(NamedTuple):
    card: Card
    release: Release | None
    urgent: bool  # it displaces a neighbour if there is no room


class Welcome(NamedTuple):
    card: Card
    release: Release | None
    accepted: bool
    known: tuple[Card, ...]
    meet: tuple[Card, ...]  # others that read from the same publisher


class Bye(NamedTuple):
    for_good: bool


class Heartbeat(NamedTuple):
    pulse: int  # it grows while some subscriber of this layout reads from the publisher


class Have(NamedTuple):
    """The blocks of its offer that is not complete."""

    serial: int
    verified: str
    claimed: str | None  # on their way from a publisher, if it reads from those


class Want(NamedTuple):
    """Keep this version's snapshot for a few seconds more. With none, keep none for the sender."""

    key: Key | None


class GetDocument(NamedTuple):
    call: int
    name: str
    offset: int


class Page(NamedTuple):
    call: int
    total: int


class GetCut(NamedTuple):
    """For the delta that follows `base`, or with none for the snapshot of `key`."""

    call: int
    key: Key
    base: Key | None
    holdings: str
    spans: str | None  # a document; by default the whole snapshot
    slabs: int


class Cut(NamedTuple):
    call: int
    number: int
    manifest: str
    export: str


class GetHoldings(NamedTuple):
    call: int


class Holds(NamedTuple):
    call: int
    key: Key
    holdings: str


class Refusal(NamedTuple):
    call: int
    reason: str


Request = GetDocument | GetCut | GetHoldings
Reply = Page | Cut | Holds | Refusal
Gossip = Hello | Welcome | Bye | Heartbeat | State | Have
Message = Gossip | Want | Request | Reply

_KINDS: dict[str, type[Message]] = {kind.__name__: kind for kind in Message.__args__}


class Envelope(NamedTuple):
    protocol: int
    channel: str
    sender: int
    to: int | None  # or every member of the channel in that agent
    kind: str


def encode(channel: str, sender: int, to: int | None, message: Message, body: bytes = b"") -> bytes:
    return records.encode((PROTOCOL, channel, sender, to, type(message).__name__, message), body)


def decode(data: bytes) -> tuple[Envelope, Message, bytes]:
    value, body = records.parse(data)
    if type(value) is not list or not value:
        raise ProtocolError("it is not a list")
    if value[0] != PROTOCOL:
        raise ProtocolError(f"it is not of version {PROTOCOL} of the protocol for weights")
    envelope = records.convert(Envelope, value[:-1])
    if envelope.kind not in _KINDS:
        raise ProtocolError(f"there is no message {envelope.kind[:40]!r}")
    return envelope, records.convert(_KINDS[envelope.kind], value[-1]), body


def from_hex(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise ProtocolError("a field is not hexadecimal") from None


def blocks_to_hex(blocks: int) -> str:
    return blocks.to_bytes(-(-blocks.bit_length() // 8), "little").hex()


def blocks_from_hex(text: str) -> int:
    return int.from_bytes(from_hex(text), "little")
