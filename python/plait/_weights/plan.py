"""Resharding: which bytes of which origins make a subscriber's snapshot.

The snapshot has a section for each origin, so a block comes from one origin in one READ. It depends
only on what is wanted and what is held, so subscribers of one layout can serve each other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from math import prod
from operator import add, itemgetter, mul, sub
from typing import NamedTuple

from .. import _dtypes
from .._errors import InvalidError, LimitError, NotFoundError
from . import records
from .documents import Document, Form, Holdings, hash_of
from .shards import Shape
from .sources import form_of
from .spans import ALIGNMENT, SLAB_BYTES, Pattern, Spans, round_up, row_major_strides, slabs_in
from .tensors import Parts, Wanted, naming

# A snapshot is taken as it is unless it has more padding than this many devices would leave.
_MOST_PADDING = 64 * SLAB_BYTES
# Origins whose boxes overlap in odd ways could otherwise cost time without limit.
_MOST_REMAINDERS = 256

Box = tuple[Shape, Shape]  # start and extent


class Wants(NamedTuple):
    """In order of name."""

    names: list[str]
    boxes: list[Wanted]

    @classmethod
    def of(cls, parts: Parts) -> Wants:
        return cls(parts.names, [kind.wanted for kind in parts.kinds])

    def layout(self) -> str:
        return hash_of(records.encode((self.names, *records.numbered(self.boxes))))


def plan_name(holdings: Sequence[str]) -> str:
    return hash_of(" ".join(holdings).encode(errors="replace"))


def _intersect(a: Box, b: Box) -> Box | None:
    start = tuple(map(max, a[0], b[0]))
    extent = tuple(map(sub, map(min, map(add, *a), map(add, *b)), start))
    return (start, extent) if all(size > 0 for size in extent) else None


def _without(box: Box, inner: Box) -> Iterator[Box]:
    start, extent = list(box[0]), list(box[1])
    for dim, (inner_start, inner_size) in enumerate(zip(*inner, strict=True)):
        inner_end, end = inner_start + inner_size, start[dim] + extent[dim]
        for low, high in ((start[dim], inner_start), (inner_end, end)):
            if low < high:
                start[dim], extent[dim] = low, high - low
                yield tuple(start), tuple(extent)
        start[dim], extent[dim] = inner_start, inner_size


class Overlap:
    """What one held box gives to one wanted box. Tensors of equal forms share it."""

    __slots__ = ("form", "held", "identity", "is_all", "nbytes", "pattern", "shift", "within")

    def __init__(self, held: int, held_form: Form, wanted: Form, box: Box) -> None:
        itemsize = _dtypes.ITEMSIZES[wanted.dtype]
        strides = row_major_strides(held_form.extent, itemsize)
        self.held = held  # a position among the tensor's held boxes
        self.form = Form(wanted.dtype, wanted.shape, *box)
        self.nbytes = prod(box[1]) * itemsize
        self.is_all = box[1] == held_form.extent
        self.shift = sum(map(mul, map(sub, box[0], held_form.start), strides))
        self.pattern = Pattern(box[1], strides, itemsize)
        self.within = tuple(map(sub, box[0], wanted.start))
        self.identity = f"{self.shift} {self.nbytes} {box[1]} {strides}"  # within a held box


def _overlaps(wanted: Wanted, held: Sequence[Form]) -> list[Overlap]:
    """The first origin that holds an element gives it."""
    dtype, shape = held[0][:2]
    if any(form[:2] != (dtype, shape) for form in held):
        raise InvalidError("the ranks that publish it disagree on its shape or element type")
    if dtype != wanted.dtype:
        raise InvalidError(f"it is published as {dtype}, not {wanted.dtype}")
    form = form_of(dtype, wanted.extent, wanted.place, shape)
    found = []
    missing: list[Box] = [(form.start, form.extent)] if form.nbytes() else []
    for position, held_form in enumerate(held):
        rest: list[Box] = []
        for box in missing:
            if common := _intersect(box, (held_form.start, held_form.extent)):
                found.append(Overlap(position, held_form, form, common))
                rest.extend(_without(box, common))
            else:
                rest.append(box)
        missing = rest
        if len(missing) > _MOST_REMAINDERS:
            raise LimitError("its shards are in too irregular an order")
    if missing:
        raise NotFoundError(f"no rank has the part of it that starts at {missing[0][0]}")
    return found


Piece = tuple[int, int, Overlap]  # an offset in a snapshot, and the wanted tensor's position


class Section(NamedTuple):
    origin: int
    first: int  # slab
    nbytes: int
    spans: Spans | None  # in the origin's snapshot, unless that is taken as it is
    cut: Document | None  # the same, for the origin

    @property
    def slabs(self) -> int:
        return slabs_in(self.nbytes)


class Plan:
    def __init__(self, wants: Wants, origins: Sequence[Holdings]) -> None:
        self.origins = origins
        self.holdings = tuple(holdings.document.name for holdings in origins)
        self.name = plan_name(self.holdings)
        self.sections: list[Section] = []
        self.pieces: list[Piece] = []  # in order of offset
        self._empty_names: list[str] = []
        self._empty_forms: list[Form] = []
        self.slabs = 0
        self.wants = wants
        for origin, pieces in enumerate(self._find_pieces()):
            if pieces:
                self._add_section(origin, pieces)
        self.nbytes = sum(section.nbytes for section in self.sections)

    def _find_pieces(self) -> list[list[Piece]]:
        """By origin, and with the offset of the held box."""
        holders: dict[str, tuple[int, ...] | list[int]] = {}  # origin, form and offset, in turn
        for origin, holdings in enumerate(self.origins):
            boxes = zip(repeat(origin), holdings.form_numbers, holdings.offsets)
            for name, box in zip(holdings.names, boxes, strict=True):
                if (known := holders.setdefault(name, box)) is not box:
                    holders[name] = known = known if isinstance(known, list) else list(known)
                    known += box
        found: list[list[Piece]] = [[] for _ in self.origins]
        alike: dict[object, list[Overlap]] = {}
        for part, (name, wanted) in enumerate(zip(*self.wants, strict=True)):
            if not (held := holders.get(name)):
                raise NotFoundError(f"tensor {name!r} is not published{_hint(name, holders)}")
            overlaps = alike.get(kind := (wanted, *held[0::3], *held[1::3]))
            if not overlaps:
                overlaps = alike[kind] = self._overlaps_of(name, wanted, held)
            for overlap in overlaps:
                at = 3 * overlap.held
                found[held[at]].append((held[at + 2], part, overlap))
        return found

    def _overlaps_of(self, name: str, wanted: Wanted, held: Sequence[int]) -> list[Overlap]:
        pairs = zip(held[0::3], held[1::3], strict=True)
        forms = [self.origins[origin].forms[number] for origin, number in pairs]
        with naming(name):
            overlaps = _overlaps(wanted, forms)
        if not overlaps:
            self._empty_names.append(name)
            self._empty_forms.append(form_of(*wanted, forms[0].shape))
        return overlaps

    def _add_section(self, origin: int, pieces: list[Piece]) -> None:
        holdings, start = self.origins[origin], self.slabs * SLAB_BYTES
        pieces.sort(key=lambda piece: (piece[0], piece[2].identity))
        if _takes_all(pieces, holdings):
            section = Section(origin, self.slabs, holdings.nbytes, None, None)
            self.pieces += [(start + offset, part, overlap) for offset, part, overlap in pieces]
        else:
            spans, offset, end, previous = Spans(), 0, 0, None
            for held_offset, part, overlap in pieces:
                if (held_offset, overlap.identity) != previous:  # or else it is tied to that one
                    previous, offset = (held_offset, overlap.identity), round_up(end, ALIGNMENT)
                    end = spans.add(held_offset + overlap.shift, offset, overlap.pattern)
                self.pieces.append((start + offset, part, overlap))
            section = Section(origin, self.slabs, end, spans, Document(spans.table.tobytes()))
        self.sections.append(section)
        self.slabs += section.slabs

    @cached_property
    def own_holdings(self) -> Document:
        """For a subscriber of another layout that finds no publisher."""
        names = [self.wants.names[part] for _, part, _ in self.pieces] + self._empty_names
        forms = [overlap.form for _, _, overlap in self.pieces] + self._empty_forms
        offsets = [offset for offset, _, _ in self.pieces] + [0] * len(self._empty_forms)
        return Holdings.describe(self.slabs * SLAB_BYTES, names, forms, offsets)


def _takes_all(pieces: list[Piece], holdings: Holdings) -> bool:
    """Then the origin's own digests and deltas serve, and it need compute none."""
    start = end = used = 0
    for offset, _, overlap in pieces:
        if offset >= end:
            start, end = offset, offset + overlap.nbytes
            used += overlap.nbytes + ALIGNMENT
        if not overlap.is_all or offset != start or offset + overlap.nbytes != end:
            return False
    is_dense = holdings.nbytes <= used + _MOST_PADDING
    return is_dense and set(map(itemgetter(0), pieces)) == holdings.occupied


def _hint(wanted: str, names: Iterable[str]) -> str:
    """Wrappers add prefixes to names, which is the usual cause."""
    for name in names:
        if name.endswith(f".{wanted}") or wanted.endswith(f".{name}"):
            return f", but {name!r} is"
    return ""
