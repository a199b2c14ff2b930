"""Reads a user's mapping of tensors: where each lies in memory, and which part of a whole it is."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from math import prod
from operator import index
from typing import Any, NamedTuple

from .. import _arrays, _cuda_streams, _dtypes, _native
from .._errors import Error, InvalidError, LimitError

HOST = -1
MAX_TENSORS = 1 << 20
MAX_NAME_LENGTH = 1024

Shape = tuple[int, ...]

_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BUFFER_KINDS = dict.fromkeys("bhilqn", "int") | dict.fromkeys("BHILQN", "uint")
_BUFFER_KINDS |= dict.fromkeys("efd", "float")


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


class View(NamedTuple):
    """Equal views are the same memory, seen in the same way."""

    address: int
    device: int
    dtype: str
    shape: Shape
    strides: Shape
    stride_unit: int  # bytes
    read_only: bool
    storage_bytes: int = 0  # so that a tensor whose storage has shrunk is checked again

    def byte_strides(self) -> list[int]:
        return [stride * self.stride_unit for stride in self.strides]


class Part(NamedTuple):
    name: str
    view: View
    place: Place


@cache
def _dtype_name(dtype: Any) -> str:
    return _dtypes.name_of(dtype)


def _torch_view(tensor: Any) -> View:
    try:
        return View(
            tensor.data_ptr(),
            tensor.get_device(),
            _dtype_name(tensor.dtype),
            tuple(tensor.shape),
            tensor.stride(),
            tensor.element_size(),
            False,
            tensor.untyped_storage().nbytes(),
        )
    except RuntimeError as refusal:
        raise InvalidError(f"it has no strided memory of its own: {refusal}") from None


def _numpy_view(array: Any) -> View:
    """Not through the buffer protocol, which refuses ml_dtypes' bfloat16."""
    address, read_only = array.__array_interface__["data"]
    return View(address, HOST, _dtype_name(array.dtype), array.shape, array.strides, 1, read_only)


def _lent_view(source: Any) -> View:
    lent = _arrays.lend(source, "an array or a tensor")
    address, device, read_only, code, itemsize, shape, strides = _native.array_describe(lent)
    if hasattr(source, "dtype"):
        dtype = _dtype_name(source.dtype)
    elif isinstance(lent, memoryview):
        dtype = f"{_BUFFER_KINDS.get(lent.format.lstrip('@=<'), lent.format)}{8 * itemsize}"
    else:
        dtype = f"{_DLPACK_KINDS.get(code, code)}{8 * itemsize}"
    read_only |= _arrays.is_instance(source, "jax", "Array")
    return View(address, device, dtype, shape, strides, 1, read_only)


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
def _dtensor_box(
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


def _class_of(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


class Tensors:
    """One reading of a mapping. It keeps the memory alive, and its parts are in order of name."""

    def __init__(self, mapping: Mapping[str, object], *, without_copies: bool = False) -> None:
        if not isinstance(mapping, Mapping):
            raise TypeError(f"expected a mapping of names to tensors, not {type(mapping).__name__}")
        self.parts: list[Part] = []
        self._sources: list[Any] = []
        self._without_copies = without_copies
        self._tensor, self._ndarray = _class_of("torch", "Tensor"), _class_of("numpy", "ndarray")
        self._dtensor = _class_of("torch.distributed.tensor", "DTensor")
        for name in mapping:
            if not isinstance(name, str):
                raise TypeError(f"a tensor's name is text, not {name!r}")
        for name in sorted(mapping):
            value = mapping[name]
            try:
                for each in value if isinstance(value, list | tuple) else (value,):
                    self._add(name, each)
            except (Error, TypeError) as failure:
                raise type(failure)(f"tensor {name!r}: {failure}") from None
        if len(self.parts) > MAX_TENSORS:
            raise LimitError(f"{len(self.parts)} tensors are more than the {MAX_TENSORS} allowed")

    def _add(self, name: str, source: Any) -> None:
        place = WHOLE
        if isinstance(source, self._dtensor):
            self._add_dtensor(name, source)
            return
        if isinstance(source, Shard):
            source, place = source.tensor, source._place
        if isinstance(source, self._tensor):
            view = _torch_view(source)
        elif isinstance(source, self._ndarray):
            view = _numpy_view(source)
        else:
            view = _lent_view(source)
        self.parts.append(Part(name, view, place))
        self._sources.append(source)

    def _add_dtensor(self, name: str, source: Any) -> None:
        mesh = source.device_mesh
        if (coordinate := mesh.get_coordinate()) is None:
            return
        place, extent, is_copy = _dtensor_box(
            tuple(source.shape), tuple(source.placements), tuple(mesh.shape), tuple(coordinate)
        )
        if is_copy and self._without_copies:
            return
        # to_local() goes through autograd, and costs ten times as much.
        local = source._local_tensor
        view = _torch_view(local)
        if not prod(extent):  # an empty shard's own shape is anything with a zero
            view = view._replace(shape=extent, strides=(0,) * len(extent))
        if view.shape != extent:
            raise InvalidError(f"its local shape is {view.shape}, but its placement gives {extent}")
        self.parts.append(Part(name, view, place))
        self._sources.append(local)

    def check(self, *, writes: bool) -> None:
        """The slower checks, which a reading that equals a checked one does without."""
        for (name, view, _), source in zip(self.parts, self._sources, strict=True):
            try:
                self._check(name, view, source, writes)
            except Error as failure:
                raise type(failure)(f"tensor {name[:MAX_NAME_LENGTH]!r}: {failure}") from None

    def _check(self, name: str, view: View, source: Any, writes: bool) -> None:
        if len(name) > MAX_NAME_LENGTH:
            raise LimitError(f"a name has at most {MAX_NAME_LENGTH} characters")
        if view.dtype not in _dtypes.ITEMSIZES:
            raise InvalidError(f"{view.dtype} is not a type of number in this machine's byte order")
        if isinstance(source, self._tensor):
            _arrays.check_tensor(source)
            if source.is_conj() or source.is_neg():
                raise InvalidError("its conjugation or negation is not in its memory; resolve it")
        if not writes or 0 in view.shape:
            return
        if view.read_only:
            raise InvalidError("it is read-only")
        if 0 in view.strides and any(
            size > 1 and not stride for size, stride in zip(view.shape, view.strides, strict=True)
        ):
            raise InvalidError("it is broadcast, so its elements cannot hold different values")

    def hold_storages(self) -> None:
        """For use after the call that read them, when a parameter may be given other memory."""
        self._storages = [
            source.untyped_storage() for source in self._sources if isinstance(source, self._tensor)
        ]

    def streams(self) -> set[tuple[int, int]]:
        """Each GPU and stream on which the calling thread may have queued work for them."""
        distinct: dict[object, tuple[Any, int]] = {}
        for part, source in zip(self.parts, self._sources, strict=True):
            if (device := part.view.device) != HOST:
                framework = None if isinstance(source, self._tensor) else id(source)
                distinct[framework, device] = source, device
        found = set()
        for source, device in distinct.values():
            if producer := _cuda_streams.producer_of(source, device):
                stream: Any = producer.current_stream()
                found.add((device, stream.cuda_stream))
        return found
