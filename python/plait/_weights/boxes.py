"""Which of a tensor's published boxes give which parts of a wanted one."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from math import prod
from operator import add, mul, sub

from .. import _dtypes
from .._errors import InvalidError, LimitError, NotFoundError
from .documents import Form
from .shards import Shape
from .sources import form_of
from .spans import Pattern, row_major_strides
from .tensors import Wanted

# Origins whose boxes overlap in odd ways could otherwise cost time without limit.
_MOST_REMAINDERS = 256

Box = tuple[Shape, Shape]  # start and extent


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


class Held:
    """The published boxes of one tensor, in order along the dimension that parts them most."""

    def __init__(self, forms: Sequence[Form]) -> None:
        self.dtype, self.shape = forms[0][:2]
        if any(form[:2] != (self.dtype, self.shape) for form in forms):
            raise InvalidError("the ranks that publish it disagree on its shape or element type")
        first: dict[Box, int] = {}  # of equal boxes, the first origin's serves
        for position, form in enumerate(forms):
            if form.nbytes():
                first.setdefault((form.start, form.extent), position)
        dims = range(len(self.shape))
        self._dim = max(dims, key=lambda dim: len({start[dim] for start, _ in first}), default=0)
        order = sorted(first, key=lambda box: (self._along(box)[0], box))
        self._forms = [(first[box], forms[first[box]]) for box in order]
        self._starts = [self._along(box)[0] for box in order]
        self._longest = max((self._along(box)[1] for box in order), default=0)
        self._known: dict[Wanted, list[Overlap]] = {}

    def _along(self, box: Box) -> tuple[int, int]:
        return (box[0][self._dim], box[1][self._dim]) if self.shape else (0, 1)

    def form_of(self, wanted: Wanted) -> Form:
        if wanted.dtype != self.dtype:
            raise InvalidError(f"it is published as {self.dtype}, not {wanted.dtype}")
        return form_of(*wanted, self.shape)

    def overlaps(self, wanted: Wanted) -> list[Overlap]:
        if wanted not in self._known:
            self._known[wanted] = self._cover(self.form_of(wanted))
        return self._known[wanted]

    def _cover(self, form: Form) -> list[Overlap]:
        found = []
        missing: list[Box] = [(form.start, form.extent)] if form.nbytes() else []
        start, size = self._along((form.start, form.extent))
        near = (
            bisect_right(self._starts, start - self._longest),
            bisect_left(self._starts, start + size),
        )
        for position, held in self._forms[slice(*near)]:
            rest: list[Box] = []
            for box in missing:
                if common := _intersect(box, (held.start, held.extent)):
                    found.append(Overlap(position, held, form, common))
                    rest.extend(_without(box, common))
                else:
                    rest.append(box)
            missing = rest
            if len(missing) > _MOST_REMAINDERS:
                raise LimitError(
                    f"its shards' edges leave more than {_MOST_REMAINDERS} gaps at once"
                )
        if missing:
            raise NotFoundError(f"no rank has the part of it that starts at {missing[0][0]}")
        return found
