"""Lays a publisher's tensors out in its snapshot."""

from __future__ import annotations

from collections.abc import Container

from .. import _dtypes
from .._errors import InvalidError, LimitError
from .documents import Form, Holdings
from .slabs import Memory
from .spans import ALIGNMENT, SLAB_BYTES, Pattern, Spans, round_up, slabs_in
from .tensors import Part, Place, Shape, View, chunk_of


def form_of(dtype: str, extent: Shape, place: Place, shape: Shape | None = None) -> Form:
    """The box that a tensor is. `shape` is the whole's, where another has said it."""
    if shape is None:
        shape = place.shape
    elif place.shape not in (None, shape):
        raise InvalidError(f"it is published with the shape {shape}, not {place.shape}")
    if place.start is not None:
        if shape is None:
            raise InvalidError("a shard that is published with a start needs the whole's shape")
        form = Form(dtype, shape, place.start, extent)
        if not form.is_inside():
            raise InvalidError(f"a shape of {extent} at {place.start} is not inside {shape}")
        return form
    start = [0] * len(extent)
    if place.ranks == 1:
        if shape not in (None, extent):
            raise InvalidError(f"it is published with the shape {shape}, not {extent}")
        return Form(dtype, extent, tuple(start), extent)
    if not -len(extent) <= place.dim < len(extent):
        raise InvalidError(f"its shape {extent} has no dimension {place.dim}")
    dim = place.dim % len(extent)
    if shape is None:
        shape = (*extent[:dim], extent[dim] * place.ranks, *extent[dim + 1 :])
    if len(shape) != len(extent):
        raise InvalidError(f"it is published with the shape {shape}, which {extent} is no part of")
    start[dim], size = chunk_of(shape[dim], place.rank, place.ranks)
    if (expected := (*shape[:dim], size, *shape[dim + 1 :])) != extent:
        raise InvalidError(
            f"part {place.rank} of {place.ranks} along dimension {dim} of {shape} has the shape "
            f"{expected}, not {extent}"
        )
    return Form(dtype, shape, tuple(start), extent)


class Sources:
    """Each device's tensors begin a slab, so that no slab has two devices."""

    def __init__(self, parts: list[Part], casts: bool, uncast: Container[str]) -> None:
        self.parts = parts
        self.memories: list[Memory] = []
        self._casts, self._uncast = casts, uncast
        self._known: dict[object, tuple[Form, int, Pattern | None]] = {}
        self._boxes: list[tuple[str, Form, int]] = []
        self._end = 0
        by_device: dict[int, list[Part]] = {}
        for part in parts:
            by_device.setdefault(part.view.device, []).append(part)
        for device, its_parts in by_device.items():
            spans = self._lay_out(its_parts)
            if spans.table:
                self.memories.append(Memory(device, spans, spans.ranges()))
        self.slabs = slabs_in(self._end)
        self.holdings = Holdings.describe(self._end, self._boxes)

    def _describe(self, view: View, place: Place, casts: bool) -> tuple[Form, int, Pattern | None]:
        form = form_of("bfloat16" if casts else view.dtype, view.shape, place)
        if not form.nbytes():
            return form, 0, None
        pattern = Pattern(view.shape, view.byte_strides(), _dtypes.ITEMSIZES[view.dtype])
        return form, form.nbytes(), pattern

    def _lay_out(self, parts: list[Part]) -> Spans:
        spans, unit = Spans(), SLAB_BYTES
        tied: dict[tuple[View, bool], int] = {}
        for name, view, place in parts:
            casts = self._casts and view.dtype == "float32" and name not in self._uncast
            try:
                kind = (view[2:6], place, casts)
                if kind not in self._known:
                    self._known[kind] = self._describe(view, place, casts)
                form, nbytes, pattern = self._known[kind]
                offset = tied.get((view, casts), 0)
                if pattern and (view, casts) not in tied:
                    offset = tied[view, casts] = round_up(self._end, unit)
                    spans.add(view.address, offset, pattern, casts=casts)
                    self._end, unit = offset + nbytes, ALIGNMENT
            except (InvalidError, LimitError) as failure:
                raise type(failure)(f"tensor {name!r}: {failure}") from None
            self._boxes.append((name, form, offset))
        return spans
