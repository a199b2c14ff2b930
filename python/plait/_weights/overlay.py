"""Who a member's neighbours are, and the gossip of releases among them. It does no I/O.

Subscribers of one layout, *kin*, make a random graph of bounded degree. A few of them, *feeders*,
are also neighbours of the publisher's rank 0 and of each other. The ranks of a group, *siblings*,
are all neighbours. A few links between layouts carry releases across.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator

from .backoff import Backoff
from .directory import Directory
from .documents import MAX_RANKS
from .messages import (
    PUBLISHERS,
    Bye,
    Card,
    Gossip,
    Have,
    Heartbeat,
    Hello,
    Release,
    State,
    Welcome,
)
from .records import MAX_NUMBER

FEWEST_KIN, MOST_KIN = 5, 16
MOST_FEEDERS = 6  # of each layout
MOST_STRANGERS = 2  # likewise
MAX_NEIGHBOURS = MAX_RANKS + 2048
HEARTBEAT_S, SILENCE_S = 2.0, 10.0

_GREETING_S = 1.0
_PULSE_S = 0.3
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 60.0
_MOST_PAUSES = 4096
_INTRODUCED = 8


class Neighbour:
    def __init__(self, card: Card, now: float) -> None:
        self.card = card
        self.state = State()
        self.have: Have | None = None
        self.heard_at = self.told_at = now
        self.told: State | None = None
        self.told_have: Have | None = None


class Overlay:
    def __init__(
        self,
        card: Card,
        send: Callable[[Card, Gossip], None],
        state_for: Callable[[Card], State],
        chance: random.Random,
    ) -> None:
        self.card = card
        self.neighbours: dict[int, Neighbour] = {}
        self.directory = Directory(chance)
        self.release: Release | None = None
        self._send, self._state_for, self._chance = send, state_for, chance
        self._greeted: dict[int, tuple[Card, float]] = {}
        self._backoff = Backoff(_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _MOST_PAUSES)
        self._ranks: dict[int, Card] = {}  # the latest sibling known for each rank
        self.is_displaced = False  # its siblings have another of its rank
        self._lost_layouts: set[str] = set()
        self._ticked_at = math.inf
        self.pulsed_at = self._pulse_told_at = -math.inf
        self._pulse = 0

    @property
    def is_leader(self) -> bool:
        return self.card.layout == PUBLISHERS and self.card.rank == 0

    def is_kin(self, card: Card) -> bool:
        return card.layout == self.card.layout != PUBLISHERS

    def is_sibling(self, card: Card) -> bool:
        """A publisher's ranks may be thousands, so they keep to rank 0."""
        own = self.card
        if own.group is None or (card.group, card.ranks) != (own.group, own.ranks):
            return False
        if card.rank == own.rank or card.rank >= own.ranks:
            return False
        if PUBLISHERS in (own.layout, card.layout):
            return own.layout == card.layout and 0 in (own.rank, card.rank)
        return True

    def kin(self) -> list[Neighbour]:
        return [each for each in self.neighbours.values() if self.is_kin(each.card)]

    def siblings(self) -> dict[int, Neighbour]:
        known = ((rank, self.neighbours.get(card.id)) for rank, card in self._ranks.items())
        return {rank: neighbour for rank, neighbour in known if neighbour}

    def is_own_rank_0(self, member: int) -> bool:
        return 0 in self._ranks and self._ranks[0].id == member

    def is_feeder(self) -> bool:
        return self.release is not None and self.release.leader.id in self.neighbours

    def is_lonely(self) -> bool:
        """Whether to ask the seeds again soon."""
        own = self.card
        if own.layout == PUBLISHERS:
            return not self.neighbours or (own.rank > 0 and not self.siblings())
        lacks_siblings = len(self.siblings()) < own.ranks - 1
        return not self.neighbours or lacks_siblings or PUBLISHERS in self._lost_layouts

    def hello(self, urgent: bool = False) -> Hello:
        return Hello(self.card, self.release, urgent or self.is_leader)

    def greet(self, card: Card, now: float, *, urgent: bool = False) -> bool:
        if card.id == self.card.id or card.id in self.neighbours or card.id in self._greeted:
            return False
        if not urgent and self._backoff.is_paused(card.id, now):
            return False
        self._greeted[card.id] = card, now
        self._send(card, self.hello(urgent))
        return True

    def _is_successor(self, card: Card) -> bool:
        known = self._ranks.get(card.rank)
        return known is None or (known.id != card.id and known.born_ns <= card.born_ns)

    def _is_vacant(self, rank: int) -> bool:
        return rank not in self._ranks or self._ranks[rank].id not in self.neighbours

    def learn(self, card: Card, now: float) -> None:
        """From hearsay. It may be dead, so it displaces a neighbour only once it answers."""
        if card.id == self.card.id:
            return
        self.directory.add(card)
        if self.is_sibling(card) and self._is_successor(card):
            if self._is_vacant(card.rank):
                self._ranks[card.rank] = card
            self.greet(card, now)

    def _meet(self, card: Card) -> None:
        """Of two that are alive, a rank is the later one's."""
        if card.id == self.card.id:
            return
        self.directory.add(card)
        if self.is_sibling(card) and (self._is_successor(card) or self._is_vacant(card.rank)):
            if known := self._ranks.get(card.rank):
                self.drop(known.id)
            self._ranks[card.rank] = card

    def learn_release(self, release: Release | None) -> None:
        if release and (self.release is None or release.key > self.release.key):
            self.release = release

    def receive(self, sender: int, message: Gossip, now: float) -> bool:
        """False if it is a neighbour's message from one that is none."""
        if isinstance(message, Hello | Welcome):
            self.learn_release(message.release)
            if isinstance(message, Hello):
                self._answer(message, now)
            else:
                self._welcomed(message, now)
            self.seek(now)
        elif isinstance(message, Bye):
            self.lose(sender, now, for_good=message.for_good)
        elif neighbour := self.neighbours.get(sender):
            neighbour.heard_at = now
            if isinstance(message, State):
                neighbour.state = message
                self.learn_release(message.release)
            elif isinstance(message, Have):
                neighbour.have = message
            elif message.pulse > self._pulse and self.is_kin(neighbour.card):
                self._pulse, self.pulsed_at = message.pulse, now
                self._tell_pulse(now)
        else:
            return False
        return True

    def _alike(self, layout: str) -> list[Neighbour]:
        return [
            each
            for each in self.neighbours.values()
            if each.card.layout == layout and not self.is_sibling(each.card)
        ]

    def _make_room(self, card: Card, urgent: bool) -> bool:
        if card.id in self.neighbours:
            return True
        if self.is_sibling(card):
            return self._ranks[card.rank].id == card.id
        most = MOST_STRANGERS
        if self.is_kin(card):
            most = MOST_KIN
        elif self.is_leader and card.layout != PUBLISHERS:
            most = MOST_FEEDERS
        if len(alike := self._alike(card.layout)) < most:
            return len(self.neighbours) < MAX_NEIGHBOURS
        if urgent:
            self.drop(min(alike, key=lambda each: each.heard_at).card.id)
        return urgent

    def _answer(self, hello: Hello, now: float) -> None:
        card = hello.card
        known = self.directory.introduce(card, _INTRODUCED)
        self._meet(card)
        accepted = self._make_room(card, hello.urgent)
        alike = tuple(each.card for each in self._alike(card.layout) if each.card.id != card.id)
        meet: tuple[Card, ...] = ()
        if accepted and self.is_leader and card.layout != PUBLISHERS:
            meet = alike
        elif not accepted:
            known += alike[:_INTRODUCED]
        self._send(card, Welcome(self.card, self.release, accepted, known, meet))
        if accepted:
            self._add(card, now)

    def _welcomed(self, welcome: Welcome, now: float) -> None:
        card = welcome.card
        self._greeted.pop(card.id, None)
        self._meet(card)
        if not welcome.accepted:
            self.is_displaced |= self.is_sibling(card)
            self._backoff.pause(card.id, now)
        elif len(self.neighbours) >= MAX_NEIGHBOURS:
            self._send(card, Bye(False))
        else:
            self._add(card, now)
        for each in welcome.known:
            self.learn(each, now)
        for each in welcome.meet[:MOST_FEEDERS]:
            self.greet(each, now, urgent=True)

    def _add(self, card: Card, now: float) -> None:
        """Either end may have forgotten the other, so a greeting has all said again."""
        self._greeted.pop(card.id, None)
        self._backoff.forget(card.id)
        self._lost_layouts.discard(card.layout)
        self.is_displaced &= not self.is_sibling(card)
        neighbour = self.neighbours.setdefault(card.id, Neighbour(card, now))
        neighbour.heard_at, neighbour.told, neighbour.told_have = now, None, None
        self._tell(neighbour, now)

    def drop(self, member: int, *, for_good: bool = False) -> None:
        if neighbour := self.neighbours.pop(member, None):
            self._send(neighbour.card, Bye(for_good))

    def lose(self, member: int, now: float, *, for_good: bool) -> None:
        self._backoff.pause(member, now)
        card, _ = self._greeted.pop(member, (None, 0))
        if neighbour := self.neighbours.pop(member, None):
            card = neighbour.card
            if for_good and not self.is_kin(card) and not self._alike(card.layout):
                self._lost_layouts.add(card.layout)
        if card and for_good:
            self.is_displaced &= not self.is_sibling(card)
            self.directory.remove(card)
        self.seek(now)

    def lose_address(self, address: str, now: float) -> None:
        cards = [each.card for each in self.neighbours.values()]
        for card in cards + [card for card, _ in self._greeted.values()]:
            if card.address == address:
                self.lose(card.id, now, for_good=True)

    def _lacking(self) -> Iterator[tuple[str, int]]:
        """How many more neighbours are wanted of each layout."""
        wanted = dict.fromkeys(self._lost_layouts - {PUBLISHERS}, 1)
        if self.is_leader:
            wanted = dict.fromkeys(self.directory.layouts() - {PUBLISHERS}, MOST_STRANGERS)
        elif self.card.layout != PUBLISHERS:
            wanted[self.card.layout] = FEWEST_KIN
        have = Counter(each.card.layout for each in self.neighbours.values())
        have.update(card.layout for card, _ in self._greeted.values())
        self._lost_layouts &= self.directory.layouts() | {PUBLISHERS}
        return ((layout, count - have[layout]) for layout, count in wanted.items())

    def seek(self, now: float) -> None:
        for card in self._ranks.values():
            self.greet(card, now)
        for layout, count in self._lacking():
            if count > 0:
                for card in self.directory.shuffled(layout):
                    count -= self.greet(card, now)
                    if not count:
                        break
        if self.release and self.card.layout != PUBLISHERS and len(self.kin()) < FEWEST_KIN:
            self.greet(self.release.leader, now)

    def _tell(self, neighbour: Neighbour, now: float) -> None:
        state = self._state_for(neighbour.card)._replace(release=self.release)
        if state != neighbour.told:
            neighbour.told, neighbour.told_at = state, now
            self._send(neighbour.card, state)

    def announce(self, now: float) -> None:
        """Tells each neighbour whatever has changed for it."""
        for neighbour in list(self.neighbours.values()):
            self._tell(neighbour, now)

    def announce_blocks(
        self, have: Have, is_needed: Callable[[Neighbour], bool], now: float
    ) -> None:
        for neighbour in self.kin():
            if neighbour.told_have != have and is_needed(neighbour):
                neighbour.told_have, neighbour.told_at = have, now
                self._send(neighbour.card, have)

    def pulse(self, now: float) -> None:
        """Tells all of the layout that the publisher is being read, so that they need not."""
        if now - self._pulse_told_at >= _PULSE_S:
            self._pulse, self.pulsed_at = min(self._pulse + 1, MAX_NUMBER), now
            self._tell_pulse(now)

    def _tell_pulse(self, now: float) -> None:
        if now - self._pulse_told_at >= _PULSE_S / 2:
            self._pulse_told_at = now
            for neighbour in self.kin():
                neighbour.told_at = now
                self._send(neighbour.card, Heartbeat(self._pulse))

    def tick(self, now: float) -> None:
        # After a suspension, what the others have sent meanwhile is still to be read.
        was_suspended, self._ticked_at = now - self._ticked_at > HEARTBEAT_S, now
        for member, neighbour in list(self.neighbours.items()):
            if was_suspended:
                neighbour.heard_at = now
            if now - neighbour.heard_at > SILENCE_S:
                self.lose(member, now, for_good=True)
            elif now - neighbour.told_at >= HEARTBEAT_S:
                neighbour.told_at = now
                self._send(neighbour.card, Heartbeat(self._pulse))
        for member, (_, greeted_at) in list(self._greeted.items()):
            if now - greeted_at > _GREETING_S:
                self.lose(member, now, for_good=False)
        self.seek(now)

    def leave(self) -> None:
        for member in list(self.neighbours):
            self.drop(member, for_good=True)
