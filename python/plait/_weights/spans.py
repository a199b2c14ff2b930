"""Tables of `plait_span`, which lay memory out in a snapshot."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from .._errors import LimitError

SLAB_BYTES = 128 << 10
DIGEST_BYTES = 16
CHANGE_BYTES = 4
MAX_SPANS = 1 << 22
ALIGNMENT = 16  # of each tensor in a snapshot, for the kernels' widest loads

_FIELDS = 6  # address, offset, length, stride, count, flags
SPAN_BYTES = 8 * _FIELDS

Range = tuple[int, int]  # of slabs: the first, and how many


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def slabs_in(size: int) -> int:
    return -(-size // SLAB_BYTES)


def row_major_strides(extent: Sequence[int], itemsize: int) -> list[int]:
    strides = [itemsize] * len(extent)
    for dim in range(len(extent) - 1, 0, -1):
        strides[dim - 1] = strides[dim] * extent[dim]
    return strides


@dataclass(init=False, slots=True)
class Pattern:
    """How a box that is not empty lies in memory: runs of equal pieces, from its first element."""

    length: int
    stride: int
    count: int
    outer: list[int]  # where each run begins

    def __init__(self, extent: Sequence[int], strides: Sequence[int], itemsize: int) -> None:
        dims = [(size, stride) for size, stride in zip(extent, strides, strict=True) if size != 1]
        self.length, self.count, self.stride = itemsize, 1, 0
        while dims and dims[-1][1] == self.length:
            self.length *= dims.pop()[0]
        if dims:
            self.count, self.stride = dims.pop()
        while dims and dims[-1][1] == self.count * self.stride:
            self.count *= dims.pop()[0]
        if prod(size for size, _ in dims) > MAX_SPANS:
            raise LimitError(f"a tensor of the shape {tuple(extent)} lies in over {MAX_SPANS} runs")
        self.outer = list(map(sum, product(*([i * step for i in range(n)] for n, step in dims))))


class Spans:
    """In the order of their offsets."""

    def __init__(self, data: bytes = b"") -> None:
        self.table = array("q", data)

    @classmethod
    def of_one(cls, address: int, size: int) -> Spans:
        spans = cls()
        spans.table.extend((address, 0, size, 0, 1, 0))
        return spans

    def add(self, address: int, offset: int, pattern: Pattern, casts: bool = False) -> int:
        """Returns the offset at which it ends."""
        length = pattern.length // 2 if casts else pattern.length
        for start in pattern.outer:
            self.table.extend(
                (address + start, offset, length, pattern.stride, pattern.count, casts)
            )
            offset += length * pattern.count
        if len(self.table) > MAX_SPANS * _FIELDS:
            raise LimitError(f"the tensors lie in more than {MAX_SPANS} strided runs")
        return offset

    def ranges(self) -> list[Range]:
        """The slabs that they touch."""
        found: list[Range] = []
        first = end = 0
        table = self.table
        fields = zip(table[1::_FIELDS], table[2::_FIELDS], table[4::_FIELDS], strict=True)
        for offset, length, count in fields:
            if offset // SLAB_BYTES > end:
                found.append((first, end - first))
                first = offset // SLAB_BYTES
            end = slabs_in(offset + length * count)
        return [each for each in (*found, (first, end - first)) if each[1]]

    def runs(self, start: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
        """(offset, address, length, stride, count) of what lies between two offsets."""
        table, rows = self.table, range(0, len(self.table), _FIELDS)
        first = bisect_right(rows, start, key=lambda row: table[row + 1])
        for row in rows[max(first - 1, 0) :]:
            address, offset, length, stride, count, _ = table[row : row + _FIELDS]
            if offset >= end:
                return
            at, stop = max(start, offset), min(end, offset + length * count)
            while at < stop:
                piece, within = divmod(at - offset, length)
                size, pieces = length, (stop - at) // length
                if within or not pieces:
                    size, pieces = min(length - within, stop - at), 1
                yield at, address + piece * stride + within, size, stride, pieces
                at += size * pieces
