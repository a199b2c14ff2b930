"""NumPy's basic indexing, on a layout with no memory behind it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from operator import index
from typing import Any, NamedTuple, SupportsIndex

from ._errors import InvalidError, RangeError


class Layout(NamedTuple):
    offset: int
    itemsize: int
    dimensions: tuple[tuple[int, int], ...]  # the count, and the stride in bytes


def _sizes(shape: Any, room: int, itemsize: int) -> list[int]:
    sizes = [index(size) for size in (shape if isinstance(shape, Iterable) else (shape,))]
    if sizes.count(-1) > 1 or min(sizes, default=0) < -1:
        raise InvalidError(f"a shape has no negative size but one -1, unlike {tuple(sizes)}")
    if -1 in sizes:
        sizes[sizes.index(-1)] = max(0, room) // (-math.prod(sizes) * itemsize or 1)
    return sizes


def row_major(
    shape: Iterable[SupportsIndex] | SupportsIndex, itemsize: int, offset: int | None, room: int
) -> Layout:
    """With no offset it must fill the room: a wrong shape or dtype would pick the wrong bytes."""
    start = 0 if offset is None else index(offset)
    sizes = _sizes(shape, room - start, itemsize)
    dimensions, stride = [], itemsize
    for size in reversed(sizes):
        dimensions.append((size, stride))
        stride *= size
    takes = f"{tuple(sizes)} items of {itemsize} bytes take {stride} bytes"
    if offset is None and stride != room:
        raise InvalidError(f"{takes}, and the region has {room}; for a part of it, give `offset`")
    if start < 0 or start + stride > room:
        raise RangeError(f"{takes}, which from offset {start} do not fit in a region of {room}")
    return Layout(start, itemsize, tuple(reversed(dimensions)))


def _position(key: Any, axis: int, count: int) -> int:
    if isinstance(key, bool) or getattr(key, "ndim", 0) > 0 or not hasattr(key, "__index__"):
        raise TypeError(
            f"an index is an integer, a slice, ... or None, not {type(key).__name__}; "
            "for a list of rows, use region.blocks()"
        )
    position = index(key)
    if not -count <= position < count:
        raise RangeError(f"index {position} is outside dimension {axis}, of size {count}")
    return position % count


def _for_every_dimension(key: object, count: int) -> list[Any]:
    keys = list(key) if isinstance(key, tuple) else [key]
    ellipses = [at for at, each in enumerate(keys) if each is ...]
    given = sum(each is not None for each in keys) - len(ellipses)
    if len(ellipses) > 1:
        raise RangeError("an index has at most one ellipsis")
    if given > count:
        raise RangeError(f"{given} indices are too many for {count} dimensions")
    at = ellipses[0] if ellipses else len(keys)
    keys[at : at + 1] = [slice(None)] * (count - given)
    return keys


def select(layout: Layout, key: object) -> Layout:
    offset, kept, axes = layout.offset, [], enumerate(layout.dimensions)
    for each in _for_every_dimension(key, len(layout.dimensions)):
        if each is None:
            kept.append((1, 0))
            continue
        axis, (count, stride) = next(axes)
        if not isinstance(each, slice):
            offset += _position(each, axis, count) * stride
            continue
        if each.step == 0:
            raise InvalidError("a slice's step cannot be 0")
        chosen = range(count)[each]
        if chosen:
            offset += chosen.start * stride
        kept.append((len(chosen), chosen.step * stride if len(chosen) > 1 else stride))
    return Layout(offset, layout.itemsize, tuple(kept))
