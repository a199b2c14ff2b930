"""Keeps a subscriber's store at the newest version: chooses what to get, and from whom."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from .._errors import (
    Error,
    InvalidError,
    LimitError,
    NoMemoryError,
    NotFoundError,
    ProtocolError,
    UnreachableError,
)
from .backoff import Backoff
from .documents import Document, Holdings, Manifest, Origin, read_roster
from .download import Download, WrongDeltaError
from .hub import log
from .messages import Card, Key, Offer
from .origins import (
    Answer,
    ask_for_section,
    ask_for_version,
    find_strangers,
    gather,
    is_worth_a_delta,
)
from .plan import Plan, Section, plan_name
from .swarm import Hesitation, export_of

if TYPE_CHECKING:
    from .replica import Replica

DELTA, SNAPSHOT, PUBLISHER, STRANGERS = "delta", "snapshot", "publisher", "strangers"

_TICK_S = 0.1
_STALL_S, _LONGEST_STALL_S = 2.0, 64.0
_DELTA_GRACE_S = 1.0
_FIRST_REST_S, _LONGEST_REST_S = 0.2, 8.0
_MOST_RESTS = 256


class Attempt(NamedTuple):
    """A delta or a snapshot from kin, or either from the publisher, or from other layouts."""

    way: str
    key: Key


class Follower:
    def __init__(self, replica: Replica) -> None:
        self.download: Download | None = None
        self.misfit: tuple[Key, Error] | None = None  # the tensors do not fit this version
        self.failure: Error | None = None  # the latest, for a wait that times out
        self.hesitation = Hesitation(replica.overlay, replica.chance)
        self._replica, self._overlay, self._store = replica, replica.overlay, replica.store
        self._plan: Plan | None = None
        self._roster: Document | None = None
        self._rests = Backoff(_FIRST_REST_S, _LONGEST_REST_S, _MOST_RESTS)
        self._wrong_delta: Key | None = None  # the base of one
        self._stall_s = _STALL_S
        self._is_planning = False

    def newest(self) -> Key | None:
        """The latest release, if the store lacks it."""
        release, key = self._overlay.release, self._store.key
        return release.key if release and (key is None or release.key > key) else None

    def why_unfit(self) -> Error | None:
        """Why the newest version cannot be had, if trying again would not help."""
        return self.misfit[1] if self.misfit and self.misfit[0] == self.newest() else None

    def idle_s(self) -> float:
        return time.monotonic() - self.hesitation.since

    def _offers(self) -> Iterator[tuple[Card, Offer]]:
        key = self._store.key
        for neighbour in self._overlay.kin():
            for offer in neighbour.state.offers:
                if key is None or offer.key > key:
                    yield neighbour.card, offer

    def _follows_store(self, offer: Offer) -> bool:
        store = self._store
        if not offer.delta or not store.steps or store.key == self._wrong_delta:
            return False
        return offer.base == store.key and offer.plan == store.steps[-1].layout.name

    def _candidates(self, newest: Key, now: float) -> Iterator[Attempt]:
        """Best first. A rank aims at what its group has, since they must come to hold the same."""
        offers, key = [offer for _, offer in self._offers()], self._store.key
        yield from (Attempt(DELTA, offer.key) for offer in offers if self._follows_store(offer))
        states = [sibling.state for sibling in self._overlay.siblings().values()]
        theirs = [aim for state in states if (aim := state.fetches or state.holds)]
        aims = sorted({aim for aim in theirs if key is None or aim > key}, reverse=True)[:1]
        aims.append(newest)
        # A delta that exists is about to be offered, unless this one is too far behind.
        has_waited = self.idle_s() > _DELTA_GRACE_S
        snapshots = {
            offer.key
            for offer in offers
            if offer.snapshot and (key is None or offer.base is None or has_waited)
        }
        may_read_publisher = self.hesitation.may_read_publisher(now)
        for aim in aims:
            if aim in snapshots and key is None:
                yield Attempt(SNAPSHOT, aim)
            if may_read_publisher and aim.epoch == newest.epoch:
                yield Attempt(PUBLISHER, aim)
            if aim in snapshots:
                yield Attempt(SNAPSHOT, aim)
        is_orphan = isinstance(self.failure, UnreachableError) or self.idle_s() > _STALL_S
        if has_waited or is_orphan:
            yield from (Attempt(SNAPSHOT, each) for each in sorted(snapshots, reverse=True))
        if is_orphan and not offers and now - self._overlay.pulsed_at > _STALL_S:
            yield Attempt(STRANGERS, newest)

    def _choose(self, other_than: Attempt | None = None) -> Attempt | None:
        newest, now = self.newest(), time.monotonic()
        if not newest or self.why_unfit():
            return None
        for attempt in self._candidates(newest, now):
            if attempt != other_than and not self._rests.is_paused(attempt, now):
                return attempt
        return None

    async def run(self) -> None:
        tasks = self._replica.tasks
        while True:
            if attempt := self._choose():
                await self._supervise(attempt)
            elif self.newest() and not self.why_unfit():
                self.hesitation.tick(time.monotonic())
                await tasks.changed(time.monotonic() + _TICK_S * (1 + min(self.idle_s(), 10)))
            else:
                await tasks.changed()
                self.hesitation.restart(time.monotonic())

    def _must_give_up(self, attempt: Attempt, began: float) -> bool:
        """One that gets nowhere gives way to another. In the end it starts afresh in any case."""
        now = time.monotonic()
        idle_s = min(self.idle_s(), now - began)
        is_coming = now - self._overlay.pulsed_at < 1 and idle_s < 5 * self._stall_s
        if idle_s <= self._stall_s or is_coming:
            return False
        return idle_s > _LONGEST_STALL_S or self._choose(other_than=attempt) is not None

    async def _supervise(self, attempt: Attempt) -> None:
        replica, began = self._replica, time.monotonic()
        task = replica.tasks.spawn(self._make(attempt))
        while not task.done():
            if self._is_planning:
                replica.progressed()
            self.hesitation.tick(time.monotonic())
            if self._must_give_up(attempt, began):
                self._stall_s = min(2 * self._stall_s, _LONGEST_STALL_S)
                task.cancel()
                await asyncio.wait([task])
            await asyncio.wait([task], timeout=_TICK_S)
        if task.cancelled() or task.exception():
            self._rests.pause(attempt, time.monotonic())
            if not task.cancelled() and isinstance(failure := task.exception(), Error):
                log.debug("weights %r: %s failed: %s", replica.channel, attempt, failure)
                self.failure = failure
            replica.changed()
            return
        self._stall_s, self.failure, self.misfit = _STALL_S, None, None
        self._rests.clear()
        assert self.download
        replica.changed()
        await replica.switch_to(self.download)
        self.download = None
        self.hesitation.restart(time.monotonic())

    async def _make(self, attempt: Attempt) -> None:
        try:
            if attempt.way == PUBLISHER:
                await self._from_origins(await self._publisher(), attempt.key)
            elif attempt.way == STRANGERS:
                await self._from_strangers(attempt.key)
            else:
                await self._from_kin(attempt.key, attempt.way == DELTA)
        except WrongDeltaError:
            self._wrong_delta = self._store.key
            self._forget_download()
            raise
        except NoMemoryError as failure:
            self.misfit = attempt.key, failure
            raise

    def _forget_download(self) -> None:
        if self.download:
            self.download.discard()
        self.download = None

    async def _plan_for(self, names: Sequence[str], holders: Sequence[Sequence[Card]]) -> Plan:
        """`holders` has, for each document, those who may be asked for it."""
        replica = self._replica
        if self._plan and self._plan.name == plan_name(names):
            return self._plan
        asked = dict(zip(names, holders, strict=True))
        fetched = await gather(replica.fetch(name, cards) for name, cards in asked.items())
        documents = dict(zip(asked, fetched, strict=True))

        def make() -> Plan:
            read = {name: Holdings(document) for name, document in documents.items()}
            origins = [read[name] for name in names]
            return Plan(replica.wants(origins), origins)

        self._is_planning = True
        try:
            self._plan = await replica.tasks.offload(make)
        except (InvalidError, LimitError, NotFoundError) as failure:
            raise _MisfitError(failure) from None
        finally:
            self._is_planning = False
        return self._plan

    async def _from_kin(self, key: Key, is_delta: bool) -> None:
        offers = [
            (card, offer)
            for card, offer in self._offers()
            if offer.key == key and export_of(offer, is_delta)
            if not is_delta or self._follows_store(offer)
        ]
        if not offers:
            raise NotFoundError("no neighbour offers it any more")
        self._replica.chance.shuffle(offers)
        chosen = offers[0][1]
        holders = [card for card, offer in offers if offer.manifest == chosen.manifest]
        manifest = Manifest(await self._replica.fetch(chosen.manifest, holders))
        plan = await self._plan_for(manifest.holdings, [holders] * len(manifest.holdings))
        if (manifest.key, manifest.base, plan.name) != (key, chosen.base, chosen.plan):
            raise ProtocolError(f"the manifest from {holders[0]} is not the one that it offered")
        await self._download(plan, manifest, is_delta, [])

    async def _publisher(self) -> tuple[Origin, ...]:
        release = self._overlay.release
        assert release
        holders = [release.leader, *(neighbour.card for neighbour in self._overlay.kin())]
        self._roster = await self._replica.fetch(release.roster, holders)
        return read_roster(self._roster)

    async def _from_origins(self, origins: Sequence[Origin], key: Key) -> None:
        try:
            plan = await self._plan_of(origins)
        except _MisfitError as misfit:
            self.misfit = self.newest() or key, misfit.cause
            raise misfit.cause from None
        base, steps = self._store.key, self._store.steps
        if base and base.epoch == key.epoch and base != self._wrong_delta:
            with suppress(NotFoundError):
                if steps[-1].layout.name == plan.name:
                    manifest, parts = await ask_for_version(self._replica, plan, origins, key, base)
                    if manifest.base:
                        return await self._download(plan, manifest, True, parts)
        manifest, parts = await ask_for_version(self._replica, plan, origins, key, None)
        await self._download(plan, manifest, False, parts)

    async def _plan_of(self, origins: Sequence[Origin]) -> Plan:
        names = [origin.holdings for origin in origins]
        return await self._plan_for(names, [[origin.card] for origin in origins])

    async def _from_strangers(self, newest: Key) -> None:
        failure: Error = NotFoundError("the publisher is gone, and no replica has the version")
        found, held = await find_strangers(self._replica), self._store.key
        for key in sorted((key for key in found if held is None or key > held), reverse=True):
            origins = [found[key][layout] for layout in sorted(found[key])]
            try:
                plan = await self._plan_of(origins)
            except _MisfitError as misfit:
                if not isinstance(misfit.cause, NotFoundError):
                    self.misfit = newest, misfit.cause
                    raise misfit.cause from None
                failure = NotFoundError(
                    f"the publisher is gone, and at the replicas {misfit.cause}"
                )
                continue
            manifest, parts = await ask_for_version(self._replica, plan, origins, key, None)
            return await self._download(plan, manifest, False, parts)
        raise failure

    async def _download(
        self, plan: Plan, manifest: Manifest, is_delta: bool, parts: list[Answer]
    ) -> None:
        replica, store = self._replica, self._store
        if manifest.slabs != plan.slabs or (is_delta and not is_worth_a_delta(plan, manifest)):
            raise ProtocolError("a manifest does not fit the tensors")
        await store.settle()
        if not self.download or not self.download.is_for(plan, manifest, is_delta):
            self._forget_download()
            copy = None
            if not is_delta:
                copy = await store.blank(plan.slabs, plan.name, may_overwrite=False)
            self.download = Download(replica, plan, manifest, copy)
            await replica.prepare(self.download)
        download = self.download
        for part in parts:
            download.add_origin(part.section, part.card, part.export)
        replica.changed()
        joining = replica.tasks.spawn(self._join_publisher(download))
        try:
            await download.run()
        finally:
            joining.cancel()

    async def _join_publisher(self, download: Download) -> None:
        """Adds the publisher's ranks to the sources, once this subscriber may read from them."""
        manifest, pause_s = download.step.manifest, _TICK_S
        base = None if download.copy else manifest.base

        async def join(origin: Origin, section: Section) -> None:
            with suppress(Error):
                part = await ask_for_section(self._replica, origin, section, manifest.key, base)
                if part.manifest.key.number == manifest.key.number:
                    download.add_origin(section, part.card, part.export)

        while True:
            release = self._overlay.release
            if release and self.hesitation.may_read_publisher(time.monotonic()):
                pause_s = min(2 * pause_s, _LONGEST_REST_S)
                with suppress(Error):
                    origins = await self._publisher()
                    is_same = tuple(origin.holdings for origin in origins) == download.plan.holdings
                    if is_same and release.key.epoch == manifest.key.epoch:
                        await gather(
                            join(origins[section.origin], section)
                            for section in download.plan.sections
                            if origins[section.origin].card.id not in download.origins
                        )
            await asyncio.sleep(pause_s)

    def close(self) -> None:
        self._forget_download()
        self._plan = None


class _MisfitError(ProtocolError):
    def __init__(self, cause: Error) -> None:
        super().__init__(str(cause))
        self.cause = cause
