"""A subscriber's side of the hub's thread: handing versions over, and committing them."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .._errors import (
    CancelledError,
    DeadlineError,
    InvalidError,
    PendingError,
    StaleError,
    UnconfirmedError,
)
from .agreement import ABORT, COMMIT, Agreement, Rank
from .documents import Document, Holdings
from .download import Download
from .follower import Follower
from .member import Member
from .messages import PUBLISHERS, Card, Key, Offer, State
from .overlay import Neighbour
from .plan import Plan, Wants
from .seeds import Seed
from .shards import WHOLE
from .slabs import Delta, Slabs, Snapshot
from .spans import Range, slabs_in
from .store import Step
from .targets import Targets
from .tasks import Deadline
from .tensors import Parts, Tensors, Wanted

if TYPE_CHECKING:
    from .._agent import Agent

_EVERYTHING = "everything"  # as a layout
_CATCH_UP_S = 1.0
_DECISION_GRACE_S = 5.0


class Handed(NamedTuple):
    key: Key
    plan: Plan
    nbytes: int
    is_delta: bool


class Replica(Member):
    def __init__(
        self,
        agent: Agent,
        channel: str,
        seeds: Seed | Iterable[Seed],
        slabs: Slabs,
        tensors: Tensors | None,
        place: tuple[str | None, int, int],
    ) -> None:
        self._wants = None if tensors is None else Wants.of(tensors.parts)
        layout = _EVERYTHING if self._wants is None else self._wants.layout()
        super().__init__(agent, channel, seeds, slabs, (layout, *place))
        self.follower = Follower(self)
        self.committed: Key | None = None
        self.in_place: Tensors | None = None
        self._parts = None if tensors is None else tensors.parts
        self._targets: Targets | None = None
        self._group = None
        if self.card.ranks > 1:
            self._group = Agreement(self.card.id, self.card.rank, self.card.ranks, self.chance)
        self._handed: Key | None = None  # not to be handed over again
        self._held: Handed | None = None  # no newer version takes its place
        self._is_committing = False
        self._patchable: tuple[Key, Plan] | None = None  # what the tensors should now hold
        self._wire_bytes = 0

    def begin(self) -> None:
        super().begin()
        if self._parts:
            self.tasks.spawn(self.store.reserve(slabs_in(self._parts.nbytes())))
        self.tasks.spawn(self.follower.run())

    def release_memory(self) -> None:
        self.follower.close()
        self.in_place = self._targets = None
        super().release_memory()

    def wants(self, origins: Sequence[Holdings]) -> Wants:
        if self._wants is not None:
            return self._wants
        forms = {
            name: holdings.forms[number]
            for holdings in origins
            for name, number in zip(holdings.names, holdings.form_numbers, strict=True)
        }
        names = sorted(forms)
        return Wants(names, [Wanted(*forms[name][:2], WHOLE) for name in names])

    def holdings_of(self, step: Step) -> Document:
        assert isinstance(step.layout, Plan)
        return step.layout.own_holdings

    def _offers(self) -> tuple[Offer, ...]:
        store, offers = self.store, []
        snapshots = {copy.step: copy.served for copy in store.copies() if copy.step}
        for step in dict.fromkeys([*snapshots, *store.steps]):
            delta, snapshot = (
                each.export() if each else "" for each in (step.served, snapshots.get(step))
            )
            if delta or snapshot:
                manifest = self.share(step.manifest.document)
                offers.append(
                    Offer(
                        step.key, step.manifest.base, step.layout.name, manifest, delta, snapshot, 0
                    )
                )
        if download := self.follower.download:
            offers.append(download.offer())
        return tuple(offers)

    def state_for(self, card: Card) -> State:
        download, state = self.follower.download, State()
        failed = self.follower.why_unfit() is not None
        if self.overlay.is_kin(card):
            state = State(offers=self._offers())
        if card.layout == PUBLISHERS:
            holds = self.store.key
            if download and download.schedule.is_complete():
                holds = download.step.key
            state = State(holds=holds, failed=failed)
        if self._group and self.overlay.is_sibling(card):
            fetches = download.step.key if download else None
            state = state._replace(
                holds=self.store.key, fetches=fetches, failed=failed, ballot=self._group.ballot
            )
        return state

    def react(self) -> None:
        if self.follower.download:
            self.follower.download.heard()
        self._agree()

    def _agree(self) -> None:
        if self._group:
            others = {
                rank: Rank(sibling.card.id, sibling.state.holds, sibling.state.ballot)
                for rank, sibling in self.overlay.siblings().items()
                if sibling.state.ballot
            }
            self._group.advance(self.store.key, others)

    def heard(self, member: int) -> None:
        if self.follower.download:
            self.follower.download.heard(member)

    def progressed(self) -> None:
        self.follower.hesitation.restart(time.monotonic())

    async def _targets_for(self, plan: Plan, parts: Parts) -> Targets:
        targets = self._targets
        if not targets or targets.plan is not plan or targets.parts != parts:
            targets = self._targets = await self.tasks.offload(Targets, plan, parts)
        return targets

    async def prepare(self, download: Download) -> None:
        """So that `commit` finds its tables made, and tensors that overlap are found before it."""
        if self._parts is None:
            return
        try:
            targets = await self._targets_for(download.plan, self._parts)
        except InvalidError as misfit:
            self.follower.misfit = self.follower.newest() or download.step.key, misfit
            raise
        if self.in_place and not self.store.steps:

            def load(snapshot: Snapshot, slabs: Range) -> None:
                targets.load(self.slabs, snapshot, [[slabs]] * len(targets.memories))

            download.on_block = load

    def _may_switch(self) -> bool:
        self._agree()
        if self._is_committing or self._held:
            return False
        return not self._group or self._group.may_switch

    async def switch_to(self, download: Download) -> None:
        while not self._may_switch():
            await self.tasks.changed()
        if download.copy:
            self.store.add_whole(download.step, download.copy)
        else:
            self.store.add_delta(download.step)
            self.store.settle_soon()
        if download.on_block:
            self._patchable, self.in_place = (download.step.key, download.plan), None
        self._wire_bytes += download.wire_bytes
        self.changed()

    def _deltas_to(self, step: Step) -> list[Delta] | None:
        """Those that turn what the tensors should hold into the step, if all are still here."""
        if not self._patchable or self._patchable[1] is not step.layout:
            return None
        key, deltas = self._patchable[0], []
        for each in self.store.steps:
            if each.delta and each.manifest.base == key:
                key = each.key
                deltas.append(each.delta)
        return deltas if key == step.key else None

    def _ask(self, number: int | None) -> None:
        if group := self._group:
            before = group.ballot
            group.set(asks=number)
            self._agree()
            if group.ballot != before:
                self.changed()

    def _is_new(self, least: int) -> bool:
        key = self.store.key
        if not key or key in (self.committed, self._handed) or key.number < least:
            return False
        return not self._group or self._group.ready() is not None

    def _is_catching_up(self, newest: Key | None) -> bool:
        """Deltas take moments, and spare the caller a commit of a version that is already old."""
        follower, key = self.follower, self.store.key
        if self._group or not newest or not key or key >= newest or follower.why_unfit():
            return False
        is_whole = follower.download is not None and follower.download.copy is not None
        return not is_whole and follower.idle_s() < _CATCH_UP_S

    def _pass(self, least: int) -> None:
        """A rank that waits again gives up what it was handed, and what is too old for it."""
        if not (group := self._group):
            return
        if self._handed and self._handed != self.committed:
            group.set(passed=self._handed)
        round = group.round
        if not round or round.key == self.committed or self._is_committing:
            return
        if round.key == self._handed or round.key.number < least:
            group.withdraw()

    def _hand_over(self) -> Handed:
        step = self.store.steps[-1]
        assert isinstance(step.layout, Plan)
        self._handed = step.key
        self._ask(None)
        nbytes, self._wire_bytes = self._wire_bytes, 0
        self._held = Handed(step.key, step.layout, nbytes, bool(self._deltas_to(step)))
        return self._held

    async def wait(
        self, least: int, newest: Key | None, deadline: Deadline, turn_end: float
    ) -> Handed | None:
        """None at the end of the turn, which lets the caller report progress."""
        self._held = None
        self.changed()
        while not deadline.was_hurried:
            self.tasks.check()
            self._pass(least)
            self._ask(least)
            if self._is_new(least) and (deadline.has_passed() or not self._is_catching_up(newest)):
                return self._hand_over()
            self._raise_if_hopeless(least)
            if deadline.has_passed():
                raise PendingError(f"no new version of {self.channel!r} yet: {self._explain()}")
            if time.monotonic() >= turn_end:
                break
            await self.tasks.changed(min(deadline.at, turn_end, time.monotonic() + _CATCH_UP_S))
        return None

    def _raise_if_hopeless(self, least: int) -> None:
        self.raise_if_shut_out()
        newest, failure = self.follower.newest(), self.follower.why_unfit()
        if failure and newest and newest.number >= least:
            raise type(failure)(*failure.args)

    def _absent_ranks(self) -> str:
        present = {self.card.rank, *self.overlay.siblings()}
        return ", ".join(str(rank) for rank in range(self.card.ranks) if rank not in present)

    def _explain(self) -> str:
        overlay, follower = self.overlay, self.follower
        if not overlay.neighbours and not overlay.release:
            return self.seeds.explain()
        if download := follower.download:
            done, total = download.received_bytes, download.total_bytes
            if done < total:
                return (
                    f"{done} of the {total} bytes of version {download.step.key.number} have come"
                )
        if newest := follower.newest():
            return f"version {newest.number} is published, but {follower.failure or 'has not come'}"
        if self._group and (absent := self._absent_ranks()):
            return f"{self.card.describe_group()} lacks rank {absent} of {self.card.ranks}"
        for rank, sibling in overlay.siblings().items():
            if sibling.state.failed:
                return f"the tensors of rank {rank} do not fit it; that rank's wait says why"
        if self._group and self.store.key not in (None, self.committed, self._handed):
            return f"the ranks of {self.card.describe_group()} do not yet hold the same one"
        for neighbour in overlay.neighbours.values():
            if neighbour.card.layout == PUBLISHERS and neighbour.state.lagging:
                return f"the publisher's rank {neighbour.state.lagging[0]} has not published it"
        if overlay.release:
            return f"the latest is {overlay.release.key.number}"
        return "none has been published"

    def let_go(self, handed: Handed, *, for_good: bool) -> None:
        """An update will not be committed."""
        if handed is self._held:
            self._held = None
        if for_good and handed.key == self._handed:
            self._pass(0)
        self.changed()

    def take_back(self, key: Key) -> None:
        """The next wait gives this version again."""
        if self._handed == key:
            self._handed = None

    def refuse(self, key: Key) -> None:
        """Its commit failed before the vote, so the other ranks need not wait for that."""
        self.take_back(key)
        if self._group and not self._is_committing:
            self._group.withdraw()
            self.changed()

    async def commit(self, key: Key, parts: Parts, deadline: Deadline) -> None:
        if self._is_committing:
            raise InvalidError("another thread is committing")
        if key == self.committed:
            return
        if key != self.store.key:
            raise StaleError(f"version {key.number} has given way to a newer one; wait for that")
        self._is_committing, step = True, self.store.steps[-1]
        try:
            assert isinstance(step.layout, Plan)
            targets = await self._targets_for(step.layout, parts)
            if self._wants is not None:
                self._parts = parts
            if targets.twins:
                await self.tasks.offload(targets.check_twins, self.slabs, await self._snapshot())
            if self._group:
                await self._vote(self._group, key, deadline)
            await self._write(targets, step)
            self.committed, self._held = key, None
        except BaseException:
            self.take_back(key)
            raise
        finally:
            self._is_committing = False
            if self._group:
                self._group.set(committed=self.committed, asks=None)
                self._group.finish()
            self.changed()
        if self._group:
            await self.tell_siblings()

    async def _snapshot(self) -> Snapshot:
        await self.store.settle()
        assert self.store.current
        return self.store.current.snapshot

    async def _write(self, targets: Targets, step: Step) -> None:
        deltas, wrong = self._deltas_to(step), None
        self._patchable = None
        if deltas is not None:
            digests = step.manifest.digests
            wrong = await self.tasks.offload(targets.patch, self.slabs, deltas, digests)
        if wrong is None or any(wrong):
            await self.tasks.offload(targets.load, self.slabs, await self._snapshot(), wrong)
        self._patchable = step.key, targets.plan

    async def _vote(self, group: Agreement, key: Key, deadline: Deadline) -> None:
        """Returns once all ranks will commit. Otherwise none will, unless it is unconfirmed."""
        name = f"version {key.number} in {self.card.describe_group()}"
        if group.ballot.passed == key:
            raise StaleError(f"this rank has passed over {name}")
        self._ask(key.number)
        while not (round := group.ready()):
            self.tasks.check()
            if any(
                each.state.ballot and each.state.ballot.passed == key for each in self._siblings()
            ):
                raise CancelledError(f"another rank has passed over {name}")
            if deadline.has_passed():
                raise DeadlineError(f"no rank has committed {name}: {self._explain()}")
            await self.tasks.changed(deadline.at)
        group.vote_yes()
        give_up = math.inf
        while True:
            self._agree()
            self.overlay.announce(time.monotonic())
            now = group.round
            if now and now.id == round.id and now.phase == COMMIT:
                return
            if not now or now.id != round.id or now.phase == ABORT:
                if give_up < math.inf:
                    raise DeadlineError(f"no rank has committed {name}: not all called commit()")
                raise CancelledError(f"no rank has committed {name}: one gave up, or is gone")
            leader = self.overlay.siblings().get(0)
            is_orphan = leader is not None and leader.card.id != round.members[0]
            if give_up == math.inf and (deadline.has_passed() or self.tasks.stopped or is_orphan):
                give_up = time.monotonic() + _DECISION_GRACE_S
                group.withdraw()
            elif time.monotonic() >= give_up:
                raise UnconfirmedError(
                    f"this rank has not committed {name}, but rank 0 is silent, and others may have"
                )
            else:
                await self.tasks.changed(deadline.at if give_up == math.inf else give_up)

    def _siblings(self) -> Iterable[Neighbour]:
        return self.overlay.siblings().values()
