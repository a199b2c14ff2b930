"""The versions that a member has in host memory: a snapshot, a spare one, and the latest deltas.

A delta is applied to the snapshot in the background, which is *settling*. Before anything that was
exported is written again, its grant is revoked.
"""

from __future__ import annotations

import asyncio
import mmap
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from .._errors import NoMemoryError, NotFoundError, StaleError
from .documents import Document, Manifest
from .messages import Key
from .plan import Plan
from .slabs import Delta, Slabs, Snapshot
from .spans import SLAB_BYTES, Spans
from .tasks import Tasks

if TYPE_CHECKING:
    from .._agent import Agent
    from .._memory import Grant, Region

MOST_STEPS = 8
LEASE_S = 5.0
_SMALL_DELTAS_BYTES = 8 << 20
_MOST_CUTS = 1024
_SETTLING_PAUSE_S = 0.4
_RESERVED_AT_ONCE = 512  # slabs
_ANY_LAYOUT = ""  # of a snapshot that is all zeros


class Served:
    """Memory that those who are given its export may read."""

    def __init__(self, agent: Agent, memory: mmap.mmap | memoryview) -> None:
        self._agent, self._memory = agent, memory
        self._region: Region | None = None
        self._grant: Grant | None = None
        self._export = ""

    def region(self) -> Region:
        if not self._region:
            self._region = self._agent.register(self._memory, access="none")
        return self._region

    def export(self) -> str:
        if not self._export:
            with suppress(StaleError):  # the agent is closed, which the member is about to learn
                self._grant = self._agent.grant([self.region()])
                self._export = self._grant.export().hex()
        return self._export

    def revoke(self) -> None:
        if self._region:
            self._region.close()
        self._region, self._grant, self._export = None, None, ""


class Step:
    """A version, and the delta that leads to it while that is kept."""

    def __init__(self, manifest: Manifest, layout: Document | Plan) -> None:
        self.manifest, self.key, self.layout = manifest, manifest.key, layout
        self.delta: Delta | None = None
        self.served: Served | None = None
        self.cuts: dict[str, asyncio.Task[Step]] = {}

    def keep_delta(self, changes: memoryview, served: Served) -> None:
        self.delta, self.served = Delta(self.manifest.starts, changes), served

    def drop_delta(self) -> None:
        if self.served:
            self.served.revoke()
        self.delta = self.served = None
        for cut in self.cuts.values():
            if cut.done() and not cut.cancelled() and not cut.exception():
                cut.result().drop_delta()


class Copy:
    """A snapshot, and the version that it holds unless it is being written."""

    def __init__(self, agent: Agent, slabs: int, layout: str) -> None:
        self.snapshot, self.layout = Snapshot(slabs), layout
        self.served = Served(agent, self.snapshot.bytes)
        self.step: Step | None = None

    def blank(self) -> Copy:
        self.served.revoke()
        self.step = None
        return self


class CutSpans(NamedTuple):
    document: Document
    slabs: int
    layout: str


class Store:
    def __init__(
        self, agent: Agent, tasks: Tasks, slabs: Slabs, changed: Callable[[], None]
    ) -> None:
        self.steps: deque[Step] = deque()
        self.current: Copy | None = None
        self.spare: Copy | None = None
        self.released: Key | None = None  # kept like one that is leased
        self._agent, self._tasks, self._slabs, self._changed = agent, tasks, slabs, changed
        self._leases: dict[int, tuple[Key, float]] = {}  # by member
        self._lock = asyncio.Lock()  # held while a snapshot is cut or settled
        self._regular_cuts: dict[str, tuple[CutSpans, int]] = {}
        self._count = 0
        self._pause: asyncio.Task[None] | None = None
        self._settling: asyncio.Task[None] | None = None

    @property
    def key(self) -> Key | None:
        return self.steps[-1].key if self.steps else None

    def copies(self) -> list[Copy]:
        return [copy for copy in (self.current, self.spare) if copy and copy.step]

    def whole_steps(self) -> list[Step]:
        """The versions that can be read whole, the latest once it has settled."""
        steps = [copy.step for copy in self.copies() if copy.step]
        return list(dict.fromkeys(steps + list(self.steps)[-1:]))

    def copy_of(self, key: Key) -> Copy | None:
        return next((copy for copy in self.copies() if copy.step and copy.step.key == key), None)

    def lease(self, member: int, key: Key | None) -> None:
        now = time.monotonic()
        self._leases.pop(member, None)
        while self._leases and self._leases[oldest := next(iter(self._leases))][1] < now:
            del self._leases[oldest]
        if key and (key == self.key or self.copy_of(key)):
            self._leases[member] = key, now + LEASE_S

    def _is_wanted(self, copy: Copy | None) -> bool:
        if not copy or not copy.step:
            return False
        key, now = copy.step.key, time.monotonic()
        return key == self.released or any(
            leased == key and end > now for leased, end in self._leases.values()
        )

    async def reserve(self, slabs: int) -> None:
        """Takes the page faults of the first snapshot now, which on some hosts halve its rate."""
        with suppress(NoMemoryError):  # it is reported once the memory is needed
            self.spare = copy = Copy(self._agent, slabs, _ANY_LAYOUT)
            for first in range(0, slabs, _RESERVED_AT_ONCE):
                async with self._lock:
                    if self.spare is not copy or copy.layout != _ANY_LAYOUT:
                        return
                    part = first, min(_RESERVED_AT_ONCE, slabs - first)
                    await self._tasks.offload(self._slabs.zero, copy.snapshot, part)

    def _free(self, copy: Copy | None) -> None:
        if copy:
            self._slabs.unpin(copy.blank().snapshot)

    def _reuse(self, copy: Copy | None, slabs: int, layout: str) -> Copy:
        """Only for the same layout, since what lies between the tensors must be zeros."""
        if copy and copy.layout == layout:
            return copy.blank()
        if copy and copy.layout == _ANY_LAYOUT:
            copy.snapshot.resize(slabs)
            copy.layout = layout
            return copy
        self._free(copy)
        return Copy(self._agent, slabs, layout)

    async def blank(self, slabs: int, layout: str, *, may_overwrite: bool) -> Copy:
        """For a whole version. A slow reader keeps the spare only if the current one may go."""
        await self.settle()
        async with self._lock:
            if may_overwrite and self._is_wanted(self.spare):
                copy, self.current = self.current, None
                self._drop_steps(0)
            else:
                copy, self.spare = self.spare, None
            return self._reuse(copy, slabs, layout)

    def add_whole(self, step: Step, copy: Copy) -> None:
        copy.step = step
        if self.current:
            self._free(self.spare)
            self.spare = self.current
        self.current = copy
        self._drop_steps(0)
        self.steps.append(step)
        self._count += 1

    def add_delta(self, step: Step) -> None:
        """To a settled store."""
        self.steps.append(step)
        self._count += 1
        room = max(step.manifest.slabs * SLAB_BYTES // 2, _SMALL_DELTAS_BYTES)
        kept = 0
        for each in reversed(self.steps):
            room -= len(each.delta.changes) if each.delta else 0
            kept += room >= 0
        self._drop_steps(max(1, min(kept, MOST_STEPS)))

    def _drop_steps(self, kept: int) -> None:
        while len(self.steps) > kept:
            self.steps.popleft().drop_delta()

    def is_settled(self) -> bool:
        return not self.current or self.current.step is self.steps[-1]

    def settle_soon(self) -> None:
        """Not at once, since it would take the CPUs and the memory from the delta's own way."""
        if not self.is_settled() and not self._pause:
            self._pause = self._tasks.spawn(self._settle_after_a_pause())

    async def _settle_after_a_pause(self) -> None:
        await asyncio.sleep(_SETTLING_PAUSE_S)
        self._pause = None
        await self.settle()

    async def settle(self) -> None:
        if self._pause:
            self._pause.cancel()
            self._pause = None
        while not self.is_settled():
            if not self._settling or self._settling.done():
                self._settling = self._tasks.spawn(self._settle())
            await asyncio.shield(self._settling)

    async def _settle(self) -> None:
        step = self.steps[-1]
        # A part's delta can be had only before the snapshot changes.
        self._regular_cuts = {
            name: (spans, asked)
            for name, (spans, asked) in self._regular_cuts.items()
            if self._count - asked <= MOST_STEPS and spans.layout == step.layout.name
        }
        if cuts := [self._start_cut(step, spans) for spans, _ in self._regular_cuts.values()]:
            await asyncio.wait(cuts)
        async with self._lock:
            assert self.current and step.delta
            if self._is_wanted(self.current) and not self._is_wanted(self.spare):
                with suppress(NoMemoryError):  # then its readers must start again
                    await self._copy_aside(self.current)
            elif self.spare and not self._is_wanted(self.spare):
                self.spare.blank()
                if self.spare.snapshot.pinned_by is None:  # pinning again would hold the trainer
                    self.spare = None
            copy = self.current.blank()
            await self._tasks.offload(self._slabs.apply, copy.snapshot.memory, step.delta)
            copy.step = step
        self._changed()

    async def _copy_aside(self, old: Copy) -> None:
        spare, self.spare = self.spare, None
        copy = self._reuse(spare, old.snapshot.slabs, old.layout)
        await self._tasks.offload(self._slabs.load, copy.snapshot.memory, old.snapshot)
        self.current, self.spare = copy, old

    def _start_cut(self, step: Step, spans: CutSpans) -> asyncio.Task[Step]:
        name = spans.document.name
        if name not in step.cuts:
            # Settling needs the regular ones, and must not fail.
            if len(step.cuts) >= _MOST_CUTS and name not in self._regular_cuts:
                raise NotFoundError(f"it has cut that version for {_MOST_CUTS} layouts already")
            step.cuts[name] = self._tasks.spawn(self._cut(step, spans))
        return step.cuts[name]

    async def cut(self, step: Step, spans: CutSpans, *, is_regular: bool) -> Step:
        """A regular one is made for the following versions too, so that it has their deltas."""
        cut = self._start_cut(step, spans)
        if is_regular and len(self._regular_cuts) < _MOST_CUTS // 2:
            self._regular_cuts[spans.document.name] = spans, self._count
        return await asyncio.shield(cut)

    async def _cut(self, step: Step, spans: CutSpans) -> Step:
        async with self._lock:
            copy, delta = self.copy_of(step.key), None
            if not copy and self.steps and step is self.steps[-1]:
                copy, delta = self.current, step.delta
            if not copy:
                raise NotFoundError("it no longer has that version")
            table = Spans(spans.document.data)
            found = await self._tasks.offload(
                self._slabs.cut, copy.snapshot, table, spans.slabs, delta
            )
        base = None if found.changes is None else step.manifest.base
        cut = Step(Manifest.make(step.key, (), found.digests, base, found.counts), spans.document)
        if found.changes is not None:
            cut.keep_delta(found.changes, Served(self._agent, found.changes))
        return cut

    def close(self) -> None:
        self._drop_steps(0)
        self._regular_cuts.clear()
        copies, self.current, self.spare = (self.current, self.spare), None, None
        for copy in copies:
            self._free(copy)
