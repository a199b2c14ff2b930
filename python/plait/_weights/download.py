"""Reads one snapshot or delta block by block, checks each, and serves it from then on."""

from __future__ import annotations

import asyncio
import time
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from .._errors import AccessError, Error, ProtocolError, RangeError, StaleError
from .._memory import Pieces, Region, ranges
from .._transfer import Transfer
from .documents import Manifest
from .hub import log
from .messages import Card, Key, Offer, Want, from_hex
from .plan import Plan, Section
from .slabs import Snapshot, allocate
from .spans import CHANGE_BYTES, DIGEST_BYTES, SLAB_BYTES, Range
from .store import LEASE_S, Copy, Served, Step
from .swarm import Swarm, block_bytes

if TYPE_CHECKING:
    from .member import Member


class WrongDeltaError(ProtocolError):
    """The base and the delta do not make the version, so it must come whole."""


class Block(NamedTuple):
    section: Section
    slabs: Range
    start: int  # in the snapshot or the delta
    end: int


def _snapshot_blocks(plan: Plan) -> Iterator[Block]:
    size = block_bytes(plan.nbytes) // SLAB_BYTES
    for section in plan.sections:
        end = section.first * SLAB_BYTES + section.nbytes
        for first in range(section.first, section.first + section.slabs, size):
            count = min(size, section.first + section.slabs - first)
            start = first * SLAB_BYTES
            yield Block(section, (first, count), start, min(start + count * SLAB_BYTES, end))


def _delta_blocks(plan: Plan, manifest: Manifest) -> Iterator[Block]:
    starts, size = manifest.starts, block_bytes(manifest.delta_bytes) // CHANGE_BYTES
    for section in plan.sections:
        first, end = section.first, section.first + section.slabs
        while starts[first] < starts[end]:
            last = bisect_left(starts, starts[first] + size, first, end)
            start, stop = starts[first] * CHANGE_BYTES, starts[last] * CHANGE_BYTES
            yield Block(section, (first, last - first), start, stop)
            first = last


def _table(region: Region, rows: array[int]) -> Pieces:
    return ranges([region], memoryview(rows).cast("B").cast("q", (len(rows) // 5, 5)))


class _Remote:
    def __init__(self, card: Card, export: str, region: Region) -> None:
        self.card, self.export, self.region = card, export, region
        self.reads: dict[int, Transfer] = {}
        self.placed = 0  # by the reads that still run


class Download:
    """Into `copy`, or with none, of the delta that follows the store's current snapshot."""

    def __init__(self, member: Member, plan: Plan, manifest: Manifest, copy: Copy | None) -> None:
        self.step, self.plan, self.copy = Step(manifest, plan), plan, copy
        self.origins: dict[int, tuple[Card, str]] = {}
        self.received_bytes = self.wire_bytes = 0
        self.on_block: Callable[[Snapshot, Range], None] | None = None
        self._member, self._manifest = member, manifest
        if copy:
            self.blocks, self._served = list(_snapshot_blocks(plan)), copy.served
            self._snapshot, self._digests = copy.snapshot, bytearray(len(manifest.digests))
        else:
            base = member.store.current
            assert base and base.step
            changes = memoryview(allocate(manifest.delta_bytes))[: manifest.delta_bytes]
            self.blocks = list(_delta_blocks(plan, manifest))
            self._served = Served(member.hub.agent, changes)
            self.step.keep_delta(changes, self._served)
            self._snapshot, self._base_digests = base.snapshot, base.step.manifest.digests
            self._digests = bytearray(self._base_digests)
        self._blocks_of: dict[int, int] = {}  # by origin
        for number, block in enumerate(self.blocks):
            origin = block.section.origin
            self._blocks_of[origin] = self._blocks_of.get(origin, 0) | 1 << number
        self.total_bytes = sum(block.end - block.start for block in self.blocks)
        export = self._served.export()
        self._offer = Offer(
            manifest.key,
            manifest.base,
            plan.name,
            member.share(manifest.document),
            "" if copy else export,
            export if copy else "",
            1 + member.chance.getrandbits(32),
        )
        self.swarm = Swarm(member.overlay, self._offer, not copy, len(self.blocks), member.chance)
        self.schedule = self.swarm.schedule
        self._remotes: dict[int, _Remote] = {}
        self._checks: set[asyncio.Task[None]] = set()
        self._failure: Error | None = None
        self._is_running = self._will_read = False
        self._wake = asyncio.Event()

    def is_for(self, plan: Plan, manifest: Manifest, is_delta: bool) -> bool:
        own = self._manifest
        is_same = plan is self.plan and (own.key, own.digests) == (manifest.key, manifest.digests)
        return is_same and is_delta == (self.copy is None) and not self._failure

    def offer(self) -> Offer:
        return self._offer._replace(serial=0) if self.schedule.is_complete() else self._offer

    def add_origin(self, section: Section, card: Card, export: str) -> None:
        if export in self.swarm.refused:
            return
        self.origins[card.id] = card, export
        self.schedule.offer_origin(card.id, self._blocks_of.get(section.origin, 0))
        self._read_soon()

    def heard(self, member: int | None = None) -> None:
        if member is None:
            self.swarm.update_all()
        else:
            self.swarm.update(member)
        self._read_soon()

    def _read_soon(self) -> None:
        if not self._will_read:
            self._will_read = True
            self._member.hub.loop.call_soon(self._read_more)

    def _source(self, member: int) -> tuple[Card, str] | None:
        if member in self.origins:
            return self.origins[member]
        neighbour, export = (
            self._member.overlay.neighbours.get(member),
            self.swarm.exports.get(member),
        )
        return (neighbour.card, export) if neighbour and export else None

    def _remote(self, member: int) -> _Remote:
        if not (source := self._source(member)):
            raise StaleError("it is no neighbour any more")
        card, export = source
        peer, remote = self._member.hub.peer(card.address, card.name), self._remotes.get(member)
        if not remote or remote.export != export or remote.region._owner is not peer:
            regions = peer.import_regions(from_hex(export))
            if len(regions) != 1:
                raise ProtocolError("its export is not of one region")
            remote = self._remotes.setdefault(member, _Remote(card, export, regions[0]))
            remote.export, remote.region = export, regions[0]
        return remote

    def _pieces(self, block: Block, remote: Region, is_origin: bool) -> tuple[Pieces, Pieces]:
        local, section, shift = self._served.region(), block.section, 0
        if is_origin and self.copy:
            shift = section.first * SLAB_BYTES
        elif is_origin:
            shift = self._manifest.starts[section.first] * CHANGE_BYTES
        if not (is_origin and self.copy and section.spans):
            return local[block.start : block.end], remote[block.start - shift : block.end - shift]
        ours, theirs = array("q"), array("q")
        for at, address, length, stride, count in section.spans.runs(
            block.start - shift, block.end - shift
        ):
            ours.extend((shift + at, length * count, 0, 0, 1))
            theirs.extend((address, length, 0, stride, count))
        return _table(local, ours), _table(remote, theirs)

    def _read_more(self) -> None:
        self._will_read = False
        if not self._is_running:
            return
        for member, number in list(self.schedule.next_reads(time.monotonic())):
            _, export = self._source(member) or (None, "")
            try:
                remote = self._remote(member)
                pieces = self._pieces(self.blocks[number], remote.region, member in self.origins)
                remote.reads[number] = self._member.hub.agent.read(*pieces)
                remote.reads[number].add_done_callback(partial(self._ended, remote, export, number))
            except Error as failure:
                self._failed(member, export, number, failure)

    def _failed(self, member: int, export: str, number: int, failure: Error) -> None:
        self.schedule.ended(member, number, False, time.monotonic())
        if isinstance(failure, StaleError | AccessError | RangeError | ProtocolError):
            self._refuse(member, export)
        self._read_soon()

    def _refuse(self, member: int, export: str) -> None:
        self.swarm.refused.add(export)
        if member in self.origins and self.origins[member][1] == export:
            del self.origins[member]
            self.schedule.withdraw(member)
        elif member not in self.origins:
            self.swarm.update(member)

    def _ended(self, remote: _Remote, export: str, number: int, transfer: Transfer) -> None:
        member = remote.card.id
        del remote.reads[number]
        remote.placed = sum(read.info().placed_bytes for read in remote.reads.values())
        self.wire_bytes += transfer.info().wire_bytes
        if failure := transfer.exception():
            self._failed(member, export, number, failure)
        else:
            self._measure_round_trip(remote)
            self.schedule.ended(member, number, True, time.monotonic())
            self._member.progressed()
            check = self._member.tasks.spawn(self._check(remote, export, number))
            self._checks.add(check)
            check.add_done_callback(self._checks.discard)
            self._read_soon()
        if not self._is_running:
            self._wake.set()

    def _measure_round_trip(self, remote: _Remote) -> None:
        source = self.schedule.sources[remote.card.id]
        if not source.block_s:
            with suppress(Error):
                pairs = self._member.hub.peer(remote.card.address, remote.card.name).pairs()
                source.round_trip_s = max((pair.round_trip or 0 for pair in pairs), default=0)

    async def _check(self, remote: _Remote, export: str, number: int) -> None:
        block, is_right = self.blocks[number], False
        try:
            is_right = await self._member.tasks.offload(self._verify, block)
        except Error as failure:
            self._failure = failure
        self.schedule.checked(number, is_right)
        if is_right:
            self.received_bytes += block.end - block.start
        elif not self._failure:
            log.warning("weights: bytes from %s do not have their digests", remote.card)
            self._refuse(remote.card.id, export)
            if not self.copy:
                self._failure = WrongDeltaError("a delta does not lead to its digests")
        self._read_soon()
        if self._failure or self.schedule.is_complete():
            self._wake.set()

    def _verify(self, block: Block) -> bool:
        first, count = block.slabs
        part, slabs = (
            slice(first * DIGEST_BYTES, (first + count) * DIGEST_BYTES),
            self._member.slabs,
        )
        if self.step.delta:
            self._digests[part] = self._base_digests[part]
            try:
                slabs.predict_into(self._digests, self._snapshot, block.slabs, self.step.delta)
            except ProtocolError:
                return False
            return self._digests[part] == self._manifest.digests[part]
        slabs.digest_into(self._digests, self._snapshot, block.slabs)
        if self._digests[part] != self._manifest.digests[part]:
            # An origin's READ does not write between the tensors.
            self._snapshot.bytes[block.start : block.end] = bytes(block.end - block.start)
            return False
        if self.on_block:
            self.on_block(self._snapshot, block.slabs)
        return True

    def _watch_reads(self, now: float) -> None:
        for member, remote in self._remotes.items():
            if not remote.reads:
                continue
            placed = sum(read.info().placed_bytes for read in remote.reads.values())
            if placed > remote.placed:
                self.schedule.moved(member, now)
                self._member.progressed()
            remote.placed = placed
        for member in self.schedule.stalled(now):
            for read in self._remotes[member].reads.values():
                read.cancel()

    def _lease(self, members: Iterable[int], key: Key | None) -> None:
        """It also keeps the links open."""
        for member in members:
            if source := self._source(member):
                self._member.send(source[0], Want(key))

    async def run(self) -> None:
        """If it is cancelled, it can be run again."""
        self._is_running, renewed_at, leased = True, time.monotonic(), set[int]()
        key = self.step.key if self.copy else None
        try:
            self.heard()
            while not self.schedule.is_complete() and not self._failure:
                now = time.monotonic()
                if now - renewed_at > LEASE_S / 4:
                    renewed_at = now
                    self._lease(self.origins.keys() | self.swarm.exports.keys(), key)
                elif key:  # an origin grants one when it is asked for its cut
                    self._lease(self.swarm.exports.keys() - leased, key)
                leased = set(self.swarm.exports)
                self._watch_reads(now)
                self._read_soon()
                self.swarm.announce(now)
                await self._pause()
        finally:
            await self._stop_reading()
            if key:
                self._lease(self.origins.keys() | self.swarm.exports.keys(), None)
        if not self._failure and self._digests != self._manifest.digests:
            self._failure = WrongDeltaError("a delta leaves out a change")
        if self._failure:
            raise self._failure

    async def _pause(self) -> None:
        self._wake.clear()
        timer = self._member.hub.loop.call_later(self.swarm.pause_s(), self._wake.set)
        try:
            await self._wake.wait()
        finally:
            timer.cancel()

    async def _stop_reading(self) -> None:
        """The memory may be used again only once nothing is writing or checking it."""
        self._is_running = False
        for remote in self._remotes.values():
            for read in remote.reads.values():
                read.cancel()
        while self._checks or any(remote.reads for remote in self._remotes.values()):
            with suppress(asyncio.CancelledError):
                await (asyncio.wait(self._checks) if self._checks else self._pause())
        self._remotes.clear()

    def discard(self) -> None:
        self._served.revoke()
