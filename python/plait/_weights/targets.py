"""Where a subscriber's snapshot goes in its tensors, and the writing of it there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from operator import mul

from .._errors import InvalidError
from .boxes import Overlap
from .plan import Piece, Plan
from .slabs import Delta, Memory, Slabs, Snapshot, differing
from .spans import Pattern, Range, Spans
from .tensors import Kind, Parts


def _placing(overlap: Overlap, kind: Kind) -> tuple[int, Pattern]:
    """How far into the tensor the overlap begins, and how it lies from there."""
    shift = sum(map(mul, overlap.within, kind.strides))
    return shift, Pattern(overlap.form.extent, kind.strides, kind.itemsize)


def _check_apart(parts: Parts) -> None:
    """Each is compared with the next in memory. Those that begin together may be tied."""
    starts = sorted(
        (kind.device, address + kind.footprint.shift, part)
        for part, (address, kind) in enumerate(zip(parts.addresses, parts.kinds, strict=True))
        if kind.nbytes
    )
    for (device, start, a), (next_device, next_start, b) in pairwise(starts):
        first, offset = parts.kinds[a].footprint, next_start - start
        if device != next_device or not 0 < offset < first.size:
            continue
        if first.meets(parts.kinds[b].footprint, offset):
            raise InvalidError(f"tensors {parts.names[a]!r} and {parts.names[b]!r} overlap")


class Targets:
    def __init__(self, plan: Plan, parts: Parts) -> None:
        self.plan, self.parts = plan, parts
        self.twins: list[tuple[Piece, Piece]] = []  # one memory here, but they came as two
        self._placing = placing = cache(_placing)
        # What is tied there and not here goes to several places, each by a table of its own.
        layers: dict[tuple[int, int], Spans] = defaultdict(Spans)
        taken: dict[int, dict[int, Piece]] = defaultdict(dict)  # by device and address
        previous, layer = -1, 0
        for piece in plan.pieces:
            offset, part, overlap = piece
            kind = parts.kinds[part]
            shift, pattern = placing(overlap, kind)
            address = parts.addresses[part] + shift
            if (other := taken[kind.device].setdefault(address, piece)) is not piece:
                self._tie(other, piece)
                continue
            layer = layer + 1 if offset == previous else 0
            previous = offset
            layers[kind.device, layer].add(address, offset, pattern)
        _check_apart(parts)
        self.memories = [
            Memory(device, spans, spans.ranges()) for (device, _), spans in layers.items()
        ]

    def _pattern(self, piece: Piece) -> Pattern:
        return self._placing(piece[2], self.parts.kinds[piece[1]])[1]

    def _names(self, a: Piece, b: Piece) -> str:
        return f"{self.parts.names[a[1]]!r} and {self.parts.names[b[1]]!r}"

    def _tie(self, a: Piece, b: Piece) -> None:
        if self._pattern(a) != self._pattern(b):
            raise InvalidError(f"tensors {self._names(a, b)} overlap")
        if a[0] != b[0]:
            self.twins.append((a, b))

    def check_twins(self, slabs: Slabs, snapshot: Snapshot) -> None:
        for twins in self.twins:
            a, b = (slabs.digest_bytes(snapshot, at, overlap.nbytes) for at, _, overlap in twins)
            if a != b:
                raise InvalidError(
                    f"tensors {self._names(*twins)} share their memory, but were published with "
                    "different values; leave one out"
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
