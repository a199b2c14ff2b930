"""Where a subscriber's snapshot goes in its tensors, and the writing of it there."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from operator import mul
from typing import NamedTuple

from .. import _dtypes
from .._errors import InvalidError, LimitError
from .plan import Overlap, Plan
from .slabs import Delta, Memory, Slabs, Snapshot, differing
from .spans import Pattern, Range, Spans
from .tensors import Part


class _Target(NamedTuple):
    offset: int
    nbytes: int
    name: str


class Targets:
    def __init__(self, plan: Plan, parts: list[Part]) -> None:
        self.plan, self.parts = plan, parts
        # Tensors that are one here, but came as two.
        self.twins: list[tuple[_Target, _Target]] = []
        self._patterns: dict[object, tuple[int, Pattern, object]] = {}
        # What is tied there and not here goes to several places, each by a table of its own.
        layers: dict[tuple[int, int], Spans] = {}
        taken: dict[tuple[int, int], tuple[_Target, object, int]] = {}
        previous, layer = -1, 0
        for offset, part, overlap in plan.pieces:
            name, view, _ = parts[part]
            shift, pattern, identity = self._pattern_of(parts[part], overlap)
            where, target = (
                (view.device, view.address + shift),
                _Target(offset, overlap.nbytes, name),
            )
            if where in taken:
                other, its_identity, _ = taken[where]
                if its_identity != identity:
                    raise InvalidError(f"tensors {other.name!r} and {name!r} overlap in memory")
                if other.offset != offset:
                    self.twins.append((other, target))
                continue
            taken[where] = target, identity, pattern.length
            layer = layer + 1 if offset == previous else 0
            previous = offset
            if (view.device, layer) not in layers:
                layers[view.device, layer] = Spans()
            layers[view.device, layer].add(where[1], offset, pattern)
        for a, b in pairwise(sorted(taken)):
            if a[0] == b[0] and a[1] + taken[a][2] > b[1]:
                names = taken[a][0].name, taken[b][0].name
                raise InvalidError(f"tensors {names[0]!r} and {names[1]!r} overlap in memory")
        self.memories = [
            Memory(device, spans, spans.ranges()) for (device, _), spans in layers.items()
        ]

    def _pattern_of(self, part: Part, overlap: Overlap) -> tuple[int, Pattern, object]:
        view = part.view
        kind = (overlap, view.strides, view.stride_unit)
        if kind not in self._patterns:
            strides = view.byte_strides()
            try:
                pattern = Pattern(overlap.form.extent, strides, _dtypes.ITEMSIZES[view.dtype])
            except LimitError as failure:
                raise LimitError(f"tensor {part.name!r}: {failure}") from None
            identity = (pattern.length, pattern.stride, pattern.count, pattern.outer)
            self._patterns[kind] = sum(map(mul, overlap.within, strides)), pattern, identity
        return self._patterns[kind]

    def check_twins(self, slabs: Slabs, snapshot: Snapshot) -> None:
        for twins in self.twins:
            a, b = (slabs.digest_bytes(snapshot, twin.offset, twin.nbytes) for twin in twins)
            if a != b:
                raise InvalidError(
                    f"tensors {twins[0].name!r} and {twins[1].name!r} share their memory, but "
                    "were published with different values; leave one out"
                )

    def patch(self, slabs: Slabs, deltas: Sequence[Delta], digests: bytes) -> list[list[Range]]:
        """Applies the deltas. Returns, for each memory, the slabs that then lack their digests.

        Those are slabs that the application has changed, and ones that a memory has only part of.
        """
        wrong = []
        for memory in self.memories:
            for delta in deltas:
                slabs.apply(memory, delta)
            wrong.append(differing(slabs.digest(memory, self.plan.slabs), digests, memory.ranges))
        return wrong

    def load(self, slabs: Slabs, snapshot: Snapshot, ranges: list[list[Range]] | None) -> None:
        for position, memory in enumerate(self.memories):
            slabs.load(
                memory if ranges is None else memory._replace(ranges=ranges[position]), snapshot
            )
