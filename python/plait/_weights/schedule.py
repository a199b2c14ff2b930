"""Which block to read from which source. It does no I/O, so a simulation drives it as it is.

Sets of blocks are the bits of an integer. Each source is given as much as it has lately moved in a
short time, so a busy one is asked for less. Rare blocks go first, so that every replica has
something that its neighbours lack. An origin's port is spent on what no neighbour has.
"""

from __future__ import annotations

import math
import random
from collections import OrderedDict
from collections.abc import Iterator

# Keeps a fast source busy while completions wait for the interpreter.
_HORIZON_S = 0.02
_FEWEST_READS, _MOST_READS = 6, 64
_FIRST_PATIENCE_S = 0.5
_FIRST_REST_S, _LONGEST_REST_S = 1.0, 16.0
_ORIGINS_AT_ONCE = 16
_SLOW = 6  # times the usual
_SMOOTHING = 0.25


def _blend(average: float, sample: float) -> float:
    return sample if not average else average + _SMOOTHING * (sample - average)


class Source:
    def __init__(self, is_origin: bool) -> None:
        self.is_origin = is_origin
        self.blocks = 0
        self.claimed: int | None = None  # by a neighbour that reads from origins too
        self.round_trip_s = 0.0
        self.reads: dict[int, float] = {}  # when each block was asked for
        self.block_s = 0.0  # between its blocks, while it is asked for any
        self.served_at = self.moved_at = self.rests_until = -math.inf
        self.rest_s = _FIRST_REST_S
        self.cancelled = False

    def window(self) -> int:
        if not self.block_s:
            return 1
        return 1 + int((_HORIZON_S + 2 * self.round_trip_s) / self.block_s)


class Schedule:
    def __init__(self, member: int, count: int, chance: random.Random) -> None:
        self.member, self.count, self.all = member, count, (1 << count) - 1
        self.sources: dict[int, Source] = {}
        self.verified = 0
        self.claimed = 0
        self.reads_origins = False
        self._unread = self.all
        self._dormant: OrderedDict[int, int] = OrderedDict()  # origins that wait, and their blocks
        self._chance = chance
        self.read_s = 0.0  # a read's usual duration
        self._gap_s = 0.0  # and the usual time between signs of life from a source
        self._patience_s = _FIRST_PATIENCE_S
        self._share = (0, 1, self.all)

    def is_complete(self) -> bool:
        return self.verified == self.all

    def offer(self, member: int, blocks: int, claimed: int | None) -> None:
        """What a neighbour has now. One that has more than before need rest no longer."""
        source = self.sources.setdefault(member, Source(is_origin=False))
        if blocks & self.all & ~source.blocks and not source.cancelled:
            source.rests_until = -math.inf
        source.blocks, source.claimed = blocks & self.all, claimed

    def offer_origin(self, member: int, blocks: int) -> None:
        self.reads_origins = True
        if member in self.sources:
            self.sources[member].blocks = blocks
        else:
            self._dormant[member] = blocks
            self._dormant.move_to_end(member, last=self._chance.random() < 0.5)

    def _take_turns(self, in_swarm: int, now: float) -> None:
        """There may be thousands of origins. One gives way once it has nothing rare, or rests."""
        awake = [(id, source) for id, source in self.sources.items() if source.is_origin]
        room = _ORIGINS_AT_ONCE - len(awake)
        for id, source in awake:
            is_useful = source.blocks & self._unread & ~in_swarm and source.rests_until <= now
            if room < len(self._dormant) and not source.reads and not is_useful:
                room += 1
                if blocks := self.sources.pop(id).blocks & ~self.verified:
                    self._dormant[id] = blocks
        for _ in range(min(room, len(self._dormant))):
            id, blocks = self._dormant.popitem(last=False)
            self.sources[id] = Source(is_origin=True)
            self.sources[id].blocks = blocks

    def withdraw(self, member: int) -> None:
        """Its reads still end, one way or the other."""
        self._dormant.pop(member, None)
        if source := self.sources.get(member):
            source.blocks, source.claimed = 0, None
            if not source.reads:
                del self.sources[member]

    def _own_share(self) -> int:
        """Those who read from origins divide the blocks, so that none leaves an origin twice."""
        others = [id for id, source in self.sources.items() if source.claimed is not None]
        place = sum(id < self.member for id in others), len(others) + 1
        if place != self._share[:2]:
            self._share = *place, sum(1 << i for i in range(place[0], self.count, place[1]))
        return self._share[2]

    def _any_of(self, blocks: int) -> int:
        skip = self._chance.randrange(blocks.bit_length())
        rest = blocks >> skip
        return skip + (rest & -rest).bit_length() - 1

    def _choose(self, source: Source, at_least: list[int], in_swarm: int) -> int:
        wanted = source.blocks & self._unread
        if source.is_origin and wanted & ~in_swarm:
            wanted &= ~in_swarm
            return self._any_of(wanted & self._own_share() or wanted)
        rare = next((wanted & ~common for common in at_least[1:] if wanted & ~common), wanted)
        return self._any_of(rare)

    def _room(self, now: float) -> int:
        """Reads that are overdue take no room, or a slow source would hold the others up."""
        sources = [source for source in self.sources.values() if source.rests_until <= now]
        overdue = now - max(3 * self.read_s, _HORIZON_S) if self.read_s else -math.inf
        running = sum(began > overdue for source in sources for began in source.reads.values())
        window = _FEWEST_READS + sum(source.window() - 1 for source in sources)
        return min(window, _MOST_READS) - running

    def next_reads(self, now: float) -> Iterator[tuple[int, int]]:
        """Each (source, block) to read now. `ended` must follow for each."""
        if not self._unread or (room := self._room(now)) <= 0:
            return
        at_least, in_swarm = [0, 0, 0, 0], 0  # the blocks that 1, 2, 3 and 4 neighbours have
        for source in self.sources.values():
            if not source.is_origin and source.rests_until <= now:
                in_swarm |= source.blocks | (source.claimed or 0)
                for level in (3, 2, 1):
                    at_least[level] |= at_least[level - 1] & source.blocks
                at_least[0] |= source.blocks
        if self._dormant:
            self._take_turns(in_swarm, now)
        awake = {id: each for id, each in self.sources.items() if each.rests_until <= now}

        def cost(id: int) -> tuple[bool, float]:
            source = awake[id]
            is_seeding = source.is_origin and bool(source.blocks & self._unread & ~in_swarm)
            # A source that was busy is tried again as its measure ages.
            idle_s = 0 if source.reads else now - source.served_at
            return not is_seeding, (len(source.reads) + 1) * source.block_s - idle_s / 4

        for _ in range(room):
            able = [
                id
                for id, source in awake.items()
                if source.blocks & self._unread and len(source.reads) < source.window()
            ]
            if not able:
                return
            source = awake[chosen := min(able, key=cost)]
            block = self._choose(source, at_least, in_swarm)
            if not source.reads:
                source.served_at = source.moved_at = now
            source.reads[block] = now
            self._unread &= ~(1 << block)
            if source.is_origin:
                self.claimed |= 1 << block
            yield chosen, block

    def moved(self, member: int, now: float) -> None:
        """Some bytes have come from it."""
        source = self.sources[member]
        if not source.cancelled:
            self._gap_s = _blend(self._gap_s, now - source.moved_at)
        source.moved_at = now

    def ended(self, member: int, block: int, arrived: bool, now: float) -> None:
        """If it has arrived, `checked` must follow."""
        source = self.sources[member]
        began = source.reads.pop(block)
        if arrived:
            self.moved(member, now)
            if not source.cancelled:
                self.read_s = _blend(self.read_s, now - began)
                self._patience_s = _FIRST_PATIENCE_S
                source.rest_s = _FIRST_REST_S
            source.block_s = _blend(source.block_s, max(now - source.served_at, 1e-6))
            source.served_at = now
        else:
            self._rest(source, now)
            self.checked(block, False)
        if not source.reads:
            source.cancelled = False
            if not source.blocks:
                del self.sources[member]

    def checked(self, block: int, is_right: bool) -> None:
        self.claimed &= ~(1 << block)
        if is_right:
            self.verified |= 1 << block
        else:
            self._unread |= 1 << block

    def _rest(self, source: Source, now: float) -> None:
        if source.rests_until <= now:
            source.rests_until = now + source.rest_s
            source.rest_s = min(2 * source.rest_s, _LONGEST_REST_S)

    def stalled(self, now: float) -> list[int]:
        """The sources whose reads are to be cancelled, since others could do better."""
        found = []
        patience_s = max(self._patience_s, _SLOW * self._gap_s)
        for id, source in self.sources.items():
            if not source.reads or source.cancelled:
                continue
            is_silent = now - source.moved_at > patience_s
            age_s = now - min(source.reads.values())
            is_last = not self._unread and age_s > max(2 * patience_s, _SLOW * self.read_s)
            if (is_silent or is_last) and self._is_replaceable(source, now):
                source.cancelled = True
                self._rest(source, now)
                found.append(id)
        if found:  # on a very slow network, every source looks silent at first
            self._patience_s *= 2
        return found

    def _is_replaceable(self, source: Source, now: float) -> bool:
        blocks = sum(1 << block for block in source.reads)
        return any(
            other is not source and other.rests_until <= now and other.blocks & blocks
            for other in self.sources.values()
        )
