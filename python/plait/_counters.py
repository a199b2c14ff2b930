"""What has moved, by peer and by rail."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

RailState = Literal["untried", "up", "down"]


@dataclass(frozen=True)
class Rail:
    """One local NIC paired with one of the peer's."""

    name: str
    remote_address: str
    state: RailState
    spare: bool  # tried only when no other rail works
    verified: bool  # both ends use the NICs named, with no relay between them
    channels: int
    nbytes: int
    failures: int
    resent_bytes: int


@dataclass(frozen=True)
class Counters:
    """An agent's traffic with one peer process in one role: on one rail, or as a whole."""

    peer: str
    peer_id: int  # tells apart processes of one name
    served: bool  # the peer posted these transfers, and this agent did not
    rail: str | None  # None for the whole, which comes just before its rails
    state: RailState
    channels: int
    sent_bytes: int
    received_bytes: int
    bytes_per_s: int  # both together, over about the last second
    failures: int  # channels lost
    # These three are 0 when served. The times are of chunks for a rail, and else of transfers.
    resent_bytes: int
    p50_seconds: float
    p99_seconds: float
    # For the whole alone.
    transfers: int
    failed_transfers: int
    staging_waits: int
    # For a rail too: frames that arrived here changed, and were dropped with their channel.
    damaged_frames: int
    # For a rail too: what the bytes took on the wire, after compression.
    sent_wire_bytes: int
    received_wire_bytes: int
    failed_notifications: int  # for the whole alone: those without data, apart from the transfers
    peer_host: str  # its host name; empty if it gave none


def as_rail(row: tuple[Any, ...]) -> Rail:
    name, remote_address, state, *rest = row
    return Rail(name, remote_address, get_args(RailState)[state], *rest)


def as_counters(row: tuple[Any, ...]) -> Counters:
    peer, peer_id, served, rail, state, *rest = row
    return Counters(peer, peer_id, served, rail or None, get_args(RailState)[state], *rest)
