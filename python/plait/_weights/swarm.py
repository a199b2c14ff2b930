"""Joins a schedule to the overlay for one download, and says when to turn to the publisher.

It does no I/O.
"""

from __future__ import annotations

import math
import random

from .messages import Have, Offer, blocks_from_hex, blocks_to_hex
from .overlay import Neighbour, Overlay
from .schedule import Schedule

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.1

# A block must reach everyone by several hops, so it is a small part of the whole. Each costs the
# interpreter about 0.2 ms.
_BLOCKS = 256
_SMALLEST_BLOCK, _LARGEST_BLOCK = 128 << 10, 32 << 20

_LEAST_HESITATION_S, _HESITATION_RANGE_S, _LONGEST_HESITATION_S = 0.5, 1.0, 30.0


def block_bytes(total: int) -> int:
    return max(_SMALLEST_BLOCK, min(total // _BLOCKS, _LARGEST_BLOCK))


def export_of(offer: Offer, is_delta: bool) -> str:
    return offer.delta if is_delta else offer.snapshot


class Swarm:
    """Those who have some of the same snapshot, or of the same delta, as `own` describes."""

    def __init__(
        self, overlay: Overlay, own: Offer, is_delta: bool, count: int, chance: random.Random
    ) -> None:
        self.schedule = Schedule(overlay.card.id, count, chance)
        self.exports: dict[int, str] = {}  # of each neighbour that is a source
        self.refused: set[str] = set()  # exports that were revoked, or gave wrong bytes
        self._overlay, self._own, self._is_delta = overlay, own, is_delta

    def _matches(self, offer: Offer) -> bool:
        own, export = self._own, export_of(offer, self._is_delta)
        is_same = (offer.key, offer.plan) == (own.key, own.plan)
        if self._is_delta and offer.base != own.base:
            return False
        return is_same and bool(export) and export not in self.refused

    def update(self, member: int) -> None:
        """After that member has said something, or has gone."""
        neighbour = self._overlay.neighbours.get(member)
        offer = None
        if neighbour and self._overlay.is_kin(neighbour.card):
            offer = next(filter(self._matches, neighbour.state.offers), None)
        if not neighbour or not offer:
            if self.exports.pop(member, None):
                self.schedule.withdraw(member)
            return
        self.exports[member] = export_of(offer, self._is_delta)
        blocks, claimed = 0, None
        if not offer.serial:
            blocks = self.schedule.all
        elif (have := neighbour.have) and have.serial == offer.serial:
            blocks = blocks_from_hex(have.verified)
            if have.claimed is not None:
                claimed = blocks_from_hex(have.claimed)
        self.schedule.offer(member, blocks, claimed)

    def update_all(self) -> None:
        for member in self.exports.keys() | self._overlay.neighbours.keys():
            self.update(member)

    def pause_s(self) -> float:
        """Between announcements. News that waits for half a read costs little."""
        return max(_SHORTEST_PAUSE_S, min(self.schedule.read_s / 2, _LONGEST_PAUSE_S))

    def announce(self, now: float) -> None:
        schedule = self.schedule
        claimed = None
        if schedule.reads_origins:
            claimed = blocks_to_hex(schedule.claimed)
        have = Have(self._own.serial, blocks_to_hex(schedule.verified), claimed)
        self._overlay.announce_blocks(have, self._has_news_for, now)

    def _has_news_for(self, neighbour: Neighbour) -> bool:
        schedule, told = self.schedule, neighbour.told_have
        source = schedule.sources.get(neighbour.card.id)
        if neighbour.card.id not in self.exports or source is None:
            return False
        if told is None or told.serial != self._own.serial:
            return True
        news = schedule.verified & ~blocks_from_hex(told.verified)
        if source.claimed is not None:
            news |= schedule.claimed & ~blocks_from_hex(told.claimed or "")
        return bool(news & ~source.blocks)


class Hesitation:
    """How long a subscriber that gets nothing from its neighbours waits before it asks rank 0.

    The chance of having asked doubles ten times within the range. So whether there are two of them
    or thousands, the pulse of the first few has stopped the others before most would start.
    """

    def __init__(self, overlay: Overlay, chance: random.Random) -> None:
        self._overlay, self._chance = overlay, chance
        self.restart(0)

    def restart(self, now: float) -> None:
        """Something has arrived, or there was nothing to wait for."""
        share = max(0.0, 1 + math.log2(1 - self._chance.random()) / 10)
        self._first_s = self._next_s = _LEAST_HESITATION_S + share * _HESITATION_RANGE_S
        self.since = self._asked_at = now

    def may_read_publisher(self, now: float) -> bool:
        """The other ranks may be there even if rank 0 is not."""
        idle_s = now - max(self.since, self._overlay.pulsed_at)
        return self._overlay.is_feeder() or idle_s > self._first_s + _HESITATION_RANGE_S

    def tick(self, now: float) -> None:
        overlay = self._overlay
        if overlay.is_feeder():
            if now - self.since < _LEAST_HESITATION_S:
                overlay.pulse(now)
        elif overlay.release and now - max(self._asked_at, overlay.pulsed_at) > self._next_s:
            self._asked_at, self._next_s = now, min(2 * self._next_s, _LONGEST_HESITATION_S)
            overlay.greet(overlay.release.leader, now, urgent=True)
