"""The memory that a strided tensor covers, in whatever order, and whether two share any."""

from __future__ import annotations

from collections.abc import Sequence


class Footprint:
    """Of a tensor that is not empty: `size` bytes from `shift` past its address, with gaps."""

    def __init__(self, extent: Sequence[int], strides: Sequence[int], itemsize: int) -> None:
        steps = [step for step in zip(strides, extent, strict=True) if step[1] > 1]
        self.shift = sum((count - 1) * stride for stride, count in steps if stride < 0)
        self.size = self._solid = itemsize  # the latter, before the first gap
        self.overlaps_itself = False
        self._gapped: list[tuple[int, int]] = []  # the widest stride first
        for stride, count in sorted((abs(stride), count) for stride, count in steps):
            self.overlaps_itself |= stride < self.size
            self.size += (count - 1) * stride
            if self._gapped or stride > self._solid:
                self._gapped.insert(0, (stride, count))
            else:
                self._solid = self.size

    def meets(self, other: Footprint, offset: int) -> bool:
        """Whether it shares memory with the first run of one that begins `offset` bytes later.

        That decides it for two slices of one matrix, and costs the same for any size.
        """
        end, run = offset + other._solid, 0  # the last of its own that begins before that end
        for stride, count in self._gapped:
            run += stride * min((end - 1 - run) // stride, count - 1)
        return run + self._solid > offset
