"""Reads a user's mapping of tensors: where each lies in memory, and which part of a whole it is.

There may be 50,000, and they are read for each version. So a reading is a few long lists, and all
that tensors of one shape and type have in common is worked out once, as their *kind*.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from itertools import repeat
from math import prod
from operator import attrgetter, gt, methodcaller
from typing import Any, NamedTuple

from .. import _arrays, _cuda_streams, _dtypes, _native
from .._errors import Error, InvalidError, LimitError
from .footprints import Footprint
from .shards import WHOLE, Place, Shape, Shard, dtensor_box
from .spans import Pattern

HOST = -1
MAX_TENSORS = 1 << 20
MAX_NAME_LENGTH = 1024

_KINDS_KEPT = 1 << 14
_DLPACK_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BUFFER_TYPES = dict.fromkeys("bhilqn", "int") | dict.fromkeys("BHILQN", "uint")
_BUFFER_TYPES |= dict.fromkeys("efd", "float")


class Wanted(NamedTuple):
    """What a subscriber's peers need to know of one of its tensors."""

    dtype: str
    extent: Shape
    place: Place


class Kind:
    def __init__(
        self, device: int, dtype: str, shape: Shape, strides: Shape, read_only: bool, place: Place
    ) -> None:
        if dtype not in _dtypes.ITEMSIZES:
            raise InvalidError(f"{dtype} is not a type of number in this machine's byte order")
        self.device, self.strides, self.read_only = device, strides, read_only
        self.wanted = Wanted(dtype, shape, place)
        self.itemsize = _dtypes.ITEMSIZES[dtype]
        self.nbytes = prod(shape) * self.itemsize
        self.view = f"{device} {dtype} {shape} {strides}"  # with an address, the same memory
        steps = list(zip(shape, strides, strict=True))
        self.reach = sum((size - 1) * stride for size, stride in steps) + self.itemsize

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(self.wanted.extent, self.strides, self.itemsize)

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint(self.wanted.extent, self.strides, self.itemsize)


_kind = lru_cache(_KINDS_KEPT)(Kind)


@lru_cache(_KINDS_KEPT)
def _torch_kind(device: Any, dtype: Any, shape: Shape, strides: Shape, place: Place) -> Kind:
    if device.type not in ("cpu", "cuda"):
        raise InvalidError(f"it is on {device}, in neither host nor CUDA memory")
    ordinal = HOST if device.type == "cpu" else device.index
    strides = tuple(stride * dtype.itemsize for stride in strides)
    return _kind(ordinal, _dtypes.name_of(dtype), tuple(shape), strides, False, place)


def _read_torch(tensors: list[Any], places: list[Place]) -> tuple[list[int], list[Kind]]:
    """It loops in C alone, so a failure does not say which tensor it is for."""

    def each(method: str) -> Iterator[Any]:
        return map(methodcaller(method), tensors)

    try:
        addresses = list(each("data_ptr"))
        devices, dtypes = (map(attrgetter(name), tensors) for name in ("device", "dtype"))
        kinds = list(map(_torch_kind, devices, dtypes, each("size"), each("stride"), places))
        # PyTorch gives a tensor's shape and address without looking at its storage.
        ends = [
            offset * kind.itemsize + kind.reach if kind.nbytes else 0
            for offset, kind in zip(each("storage_offset"), kinds, strict=True)
        ]
        sizes = map(methodcaller("nbytes"), each("untyped_storage"))
        is_short = any(map(gt, ends, sizes))
    except RuntimeError as refusal:
        raise InvalidError(f"it has no strided memory of its own: {refusal}") from None
    if is_short or any(end and at < 4096 for end, at in zip(ends, addresses, strict=True)):
        raise InvalidError("its storage was freed or shrunk, or it has none of its own")
    is_complex = any(kind.wanted.dtype.startswith("complex") for kind in set(kinds))
    if any(each("is_neg")) or (is_complex and any(each("is_conj"))):
        raise InvalidError("its conjugation or negation is not in its memory; resolve it")
    return addresses, kinds


_dtype_name = lru_cache(_KINDS_KEPT)(_dtypes.name_of)


def _read_other(source: Any, place: Place) -> tuple[int, Kind]:
    if _arrays.is_instance(source, "numpy", "ndarray"):  # the buffer protocol refuses bfloat16
        address, read_only = source.__array_interface__["data"]
        dtype = _dtype_name(source.dtype)
        return address, _kind(HOST, dtype, source.shape, source.strides, read_only, place)
    lent = _arrays.lend(source, "an array or a tensor")
    address, device, read_only, code, itemsize, shape, strides = _native.array_describe(lent)
    if hasattr(source, "dtype"):
        dtype = _dtype_name(source.dtype)
    elif isinstance(lent, memoryview):
        dtype = f"{_BUFFER_TYPES.get(lent.format.lstrip('@=<'), lent.format)}{8 * itemsize}"
    else:
        dtype = f"{_DLPACK_TYPES.get(code, code)}{8 * itemsize}"
    if _dtypes.ITEMSIZES.get(dtype, itemsize) != itemsize:
        raise InvalidError(f"its items have {itemsize} bytes, which is not {dtype}")
    read_only |= _arrays.is_instance(source, "jax", "Array")
    return address, _kind(device, dtype, shape, strides, read_only, place)


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except (Error, TypeError) as failure:
        raise type(failure)(f"tensor {name[:MAX_NAME_LENGTH]!r}: {failure}") from None


def _class_of(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


class Parts(NamedTuple):
    """In order of name. A name comes once for each of its shards."""

    names: list[str]
    addresses: list[int]
    kinds: list[Kind]

    def nbytes(self) -> int:
        """Tied tensors count once."""
        return sum(
            dict(zip(self.addresses, map(attrgetter("nbytes"), self.kinds), strict=True)).values()
        )


class Tensors:
    """One reading of a mapping. It keeps the memory alive."""

    def __init__(self, mapping: Mapping[str, object], *, writes: bool) -> None:
        if not isinstance(mapping, Mapping):
            raise TypeError(f"expected a mapping of names to tensors, not {type(mapping).__name__}")
        if not all(map(isinstance, mapping, repeat(str))):
            name = next(name for name in mapping if not isinstance(name, str))
            raise TypeError(f"a tensor's name is text, not {name!r}")
        self._writes, self._tensor = writes, _class_of("torch", "Tensor")
        names = sorted(mapping)
        self._sources: list[Any] = list(map(mapping.__getitem__, names))
        places = [WHOLE] * len(names)
        wrappers = (list, tuple, Shard, _class_of("torch.distributed.tensor", "DTensor"))
        if any(issubclass(kind, wrappers) for kind in set(map(type, self._sources))):
            names, self._sources, places = self._unwrap(names, wrappers[-1])
        if len(names) > MAX_TENSORS:
            raise LimitError(f"{len(names)} tensors are more than the {MAX_TENSORS} allowed")
        if len(longest := max(names, key=len, default="")) > MAX_NAME_LENGTH:
            raise LimitError(f"the name {longest[:80]!r}... has over {MAX_NAME_LENGTH} characters")
        self.parts = Parts(names, *self._read(names, places))
        for kind in set(self.parts.kinds):
            if writes and kind.nbytes and (kind.read_only or kind.footprint.overlaps_itself):
                fault = "read-only" if kind.read_only else "broadcast, or else overlaps itself"
                raise InvalidError(f"tensor {names[self.parts.kinds.index(kind)]!r} is {fault}")

    def _unwrap(self, given: list[str], dtensor: Any) -> tuple[list[str], list[Any], list[Place]]:
        names, sources, places = [], [], []
        source: Any
        boxes: dict[int, tuple[Place, Shape] | None] = {}
        for name, value in zip(given, self._sources, strict=True):
            for source in value if isinstance(value, list | tuple) else (value,):
                place = WHOLE
                if isinstance(source, Shard):
                    source, place = source.tensor, source._place
                elif isinstance(source, dtensor):
                    if id(source._spec) not in boxes:
                        with naming(name):
                            boxes[id(source._spec)] = self._box_of(source)
                    if not (box := boxes[id(source._spec)]):
                        continue
                    source, place = _local_tensor(name, source, box[1]), box[0]
                names.append(name)
                sources.append(source)
                places.append(place)
        return names, sources, places

    def _box_of(self, dtensor: Any) -> tuple[Place, Shape] | None:
        """None if this rank has no part in it, or would only publish what a lower rank does."""
        mesh = dtensor.device_mesh
        if (coordinate := mesh.get_coordinate()) is None:
            return None
        place, extent, is_copy = dtensor_box(
            tuple(dtensor.shape), tuple(dtensor.placements), tuple(mesh.shape), tuple(coordinate)
        )
        return None if is_copy and not self._writes else (place, extent)

    def _read(self, names: list[str], places: list[Place]) -> tuple[list[int], list[Kind]]:
        sources = self._sources
        if all(issubclass(kind, self._tensor) for kind in set(map(type, sources))):
            with suppress(InvalidError):  # the loop below finds the name
                return _read_torch(sources, places)
        addresses, kinds = [], []
        try:
            for source, place in zip(sources, places, strict=True):
                if isinstance(source, self._tensor):
                    (address,), (kind,) = _read_torch([source], [place])
                else:
                    address, kind = _read_other(source, place)
                addresses.append(address)
                kinds.append(kind)
        except (Error, TypeError):
            with naming(names[len(kinds)]):
                raise
        return addresses, kinds

    def devices(self) -> set[int]:
        return {kind.device for kind in set(self.parts.kinds)}

    def hold_storages(self) -> None:
        """For use after the call that read them, when a parameter may be given other memory."""
        self._storages = [
            source.untyped_storage() for source in self._sources if isinstance(source, self._tensor)
        ]

    def streams(self) -> set[tuple[int, int]]:
        """Each GPU and stream on which the calling thread may have queued work for them."""
        distinct: dict[object, tuple[Any, int]] = {}
        for kind, source in zip(self.parts.kinds, self._sources, strict=True):
            if kind.device != HOST:
                framework = None if isinstance(source, self._tensor) else id(source)
                distinct[framework, kind.device] = source, kind.device
        found = set()
        for source, device in distinct.values():
            if producer := _cuda_streams.producer_of(source, device):
                stream: Any = producer.current_stream()
                found.add((device, stream.cuda_stream))
        return found


def _local_tensor(name: str, dtensor: Any, extent: Shape) -> Any:
    local = dtensor._local_tensor  # to_local() goes through autograd, and costs ten times as much
    if 0 in extent:  # an empty shard's own shape is anything with a zero
        return local.new_empty(extent)
    if local.shape != extent:
        raise InvalidError(
            f"tensor {name!r} has the local shape {tuple(local.shape)}, but is placed as {extent}"
        )
    # After a redistribution, the values may still be on their way.
    return local.wait() if hasattr(local, "trigger_wait") else local
