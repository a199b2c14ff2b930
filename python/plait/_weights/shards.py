"""Which part of a published tensor a tensor is: as the user says it, or as a DTensor does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import prod
from operator import index
from typing import Any, NamedTuple

from .._errors import InvalidError

Shape = tuple[int, ...]


class Place(NamedTuple):
    """Where a tensor lies in its whole: at `start`, or else as a chunk along `dim`."""

    dim: int = 0
    rank: int = 0
    ranks: int = 1
    start: Shape | None = None
    shape: Shape | None = None  # of the whole, if known


WHOLE = Place()


def _whole_numbers(numbers: Iterable[int] | None, what: str) -> Shape | None:
    if numbers is None:
        return None
    listed = tuple(map(index, numbers))
    if any(number < 0 for number in listed):
        raise InvalidError(f"a shard's {what} cannot be negative: {listed}")
    return listed


class Shard:
    """A tensor that is only a part of the one that is published.

    `Shard(tensor, dim=1, rank=2, ranks=4)` is what `whole.chunk(4, dim=1)[2]` would be.
    `Shard(tensor, start=(0, 512))` begins at those indices. `shape` is the whole's. A publisher
    must give it with `start`, and with chunks that are not all equal.
    """

    __slots__ = ("_place", "tensor")

    def __init__(
        self,
        tensor: object,
        dim: int = 0,
        rank: int = 0,
        ranks: int = 1,
        *,
        start: Sequence[int] | None = None,
        shape: Sequence[int] | None = None,
    ) -> None:
        if not 0 <= index(rank) < index(ranks):
            raise InvalidError(f"there is no rank {rank} of {ranks}")
        if start is not None and (dim, ranks) != (0, 1):
            raise InvalidError("a shard has either a start, or a dim and a rank")
        self.tensor = tensor
        self._place = Place(
            index(dim),
            index(rank),
            index(ranks),
            _whole_numbers(start, "start"),
            _whole_numbers(shape, "shape"),
        )

    def __repr__(self) -> str:
        return f"<plait.Shard at {self._place}>"


def fused(
    tensor: Any,
    sizes: Mapping[str, int],
    dim: int = 0,
    rank: int = 0,
    ranks: int = 1,
) -> dict[str, Shard]:
    """The shards in a tensor that joins several along `dim`, such as qkv or gate_up, by name.

    `sizes` gives each name, in order, with the size that it has along `dim` on this rank.
    """
    if not -len(tensor.shape) <= dim < len(tensor.shape):
        raise InvalidError(f"the tensor that fuses {', '.join(sizes)} has no dimension {dim}")
    dim %= len(tensor.shape)
    if sum(sizes.values()) != tensor.shape[dim] or min(sizes.values(), default=0) < 0:
        raise InvalidError(
            f"the sizes {dict(sizes)} do not add up to the fused tensor's {tensor.shape[dim]}"
        )
    shards, start = {}, 0
    for name, size in sizes.items():
        view = tensor[(slice(None),) * dim + (slice(start, start + size),)]
        shards[name] = Shard(view, dim, rank, ranks)
        start += size
    return shards


def chunk_of(size: int, rank: int, ranks: int) -> tuple[int, int]:
    """The start and size of a rank's part, as torch.chunk and FSDP make them."""
    most = -(-size // ranks)
    start = min(size, rank * most)
    return start, min(most, size - start)


def _splits(placements: Sequence[Any], mesh_shape: Shape) -> list[int]:
    """The mesh's dimensions that shard, in the order in which they split the tensor.

    FSDP2 over tensor parallelism comes first in the mesh, but splits what the other has left.
    """
    sharding = [axis for axis, placement in enumerate(placements) if hasattr(placement, "dim")]
    strided = [axis for axis in sharding if getattr(placements[axis], "split_factor", 1) != 1]
    for axis in strided:
        dim = placements[axis].dim
        later = [mesh_shape[i] for i in sharding if i > axis and placements[i].dim == dim]
        if placements[axis].split_factor != prod(later):
            raise InvalidError(f"its placement {placements[axis]} is not one box of the tensor")
    return [axis for axis in sharding if axis not in strided] + strided[::-1]


@lru_cache(maxsize=4096)
def dtensor_box(
    shape: Shape, placements: tuple[Any, ...], mesh_shape: Shape, coordinate: Shape
) -> tuple[Place, Shape, bool]:
    """Its place and extent, and whether a lower rank holds the same."""
    if any(placement.is_partial() for placement in placements):
        raise InvalidError("it is a Partial DTensor, whose values no rank has; redistribute it")
    start, extent = [0] * len(shape), list(shape)
    splits = _splits(placements, mesh_shape)
    for axis in splits:
        dim = placements[axis].dim
        offset, extent[dim] = chunk_of(extent[dim], coordinate[axis], mesh_shape[axis])
        start[dim] += offset
    is_copy = any(at for axis, at in enumerate(coordinate) if axis not in splits)
    return Place(start=tuple(start), shape=shape), tuple(extent), is_copy
