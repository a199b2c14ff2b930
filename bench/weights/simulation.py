"""The library's own overlay and schedule, for many replicas on a virtual clock.

Each member has one port to a switch, as fast in each direction. A READ moves in four parts, two at
a time, and each part waits its turn at both ports, so reads share a port much as TCP's would.
Messages are encoded as they really are, and take their time on the sender's port. Nothing is
compressed, and no CPU is ever busy.
"""

from __future__ import annotations

import heapq
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from plait._weights import messages
from plait._weights.messages import PUBLISHERS, Bye, Card, Gossip, Have, Key, Offer, Release, State
from plait._weights.overlay import Overlay
from plait._weights.swarm import Hesitation, Swarm, block_bytes

LATENCY_S = 0.0005
REFUSAL_S = 0.3  # how long the library takes to find that a port is closed
CANCEL_S = 0.5  # and to give up a READ from a silent peer
OVERLAY_TICK_S, FOLLOWER_TICK_S = 0.5, 0.02
FRAMING_BYTES = 120  # of a notification, with its acknowledgement
PARTS, PARTS_AT_ONCE = 4, 2
KEY, NAME, EXPORT = Key(1, 1), "0" * 32, "0" * 300


@dataclass
class Read:
    source: Member
    block: int
    unsent: int = PARTS
    missing: int = PARTS


@dataclass
class Outcome:
    copies: float  # from the release until the last survivor has it, in the time of one copy
    incomplete: int
    most_links: int
    most_control_bytes: int  # sent and received by one replica meanwhile
    publisher_copies: float  # how many times the bytes left the publisher


class Member:
    def __init__(self, world: World, id: int, rank: int | None) -> None:
        self.world, self.chance = world, random.Random(world.chance.random())
        place = ("all", None, 0, 1) if rank is None else (PUBLISHERS, PUBLISHERS, rank, world.ranks)
        self.card = Card(id, f"member-{id}", f"{id:0256x}", 0, *place)
        self.overlay = Overlay(self.card, self.send, self.state_for, self.chance)
        self.hesitation = Hesitation(self.overlay, self.chance)
        self.swarm: Swarm | None = None
        self.offer = Offer(KEY, None, NAME, NAME, "", EXPORT, 1)
        self.reads: dict[int, Read] = {}
        self.fate = ""
        self.complete_at: float | None = None
        self.up_free_at = self.down_free_at = 0.0
        self.control_bytes = self.most_links = self.served_blocks = 0
        self.reads_origins = False

    def state_for(self, card: Card) -> State:
        if self.swarm and self.overlay.is_kin(card):
            return State(offers=(self.offer,))
        return State()

    def send(self, to: Card, message: Gossip) -> None:
        world = self.world
        size = len(messages.encode("policy", self.card.id, to.id, message)) + FRAMING_BYTES
        self.control_bytes += size
        self.up_free_at = max(self.up_free_at, world.now) + size / world.rate
        other = world.members[to.id]
        if other.fate == "killed":
            world.after(REFUSAL_S, self, self.lose, to)
        else:
            world.after(LATENCY_S, other, other.receive, self.card, message, size)

    def lose(self, card: Card) -> None:
        self.overlay.lose_address(card.address, self.world.now)
        self.heard(card.id)

    def receive(self, sender: Card, message: Gossip, size: int) -> None:
        self.control_bytes += size
        release = self.overlay.release
        if not self.overlay.receive(sender.id, message, self.world.now):
            self.send(sender, Bye(False))
        if release != self.overlay.release:
            self.hesitation.restart(self.world.now)
            self.overlay.announce(self.world.now)
            if self.card.layout != PUBLISHERS:
                self.follow()
        if isinstance(message, Have | State | Bye):
            self.heard(sender.id)

    def heard(self, member: int) -> None:
        if self.swarm and self.complete_at is None:
            self.swarm.update(member)
            self.read_more()

    def tick(self) -> None:
        self.overlay.tick(self.world.now)
        if self.swarm:
            self.swarm.update_all()
        self.world.after(OVERLAY_TICK_S, self, self.tick)

    def follow(self) -> None:
        world = self.world
        if self.complete_at is not None:
            return
        self.hesitation.tick(world.now)
        may_read = self.hesitation.may_read_publisher(world.now)
        if not self.swarm and (may_read or any(kin.state.offers for kin in self.overlay.kin())):
            self.swarm = Swarm(self.overlay, self.offer, False, world.blocks, self.chance)
            self.swarm.update_all()
            self.overlay.announce(world.now)
        if self.swarm:
            self.follow_swarm(self.swarm, may_read)
        links = len(self.overlay.neighbours) + world.ranks * self.reads_origins
        self.most_links = max(self.most_links, links)
        world.after(self.swarm.pause_s() if self.swarm else FOLLOWER_TICK_S, self, self.follow)

    def follow_swarm(self, swarm: Swarm, may_read_publisher: bool) -> None:
        world = self.world
        if may_read_publisher and not self.reads_origins:
            self.reads_origins = True
            for rank in range(world.ranks):
                first, end = (world.blocks * each // world.ranks for each in (rank, rank + 1))
                swarm.schedule.offer_origin(rank, (1 << end) - (1 << first))
        for member in swarm.schedule.stalled(world.now):
            for read in self.reads.values():
                if read.source.card.id == member:
                    world.after(CANCEL_S, self, self.end, read, False)
        self.read_more()
        swarm.announce(world.now)

    def read_more(self) -> None:
        assert self.swarm
        for member, block in list(self.swarm.schedule.next_reads(self.world.now)):
            self.reads[block] = read = Read(self.world.members[member], block)
            for _ in range(PARTS_AT_ONCE):
                self.ask_for_part(read)

    def ask_for_part(self, read: Read) -> None:
        read.unsent -= 1
        self.world.after(LATENCY_S, self, self.send_part, read)

    def send_part(self, read: Read) -> None:
        source, world = read.source, self.world
        if source.fate == "killed":
            world.after(REFUSAL_S, self, self.end, read, False)
        elif not source.fate:
            start = max(source.up_free_at, world.now)
            source.up_free_at = start + world.part_s
            world.after(start - world.now + LATENCY_S, self, self.queue_part, read)

    def queue_part(self, read: Read) -> None:
        self.down_free_at = max(self.down_free_at, self.world.now) + self.world.part_s
        self.world.after(self.down_free_at - self.world.now, self, self.take_part, read)

    def take_part(self, read: Read) -> None:
        assert self.swarm
        if self.reads.get(read.block) is not read:
            return
        self.hesitation.restart(self.world.now)
        read.missing -= 1
        if not read.missing:
            self.end(read, True)
            return
        self.swarm.schedule.moved(read.source.card.id, self.world.now)
        if read.unsent:
            self.ask_for_part(read)

    def end(self, read: Read, arrived: bool) -> None:
        assert self.swarm
        if self.reads.get(read.block) is not read:
            return
        schedule, now = self.swarm.schedule, self.world.now
        del self.reads[read.block]
        schedule.ended(read.source.card.id, read.block, arrived, now)
        if arrived:
            schedule.checked(read.block, True)
            read.source.served_blocks += 1
        if schedule.is_complete():
            self.complete_at, self.offer = now, self.offer._replace(serial=0)
            self.overlay.announce(now)
            self.world.unfinished.discard(self.card.id)
        else:
            self.read_more()


@dataclass
class World:
    """By default SmolLM2-135M in bf16, on 200mbit ports."""

    replicas: int
    failing: int
    seed: int = 0
    ranks: int = 2
    nbytes: int = 269_030_016
    rate: float = 25e6
    now: float = 0.0
    members: list[Member] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.chance = random.Random(self.seed)
        self.blocks = self.nbytes // block_bytes(self.nbytes)
        self.copy_s = self.nbytes / self.rate
        self.part_s = self.copy_s / self.blocks / PARTS
        self.unfinished = set(range(self.ranks, self.ranks + self.replicas))
        self._events: list[tuple[float, int, Member, Callable[..., None], tuple[Any, ...]]] = []
        self._order = count()

    def after(
        self, delay: float, member: Member, act: Callable[..., None], *arguments: Any
    ) -> None:
        heapq.heappush(self._events, (self.now + delay, next(self._order), member, act, arguments))

    def _run_until(self, end: float) -> None:
        while self.now < end and self.unfinished:
            self.now, _, member, act, arguments = heapq.heappop(self._events)
            if not member.fate:
                act(*arguments)

    def _join(self, member: Member) -> None:
        """All have the same seed, rank 0."""
        if member.card.id:
            member.send(self.members[0].card, member.overlay.hello())
        member.tick()

    def _fail(self, member: Member, fate: str) -> None:
        member.fate = fate
        self.unfinished.discard(member.card.id)

    def run(self) -> Outcome:
        for id in range(self.ranks + self.replicas):
            self.members.append(member := Member(self, id, id if id < self.ranks else None))
            self.after(id / self.replicas, member, self._join, member)
        self._run_until(2)
        leader, replicas, began = self.members[0], self.members[self.ranks :], self.now
        # Those that read from the publisher are missed the most, so two of them are among these.
        others = replicas[2:]
        self.chance.shuffle(others)
        for position, member in enumerate((replicas[:2] + others)[: self.failing]):
            fate = "frozen" if position % 2 else "killed"
            self.after(self.chance.random() * self.copy_s, member, self._fail, member, fate)
        for member in self.members:
            member.control_bytes = 0
        leader.overlay.learn_release(Release(KEY, NAME, leader.card))
        leader.overlay.announce(self.now)
        self._run_until(began + 10 * self.copy_s)
        return Outcome(
            (self.now - began) / self.copy_s,
            len(self.unfinished),
            max(member.most_links for member in replicas),
            max(member.control_bytes for member in replicas),
            sum(member.served_blocks for member in self.members[: self.ranks]) / self.blocks,
        )
