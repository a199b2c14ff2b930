"""Resharding: which bytes of which origins make a subscriber's snapshot.

The snapshot has a section for each origin, so a block comes from one origin in one READ. It depends
only on what is wanted and what is held, so subscribers of one layout can serve each other.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby, repeat
from operator import itemgetter
from typing import NamedTuple

from .._errors import Error, NotFoundError
from . import records
from .boxes import Held, Overlap
from .documents import Document, Form, Holdings, hash_of
from .spans import ALIGNMENT, SLAB_BYTES, Spans, round_up, slabs_in
from .tensors import Parts, Wanted, naming

# A snapshot is taken as it is unless it has more padding than this many devices would leave.
_MOST_PADDING = 64 * SLAB_BYTES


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
            listing = zip(repeat(origin), holdings.form_numbers, holdings.offsets)
            for name, box in zip(holdings.names, listing, strict=True):
                if (known := holders.setdefault(name, box)) is not box:
                    holders[name] = known = known if isinstance(known, list) else list(known)
                    known += box
        found: list[list[Piece]] = [[] for _ in self.origins]
        alike: dict[object, Held] = {}
        (names, boxes), name = self.wants, ""
        try:
            for name, parts in groupby(range(len(names)), names.__getitem__):
                if not (listed := holders.get(name)):
                    raise NotFoundError(f"it is not published{_hint(name, holders)}")
                origins, numbers = listed[0::3], listed[1::3]
                if not (held := alike.get(kind := (*origins, *numbers))):
                    pairs = zip(origins, numbers, strict=True)
                    held = alike[kind] = Held(
                        [self.origins[at].forms[number] for at, number in pairs]
                    )
                for part in parts:
                    if not (overlaps := held.overlaps(boxes[part])):
                        self._empty_names.append(name)
                        self._empty_forms.append(held.form_of(boxes[part]))
                    for overlap in overlaps:
                        offset = listed[3 * overlap.held + 2]
                        found[origins[overlap.held]].append((offset, part, overlap))
        except Error:
            with naming(name):
                raise
        return found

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
