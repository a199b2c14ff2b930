"""A bounded sample of the members that one has heard of, to introduce to others."""

from __future__ import annotations

import random
from collections.abc import Hashable
from typing import Any

from .documents import MAX_RANKS
from .messages import PUBLISHERS, Card

_CARDS_PER_LAYOUT = 256
_MOST_LAYOUTS = 1024
_MOST_CARDS = 16384  # of all layouts, and as many of all groups
MAX_GROUP_RANKS = 256


def _touch(table: dict[Any, dict[int, Card]], key: Hashable) -> dict[int, Card]:
    """Moves the entry to the end, where it is the last to give way."""
    table[key] = entry = table.pop(key, {})
    return entry


class Directory:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._layouts: dict[str, dict[int, Card]] = {}
        self._groups: dict[tuple[str, int], dict[int, Card]] = {}  # by rank
        self._in_layouts = self._in_groups = 0

    def layouts(self) -> set[str]:
        return set(self._layouts)

    def shuffled(self, layout: str) -> list[Card]:
        cards = list(self._layouts.get(layout, {}).values())
        self._chance.shuffle(cards)
        return cards

    def add(self, card: Card) -> None:
        cards = _touch(self._layouts, card.layout)
        if card.id not in cards:
            if len(cards) == _CARDS_PER_LAYOUT:
                del cards[self._chance.choice(list(cards))]
            else:
                self._in_layouts += 1
            cards[card.id] = card
        while len(self._layouts) > _MOST_LAYOUTS or self._in_layouts > _MOST_CARDS:
            self._in_layouts -= len(self._layouts.pop(next(iter(self._layouts))))
        # Of a publisher's ranks, the others need only rank 0.
        most_ranks = 1 if card.layout == PUBLISHERS else MAX_GROUP_RANKS
        if card.group is not None and card.rank < most_ranks and card.ranks <= MAX_RANKS:
            self._add_rank((card.group, card.ranks), card)

    def _add_rank(self, group: tuple[str, int], card: Card) -> None:
        ranks = _touch(self._groups, group)
        self._in_groups += card.rank not in ranks
        if card.rank not in ranks or ranks[card.rank].born_ns <= card.born_ns:
            ranks[card.rank] = card
        while self._in_groups > _MOST_CARDS:
            self._in_groups -= len(self._groups.pop(next(iter(self._groups))))

    def remove(self, card: Card) -> None:
        cards = self._layouts.get(card.layout, {})
        self._in_layouts -= cards.pop(card.id, None) is not None
        if not cards:
            self._layouts.pop(card.layout, None)

    def _sample(self, layout: str, count: int) -> list[Card]:
        cards = list(self._layouts.get(layout, {}).values())
        return self._chance.sample(cards, min(count, len(cards)))

    def introduce(self, card: Card, count: int) -> tuple[Card, ...]:
        """Its siblings, some of its layout, and one or two each of some other layouts."""
        cards = list(self._groups.get((card.group or "", card.ranks), {}).values())
        if card.layout != PUBLISHERS:
            cards += self._sample(card.layout, count)
        others = [layout for layout in self._layouts if layout not in (card.layout, PUBLISHERS)]
        for layout in self._chance.sample(others, min(len(others), 4 * count)):
            cards += self._sample(layout, 2)
        return tuple(each for each in cards if each.id != card.id)
