"""A publisher's side of the hub's thread: taking versions, and at rank 0 releasing them."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from .._errors import PendingError, ProtocolError
from . import records
from .documents import Document, Manifest, Origin, describe_roster
from .hub import log
from .member import Member
from .messages import PUBLISHERS, Card, Key, Published, Release, State
from .seeds import Seed
from .slabs import Found, Slabs, Snapshot
from .sources import Sources
from .store import Served, Step
from .tasks import Deadline
from .tensors import HOST

if TYPE_CHECKING:
    from .._agent import Agent

_FIRST_POLL_S, _LONGEST_POLL_S = 0.01, 1.0
_PROCESS = secrets.token_hex(8)


def _group_in(meeting: Any, channel: str, rank: int) -> str:
    """Equal for the nth publisher of that name in each rank of one job, and for no other.

    Others may be met through seeds, and must not make a version with these. The count is the
    process's, since the store may outlive a restart that only some ranks got far into.
    """
    nth = meeting.add(f"plait.weights/count/{_PROCESS}/{rank}/{channel}", 1)
    token = meeting.compare_set(f"plait.weights/group/{nth}/{channel}", "", secrets.token_hex(8))
    return f"{PUBLISHERS} {token.decode()}"


class Trainer(Member):
    """Its store's keys have the epoch 0, since only rank 0 knows the real one."""

    def __init__(
        self,
        agent: Agent,
        channel: str,
        seeds: Seed | Iterable[Seed],
        slabs: Slabs,
        place: tuple[int, int],
        meeting: Any,
    ) -> None:
        self._meeting: Any = meeting if place[1] > 1 else None  # torch.distributed's store
        group = PUBLISHERS
        if self._meeting is not None:
            group = _group_in(meeting, channel, place[0])
        super().__init__(agent, channel, seeds, slabs, (PUBLISHERS, group, *place))
        self._release: Release | None = None  # the latest of this rank's own rank 0
        self._roster: Document | None = None
        self._on_roster: set[int] = set()
        self._latest = -1  # that this rank has published
        self._delivered: Key | None = None
        self._expects_subscribers = False
        self._lagging: tuple[int, ...] = ()
        # What an earlier rank 0 released must not meet a later one's version of the same number.
        self._spent = -1
        self._was_replaced = False

    def begin(self) -> None:
        super().begin()
        if self._meeting is not None:
            self.tasks.spawn(self._meet(f"plait.weights/leader/{self.card.group}"))

    async def _meet(self, key: str) -> None:
        """It is no collective, so a rank that makes no publisher holds nobody up."""
        meeting, pause_s = self._meeting, _FIRST_POLL_S
        if self.card.rank == 0:
            await self.tasks.offload(meeting.set, key, records.encode(self.card))
        while self.card.rank > 0:
            with suppress(RuntimeError, ProtocolError):  # the store goes with the process group
                if not self.overlay.siblings() and await self.tasks.offload(meeting.check, [key]):
                    card, _ = records.decode(Card, await self.tasks.offload(meeting.get, key))
                    self.overlay.learn(card, time.monotonic())
            await asyncio.sleep(pause_s)
            pause_s = min(1.5 * pause_s, _LONGEST_POLL_S)

    def local_key(self, key: Key) -> Key:
        return Key(0, key.number)

    def holdings_of(self, step: Step) -> Document:
        assert isinstance(step.layout, Document)
        return step.layout

    def _published(self) -> tuple[Published, ...]:
        return tuple(
            Published(step.key.number, self.share(self.holdings_of(step)))
            for step in self.store.whole_steps()
            if step.key.number > self._spent
        )

    def state_for(self, card: Card) -> State:
        if not self.overlay.is_sibling(card):
            return State(lagging=self._lagging)
        if self.card.rank == 0:
            # A rank that has restarted had no part in it, and may go on from a lower number.
            release = self._release if card.id in self._on_roster else None
            return State(holds=release and release.key, delivered=self._delivered)
        return State(published=self._published())

    def react(self) -> None:
        if self.card.rank == 0:
            self._lead()
        elif leader := self.overlay.siblings().get(0):
            self._delivered = leader.state.delivered
            if leader.state.holds:
                self._adopt(Release(leader.state.holds, "", leader.card))
        if self.store.key and self.store.key == self.store.released:
            self.store.settle_soon()

    def _adopt(self, release: Release) -> None:
        self._release, self._spent = release, max(self._spent, release.key.number)
        self.store.released = self.local_key(release.key)

    def _lead(self) -> None:
        overlay, siblings = self.overlay, self.overlay.siblings()
        ranks = {rank: (each.card, dict(each.state.published)) for rank, each in siblings.items()}
        own = dict(self._published())
        ranks[0] = self.card, own
        common = set(own).intersection(*(published for _, published in ranks.values()))
        if common and len(ranks) == self.card.ranks:
            number = max(common)
            origins = [Origin(ranks[rank][0], ranks[rank][1][number]) for rank in sorted(ranks)]
            self._roster = describe_roster(origins)
            self._on_roster = {origin.card.id for origin in origins}
            self._adopt(Release(Key(self._epoch(), number), self.share(self._roster), self.card))
            overlay.learn_release(self._release)
        latest = max(own, default=-1)
        lacking = (r for r in range(self.card.ranks) if r not in ranks or latest not in ranks[r][1])
        self._lagging = tuple(islice(lacking, 8)) if latest > self._spent else ()
        if self._release:
            self._check_delivery(self._release)

    def _epoch(self) -> int:
        """By the clock, but in any case after that of a publisher that this one has heard of."""
        if self._release:
            return self._release.key.epoch
        heard = self.overlay.release.key.epoch if self.overlay.release else 0
        return min(max(self.card.born_ns, heard + 1), records.MAX_NUMBER)

    def _check_delivery(self, release: Release) -> None:
        newest = self.overlay.release
        if newest and newest.key.epoch > release.key.epoch and not self._was_replaced:
            self._was_replaced = True
            log.warning(
                "weights %r: subscribers follow %s, a later publisher", self.channel, newest.leader
            )
        layouts: dict[str, bool] = {}
        for neighbour in self.overlay.neighbours.values():
            layout, state = neighbour.card.layout, neighbour.state
            if layout != PUBLISHERS and not state.failed:
                layouts[layout] = layouts.get(layout, False) or state.holds == release.key
        if layouts and all(layouts.values()) and not self._expects_subscribers:
            self._delivered = release.key

    async def expect_subscribers(self, expects: bool) -> None:
        """While rank 0 knows of subscribers that it may not have met, no rank's flush returns."""
        self._expects_subscribers = expects
        await self.tell_siblings()

    async def publish(self, sources: Sources, number: int) -> None:
        store, key, layout = self.store, Key(0, number), sources.holdings
        await store.settle()
        base = store.current
        if base and base.step and base.layout == layout.name:
            found = await self.tasks.offload(self._find, sources, base.snapshot)
            if found.changes is not None:
                manifest = Manifest.make(key, (), found.digests, base.step.key, found.counts)
                step = Step(manifest, base.step.layout)
                step.keep_delta(found.changes, Served(self.hub.agent, found.changes))
                store.add_delta(step)
                self._latest = number
                self.changed()
                return
        copy = await store.blank(sources.slabs, layout.name, may_overwrite=True)
        try:
            digests = await self.tasks.offload(self._save, sources, copy.snapshot)
        except BaseException:
            self.slabs.unpin(copy.snapshot)
            raise
        store.add_whole(Step(Manifest.make(key, (), digests), layout), copy)
        self._latest = number
        self.changed()

    def _pin(self, sources: Sources, snapshot: Snapshot, *, is_blank: bool) -> None:
        for memory in sources.memories:
            if memory.device != HOST:
                self.slabs.pin(snapshot, memory.device, is_blank=is_blank)

    def _find(self, sources: Sources, base: Snapshot) -> Found:
        self._pin(sources, base, is_blank=False)
        return self.slabs.find(sources.memories, base)

    def _save(self, sources: Sources, snapshot: Snapshot) -> bytearray:
        self._pin(sources, snapshot, is_blank=True)
        return self.slabs.save(sources.memories, snapshot)

    async def flush(self, deadline: Deadline) -> None:
        if (number := self._latest) < 0:
            return
        while not (self._delivered and number <= self._delivered.number <= self._latest):
            self.tasks.check()
            self.raise_if_shut_out()
            if deadline.has_passed():
                raise PendingError(f"version {number} of {self.channel!r}: {self._explain(number)}")
            await self.tasks.changed(deadline.at)
        await self.tell_siblings()

    def _explain(self, number: int) -> str:
        if self.seeds.seeds and not self.overlay.neighbours:
            return self.seeds.explain()
        if self.card.rank > 0 and not self.overlay.siblings():
            return "rank 0 is gone, or has not been met"
        if self._spent < number:
            return "not every rank has published it"
        return "no subscriber holds it whole yet"
