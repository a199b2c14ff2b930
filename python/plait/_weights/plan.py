"""Resharding: which bytes of which origins make a subscriber's snapshot.

The snapshot has a section for each origin, so a block comes from one origin in one READ. It depends
only on what is wanted and what is held, so subscribers of one layout can serve each other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod
from operator import add, mul, sub
from typing import NamedTuple

from .. import _dtypes
from .._errors import InvalidError, LimitError, NotFoundError
from . import records
from .documents import Document, Form, Holdings, hash_of
from .sources import form_of
from .spans import ALIGNMENT, SLAB_BYTES, Pattern, Spans, round_up, row_major_strides, slabs_in
from .tensors import Part, Place, Shape

# A snapshot is taken as it is unless it has more padding than this many devices would leave.
_MOST_PADDING = 64 * SLAB_BYTES
# Origins whose boxes overlap in odd ways could otherwise cost time without limit.
_MOST_REMAINDERS = 256

Box = tuple[Shape, Shape]  # start and extent


class Wanted(NamedTuple):
    name: str
    dtype: str
    extent: Shape
    place: Place


def wants_of(parts: list[Part]) -> list[Wanted]:
    return [Wanted(name, view.dtype, view.shape, place) for name, view, place in parts]


def layout_of(wants: list[Wanted]) -> str:
    return hash_of(records.encode(tuple(wants)))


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
        self.identity = (self.shift, self.nbytes, box[1], tuple(strides))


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


class Piece(NamedTuple):
    offset: int  # in the subscriber's snapshot
    part: int
    overlap: Overlap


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
    def __init__(self, wants: list[Wanted], origins: Sequence[Holdings]) -> None:
        self.origins = origins
        self.holdings = tuple(holdings.document.name for holdings in origins)
        self.name = plan_name(self.holdings)
        self.sections: list[Section] = []
        self.pieces: list[Piece] = []  # in order of offset
        self._empty: list[tuple[str, Form, int]] = []
        self.slabs = 0
        self.wants = wants
        for origin, pieces in enumerate(self._find_pieces()):
            if pieces:
                self._add_section(origin, pieces)
        self.nbytes = sum(section.nbytes for section in self.sections)

    def _find_pieces(self) -> list[list[Piece]]:
        """By origin, and with the offset of the held box."""
        holders: dict[str, list[tuple[int, int, int]]] = {}
        for origin, holdings in enumerate(self.origins):
            for name, boxes in holdings.boxes.items():
                holders.setdefault(name, []).extend([(origin, *box) for box in boxes])
        found: list[list[Piece]] = [[] for _ in self.origins]
        known: dict[object, list[Overlap]] = {}
        for part, wanted in enumerate(self.wants):
            if not (held := holders.get(wanted.name)):
                raise NotFoundError(
                    f"tensor {wanted.name!r} is not published{_hint(wanted, holders)}"
                )
            kind = (wanted[1:], *[box[:2] for box in held])
            if kind not in known:
                forms = [self.origins[origin].forms[number] for origin, number, _ in held]
                try:
                    known[kind] = _overlaps(wanted, forms)
                except (InvalidError, LimitError, NotFoundError) as failure:
                    raise type(failure)(f"tensor {wanted.name!r}: {failure}") from None
            if not known[kind]:
                dtype, shape, *_ = self.origins[held[0][0]].forms[held[0][1]]
                form = form_of(dtype, wanted.extent, wanted.place, shape)
                self._empty.append((wanted.name, form, 0))
            for overlap in known[kind]:
                origin, _, offset = held[overlap.held]
                found[origin].append(Piece(offset, part, overlap))
        return found

    def _add_section(self, origin: int, pieces: list[Piece]) -> None:
        holdings, start = self.origins[origin], self.slabs * SLAB_BYTES
        pieces.sort(key=lambda piece: (piece.offset, piece.overlap.identity, piece.part))
        if _takes_all(pieces, holdings):
            section = Section(origin, self.slabs, holdings.nbytes, None, None)
            self.pieces += [
                Piece(start + offset, part, overlap) for offset, part, overlap in pieces
            ]
        else:
            spans, offset, end, previous = Spans(), 0, 0, None
            for held_offset, part, overlap in pieces:
                if (held_offset, overlap.identity) != previous:  # or else it is tied to that one
                    previous, offset = (held_offset, overlap.identity), round_up(end, ALIGNMENT)
                    spans.add(held_offset + overlap.shift, offset, overlap.pattern)
                    end = offset + overlap.nbytes
                self.pieces.append(Piece(start + offset, part, overlap))
            section = Section(origin, self.slabs, end, spans, Document(spans.table.tobytes()))
        self.sections.append(section)
        self.slabs += section.slabs

    @cached_property
    def own_holdings(self) -> Document:
        """For a subscriber of another layout that finds no publisher."""
        wants = self.wants
        boxes = [(wants[part].name, overlap.form, offset) for offset, part, overlap in self.pieces]
        return Holdings.describe(self.slabs * SLAB_BYTES, boxes + self._empty)


def _takes_all(pieces: list[Piece], holdings: Holdings) -> bool:
    """Then the origin's own digests and deltas serve, and it need compute none."""
    end = used = 0
    previous = None
    for offset, _, overlap in pieces:
        if not overlap.is_all:
            return False
        if (offset, overlap.nbytes) != previous:
            if offset < end:
                return False
            previous, end = (offset, overlap.nbytes), offset + overlap.nbytes
            used += round_up(overlap.nbytes, ALIGNMENT)
    is_dense = holdings.nbytes <= used + _MOST_PADDING
    return is_dense and {piece.offset for piece in pieces} == holdings.occupied


def _hint(wanted: Wanted, names: dict[str, list[tuple[int, int, int]]]) -> str:
    """Wrappers add prefixes to names, which is the usual cause."""
    for name in names:
        if name.endswith(f".{wanted.name}") or wanted.name.endswith(f".{name}"):
            return f", but {name!r} is"
    return ""
