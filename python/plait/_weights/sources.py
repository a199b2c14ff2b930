"""Lays a publisher's tensors out in its snapshot."""

from __future__ import annotations

from collections.abc import Container

from .._errors import InvalidError
from .documents import Form, Holdings
from .shards import Place, Shape, chunk_of
from .slabs import Memory
from .spans import ALIGNMENT, SLAB_BYTES, Spans, round_up, slabs_in
from .tensors import Kind, Parts, naming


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

    def __init__(self, parts: Parts, casts: bool, uncast: Container[str]) -> None:
        self.parts = parts
        self.memories: list[Memory] = []
        self._casts, self._uncast = casts, uncast
        self._forms: list[Form] = []
        self._names: list[str] = []
        self._offsets: list[int] = []
        self._end = 0
        for device in dict.fromkeys(kind.device for kind in parts.kinds):
            spans = self._lay_out(device)
            if spans.table:
                self.memories.append(Memory(device, spans, spans.ranges()))
        self.slabs = slabs_in(self._end)
        self.holdings = Holdings.describe(self._end, self._names, self._forms, self._offsets)

    def _lay_out(self, device: int) -> Spans:
        spans, unit = Spans(), SLAB_BYTES
        forms: dict[tuple[Kind, bool], Form] = {}
        tied: dict[tuple[int, str, bool], int] = {}
        for name, address, kind in zip(*self.parts, strict=True):
            if kind.device != device:
                continue
            dtype, extent, place = kind.wanted
            casts = self._casts and dtype == "float32" and name not in self._uncast
            if not (form := forms.get((kind, casts))):
                with naming(name):
                    form = forms[kind, casts] = form_of(
                        "bfloat16" if casts else dtype, extent, place
                    )
            offset = tied.get(memory := (address, kind.view, casts))
            if offset is None and kind.nbytes:
                offset = tied[memory] = round_up(self._end, unit)
                self._end, unit = spans.add(address, offset, kind.pattern, casts), ALIGNMENT
            self._names.append(name)
            self._forms.append(form)
            self._offsets.append(offset or 0)
        return spans
